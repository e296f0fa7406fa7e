"""`diffusion.flux` as Triton kernels, forward and backward. Import it through `gpu.triton_flux`.

A program holds a run of pixels' windows as a (taps, pixels) matrix. One product filters them, the tables are looked
up in registers, and a second product gives each pixel's contribution to each tap. The filters' responses never reach
memory. A second, light kernel gathers those contributions, so there are no atomics in the forward pass.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

KNOTS = tl.constexpr(33)
PIXELS = 64


@triton.jit
def _windows(
    plane: tl.tensor,
    places: tl.tensor,
    width: tl.tensor,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
    inside: tl.tensor,
) -> tl.tensor:
    taps = tl.arange(0, TAPS)[:, None]
    return tl.load(
        plane + places[None, :] + taps // SIZE * width + taps % SIZE,
        (taps < SIZE * SIZE) & inside[None, :],
        0.0,
    )


@triton.jit
def _respond(
    padded: tl.tensor,
    s: tl.tensor,
    kernels: tl.tensor,
    tables: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    COUNT: tl.constexpr,
    SIZE: tl.constexpr,
    FILTERS: tl.constexpr,
    TAPS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> tl.tensor:
    """What both passes need. `height` and `width` are those of `s`."""
    image, pixels = tl.program_id(1).to(tl.int64), tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    filters, taps, inside = (
        tl.arange(0, FILTERS)[:, None],
        tl.arange(0, TAPS)[None, :],
        pixels < height * width,
    )
    places = (image * (height + SIZE - 1) + pixels // width) * (width + SIZE - 1) + pixels % width
    windows = _windows(padded, places, width + SIZE - 1, SIZE, TAPS, inside)
    bank = tl.load(
        kernels + filters * (SIZE * SIZE) + taps, (filters < COUNT) & (taps < SIZE * SIZE), 0.0
    )
    spread = tl.load(s + image * height * width + pixels, inside, 1.0)[None, :]
    # TF32 alone would lose the noise under a large offset. Three passes of it are as good as float32.
    z = tl.dot(bank, windows, input_precision="tf32x3")
    squashed = z / (tl.abs(z) + spread)
    position = (squashed + 1) * (KNOTS // 2)
    segment = tl.minimum(tl.maximum(position.to(tl.int32), 0), KNOTS - 2)
    knots = tl.minimum(filters, COUNT - 1) * KNOTS + segment
    low = tl.load(tables + knots)
    return (
        image,
        pixels,
        inside,
        places,
        windows,
        bank,
        spread,
        squashed,
        knots,
        position - segment,
        low,
        tl.load(tables + knots + 1) - low,
    )


@triton.jit
def _store_taps(
    out: tl.tensor,
    bank: tl.tensor,
    rows: tl.tensor,
    image: tl.tensor,
    pixels: tl.tensor,
    area: tl.tensor,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    taps = tl.arange(0, TAPS)[:, None]
    values = tl.dot(tl.trans(bank), rows, input_precision="tf32x3")
    tl.store(
        out + (image * (SIZE * SIZE) + taps) * area + pixels[None, :],
        values,
        (taps < SIZE * SIZE) & (pixels < area)[None, :],
    )


@triton.jit
def forward_kernel(
    padded: tl.tensor,
    s: tl.tensor,
    kernels: tl.tensor,
    tables: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    COUNT: tl.constexpr,
    SIZE: tl.constexpr,
    FILTERS: tl.constexpr,
    TAPS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    image, pixels, _, _, _, bank, spread, _, _, fraction, low, rise = _respond(
        padded, s, kernels, tables, height, width, COUNT, SIZE, FILTERS, TAPS, PIXELS
    )
    _store_taps(
        out, bank, spread * (low + fraction * rise), image, pixels, height * width, SIZE, TAPS
    )


@triton.jit
def backward_kernel(
    padded: tl.tensor,
    s: tl.tensor,
    kernels: tl.tensor,
    tables: tl.tensor,
    d_out: tl.tensor,
    d_taps: tl.tensor,
    d_s: tl.tensor,
    d_kernels: tl.tensor,
    d_tables: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    COUNT: tl.constexpr,
    SIZE: tl.constexpr,
    FILTERS: tl.constexpr,
    TAPS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """`d_out` is laid out as `padded`. Each program has its own weight gradients, for the caller to sum."""
    image, pixels, inside, places, windows, bank, spread, squashed, knots, fraction, low, rise = (
        _respond(padded, s, kernels, tables, height, width, COUNT, SIZE, FILTERS, TAPS, PIXELS)
    )
    d_windows = _windows(d_out, places, width + SIZE - 1, SIZE, TAPS, inside)
    d_influence = tl.dot(bank, d_windows, input_precision="tf32x3")
    value, slope, rest = low + fraction * rise, rise * (KNOTS // 2), 1 - tl.abs(squashed)
    d_z = d_influence * slope * rest * rest
    _store_taps(d_taps, bank, d_z, image, pixels, height * width, SIZE, TAPS)
    tl.store(
        d_s + image * height * width + pixels,
        tl.sum(d_influence * (value - slope * squashed * rest), 0),
        inside,
    )
    program = image * tl.num_programs(0) + tl.program_id(0)
    filters, taps = tl.arange(0, FILTERS)[:, None], tl.arange(0, TAPS)[None, :]
    d_bank = tl.dot(spread * value, tl.trans(d_windows), input_precision="tf32x3")
    d_bank += tl.dot(d_z, tl.trans(windows), input_precision="tf32x3")
    tl.store(
        d_kernels + (program * COUNT + filters) * (SIZE * SIZE) + taps,
        d_bank,
        (filters < COUNT) & (taps < SIZE * SIZE),
    )
    own, real = d_tables + program * (COUNT * KNOTS) + knots, (filters < COUNT) & inside[None, :]
    tl.atomic_add(own, d_influence * spread * (1 - fraction), real, sem="relaxed")
    tl.atomic_add(own + 1, d_influence * spread * fraction, real, sem="relaxed")


@triton.jit
def gather_kernel(
    taps: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    margin: tl.tensor,
    SIZE: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """Sum what the windows of a height x width plane give to each pixel that they cover, but for a margin."""
    image, pixels = tl.program_id(1).to(tl.int64), tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    rows, columns = height + SIZE - 1 - 2 * margin, width + SIZE - 1 - 2 * margin
    total = tl.zeros((PIXELS,), tl.float32)
    for tap in tl.static_range(SIZE * SIZE):
        y, x = pixels // columns + margin - tap // SIZE, pixels % columns + margin - tap % SIZE
        exists = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        total += tl.load(
            taps + ((image * (SIZE * SIZE) + tap) * height + y) * width + x, exists, 0.0
        )
    tl.store(out + image * rows * columns + pixels, total, pixels < rows * columns)


def constants(count: int, size: int) -> dict[str, int]:
    """Triton's matrices have sides that are powers of two, from 16."""
    filters, taps = (max(16, triton.next_power_of_2(side)) for side in (count, size * size))
    return {"COUNT": count, "SIZE": size, "FILTERS": filters, "TAPS": taps, "PIXELS": PIXELS}


def _gathered(taps: Tensor, size: int, margin: int) -> Tensor:
    images, _, height, width = taps.shape
    out = taps.new_empty(images, 1, height + size - 1 - 2 * margin, width + size - 1 - 2 * margin)
    gather_kernel[triton.cdiv(out[0].numel(), 256), images](
        taps, out, height, width, margin, SIZE=size, PIXELS=256
    )
    return out


class _Flux(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *operands: Tensor) -> Tensor:
        context.save_for_backward(*operands)
        (images, _, height, width), (count, size, _) = operands[1].shape, operands[2].shape
        taps = operands[1].new_empty(images, size * size, height, width)
        forward_kernel[triton.cdiv(height * width, PIXELS), images](
            *operands, taps, height, width, **constants(count, size)
        )
        return _gathered(taps, size, margin=size - 1)

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> Any:
        padded, s, kernels, tables = context.saved_tensors
        (images, _, height, width), (count, size, _) = s.shape, kernels.shape
        grid = triton.cdiv(height * width, PIXELS), images
        d_taps, d_s = s.new_empty(images, size * size, height, width), torch.empty_like(s)
        d_kernels, d_tables = (
            s.new_zeros(grid[0] * images, *like.shape) for like in (kernels, tables)
        )
        gradients = (
            torch.nn.functional.pad(d_out, (size - 1,) * 4).contiguous(),
            d_taps,
            d_s,
            d_kernels,
            d_tables,
        )
        backward_kernel[grid](
            padded, s, kernels, tables, *gradients, height, width, **constants(count, size)
        )
        return _gathered(d_taps, size, margin=0), d_s, d_kernels.sum(0), d_tables.sum(0)


def flux(padded: Tensor, s: Tensor, kernels: Tensor, tables: Tensor) -> Tensor:
    with torch.cuda.device_of(padded):  # Triton launches on the current device
        return _Flux.apply(*(operand.contiguous() for operand in (padded, s, kernels, tables)))
