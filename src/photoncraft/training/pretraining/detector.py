"""A simulated detector, for batches of windows. A window is a frame, then its rings' means."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.planes import mirror
from photoncraft.temporal.rings import REACH, ring_offsets
from photoncraft.training.pretraining.draws import BatchDraws, tensor_like

WINDOW_OFFSETS = [[0], *ring_offsets("both", 1)]
BRIGHTEST_RING = 30  # relative to the frame, which may be nearly dark
BLURRED_SHARE = 0.27
WIDEST_BORDER = 12  # pixels of the farthest ring that alignment brings in from outside the view


class Exposure(NamedTuple):
    """Windows in photons, whose variance is their mean."""

    noisy: Tensor  # (batch, 13, Y, X)
    clean: Tensor  # (batch, 13, Y, X)
    counts: Tensor  # (batch, 13, 1, 1): the frames in each plane, 0 for a missing ring


def window_of(frames: np.ndarray) -> np.ndarray:
    """The window of a clip's middle frame. The brightest of its first three planes is 1."""
    middle = len(frames) // 2
    window = np.stack([frames[middle + np.array(ring)].mean(0) for ring in WINDOW_OFFSETS])
    return (window / (window[:3].max() + 1e-3)).clip(0, BRIGHTEST_RING)


def expose(
    windows: Tensor, random: Generator, noise: torch.Generator, blurred: float = BLURRED_SHARE
) -> Exposure:
    """Record each window with a detector and a light level of its own. A still has one plane.

    `random` decides the detectors and levels, and `noise` only the noise. `blurred` is the share
    of the detectors whose noise is correlated.
    """
    draw = BatchDraws(random, len(windows))
    is_bright = draw.sometimes(0.15)
    peak = np.where(is_bright, draw.log_uniform(100, 5000), draw.log_uniform(0.5, 200))
    # A PMT or EMCCD multiplies each photon at random, which adds this much relative variance.
    excess = tensor_like(draw.sometimes(0.25) * draw.uniform(0.1, 1), windows)
    read_noise = tensor_like(draw.sometimes(0.5) * draw.log_uniform(0.2, 6), windows)
    gain_error = np.exp(draw.sometimes(0.4) * draw.uniform(-0.15, 0.15))
    counts = tensor_like(_frame_counts(draw)[:, : windows.shape[1]], windows)
    light = windows * tensor_like(peak, windows)

    sums = _amplified(torch.poisson(light * counts, noise), excess, noise)
    sums += read_noise * counts.sqrt() * _normal_like(sums, noise)
    means = sums / counts.clamp(min=1)

    # Calibration turns read noise into an offset, so that the variance equals the mean.
    sharp = torch.cat([means, light / (1 + excess)], 1) + read_noise**2
    sharp *= tensor_like(gain_error, windows)
    noisy, clean = _with_limited_bandwidth(sharp, draw, blurred).chunk(2, 1)
    # After demosaicing or compression, the scene can be sharper than its noise.
    restored = tensor_like(draw.sometimes(0.5), windows) * (sharp.chunk(2, 1)[1] - clean)
    noisy = noisy + restored
    clean = clean + restored
    if windows.shape[1] > 1:
        noisy = torch.cat([noisy[:, :1], _as_aligned(noisy[:, 1:], noisy[:, :1], draw)], 1)
    return Exposure(noisy * (counts > 0), clean, counts)


def _normal_like(planes: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(planes.shape, generator=generator, device=planes.device)


def _amplified(photons: Tensor, excess: Tensor, generator: torch.Generator) -> Tensor:
    """Apply a log-normal gain of mean 1, and rescale so that the variance is the mean again."""
    log_variance = (excess / photons.clamp(min=1)).log1p()
    log_gain = log_variance.sqrt() * _normal_like(photons, generator) - log_variance / 2
    return photons * log_gain.exp() / (1 + excess)


def _frame_counts(draw: BatchDraws) -> np.ndarray:
    """The frames in each plane: of a full window, near a stack's ends, or with only the past."""
    is_short = draw.sometimes(1 / 3)

    def reach() -> np.ndarray:
        is_near_end = is_short & draw.sometimes(0.7)
        return np.where(is_near_end, draw.log_uniform(1, 24) - 1, REACH)

    before = reach()
    after = np.where(draw.sometimes(0.04), 0, reach())
    present = [(-before <= ring) & (ring <= after) for ring in WINDOW_OFFSETS]
    return np.concatenate([ring.sum(-1, keepdims=True) for ring in present], 1)


def _with_limited_bandwidth(planes: Tensor, draw: BatchDraws, share: float) -> Tensor:
    """An amplifier blurs along rows, and resampling both ways, signal and noise alike."""
    along_rows = draw.sometimes(share) * draw.uniform(0, 0.33)
    along_columns = draw.sometimes(0.6) * draw.uniform(0.6, 1.1) * along_rows
    planes = _blurred(planes, along_rows, along_columns)
    twice = draw.sometimes(0.3)
    return _blurred(planes, twice * along_rows, twice * along_columns)


def _as_aligned(rings: Tensor, frames: Tensor, draw: BatchDraws) -> Tensor:
    """Resampling smooths the rings but not the frame, and finds nothing beyond the view's edge."""
    smoothing = draw.sometimes(0.3) * draw.uniform(0, 0.1)
    rings = _blurred(rings, smoothing, smoothing)
    widest = draw.sometimes(0.05) * draw.uniform(1, WIDEST_BORDER)
    widths = widest * draw.random.random((*rings.shape[:2], 1, 1))
    rows, columns = np.indices(rings.shape[2:])
    from_edge = np.where(draw.sometimes(0.5), rows, columns)
    from_edge = np.where(draw.sometimes(0.5), from_edge, from_edge.max() - from_edge)
    is_outside = tensor_like(from_edge + 1 < widths, rings) > 0
    stand_in = frames * tensor_like(draw.sometimes(0.5), frames)  # the frame itself, or darkness
    return torch.where(is_outside, stand_in, rings)


def _blurred(planes: Tensor, along_rows: np.ndarray, along_columns: np.ndarray) -> Tensor:
    """Filter by (a, 1 - 2a, a), with each crop's own a for each direction."""
    for side_tap in (along_rows, along_columns):
        if side_tap.any():
            padded = mirror(planes, 0, 0, 1, 1)
            curvature = padded[..., 2:] + padded[..., :-2] - 2 * planes
            planes = planes + tensor_like(side_tap, planes) * curvature
        planes = planes.mT
    return planes.contiguous()
