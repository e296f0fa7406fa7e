"""What the refit can give back, and what it decides by: how the photons differ from the estimate.

Planes come in three sizes: pixels, "fine" planes that are binned by 2, and bins of 4 x 4 pixels.
The constants here are part of the trained weights: changing one needs a new refit.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.compiled import filtering
from photoncraft.planes import binned, binned_product, enlarged, grow_to_multiple, suits_kernels
from photoncraft.temporal.rings import LEAST_COUNT, RINGS, Rings

BIN = 4  # pixels a side
RING_PLANES = 2 * len(RINGS)
FITS = 4
BANDWIDTHS = 3  # at which the frame's residual is smoothed
FEATURES = BANDWIDTHS + RING_PLANES + FITS + 9
DARK_LEVEL = 0.03  # photons added to the light, so that darkness has some noise
# The residual's power within fine pixels, as a share of the variance. White noise has 0.75.
LEAST_GRAIN = 0.3  # smoother noise than this is rare in training
WHITE_GRAIN = 0.4
FIT_DAMPING = 0.5  # a shape whose power is this share of the noise's is fitted half-way

# Planes of `Rings`, which alternate between before and after.
JUST_BEFORE = slice(0, 8, 2)  # 1 to 8 frames
JUST_AFTER = slice(1, 6, 2)  # 1 to 4 frames, as a transient soon decays
EARLIER = slice(4, None, 2)  # 3 to 32 frames
EVERY_RING = slice(None)
SPANS = (EVERY_RING, JUST_BEFORE, JUST_AFTER, EARLIER)


class Evidence(NamedTuple):
    """Each tensor is (plane, channel, Y, X), grown to whole bins."""

    features: Tensor  # in bins, each of about unit size
    residual: Tensor  # the frame minus the estimate, in pixels
    is_correlated: Tensor  # in bins: from 0 under white noise to 1
    lost: Tensor  # each bin's part of the residual, by its light, at each bandwidth
    # Fine planes: the light, relative to its bin's; its detail; the step from just before the
    # frame to just after it; and the novelty, by which the estimate differs from earlier frames.
    shapes: Tensor
    # In bins: the least-squares fit of the detail to the residual of all frames in reach, and
    # those of the detail, the step and the novelty to the frame's residual.
    slopes: Tensor


class _Course(NamedTuple):
    """What the neighbouring frames tell of the light's course in time."""

    lasting: Tensor  # fine: the residual of all frames in reach together
    step: Tensor  # fine
    novelty: Tensor  # fine
    ring_residuals: Tensor | None  # in bins
    counts: Tensor  # in bins, or one for each ring


@torch.no_grad()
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
    bin_light = light[:, :1]
    # Unlike a share of the light, this cannot carry a dark bin's deficit into a bright neighbour.
    proportion = fine_light / enlarged(bin_light, 2)
    shapes = torch.cat([proportion, detail, course.step, course.novelty], 1)
    powers = smoothed(binned_product(shapes[:, 1:], shapes[:, 1:], 2))
    slopes, fit_scores = _fits(fine_residual, course, shapes[:, 1:], powers, surroundings)

    step = binned(course.step, 2)
    per_sigma = BIN / bin_light.sqrt()
    ring_scores = per_sigma.new_zeros(()).expand(len(step), RING_PLANES, *step.shape[2:])
    if course.ring_residuals is not None:
        ring_scores = _compressed(course.ring_residuals.mul_(course.counts.sqrt()).mul_(per_sigma))
    # The factors bring the noise of each difference to about that of one frame's bin.
    lost_scores = torch.cat([lost[:, :1], 2 * lost[:, 1:2], 4 * lost[:, 2:]], 1)
    bin_detail = (bin_light - surroundings) / relative_variance.sqrt()
    shape_scores = torch.cat([bin_detail, 2 * step, 4 * smoothed(step)], 1)
    # Correlated noise has little power within a fine pixel, so it is cheaper to give back.
    power = binned_product(residual, residual, BIN)
    fine_power = binned_product(fine_residual, fine_residual, 2)
    grain = smoothed(smoothed((power - fine_power) / bin_light)).clamp(min=LEAST_GRAIN)
    is_correlated = ((WHITE_GRAIN - grain) / (WHITE_GRAIN - LEAST_GRAIN)).relu()
    frames_each_side = course.counts.unflatten(1, (-1, 2)).sum(1)
    features = [
        _compressed(lost_scores * per_sigma),
        ring_scores,
        _compressed(shape_scores * per_sigma),
        _compressed(fit_scores),
        (grain + 0.05).log(),
        (powers[:, 1:2] * BIN**2 / bin_light).log1p() / 2,
        (frames_each_side.log1p() / 2).expand(-1, -1, *light.shape[2:]),
        relative_variance.log() / 2,
        (bin_light.log() / 4).tanh(),
    ]
    lost = lost * (bin_light / light)
    return Evidence(torch.cat(features, 1), residual, is_correlated, lost, shapes, slopes)


def _course(fine_residual: Tensor, fine_estimate: Tensor, rings: Rings | None) -> _Course:
    if rings is None:
        no_change = torch.zeros_like(fine_residual)
        counts = fine_residual.new_zeros(len(fine_residual), RING_PLANES, 1, 1)
        return _Course(fine_residual, no_change, no_change, None, counts)

    means = grow_to_multiple(rings.means, BIN)
    each_ring = torch.eye(RING_PLANES, device=means.device)
    spans = torch.stack([each_ring[span].sum(0) for span in SPANS])
    if rings.is_uniform:
        counts = bin_counts = rings.counts
        fine_means = binned(means, 2)
        sums = _mixed(spans * counts.reshape(-1, 1, RING_PLANES), fine_means)
        bin_means = binned(fine_means, 2)
    else:
        pixel_counts = grow_to_multiple(rings.counts, BIN)
        counts = binned(pixel_counts, 2)
        fine_sums = binned_product(means, pixel_counts, 2)
        sums = _mixed(spans, fine_sums)
        bin_counts = binned(counts, 2)
        bin_means = binned(fine_sums, 2).div_(bin_counts.clamp(min=LEAST_COUNT))

    # The mean residual of each span of rings and one frame more, which only in the first has any.
    span_counts = _mixed(spans, counts)
    sums[:, :1] += fine_residual
    residuals = sums.addcmul_(span_counts, fine_estimate, value=-1).div_(1 + span_counts)
    lasting, just_before, just_after, earlier = residuals.split(1, 1)
    return _Course(
        lasting=lasting,
        step=smoothed(just_after - just_before),
        novelty=smoothed(earlier).neg_(),
        ring_residuals=bin_means.sub_(binned(fine_estimate, 2)),
        counts=bin_counts,
    )


def _mixed(weights: Tensor, planes: Tensor) -> Tensor:
    """Weighted sums of the channels of (plane, channel, Y, X), one for each row of weights."""
    return (weights @ planes.flatten(2)).unflatten(2, planes.shape[2:])


def _fits(
    fine_residual: Tensor, course: _Course, shapes: Tensor, powers: Tensor, surroundings: Tensor
) -> tuple[Tensor, Tensor]:
    """The local slopes of the residuals on the shapes, detail first, and their z-scores."""
    frames_in_reach = 1 + course.counts.sum(1, keepdim=True)
    damping = FIT_DAMPING * surroundings / BIN**2
    damping = torch.cat([damping / frames_in_reach, damping.expand_as(powers)], 1)
    damped_powers = torch.cat([powers[:, :1], powers], 1) + damping
    products = [binned_product(course.lasting, shapes[:, :1], 2)]
    products += [binned_product(fine_residual, shape, 2) for shape in shapes.split(1, 1)]
    covariances = smoothed(torch.cat(products, 1))
    return covariances / damped_powers, 2 * covariances / (damped_powers * damping).sqrt()


def _compressed(scores: Tensor) -> Tensor:
    """In place: half of a small z-score, and never more than 4."""
    return scores.div_(scores.abs().mul_(1 / 4).add_(2))


def _ever_smoother(planes: Tensor) -> Tensor:
    """One plane as it is, smoothed once, and smoothed three times."""
    once = smoothed(planes)
    return torch.cat([planes, once, smoothed(smoothed(once))], 1)


def smoothed(planes: Tensor) -> Tensor:
    """A binomial filter of 3 x 3."""
    if suits_kernels(planes):
        return filtering.binomial(planes)
    padded = F.pad(planes, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16
