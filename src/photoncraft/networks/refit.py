"""Undoing shrinkage: where there is an event or an object, its size comes from the raw photons.

A least-squares estimate shrinks whatever it is unsure of, so a faint transient loses height and
leaks into the frame before. A small network finds such places, and there gives back some of the
residual, the measured light minus the estimate. It only opens gates: it draws nothing itself.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from photoncraft.planes import binned, grow_to_multiple
from photoncraft.temporal.rings import RINGS, Rings

BIN = 4  # pixels a side. Gates are chosen for each bin, and "fine" planes are binned by 2.
WIDTH = 16
RING_PLANES = 2 * len(RINGS)
FEATURES = RING_PLANES + 8
FITS = 2  # of the estimate's detail: to the frame, and to all frames in reach
BANDWIDTHS = 3  # at which the frame's residual can be given back
DARK_LEVEL = 0.03  # photons added to the light, so that darkness has some noise
FIT_DAMPING = 0.5  # detail whose power is this share of the noise's is fitted half-way


class _Residuals(NamedTuple):
    """Measured light minus the estimate."""

    fine: Tensor  # of the frame
    sharp: Tensor  # binned
    smooth: Tensor  # binned, and smoothed once
    wide: Tensor  # and three times
    rings: Tensor  # of each ring, binned
    lasting: Tensor  # of all frames in reach together, binned


class Refit(nn.Module):
    """Gives an estimate back the light that it lost or borrowed, in places that it picks."""

    halo = 32  # pixels: three bins of smoothing, three of convolution and two of interpolation
    multiple = BIN

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(FEATURES, WIDTH, 1)
        self.near = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.far = nn.Conv2d(WIDTH, WIDTH, 3, padding=2, dilation=2)
        self.mix = nn.Conv2d(WIDTH, WIDTH, 1)
        self.last = nn.Conv2d(WIDTH, FITS + BANDWIDTHS + 1, 1)
        with torch.no_grad():
            self.last.get_parameter("bias")[-1] = 2  # it starts by mostly giving nothing back

    def forward(
        self, frames: Tensor, estimate: Tensor, relative_variance: Tensor, rings: Rings | None
    ) -> Tensor:
        """Refit an estimate of photons (batch, channels, Y, X). Each plane has its own rings."""
        height, width = frames.shape[2:]
        fine_frames, fine_estimate, fine_variance = (
            binned(grow_to_multiple(planes, BIN).flatten(0, 1)[:, None], 2)
            for planes in (frames, estimate, relative_variance)
        )
        if rings is None:
            counts = frames.new_zeros(len(fine_frames), RING_PLANES, 1, 1)
            binned_rings = Rings(counts, counts)
        else:
            binned_rings = rings.binned(BIN)
        residuals = _residuals(fine_frames, fine_estimate, binned_rings)
        returned = self._returned_light(
            residuals, fine_estimate, binned(fine_variance, 2), binned_rings.counts
        )
        return estimate + _doubled(returned)[..., :height, :width].reshape(estimate.shape)

    def _returned_light(
        self, residuals: _Residuals, estimate: Tensor, relative_variance: Tensor, counts: Tensor
    ) -> Tensor:
        """What is added to the fine estimate."""
        fine_light = estimate.relu() + DARK_LEVEL
        light = binned(fine_light, 2)
        surroundings = smoothed(smoothed(light))
        detail = light - surroundings
        fine_detail = fine_light - _doubled(surroundings)
        answer = self._judge(_features(residuals, detail, light, relative_variance, counts))

        # Objects: the estimate's own detail is scaled, by least squares, to fit the residual.
        damping = FIT_DAMPING * surroundings / BIN**2
        frame_fit = _local_slope(
            binned(residuals.fine * fine_detail, 2), binned(fine_detail.square(), 2), damping
        )
        frames_in_reach = 1 + counts.sum(1, keepdim=True)
        lasting_fit = _local_slope(
            residuals.lasting * detail, detail.square(), damping / frames_in_reach
        )
        frame_gate, lasting_gate = answer[:, :FITS].sigmoid().split(1, 1)
        gain = frame_gate * frame_fit + lasting_gate * lasting_fit

        # Events: the frame's residual comes back at a bandwidth that suits them, or not at all.
        gates = answer[:, FITS:].softmax(1)[:, :BANDWIDTHS]
        choices = torch.cat([residuals.sharp, residuals.smooth, residuals.wide], 1)
        lost = (gates * choices).sum(1, keepdim=True)
        # Within a bin, it goes back in proportion to the light that is there.
        return _doubled(lost) * fine_light / _doubled(light) + _doubled(gain) * fine_detail

    def _judge(self, features: Tensor) -> Tensor:
        hidden = self.first(features.contiguous(memory_format=torch.channels_last)).relu()
        hidden = hidden + self.near(hidden).relu()
        hidden = hidden + self.far(hidden).relu()
        hidden = hidden + self.mix(hidden).relu()
        return self.last(hidden).contiguous()


def _residuals(fine_frames: Tensor, fine_estimate: Tensor, binned_rings: Rings) -> _Residuals:
    fine = fine_frames - fine_estimate
    sharp = binned(fine, 2)
    smooth = smoothed(sharp)
    rings = binned_rings.means - binned(fine_estimate, 2)
    total = sharp + (rings * binned_rings.counts).sum(1, keepdim=True)
    lasting = total / (1 + binned_rings.counts.sum(1, keepdim=True))
    return _Residuals(fine, sharp, smooth, smoothed(smoothed(smooth)), rings, lasting)


def _features(
    residuals: _Residuals, detail: Tensor, light: Tensor, relative_variance: Tensor, counts: Tensor
) -> Tensor:
    """What the gates are chosen from, each of about unit size."""
    # The factors bring the noise of each difference to about that of one frame's bin.
    differences = [
        residuals.sharp,
        2 * residuals.smooth,
        4 * residuals.wide,
        residuals.rings * counts.sqrt(),
        detail / relative_variance.sqrt(),
    ]
    z_scores = torch.cat(differences, 1) * (BIN / light.sqrt())
    frames_each_side = counts.unflatten(1, (-1, 2)).sum(1)
    features = [
        z_scores / (2 + z_scores.abs() / 4),
        (frames_each_side.log1p() / 2).expand(-1, -1, *light.shape[2:]),
        relative_variance.log() / 2,
        (light.log() / 4).tanh(),
    ]
    return torch.cat(features, 1)


def _local_slope(products: Tensor, squares: Tensor, damping: Tensor) -> Tensor:
    return smoothed(products) / (smoothed(squares) + damping)


def _doubled(planes: Tensor) -> Tensor:
    return F.interpolate(planes, scale_factor=2, mode="bilinear")


def smoothed(planes: Tensor) -> Tensor:
    """A binomial filter of 3 x 3."""
    padded = F.pad(planes, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16
