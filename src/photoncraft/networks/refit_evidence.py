"""What the refit can give back, and what it decides by: how the photons differ from the estimate.

Planes come in three sizes: pixels, "fine" planes that are binned by 2, and bins of 4 x 4 pixels.
The constants here are part of the trained weights: changing one needs a new refit.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.planes import binned, binned_product, enlarged, grow_to_multiple
from photoncraft.temporal.rings import RINGS, Rings

BIN = 4  # pixels a side
RING_PLANES = 2 * len(RINGS)
FITS = 4
BANDWIDTHS = 3  # at which the frame's residual is smoothed
FEATURES = BANDWIDTHS + RING_PLANES + FITS + 9
DARK_LEVEL = 0.03  # photons added to the light, so that darkness has some noise
FIT_DAMPING = 0.5  # a shape whose power is this share of the noise's is fitted half-way

# Planes of `Rings`, which alternate between before and after.
JUST_BEFORE = slice(0, 8, 2)  # 1 to 8 frames
JUST_AFTER = slice(1, 6, 2)  # 1 to 4 frames, as a transient soon decays
EARLIER = slice(4, None, 2)  # 3 to 32 frames
EVERY_RING = slice(None)


class Evidence(NamedTuple):
    """Each tensor is (plane, channel, Y, X), grown to whole bins."""

    features: Tensor  # in bins, each of about unit size
    residual: Tensor  # the frame minus the estimate, in pixels
    lost_shares: Tensor  # the residual as a share of the light, in bins, at each bandwidth
    # Fine planes: the light; its detail; the step from just before the frame to just after it;
    # and the novelty, which is how the estimate differs from earlier frames.
    shapes: Tensor
    # In bins: the least-squares fit of the detail to the residual of all frames in reach, and
    # those of the detail, the step and the novelty to the frame's residual.
    slopes: Tensor


class _Course(NamedTuple):
    """What the neighbouring frames tell of the light's course in time."""

    lasting: Tensor  # fine: the residual of all frames in reach together
    step: Tensor  # fine
    novelty: Tensor  # fine
    ring_residuals: Tensor  # in bins
    counts: Tensor  # in bins, or one for each ring


def gather_evidence(
    frames: Tensor, estimate: Tensor, relative_variance: Tensor, rings: Rings | None
) -> Evidence:
    """Compare an estimate of photons (batch, channels, Y, X) with its frames and their rings."""
    residual, estimate, relative_variance = (
        grow_to_multiple(planes, BIN).flatten(0, 1)[:, None]
        for planes in (frames - estimate, estimate, relative_variance)
    )
    relative_variance = binned(relative_variance, BIN)
    fine_residual = binned(residual, 2)
    fine_estimate = binned(estimate, 2)
    course = _course(fine_residual, fine_estimate, rings)

    fine_light = fine_estimate.relu() + DARK_LEVEL
    light = _ever_smoother(binned(fine_light, 2))
    lost = _ever_smoother(binned(fine_residual, 2))
    surroundings = smoothed(light[:, 1:2])
    detail = fine_light - enlarged(surroundings, 2)
    shapes = torch.cat([fine_light, detail, course.step, course.novelty], 1)
    powers = smoothed(binned_product(shapes[:, 1:], shapes[:, 1:], 2))
    slopes, fit_scores = _fits(fine_residual, course, shapes[:, 1:], powers, surroundings)

    bin_light = light[:, :1]
    step = binned(course.step, 2)
    # The factors bring the noise of each difference to about that of one frame's bin.
    differences = [
        lost[:, :1],
        2 * lost[:, 1:2],
        4 * lost[:, 2:],
        course.ring_residuals * course.counts.sqrt(),
        (bin_light - surroundings) / relative_variance.sqrt(),
        2 * step,
        4 * smoothed(step),
    ]
    z_scores = torch.cat([torch.cat(differences, 1) * (BIN / bin_light.sqrt()), fit_scores], 1)
    # Correlated noise has little power within a fine pixel, so it is cheaper to give back.
    grain = binned_product(residual, residual, BIN) - binned(fine_residual.square(), 2)
    frames_each_side = course.counts.unflatten(1, (-1, 2)).sum(1)
    features = [
        z_scores / (2 + z_scores.abs() / 4),
        (smoothed(smoothed(grain / bin_light)).relu() + 0.05).log(),
        (powers[:, 1:2] * BIN**2 / bin_light).log1p() / 2,
        (frames_each_side.log1p() / 2).expand(-1, -1, *light.shape[2:]),
        relative_variance.log() / 2,
        (bin_light.log() / 4).tanh(),
    ]
    return Evidence(torch.cat(features, 1), residual, lost / light, shapes, slopes)


def _course(fine_residual: Tensor, fine_estimate: Tensor, rings: Rings | None) -> _Course:
    if rings is None:
        no_change = torch.zeros_like(fine_residual)
        counts = fine_residual.new_zeros(len(fine_residual), RING_PLANES, 1, 1)
        ring_residuals = binned(no_change, 2).expand(-1, RING_PLANES, -1, -1)
        return _Course(fine_residual, no_change, no_change, ring_residuals, counts)

    counts = rings.counts if rings.is_uniform else grow_to_multiple(rings.counts, BIN)
    grown = rings._replace(means=grow_to_multiple(rings.means, BIN), counts=counts)
    means, counts = grown.binned(2)
    sums = means * counts

    def mean_residual(planes: slice, own: Tensor | float = 0) -> Tensor:
        """Of some rings and one frame more, whose residual is `own`."""
        count = counts[:, planes].sum(1, keepdim=True)
        return (own + sums[:, planes].sum(1, keepdim=True) - count * fine_estimate) / (1 + count)

    in_bins = Rings(means, counts).binned(2)
    return _Course(
        lasting=mean_residual(EVERY_RING, fine_residual),
        step=smoothed(mean_residual(JUST_AFTER) - mean_residual(JUST_BEFORE)),
        novelty=-smoothed(mean_residual(EARLIER)),
        ring_residuals=in_bins.means - binned(fine_estimate, 2),
        counts=in_bins.counts,
    )


def _fits(
    fine_residual: Tensor, course: _Course, shapes: Tensor, powers: Tensor, surroundings: Tensor
) -> tuple[Tensor, Tensor]:
    """The local slopes of the residuals on the shapes, detail first, and their z-scores."""
    frames_in_reach = 1 + course.counts.sum(1, keepdim=True)
    damping = FIT_DAMPING * surroundings / BIN**2
    damping = torch.cat([damping / frames_in_reach, damping.expand_as(powers)], 1)
    damped_powers = torch.cat([powers[:, :1], powers], 1) + damping
    products = [binned(course.lasting * shapes[:, :1], 2), binned(fine_residual * shapes, 2)]
    covariances = smoothed(torch.cat(products, 1))
    return covariances / damped_powers, 2 * covariances / (damped_powers * damping).sqrt()


def _ever_smoother(planes: Tensor) -> Tensor:
    """One plane as it is, smoothed once, and smoothed three times."""
    once = smoothed(planes)
    return torch.cat([planes, once, smoothed(smoothed(once))], 1)


def smoothed(planes: Tensor) -> Tensor:
    """A binomial filter of 3 x 3."""
    padded = F.pad(planes, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16
