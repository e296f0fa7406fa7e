"""`evidence.plain_node_sums` on the CPU, in one pass over each frame."""

from functools import partial

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, inlined, kernel
from photoncraft.compiled.simd import LANES, SLACK, load, store
from photoncraft.compiled.threads import in_bands

PRODUCTS = 12
LEAST_COVER = 0.05  # of a template's weight, under which a pixel has nothing to be compared with
# A neighbour's weight in the template's blur along each axis. Its finest detail is mostly noise.
BLUR = 1 / 6
RIM = 2  # pixels: the blur takes one, and the gradient another


@inlined
def _blur(source: Flat, step: int, length: int, out: Flat) -> None:
    for at in range(step, length - step, LANES):
        sides = load(source, at - step) + load(source, at + step)
        store(out, at, BLUR * sides + (1 - 2 * BLUR) * load(source, at))


@kernel
def _sum_frames(
    frames: Floats,
    inside: Floats,
    templates: Floats,
    covers: Floats,
    cell: int,
    out: Floats,
    start: int,
    stop: int,
) -> None:
    _, channels, height, width = frames.shape
    pixels = height * width
    frame, template, usable, half_blurred, smooth = np.zeros((5, pixels + SLACK), float32)
    stride = width + SLACK
    columns = np.zeros(PRODUCTS * stride, float32)  # sums down the rows of one node
    for index in range(start, stop):
        for channel in range(channels):
            for y in range(height):
                frame_row = frame[y * width :]
                template_row = template[y * width :]
                usable_row = usable[y * width :]
                for x in range(width):
                    cover = covers[index, 0, y, x]
                    frame_row[x] = frames[index, channel, y, x]
                    template_row[x] = templates[index, channel, y, x] / max(
                        cover, float32(LEAST_COVER)
                    )
                    usable_row[x] = inside[index, 0, y, x] * float32(cover > float32(LEAST_COVER))
            _blur(template, width, pixels, half_blurred)
            _blur(half_blurred, 1, pixels, smooth)
            for y in range(RIM, height - RIM):
                for x in range(RIM, width - RIM, LANES):
                    at = y * width + x
                    weight = load(usable, at)
                    down = (load(smooth, at + width) - load(smooth, at - width)) * 0.5 * weight
                    across = (load(smooth, at + 1) - load(smooth, at - 1)) * 0.5 * weight
                    own_down = (load(frame, at + width) - load(frame, at - width)) * 0.5
                    own_across = (load(frame, at + 1) - load(frame, at - 1)) * 0.5
                    level = load(smooth, at) * weight
                    residual = (load(template, at) - load(frame, at)) * weight
                    products = (
                        down * residual,
                        across * residual,
                        down * down,
                        down * across,
                        across * across,
                        down * own_down + across * own_across,
                        down * level,
                        across * level,
                        level * residual,
                        level * level,
                        residual * residual,
                        weight,
                    )
                    totals = simd.add_products(products, simd.splat(1), columns, x, stride)
                    simd.store_rows(columns, x, stride, totals)
                is_last_of_node = (y + 1 + cell // 2) % cell == 0 or y == height - RIM - 1
                if is_last_of_node:
                    _sum_columns(
                        columns, width, cell, out[index, channel, :, (y + cell // 2) // cell]
                    )
                    columns.fill(0)


@kernel
def _sum_columns(columns: Flat, width: int, cell: int, out: Floats) -> None:
    for product in range(PRODUCTS):
        row = columns[product * (width + SLACK) :]
        for node in range(out.shape[1]):
            first = node * cell - cell // 2
            total = float32(0)
            for x in range(max(first, RIM), min(first + cell, width - RIM)):
                total += row[np.uint64(x)]
            out[product, node] = total


def node_sums(
    frames: Tensor,
    inside: Tensor,
    templates: Tensor,
    covers: Tensor,
    cell: int,
    nodes: tuple[int, int],
) -> Tensor:
    """As `plain_node_sums`. Each core takes whole frames."""
    out = np.zeros((*frames.shape[:2], PRODUCTS, *nodes), float32)
    sum_band = partial(
        _sum_frames,
        frames.contiguous().numpy(),
        inside.contiguous().numpy(),
        templates.contiguous().numpy(),
        covers.contiguous().numpy(),
        cell,
        out,
    )
    in_bands(sum_band, len(frames), 1)
    return torch.from_numpy(out)
