"""`diffusion.diffuse` on the CPU, with a backward pass of its own."""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from photoncraft.compiled.compiler import Floats, static_count
from photoncraft.compiled.simd import SLACK
from photoncraft.compiled.threads import in_bands, parallel
from photoncraft.networks._kernels import flux_cpu, stage_cpu
from photoncraft.networks._kernels import pyramid_cpu as pyramid
from photoncraft.networks._kernels.stage_cpu import Measurement, Stage, StageGradients
from photoncraft.networks._kernels.winograd_flux_cpu import at_points
from photoncraft.networks.diffusion import DiffusionWeights

COARSE_ROWS_IN_A_BAND = 16  # at the least, or a core's work would be mostly its margins


class StageRecord(NamedTuple):
    """What the backward pass needs of one stage's forward pass. Each is (frame, Y, X)."""

    estimate: Floats  # the stage's input
    shifted: Floats  # as in `diffusion.poisson_step`


class FusedDiffusion:
    """Packed weights, run on planes whose sides are multiples of the coarsest scale's pixel."""

    def __init__(self, weights: DiffusionWeights, level: float | None) -> None:
        kernels, tables, lams, floors = (values.numpy(force=True) for values in weights)
        self._kernel_shape = kernels.shape
        self._scales = kernels.shape[1]
        size = kernels.shape[-1]
        self._size = static_count(size)
        self._margin = size - 1
        self._stages = [
            Stage(self._size, filters, at_points(filters, size), lam, floor, float(level or 0))
            for filters, lam, floor in zip(
                flux_cpu.pack(kernels, tables), lams, floors, strict=True
            )
        ]

    def run(
        self, photons: Floats, relative_variance: Floats, tape: list[StageRecord] | None = None
    ) -> Floats:
        """Denoise (frame, Y, X), given its relative variance (frame, scales or 1, Y, X).

        In training, `tape` collects what `backward` needs.
        """
        measurement = Measurement(photons, self._window_means(relative_variance))
        band_multiple = COARSE_ROWS_IN_A_BAND * 2 ** (self._scales - 1)
        shifted_shape = (len(photons), 0, 0) if tape is None else photons.shape
        estimate = photons
        for stage in self._stages:
            out = np.empty_like(photons)
            shifted = np.empty(shifted_shape, np.float32)
            step = partial(stage_cpu.forward, stage, measurement, estimate, out, shifted)
            in_bands(step, photons.shape[1], band_multiple)
            if tape is not None:
                tape.append(StageRecord(estimate, shifted))
            estimate = out
        return estimate

    def backward(
        self, relative_variance: Floats, tape: list[StageRecord], d_out: Floats
    ) -> tuple[Floats, ...]:
        """For one frame, the gradients for its photons, variance and `DiffusionWeights`."""
        variances = self._window_means(relative_variance[None])
        measurement = Measurement(tape[0].estimate[0], variances[0])
        d_measurement = Measurement(*map(np.zeros_like, measurement))
        d_filters, d_lines = flux_cpu.packed_gradients(self._kernel_shape)
        d_lams = np.zeros((len(self._stages), 1), np.float32)
        d_floors = np.zeros((len(self._stages), self._scales), np.float32)
        d_estimate = d_out.copy()
        for number in reversed(range(len(self._stages))):
            stage = self._stages[number]
            (estimate,), (shifted,) = tape[number]
            d_stage = StageGradients(
                d_filters[number], d_lines[number], d_lams[number], d_floors[number]
            )
            stage_cpu.backward(
                stage, measurement, estimate, shifted, d_stage, d_measurement, d_estimate
            )
        d_photons = d_measurement.photons + d_estimate  # they are the first estimate too
        d_variance = self._window_means_backward(d_measurement.variances, relative_variance.shape)
        d_kernels, d_tables = flux_cpu.unpack_gradients(d_filters, d_lines, self._kernel_shape)
        return d_photons, d_variance, d_kernels, d_tables, d_lams[:, 0], d_floors

    def _window_means(self, planes: Floats) -> Floats:
        """From (frame, scales or 1, Y, X), the mean in each window, as (frame, scale, flat)."""
        frames, _, height, width = planes.shape
        margin = self._margin
        finest_windows = (height + margin) * (width + 2 * margin)
        means = np.empty((frames, self._scales, finest_windows + SLACK), np.float32)
        in_bands(partial(stage_cpu.window_means, self._size, planes, means), self._scales, 1)
        return means

    def _window_means_backward(self, d_means: Floats, shape: tuple[int, ...]) -> Floats:
        count, height, width = shape
        d_planes = np.zeros(shape, np.float32)
        for scale in range(self._scales):
            rows = (height >> scale) + 2 * self._margin
            stride = (width >> scale) + 2 * self._margin
            d_padded = np.zeros(rows * stride + SLACK, np.float32)
            pyramid.box_mean_backward(self._size, d_means[scale], stride, d_padded)
            d_plane = d_planes[scale if count > 1 else 0]
            pyramid.shrink_and_pad_backward(d_padded, scale, self._margin, d_plane)
        return d_planes


class _Saved(Protocol):
    """What autograd keeps from the forward pass for the backward one."""

    fused: FusedDiffusion
    variances: Floats
    tapes: list[list[StageRecord]]


class _Differentiable(torch.autograd.Function):
    """Each core takes whole planes of the batch."""

    @staticmethod
    def forward(
        saved: _Saved,
        fused: FusedDiffusion,
        photons: Tensor,
        relative_variance: Tensor,
        *weights: Tensor,  # `fused` has their values; autograd must see that they are inputs
    ) -> Tensor:
        saved.fused = fused
        saved.variances = _contiguous(relative_variance)
        saved.tapes = [[] for _ in range(len(photons))]
        jobs = zip(_contiguous(photons), saved.variances[:, None], saved.tapes, strict=True)
        planes = parallel(lambda job: fused.run(*job), jobs)
        return torch.from_numpy(np.stack(planes))

    @staticmethod
    def backward(saved: _Saved, d_out: Tensor) -> tuple[Tensor | None, ...]:
        jobs = zip(saved.variances, saved.tapes, _contiguous(d_out[:, 0]), strict=True)
        by_plane = parallel(lambda job: saved.fused.backward(*job), jobs)
        d_photons, d_variance, *d_weights = map(np.stack, zip(*by_plane, strict=True))
        gradients = [d_photons[:, None], d_variance, *(each.sum(0) for each in d_weights)]
        return None, *map(torch.from_numpy, gradients)


def _contiguous(tensor: Tensor) -> Floats:
    return np.ascontiguousarray(tensor.numpy(force=True))


def diffuse(
    photons: Tensor, relative_variance: Tensor, weights: DiffusionWeights, level: float | None
) -> Tensor:
    """As `diffusion.diffuse`, gradients included."""
    fused = FusedDiffusion(weights, level)
    return _Differentiable.apply(fused, photons, relative_variance, *weights)
