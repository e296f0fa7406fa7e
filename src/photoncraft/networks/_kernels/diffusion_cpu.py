"""`diffusion.diffuse` on the CPU: each stage is one fused kernel, with a hand-written backward pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from photoncraft.networks._kernels import flux_cpu, simd
from photoncraft.networks._kernels import pyramid_cpu as pyramid
from photoncraft.networks._kernels.flux_cpu import GROUP, SEGMENTS, SLACK, Bank
from photoncraft.networks._kernels.pyramid_cpu import f4, unsigned
from photoncraft.networks._kernels.simd import LANES, load, store
from photoncraft.networks._kernels.threads import in_bands, kernel, parallel
from photoncraft.networks.diffusion import Weights


@kernel
def _local_noise(
    zeros: Any, padded: Any, stride: int, share: Any, floor: float, level: float
) -> tuple[Any, Any]:
    """The local mean and the noise's standard deviation. A positive `level` stands in for the mean."""
    mean = pyramid.box_mean(zeros, padded, stride)
    s = np.empty(len(mean), f4)
    for q in range(0, len(mean) - SLACK, LANES):
        part = load(share, q)
        value = simd.splat(level) if level else simd.at_least(load(mean, q), 0) + floor * part
        store(mean, q, value)
        store(s, q, simd.sqrt(simd.at_least(value * part, 1e-20)))
    return mean, s


@kernel
def _stage(
    zeros: Any, f: Any, u: Any, shares: Any, bank: Bank, lam: Any, floors: Any, level: float, out: Any, top: int,
    bottom: int,
) -> None:  # fmt: skip
    """Rows top..bottom of one diffusion step and one Poisson step."""
    margin, coarse_top = len(zeros) - 1, 0
    blend, line = np.zeros(u.shape[1] + SLACK, f4), np.empty(u.shape[1] + 2 * SLACK, f4)
    total = mean = line
    for scale in range(len(floors) - 1, -1, -1):
        height, width, overlap = u.shape[0] >> scale, u.shape[1] >> scale, min(scale, 1)
        first, last = max((top >> scale) - overlap, 0), min((bottom >> scale) + overlap, height)
        stride, coarse, coarse_stride = width + 2 * margin, total, width // 2 + 2 * margin
        padded = pyramid.shrink_and_pad(u, scale, first, last, margin)
        mean, s = _local_noise(
            zeros, padded, stride, shares[scale][first * stride :], floors[scale], level
        )
        total = flux_cpu.flux(zeros, padded, s, last - first + 2 * margin, stride, bank, scale)
        for y in range(first, last if scale < len(floors) - 1 else first):
            near, far = pyramid.neighbours(y, height // 2)
            origin = (margin - coarse_top) * coarse_stride + margin
            near, far = origin + near * coarse_stride, origin + far * coarse_stride
            pyramid.enlarge_row(coarse, near, far, width // 2, blend, line)
            for x in range(width):
                total[unsigned((y - first + margin) * stride + margin + x)] += line[x]
        coarse_top = first
    stride = u.shape[1] + 2 * margin
    for y in range(top, bottom):
        fluxes, means = (
            total[(y - top + margin) * stride + margin :],
            mean[(y - top + margin // 2) * stride :],
        )
        counts, before, after = f[y], u[y], out[y]
        for x in range(len(after)):
            weight = lam * means[unsigned(x + margin // 2)]
            v = before[x] - fluxes[x] + lam * min(counts[x], f4(0)) - weight
            after[x] = (
                v + np.sqrt(v * v + f4(4) * weight * max(counts[x], f4(0)) + f4(1e-12))
            ) * f4(0.5)
            if (
                out.shape[0] > u.shape[0]
            ):  # the backward pass wants v, and asks by leaving room for it
                out[unsigned(y + u.shape[0]), x] = v


@kernel
def _stage_backward(
    zeros: Any, f: Any, u: Any, shares: Any, bank: Bank, lam: Any, floors: Any, level: float, v: Any, d_u: Any,
    d_f: Any, d_shares: Any, d_filters: Any, d_lines: Any, d_floors: Any,
) -> float:  # fmt: skip
    """Turn `d_u` from the gradient of a stage's output into that of its input, add to the others, and return lam's."""
    margin, d_lam, d_total = len(zeros) - 1, 0.0, np.empty(0, f4)
    for scale in range(len(floors)):
        height, width = u.shape[0] >> scale, u.shape[1] >> scale
        stride, share, d_share, floor = (
            width + 2 * margin,
            shares[scale],
            d_shares[scale],
            floors[scale],
        )
        padded = pyramid.shrink_and_pad(u, scale, 0, height, margin)
        mean, s = _local_noise(zeros, padded, stride, share, floor, level)
        d_mean = np.zeros(len(padded), f4)
        if scale:
            d_total = pyramid.enlarge_backward(d_total, height, width, margin)
        else:
            d_total = np.zeros(len(padded), f4)
            for y in range(height):
                for x in range(width):
                    at = unsigned((y + margin // 2) * stride + margin // 2 + x)
                    above, weight = max(f[y, x], f4(0)), lam * mean[at]
                    ratio = d_u[y, x] / np.sqrt(v[y, x] ** 2 + f4(4) * weight * above + f4(1e-12))
                    d_v = (d_u[y, x] + v[y, x] * ratio) * f4(0.5)
                    d_weight = above * ratio - d_v
                    d_f[y, x] += weight * ratio if f[y, x] > 0 else lam * d_v
                    d_lam += d_weight * mean[at] + d_v * min(f[y, x], f4(0))
                    d_u[y, x], d_mean[at] = d_v, d_weight * lam
                    d_total[unsigned((y + margin) * stride + margin + x)] = -d_v
        d_padded, d_s = flux_cpu.flux_backward(
            zeros,
            padded,
            s,
            height + 2 * margin,
            stride,
            bank,
            scale,
            d_total,
            d_filters[scale],
            d_lines[scale],
        )
        d_floor = f4(0)
        for q in range(len(mean) - SLACK):
            d_variance = d_s[q] / (f4(2) * s[q])
            d_value = f4(0) if level else d_mean[q] + d_variance * share[q]
            d_share[q] += d_variance * mean[q] + d_value * floor
            d_floor += d_value * share[q]
            d_mean[q] = d_value if mean[q] > floor * share[q] else f4(0)
        d_floors[scale] = d_floor
        pyramid.box_mean_backward(zeros, d_mean, stride, d_padded)
        pyramid.shrink_and_pad_backward(d_padded, scale, margin, d_u)
    return d_lam


class FusedDiffusion:
    """Packed weights, run on one plane at a time. Its sides are multiples of the coarsest scale's pixel."""

    def __init__(self, weights: Weights, level: float | None) -> None:
        kernels, tables, lam, floor = weights
        self.shape, self.level = tuple(kernels.shape), float(level or 0)
        self.banks = flux_cpu.pack(kernels.numpy(force=True), tables.numpy(force=True))
        self.lam, self.floors = lam.numpy(force=True), floor.numpy(force=True)
        self.scales, self.zeros, self.margin = (
            self.shape[1],
            (0.0,) * self.shape[-1],
            self.shape[-1] - 1,
        )

    def _shares(self, share: np.ndarray) -> np.ndarray:
        """The local means of a share (scales or 1, Y, X), laid out as each scale's padded plane."""
        height, width = share.shape[1:]
        shares = np.empty(
            (self.scales, (height + self.margin) * (width + 2 * self.margin) + SLACK), "f4"
        )

        def fill(scale: int) -> None:
            padded = pyramid.shrink_and_pad(
                share[scale % len(share)], scale, 0, height >> scale, self.margin
            )
            mean = pyramid.box_mean(self.zeros, padded, (width >> scale) + 2 * self.margin)
            shares[scale, : len(mean)] = mean

        parallel(fill, range(self.scales))
        return shares

    def _operands(
        self, stage: int, f: np.ndarray, u: np.ndarray, shares: np.ndarray
    ) -> tuple[Any, ...]:
        return (
            self.zeros,
            f,
            u,
            shares,
            self.banks[stage],
            self.lam[stage],
            self.floors[stage],
            self.level,
        )

    def run(
        self, f: np.ndarray, share: np.ndarray, tape: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """Denoise a plane. A `tape` collects what `backward` needs."""
        height, shares, u = len(f), self._shares(share), f
        for stage in range(len(self.banks)):
            out = np.empty((height if tape is None else 2 * height, f.shape[1]), "f4")
            in_bands(_stage, height, 8 << self.scales, *self._operands(stage, f, u, shares), out)
            if tape is not None:
                tape += [u, out[height:]]
            u = out[:height]
        return u

    def backward(
        self, share: np.ndarray, tape: list[np.ndarray], d_out: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Gradients for f, share, kernels, tables, lam and floor."""
        (stages, scales, count, size, _), f = self.shape, tape[0]
        count, shares = count + -count % GROUP, self._shares(share)
        d_u, d_f, d_share, d_shares = (
            d_out.copy(),
            np.zeros_like(f),
            np.zeros_like(share),
            np.zeros_like(shares),
        )
        d_filters = np.zeros((stages, scales, count * size * size * LANES), "f4")
        d_lines = np.zeros((stages, scales, count * 4 * SEGMENTS * 2), "f4")
        d_lam, d_floors = np.zeros_like(self.lam), np.zeros_like(self.floors)
        for stage in reversed(range(stages)):
            u, v = tape[2 * stage : 2 * stage + 2]
            gradients = d_u, d_f, d_shares, d_filters[stage], d_lines[stage], d_floors[stage]
            d_lam[stage] = _stage_backward(*self._operands(stage, f, u, shares), v, *gradients)
        for scale in range(scales):
            rows, stride = ((length >> scale) + 2 * self.margin for length in f.shape)
            d_padded = np.zeros(rows * stride + SLACK, "f4")
            pyramid.box_mean_backward(self.zeros, d_shares[scale], stride, d_padded)
            pyramid.shrink_and_pad_backward(
                d_padded, scale, self.margin, d_share[scale % len(share)]
            )
        return (
            d_f + d_u,
            d_share,
            *flux_cpu.unpack_gradients(d_filters, d_lines, self.shape),
            d_lam,
            d_floors,
        )


def _planes(batch: Tensor) -> np.ndarray:
    return np.ascontiguousarray(batch.numpy(force=True))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, fused: FusedDiffusion, f: Tensor, share: Tensor, *weights: Tensor
    ) -> Tensor:
        context.fused, context.shares, context.tapes = (
            fused,
            _planes(share),
            [[] for _ in range(len(f))],
        )
        planes = parallel(
            lambda job: fused.run(*job),
            zip(_planes(f[:, 0]), context.shares, context.tapes, strict=True),
        )
        return torch.from_numpy(np.stack(planes))[:, None]

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> Any:
        jobs = zip(context.shares, context.tapes, _planes(d_out[:, 0]), strict=True)
        gradients = zip(*parallel(lambda job: context.fused.backward(*job), jobs), strict=True)
        d_f, d_share, *d_weights = (np.stack(samples) for samples in gradients)
        return None, *map(torch.from_numpy, (d_f[:, None], d_share, *(d.sum(0) for d in d_weights)))


def diffuse(f: Tensor, share: Tensor, weights: Weights, level: float | None) -> Tensor:
    return _Differentiable.apply(FusedDiffusion(weights, level), f, share, *weights)
