"""Measuring how a run of dim frames moves.

A search finds large shifts. Then each frame is aligned, coarse to fine, to a template of other
frames. The template leaves the frame out, or its noise would be aligned too.
"""

from typing import NamedTuple

from torch import Tensor

from photoncraft.motion.evidence import gather_evidence
from photoncraft.motion.priors import infer_motion
from photoncraft.motion.resampling import moved_means
from photoncraft.motion.search import search_shifts
from photoncraft.motion.smoothing import window_means
from photoncraft.motion.templates import best_templates, lags
from photoncraft.planes import binned

SHADING_WINDOW = 3.0  # sigma, in binned pixels. What is broader is shading, which does not move
DARK_FLOOR = 3.0  # photons added to a binned pixel's variance, so that lone ones do not dominate
MOST_DETAIL = 1e3  # standard deviations, so that no sum of products overflows
SMALLEST_START = 0.75  # binned pixels. Under this the search adds only its own error
# At the coarse scale, then the fine one. More would fit the noise of a scene that changes.
MOST_STEPS = (3, 2)
CONVERGED = 0.02  # binned pixels: the root mean square of a step that is the last
# A scene is steady if, once aligned, frames far apart are nearly as alike as neighbours.
NEAR_LAGS = (1, 2)
FAR_LAGS = (8, 32)
STEADY_LIKENESS = 0.85

Pyramid = dict[int, Tensor]  # frames without their shading, by their binning, coarse and then fine


class Registration(NamedTuple):
    """For each frame, on the CPU."""

    fields: Tensor  # frame(p + field(p)) shows the place p of a template that all share
    is_steady: Tensor  # the motion is all that changes in the scene


def pyramid_of(photons: Tensor, binning: int) -> Pyramid:
    """The detail of (frame, channel, Y, X) at twice this binning, and at this one."""
    fine = binned(photons, binning) * binning**2
    coarse = binned(fine, 2) * 4
    return {2 * binning: _detail(coarse), binning: _detail(fine)}


def _detail(counts: Tensor) -> Tensor:
    """Take the shading off, and make the noise's variance 1."""
    shading = window_means(counts, SHADING_WINDOW)
    detail = (counts - shading) / (shading.relu() + DARK_FLOOR).sqrt()
    return detail.nan_to_num_().clamp_(-MOST_DETAIL, MOST_DETAIL)


def register(pyramid: Pyramid, nodes: tuple[int, int]) -> Registration:
    """Measure the motion of some frames, each with the help of all the others.

    Parameters
    ----------
    pyramid : dict
        The frames' detail. A blank frame's is zero.
    nodes : (int, int)
        The grid of the fields.
    """
    coarsest = max(pyramid)
    shifts, scenes = search_shifts(pyramid[coarsest])
    shifts = shifts * (shifts.norm(dim=1) > SMALLEST_START).any()
    for scene in scenes.unique():  # the template then lies where most frames overlap it
        shifts[scenes == scene] -= shifts[scenes == scene].median(dim=0).values
    fields = (coarsest * shifts)[..., None, None].expand(-1, -1, *nodes)
    earlier = fields
    for (binning, detail), most_steps in zip(pyramid.items(), MOST_STEPS, strict=True):
        # Only a small frame has unbinned pixels. What they alone would show is too slight to blur.
        if binning == 1 and not fields.any():
            break
        for step in range(most_steps):
            # Deformation is judged only once the shifts are about right.
            is_rigid = binning == coarsest and step == 0
            if step == 0 or fields.any() or earlier.any():  # else the evidence is as it was
                moved, inside = in_template(detail, fields, binning)
                likeness = _likeness(moved, inside)
                templates = best_templates(likeness, scenes)
                evidence = gather_evidence(moved, inside, templates.weights, binning, nodes)
            earlier = fields
            fields = infer_motion(evidence, fields, templates.untangling, is_rigid)
            if not is_rigid and (fields - earlier).square().mean().sqrt() <= CONVERGED * binning:
                break
    return Registration(joined(fields, scenes), _is_steady(likeness, scenes))


def joined(fields: Tensor, scenes: Tensor) -> Tensor:
    """Start each scene where the frame before it lay: a cut is not motion.

    `scenes` holds, for each frame, the index of its scene's first frame.
    """
    fields = fields.clone()
    for first in scenes.unique()[1:]:
        fields[scenes == first] += (fields[first - 1] - fields[first]).mean((1, 2), keepdim=True)
    return fields


def in_template(detail: Tensor, fields: Tensor, binning: int) -> tuple[Tensor, Tensor]:
    """The frames in the template's place, and where they have data. Elsewhere they are zero."""
    if not fields.any():
        return detail, detail.new_ones(()).expand_as(detail[:, :1])
    each_alone = [[index] for index in range(len(detail))]
    moved, inside = moved_means(detail, each_alone, fields, binning=binning)
    return moved.mul_(inside), inside


def _likeness(frames: Tensor, inside: Tensor) -> Tensor:
    """(frame, frame): the mean product of two frames where both have data."""
    products = frames.flatten(1) @ frames.flatten(1).T
    if inside.stride(0) == 0:  # all is inside, as when nothing has moved
        return products.cpu().double()
    sparse = inside[..., ::4, ::4].flatten(1)
    overlaps = sparse @ sparse.T / sparse.shape[1]
    return (products / overlaps.clamp(min=0.1)).cpu().double()


def _is_steady(likeness: Tensor, scenes: Tensor) -> Tensor:
    apart = lags(len(scenes))
    together = scenes[:, None] == scenes
    means = []
    for nearest, farthest in (NEAR_LAGS, FAR_LAGS):
        pairs = together & (apart >= nearest) & (apart <= farthest)
        means.append((likeness * pairs).sum() / pairs.sum().clamp(min=1))
    near, far = means
    return ((near > 0) & (far > STEADY_LIKENESS * near)).expand(len(scenes))
