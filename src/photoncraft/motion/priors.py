"""From evidence to motion, under priors that are chosen from the data and are often zero.

Motion is a sum of levels: a shift, an affine map, and two scales of local deformation. Over time
each level is split into components. A component is kept only as far as it stands above the noise
(empirical Bayes), so a still sample measures as exactly still, and smooth or repeating motion
is known far better than one frame could tell.
"""

import math
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.motion.evidence import Evidence
from photoncraft.motion.fields import SPACING, coordinates
from photoncraft.motion.smoothing import window_sums

Window = tuple[float, float]  # sigmas in pixels, down and across

# Each corrects the level before. The first spans whole rows, which a scanner takes at different
# times.
LOCAL_WINDOWS = ((16, math.inf), (32, 32), (16, 16), (9, 9))
# The part of the template's gradient that is structure, not noise. The limits keep steps sane.
LEAST_SLOPE = 0.5
MOST_SLOPE = 3.0
MOST_BOOST = 5.0
# Motion is believed when its power is this many times the noise's, which is known only roughly,
# and beyond that by this many standard deviations.
NOISE_MARGIN = 1.5
SIGNIFICANCE = 4.0
BAND_SIGNIFICANCE = 1.5  # likewise for one band of temporal frequencies, once there is motion
BAND_WIDTH = 0.5  # in e-folds of frequency, each way


class Priors(Protocol):
    """How much motion the frames show at each level, beyond their noise."""

    def shrunk(self, level: int, values: Tensor, variances: Tensor) -> Tensor:
        """What is believed of whole-frame parameters (frame, parameter)."""

    def components(
        self, window: Window, scores: Tensor, precision: Tensor, freedom: float
    ) -> tuple[Tensor, Tensor]:
        """The time courses (frame, component) of a local level, and their prior variances."""


def infer_motion(evidence: Evidence, field: Tensor, untangling: Tensor, is_rigid: bool) -> Tensor:
    """Take one Gauss-Newton step from `field`, for a run of frames together.

    Parameters
    ----------
    evidence : Evidence
        What the frames say, once moved by `field`.
    field : Tensor
        The motion so far.
    untangling : Tensor
        (frame, frame): that of the `Templates` that the evidence was gathered against.
    is_rigid : bool
        Whether to stop at whole-frame shifts.
    """
    own_total = _trace(evidence.scatter).sum((1, 2, 3))
    average = F.normalize((own_total[None] > 0).float(), p=1, dim=1)  # without blank frames
    scatter = torch.tensordot(average, evidence.scatter, 1)
    structure = structure_of(torch.tensordot(average, evidence.slope, 1), scatter)
    # All frames share one slope, so one that counted for less must pull harder to keep up.
    usual_total = average @ own_total + 1e-9
    boost = usual_total / own_total.clamp(min=usual_total / MOST_BOOST)
    pull = torch.tensordot(untangling, evidence.pull * boost.view(-1, 1, 1, 1), 1)
    return Problem(pull, scatter, structure, _FromAllFrames()).solved_from(field, is_rigid)


def structure_of(slope: Tensor, scatter: Tensor) -> Tensor:
    """At each node, the part of a template's gradient that frames share, from mean evidence."""
    structure = window_sums(slope, 1) / (window_sums(_trace(scatter), 1) + 1e-9)
    return structure.clamp(LEAST_SLOPE, MOST_SLOPE)


class Problem:
    """At each node of each frame, `pull = slope @ motion`, with noise of covariance `scatter`."""

    def __init__(self, pull: Tensor, scatter: Tensor, structure: Tensor, priors: Priors) -> None:
        self.pull = pull
        self.scatter = scatter
        self.slope = scatter * structure[:, None]
        self.priors = priors

    def score(self, step: Tensor) -> float:
        """About the square of a step's length, in standard errors."""
        return float((step * _times(self.slope, step)).sum())

    def solved_from(self, field: Tensor, is_rigid: bool) -> Tensor:
        """The whole motion, given that the evidence is of what `field` has left."""
        self.pull = self.pull + _times(self.slope, field)
        motion = _whole_frame_motion(self, is_rigid)
        for window in () if is_rigid else LOCAL_WINDOWS:
            motion = motion + _local_motion(self, motion, window)
        return motion


def _whole_frame_motion(problem: Problem, is_rigid: bool) -> Tensor:
    """A shift and an affine map: six parameters a frame, of which the first two are the shift."""
    shapes, pairs = _affine_shapes(problem.pull.shape[2:])
    slope, scatter = (
        torch.einsum("tijyx,abyx->taibj", matrices, pairs).reshape(-1, 6, 6).double()
        for matrices in (problem.slope, problem.scatter)
    )
    pull = torch.einsum("tiyx,ayx->tai", problem.pull, shapes).reshape(-1, 6).double()
    parameters = torch.zeros_like(pull)
    if not is_rigid:
        values, variances = _least_squares(slope, scatter, pull)
        for index in range(2, 6):
            one = slice(index, index + 1)
            parameters[:, one] = problem.priors.shrunk(index, values[:, one], variances[:, one])
    rest = pull - (slope @ parameters[..., None])[..., 0]
    shifts, variances = _least_squares(slope[:, :2, :2], scatter[:, :2, :2], rest[:, :2])
    parameters[:, :2] = problem.priors.shrunk(0, shifts, variances)
    return torch.einsum("tai,ayx->tiyx", parameters.float().view(-1, 3, 2), shapes)


@lru_cache(8)
def _affine_shapes(nodes: torch.Size) -> tuple[Tensor, Tensor]:
    """A constant and a ramp along each axis, and the products of each two."""
    centre = (torch.tensor(nodes) - 1).view(2, 1, 1) / 2
    shapes = torch.cat([torch.ones(1, *nodes), coordinates(nodes, centre) / centre - 1])
    return shapes, shapes[:, None] * shapes


def _least_squares(slope: Tensor, scatter: Tensor, pull: Tensor) -> tuple[Tensor, Tensor]:
    """The parameters, and their variances."""
    inverse = torch.linalg.inv(slope + 1e-6 * torch.eye(slope.shape[1]))
    variances = (inverse @ scatter @ inverse).diagonal(dim1=1, dim2=2)
    return (inverse @ pull[..., None])[..., 0].float(), variances.float().where(variances > 0, 1e9)


class _FromAllFrames:
    """Priors for a run of frames that are all known."""

    def shrunk(self, level: int, values: Tensor, variances: Tensor) -> Tensor:
        """Wiener-filter over time."""
        count, parameters = values.shape
        is_moving = (values**2 / variances).mean() > chance_power(count * parameters)
        cosines, bands = _frequencies(count)
        components = cosines @ values
        sizes = bands.sum(1)
        power = bands @ (components**2 / variances).mean(1) / sizes
        if not is_moving and not (power > chance_power(sizes * parameters)).any():
            return torch.zeros_like(values)
        chance = 1 + BAND_SIGNIFICANCE * (2 / (sizes * parameters)).sqrt()
        precision = (1 / variances).mean(1)
        prior = ((power - chance).relu() / precision)[:, None]
        return cosines.T @ (components * prior / (prior + variances))

    def components(
        self, window: Window, scores: Tensor, precision: Tensor, freedom: float
    ) -> tuple[Tensor, Tensor]:
        patterns, excess = _principal_components(scores, freedom)
        return patterns, excess / precision


@lru_cache(4)
def _frequencies(count: int) -> tuple[Tensor, Tensor]:
    """The cosines over so many frames, and (cosine, cosine) which lie in each one's band."""
    index = torch.arange(count)
    cosines = F.normalize(torch.cos(math.pi * torch.outer(index, index + 0.5) / count), dim=1)
    bands = ((index[:, None] + 2) / (index + 2)).log().abs() <= BAND_WIDTH
    return cosines, bands.float()


def chance_power(squares: float | Tensor) -> float | Tensor:
    """The most that noise alone gives as the mean of so many squares, in units of its variance."""
    deviation = (2 / squares) ** 0.5 * SIGNIFICANCE
    return NOISE_MARGIN * (1 + deviation + deviation**2 / 4)  # the tail of chi-squared


def _local_motion(problem: Problem, coarser: Tensor, window: Window) -> Tensor:
    """What the coarser levels leave, under one of LOCAL_WINDOWS."""
    sigmas = np.divide(window, SPACING)
    pull = window_sums(problem.pull - _times(problem.slope, coarser), *sigmas)
    slope = window_sums(problem.slope, *sigmas)
    noise = window_sums(_diagonal(problem.scatter), *sigmas / math.sqrt(2)) + 1e-9
    scores = (pull / noise.sqrt()).flatten(1)
    precision = (_diagonal(slope) ** 2 / noise).mean((1, 2, 3))
    freedom = 2 * np.maximum(pull.shape[2:] / (math.sqrt(2 * math.pi) * sigmas), 1).prod()
    patterns, prior = problem.priors.components(window, scores, precision, freedom)
    if not prior.any():
        return torch.zeros_like(coarser)
    patterns = patterns[:, prior > 0]
    prior = prior[prior > 0].view(-1, 1, 1, 1)
    pull = torch.tensordot(patterns.T, pull, 1)
    down, across = (_diagonal(slope) + noise / (_diagonal(slope) * prior + 1e-12)).unbind(1)
    mixed = slope[:, 0, 1]
    solution = [across * pull[:, 0] - mixed * pull[:, 1], down * pull[:, 1] - mixed * pull[:, 0]]
    determinant = down * across - mixed**2
    return torch.tensordot(patterns, torch.stack(solution, dim=1) / determinant[:, None], 1)


def _principal_components(scores: Tensor, freedom: float) -> tuple[Tensor, Tensor]:
    """Time courses (frame, component) that places share, and their power beyond the noise's.

    Breathing is a few patterns, each with one time course. Noise alone gives eigenvalues up to
    the Marchenko-Pastur edge, and inflates those above it in a known way.
    """
    scores = scores / math.sqrt(scores.shape[1] * NOISE_MARGIN)
    aspect = len(scores) / freedom
    edge = (1 + math.sqrt(aspect)) ** 2
    if not _has_power_over(edge, scores):
        return torch.zeros(len(scores), 1), torch.zeros(1)
    eigenvalues, patterns = torch.linalg.eigh((scores @ scores.T).double())
    reduced = eigenvalues - 1 - aspect
    excess = (reduced + (reduced**2 - 4 * aspect).relu().sqrt()) / 2
    return patterns.float(), excess.where(eigenvalues > edge, 0).float()


def _has_power_over(edge: float, scores: Tensor) -> bool:
    """Whether any eigenvalue is over the edge. A factorisation tells ten times sooner than they."""
    short = scores if len(scores) <= scores.shape[1] else scores.T
    _, failure = torch.linalg.cholesky_ex(edge * torch.eye(len(short)) - short @ short.T)
    return bool(failure)


def _times(matrices: Tensor, field: Tensor) -> Tensor:
    return (matrices * field[:, None]).sum(2)


def _diagonal(matrices: Tensor) -> Tensor:
    return matrices.flatten(1, 2)[:, ::3]


def _trace(matrices: Tensor) -> Tensor:
    return _diagonal(matrices).sum(1, keepdim=True)
