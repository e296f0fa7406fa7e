"""Filter, look up and fold, a cache-sized chunk at a time: the CPU form of `diffusion.flux`, and its gradient.

Planes are flat, so loops are long whatever the image's width. Position q stands for the window whose top left corner
is q. Windows that wrap round a row's end compute rubbish, which lands only in the margin that callers cut off.
"""

from typing import Any, NamedTuple

import numpy as np

from photoncraft.networks._kernels import simd
from photoncraft.networks._kernels.simd import LANES, load, store
from photoncraft.networks._kernels.threads import inlined, kernel

SEGMENTS = 32
GROUP = 6  # filters that share each load; their sums just fill the AVX2 registers
CHUNK = 192
SLACK = 2 * LANES  # spare floats at the end of every flat plane
ROW = LANES + CHUNK  # a filter's responses to one chunk, led by the end of the chunk before
_GROUP_ZEROS = (0.0,) * GROUP


class Bank(NamedTuple):
    """One stage's weights, in the order that the kernels read them. The first axis is the scale."""

    filters: np.ndarray  # (group, tap, filter in group)
    folds: np.ndarray  # (filter, column, row)
    lines: np.ndarray  # (filter, segment, 2): the intercept and slope of each segment of a table


def pack(kernels: np.ndarray, tables: np.ndarray) -> list[Bank]:
    """From (stage, scale, filter, k, k) and (stage, scale, filter, knot), a bank for each stage."""
    stages, scales, count, size, _ = kernels.shape
    spare = [(0, 0), (0, 0), (0, -count % GROUP)]
    kernels, tables = (
        np.pad(kernels, [*spare, (0, 0), (0, 0)]),
        np.pad(tables, [*spare, (0, 0)]).astype("f8"),
    )
    slopes = np.diff(tables)
    lines = np.stack(
        [tables[..., :-1] + (SEGMENTS // 2 - np.arange(SEGMENTS)) * slopes, slopes * SEGMENTS / 2],
        -1,
    )
    parts = (
        kernels.reshape(stages, scales, -1, GROUP, size * size).swapaxes(-1, -2),
        kernels.swapaxes(-1, -2),
        lines,
    )
    flat = [np.ascontiguousarray(part, "f4").reshape(stages, scales, -1) for part in parts]
    return [Bank(*stage) for stage in zip(*flat, strict=True)]


@kernel
def _offsets(count: int, step: int, inner_count: int, inner_step: int) -> np.ndarray:
    offsets = np.empty(count * inner_count, np.int64)
    for i in range(count):
        for j in range(inner_count):
            offsets[i * inner_count + j] = i * step + j * inner_step
    return offsets


@inlined
def aligned(length: int) -> np.ndarray:
    """Uninitialised floats that start on a cache line."""
    spacious = np.empty(length + LANES, np.float32)
    skip = -np.int64(spacious.ctypes.data) % 64 // 4
    return spacious[skip : skip + length]


@kernel
def _respond(
    plane: np.ndarray, start: int, length: int, taps: np.ndarray, filters: np.ndarray, out: Any
) -> None:
    for q in range(0, length, LANES):
        for group in range(len(filters) // (GROUP * len(taps))):
            sums = simd.weighted_sums(
                _GROUP_ZEROS, plane, start + q, taps, filters, group * GROUP * len(taps)
            )
            simd.store_rows(out, group * GROUP * ROW + LANES + q, ROW, sums)


@inlined
def _squash(responses: Any, row: int, s: Any, start: int, length: int, segments: Any) -> None:
    """Turn z into z / (|z| + s) in place, and note the table's segment for each."""
    for q in range(0, length, LANES):
        z = load(responses, row + q)
        squashed = z / (simd.magnitude(z) + load(s, start + q))
        store(responses, row + q, squashed)
        position = squashed * (SEGMENTS // 2) + SEGMENTS // 2
        simd.store_whole_part(segments, q, simd.at_most(simd.at_least(position, 0), SEGMENTS - 0.5))


@kernel
def _fold(
    zeros: Any, rows: Any, length: int, reads: Any, folds: Any, out: Any, start: int, width: int
) -> None:
    for q in range(0, length, LANES):
        sums = simd.weighted_sums(zeros, rows, LANES + q, reads, folds, 0)
        for i in range(len(zeros)):  # one at a time: in a narrow plane these overlap
            store(out, start + q + i * width, load(out, start + q + i * width) + sums[i])
    for row in range(0, len(rows), ROW):
        store(rows, row, load(rows, row + length))


@kernel
def flux(
    zeros: Any, padded: Any, s: Any, height: int, width: int, bank: Bank, scale: int
) -> np.ndarray:
    """The flux, laid out as `padded` and valid inside its margin. `zeros` is a tuple as long as a filter is wide."""
    size, lines = len(zeros), bank.lines[scale]
    count, positions = len(lines) // (2 * SEGMENTS), (height - size + 1) * width
    taps, reads = _offsets(size, width, size, 1), _offsets(count, ROW, size, -1)
    out, responses, segments = (
        np.zeros(len(padded), np.float32),
        aligned(count * ROW),
        np.empty(CHUNK, np.int32),
    )
    responses.fill(0)
    for start in range(0, positions, CHUNK):
        length = min(CHUNK, positions - start)
        _respond(padded, start, length, taps, bank.filters[scale], responses)
        for index in range(count):
            row = index * ROW + LANES
            _squash(responses, row, s, start, length, segments)
            for q in range(0, length, LANES):
                intercept, slope = simd.look_up_pairs(lines, index * 2 * SEGMENTS, segments, q)
                store(
                    responses,
                    row + q,
                    load(s, start + q) * (intercept + slope * load(responses, row + q)),
                )
        _fold(zeros, responses, length, reads, bank.folds[scale], out, start, width)
    return out


@kernel
def _correlate_rows(rows: Any, plane: Any, start: int, length: int, taps: Any, totals: Any) -> None:
    """Add each row's product with the plane at each tap to totals (filter, tap, lane)."""
    stride = len(taps) * LANES
    for first in range(0, len(rows) // ROW, GROUP):
        for tap in range(len(taps)):
            at, source = first * stride + tap * LANES, start + taps[tap]
            sums = simd.add_products(simd.splat(_GROUP_ZEROS), simd.splat(1), totals, at, stride)
            for q in range(0, length, LANES):
                sums = simd.add_products(
                    sums, load(plane, source + q), rows, first * ROW + LANES + q, ROW
                )
            simd.store_rows(totals, at, stride, sums)


@kernel
def flux_backward(
    zeros: Any, padded: Any, s: Any, height: int, width: int, bank: Bank, scale: int, d_out: Any, d_filters: Any,
    d_lines: Any,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Gradients for `padded` and `s`, given `d_out` (zero in its margin). Adds to those of the weights."""
    size, lines = len(zeros), bank.lines[scale]
    count, positions = len(lines) // (2 * SEGMENTS), (height - size + 1) * width
    taps, reads = _offsets(size, width, size, 1), _offsets(count, ROW, size, -1)
    d_padded, d_s = np.zeros(len(padded), np.float32), np.zeros(len(padded), np.float32)
    responses, d_responses, segments = (
        aligned(count * ROW),
        aligned(count * ROW),
        np.empty(CHUNK, np.int32),
    )
    d_responses.fill(0)
    d_pairs = aligned(2 * CHUNK)
    for start in range(0, positions, CHUNK):
        length = min(CHUNK, positions - start)
        _respond(padded, start, length, taps, bank.filters[scale], responses)
        _respond(d_out, start, length, taps, bank.filters[scale], d_responses)
        for index in range(count):
            row = index * ROW + LANES
            _squash(responses, row, s, start, length, segments)
            for q in range(0, length, LANES):
                intercept, slope = simd.look_up_pairs(lines, index * 2 * SEGMENTS, segments, q)
                squashed, d_influence, spread = (
                    load(responses, row + q),
                    load(d_responses, row + q),
                    load(s, start + q),
                )
                value, rest = intercept + slope * squashed, 1 - simd.magnitude(squashed)
                store(responses, row + q, spread * value)
                store(d_responses, row + q, d_influence * slope * rest * rest)
                store(
                    d_s,
                    start + q,
                    load(d_s, start + q) + d_influence * (value - slope * squashed * rest),
                )
                d_intercept = d_influence * spread
                simd.store_rows(
                    d_pairs, 2 * q, LANES, simd.interleave(d_intercept, d_intercept * squashed)
                )
            for q in range(0, length, 4):
                for copy in range(
                    4
                ):  # four sets of bins, so that neighbours in one segment do not wait in line
                    segment = segments[np.uint64(q + copy)]
                    simd.add_pair(
                        d_lines,
                        ((index * 4 + copy) * SEGMENTS + segment) * 2,
                        d_pairs,
                        2 * (q + copy),
                    )
        _correlate_rows(responses, d_out, start, length, taps, d_filters)
        _correlate_rows(d_responses, padded, start, length, taps, d_filters)
        _fold(zeros, d_responses, length, reads, bank.folds[scale], d_padded, start, width)
    return d_padded, d_s


def unpack_gradients(
    d_filters: np.ndarray, d_lines: np.ndarray, shape: tuple[int, ...]
) -> tuple[Any, Any]:
    """The adjoint of `pack`, from the accumulators of `flux_backward`."""
    stages, scales, count, size, _ = shape
    d_kernels = d_filters.reshape(stages, scales, -1, size, size, LANES) @ np.ones(LANES, "f4")
    d_intercepts, d_slopes = np.moveaxis(
        d_lines.reshape(stages, scales, -1, 4, SEGMENTS, 2).sum(3), -1, 0
    )
    d_rises = (SEGMENTS // 2 - np.arange(SEGMENTS, dtype="f4")) * d_intercepts + d_slopes * (
        SEGMENTS // 2
    )
    d_tables = np.zeros((*d_rises.shape[:-1], SEGMENTS + 1), "f4")
    d_tables[..., :-1] = d_intercepts - d_rises
    d_tables[..., 1:] += d_rises
    return d_kernels[:, :, :count], d_tables[:, :, :count]
