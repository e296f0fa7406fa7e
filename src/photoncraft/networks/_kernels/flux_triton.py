"""`diffusion.flux` as Triton kernels, forward and backward. Import it through `gpu.triton_flux`.

A program holds the windows of a run of pixels as a (taps, pixels) matrix. One product filters them,
the tables are looked up in registers, and a second product gives each pixel's contribution to each
tap. The filters' responses never reach memory. A second, light kernel gathers those contributions,
so there are no atomics in the forward pass.

`height` and `width` are always those of `sigma`, which has a pixel for each window. COUNT filters
of SIZE x SIZE are held in a FILTERS x TAPS matrix, whose spare rows and columns are zero.
"""

from typing import Protocol

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from photoncraft.networks import diffusion

KNOTS = tl.constexpr(diffusion.KNOTS)
MIDDLE_KNOT = tl.constexpr(diffusion.SEGMENTS // 2)
WINDOWS_IN_A_PROGRAM = 64
PIXELS_GATHERED_IN_A_PROGRAM = 256
SMALLEST_MATRIX_SIDE = 16  # for `tl.dot`


@triton.jit
def _product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Three passes of TF32, which are as good as float32."""
    return tl.dot(left, right, input_precision="tf32x3")


@triton.jit
def _own_pixels(PIXELS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's image in the batch, and its pixels in that image."""
    image = tl.program_id(1).to(tl.int64)
    pixels = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    return image, pixels


@triton.jit
def _load_windows(
    padded: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> tl.tensor:
    """This program's windows, (taps, pixels)."""
    image, pixels = _own_pixels(PIXELS)
    stride = width + SIZE - 1
    corners = (image * (height + SIZE - 1) + pixels // width) * stride + pixels % width
    taps = tl.arange(0, TAPS)[:, None]
    exists = (taps < SIZE * SIZE) & (pixels < height * width)[None, :]
    return tl.load(padded + corners[None, :] + taps // SIZE * stride + taps % SIZE, exists, 0.0)


@triton.jit
def _filter_places(
    COUNT: tl.constexpr, SIZE: tl.constexpr, FILTERS: tl.constexpr, TAPS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Where each weight of the (filters, taps) matrix lies in `kernels`, and whether it exists."""
    filters = tl.arange(0, FILTERS)[:, None]
    taps = tl.arange(0, TAPS)[None, :]
    return filters * (SIZE * SIZE) + taps, (filters < COUNT) & (taps < SIZE * SIZE)


@triton.jit
def _locate(
    responses: tl.tensor, noise: tl.tensor, COUNT: tl.constexpr, FILTERS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The squashed responses, the knot in `tables` to the left of each, and how far past it."""
    squashed = responses / (tl.abs(responses) + noise)
    position = (squashed + 1) * MIDDLE_KNOT
    segment = tl.minimum(tl.maximum(position.to(tl.int32), 0), KNOTS - 2)
    table = tl.minimum(tl.arange(0, FILTERS)[:, None], COUNT - 1)
    return squashed, table * KNOTS + segment, position - segment


@triton.jit
def _store_taps(
    out: tl.tensor,
    filters: tl.tensor,
    rows: tl.tensor,
    area: tl.tensor,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """Store what `rows` (filters, pixels) give to each tap in `out` (image, tap, pixel)."""
    image, pixels = _own_pixels(PIXELS)
    taps = tl.arange(0, TAPS)[:, None]
    places = (image * (SIZE * SIZE) + taps) * area + pixels[None, :]
    exists = (taps < SIZE * SIZE) & (pixels < area)[None, :]
    tl.store(out + places, _product(tl.trans(filters), rows), exists)


@triton.jit
def forward_kernel(
    padded: tl.tensor,
    sigma: tl.tensor,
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
    """Store each window's contribution to the flux at each of its taps."""
    image, pixels = _own_pixels(PIXELS)
    area = height * width
    weight_places, weight_exists = _filter_places(COUNT, SIZE, FILTERS, TAPS)
    filters = tl.load(kernels + weight_places, weight_exists, 0.0)
    windows = _load_windows(padded, height, width, SIZE, TAPS, PIXELS)
    noise = tl.load(sigma + image * area + pixels, pixels < area, 1.0)[None, :]
    _, knots, fraction = _locate(_product(filters, windows), noise, COUNT, FILTERS)
    left = tl.load(tables + knots)
    rise = tl.load(tables + knots + 1) - left
    _store_taps(out, filters, noise * (left + fraction * rise), area, SIZE, TAPS, PIXELS)


@triton.jit
def backward_kernel(
    padded: tl.tensor,
    sigma: tl.tensor,
    kernels: tl.tensor,
    tables: tl.tensor,
    d_out: tl.tensor,
    d_taps: tl.tensor,
    d_sigma: tl.tensor,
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
    """`d_out` is laid out as `padded`. Each program has its own gradients for the weights."""
    image, pixels = _own_pixels(PIXELS)
    area = height * width
    inside = pixels < area
    weight_places, weight_exists = _filter_places(COUNT, SIZE, FILTERS, TAPS)
    filters = tl.load(kernels + weight_places, weight_exists, 0.0)
    windows = _load_windows(padded, height, width, SIZE, TAPS, PIXELS)
    noise = tl.load(sigma + image * area + pixels, inside, 1.0)[None, :]
    squashed, knots, fraction = _locate(_product(filters, windows), noise, COUNT, FILTERS)
    left = tl.load(tables + knots)
    rise = tl.load(tables + knots + 1) - left
    value = left + fraction * rise
    slope = rise * MIDDLE_KNOT
    headroom = 1 - tl.abs(squashed)  # which is sigma / (|z| + sigma)

    d_windows = _load_windows(d_out, height, width, SIZE, TAPS, PIXELS)
    d_influence = _product(filters, d_windows)
    d_responses = d_influence * slope * headroom * headroom
    _store_taps(d_taps, filters, d_responses, area, SIZE, TAPS, PIXELS)
    d_noise = tl.sum(d_influence * (value - slope * squashed * headroom), 0)
    tl.store(d_sigma + image * area + pixels, d_noise, inside)

    # A filter is used twice: to fold the influences, and to make the responses.
    program = image * tl.num_programs(0) + tl.program_id(0)
    d_filters = _product(noise * value, tl.trans(d_windows))
    d_filters += _product(d_responses, tl.trans(windows))
    tl.store(d_kernels + program * (COUNT * SIZE * SIZE) + weight_places, d_filters, weight_exists)

    d_value = d_influence * noise
    d_knots = d_tables + program * (COUNT * KNOTS) + knots
    is_real = (tl.arange(0, FILTERS)[:, None] < COUNT) & inside[None, :]
    tl.atomic_add(d_knots, d_value * (1 - fraction), is_real, sem="relaxed")
    tl.atomic_add(d_knots + 1, d_value * fraction, is_real, sem="relaxed")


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
    """Sum what the windows give to each pixel that they cover, but for a margin."""
    image, pixels = _own_pixels(PIXELS)
    rows = height + SIZE - 1 - 2 * margin
    columns = width + SIZE - 1 - 2 * margin
    total = tl.zeros((PIXELS,), tl.float32)
    for tap in tl.static_range(SIZE * SIZE):
        y = pixels // columns + margin - tap // SIZE
        x = pixels % columns + margin - tap % SIZE
        exists = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        places = ((image * (SIZE * SIZE) + tap) * height + y) * width + x
        total += tl.load(taps + places, exists, 0.0)
    tl.store(out + image * rows * columns + pixels, total, pixels < rows * columns)


def constants(count: int, size: int) -> dict[str, int]:
    """The compile-time arguments for `count` filters of this size."""
    return {
        "COUNT": count,
        "SIZE": size,
        "FILTERS": max(SMALLEST_MATRIX_SIDE, triton.next_power_of_2(count)),
        "TAPS": max(SMALLEST_MATRIX_SIDE, triton.next_power_of_2(size * size)),
        "PIXELS": WINDOWS_IN_A_PROGRAM,
    }


def _gathered(taps: Tensor, size: int, margin: int) -> Tensor:
    images, _, height, width = taps.shape
    growth = size - 1 - 2 * margin
    out = taps.new_empty(images, 1, height + growth, width + growth)
    pixels = PIXELS_GATHERED_IN_A_PROGRAM
    grid = (triton.cdiv(out[0].numel(), pixels), images)
    gather_kernel[grid](taps, out, height, width, margin, SIZE=size, PIXELS=pixels)
    return out


class _Saved(Protocol):
    """What autograd keeps from the forward pass for the backward one."""

    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _Flux(torch.autograd.Function):
    @staticmethod
    def forward(
        saved: _Saved, padded: Tensor, sigma: Tensor, kernels: Tensor, tables: Tensor
    ) -> Tensor:
        operands = (padded, sigma, kernels, tables)
        saved.save_for_backward(*operands)
        images, _, height, width = sigma.shape
        count, size, _ = kernels.shape
        taps = sigma.new_empty(images, size * size, height, width)
        grid = (triton.cdiv(height * width, WINDOWS_IN_A_PROGRAM), images)
        forward_kernel[grid](*operands, taps, height, width, **constants(count, size))
        return _gathered(taps, size, margin=size - 1)

    @staticmethod
    def backward(saved: _Saved, d_out: Tensor) -> tuple[Tensor, ...]:
        operands = saved.saved_tensors
        _, sigma, kernels, tables = operands
        images, _, height, width = sigma.shape
        count, size, _ = kernels.shape
        programs = triton.cdiv(height * width, WINDOWS_IN_A_PROGRAM)  # for each image
        d_padded_out = F.pad(d_out, (size - 1,) * 4).contiguous()
        d_taps = sigma.new_empty(images, size * size, height, width)
        d_sigma = torch.empty_like(sigma)
        d_kernels = sigma.new_zeros(programs * images, *kernels.shape)
        d_tables = sigma.new_zeros(programs * images, *tables.shape)
        gradients = (d_padded_out, d_taps, d_sigma, d_kernels, d_tables)
        launch = backward_kernel[programs, images]
        launch(*operands, *gradients, height, width, **constants(count, size))
        return _gathered(d_taps, size, margin=0), d_sigma, d_kernels.sum(0), d_tables.sum(0)


def flux(padded: Tensor, sigma: Tensor, kernels: Tensor, tables: Tensor) -> Tensor:
    """As `diffusion.flux`, gradients included."""
    operands = [operand.contiguous() for operand in (padded, sigma, kernels, tables)]
    with torch.cuda.device_of(padded):  # Triton launches on the current device
        return _Flux.apply(*operands)
