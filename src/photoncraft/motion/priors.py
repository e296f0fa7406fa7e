"""From evidence to motion, under priors that are chosen from the data and are often zero.

Motion is a sum of levels: a shift, an affine map, and two scales of local deformation. Over time
each level is split into components. A component is kept only as far as it stands above the noise
(empirical Bayes), so a still sample measures as exactly still, and smooth or repeating motion
is known far better than one frame could tell.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.motion.evidence import Evidence
from photoncraft.motion.fields import SPACING, coordinates
from photoncraft.motion.smoothing import window_sums

# Sigmas in pixels, down and across, each correcting the level before. The first spans whole rows,
# which a scanner takes at different times.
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
DAMPING = 0.08  # limits how far differences between neighbours are extrapolated


def infer_motion(
    evidence: Evidence,
    field: Tensor,
    weights: Tensor,
    scenes: Tensor,
    is_causal: bool,
    is_rigid: bool,
) -> Tensor:
    """Take one Gauss-Newton step from `field`.

    Parameters
    ----------
    evidence : Evidence
        What the frames say, once moved by `field`.
    field : Tensor
        The motion so far.
    weights : Tensor
        (frame, frame): the templates that the evidence was gathered against.
    scenes : Tensor
        (frame,): the scene of each frame.
    is_causal : bool
        Whether a frame's motion may depend only on it and the frames before.
    is_rigid : bool
        Whether to stop at whole-frame shifts.
    """
    count = len(field)
    # Row t marks the frames whose statistics frame t may use. One row serves all.
    peers = torch.ones(count, count).tril() if is_causal else torch.ones(1, count)
    problem = _Problem(evidence, peers)
    identity = torch.eye(count)
    if is_causal:
        # The components are each frame's steps away from its template.
        steps = identity - weights
        problem.start_from(torch.tensordot(steps, field, 1))
    else:
        # A frame's template moves too. Solving for that makes slow drift converge at once.
        together = (scenes[:, None] == scenes).float()
        centring = identity - together / together.sum(1, keepdim=True)
        inverse = torch.linalg.inv(identity - weights / (1 + DAMPING))
        problem.pull = torch.tensordot(centring @ inverse @ centring, problem.pull, 1)
        problem.start_from(field)
    motion = _whole_frame_motion(problem, is_causal, is_rigid)
    for window in () if is_rigid else LOCAL_WINDOWS:
        motion = motion + _local_motion(problem, motion, window, is_causal)
    if is_causal:
        return torch.tensordot(torch.linalg.inv(steps), motion, 1)
    return motion


class _Problem:
    """At each node of each frame, `pull = slope @ motion`, with noise of covariance `scatter`."""

    def __init__(self, evidence: Evidence, peers: Tensor) -> None:
        self.peers = peers
        own_total = _trace(evidence.scatter).sum((1, 2, 3))
        average = F.normalize(peers * (own_total > 0), p=1, dim=1)  # without blank frames
        self.scatter = torch.tensordot(average, evidence.scatter, 1)
        usual = window_sums(_trace(self.scatter), 1) + 1e-9
        structure = window_sums(torch.tensordot(average, evidence.slope, 1), 1) / usual
        self.slope = self.scatter * structure.clamp(LEAST_SLOPE, MOST_SLOPE)[:, None]
        # All frames share one slope, so one that counted for less must pull harder to keep up.
        usual_total = average @ own_total + 1e-9
        boost = usual_total / own_total.clamp(min=usual_total / MOST_BOOST)
        self.pull = evidence.pull * boost.view(-1, 1, 1, 1)

    def start_from(self, field: Tensor) -> None:
        """Make the pull that of the whole motion, not just of what `field` has left."""
        self.pull = self.pull + _times(self.slope, field)


def _whole_frame_motion(problem: _Problem, is_causal: bool, is_rigid: bool) -> Tensor:
    """A shift and an affine map: six parameters a frame, of which the first two are the shift."""
    nodes = problem.pull.shape[2:]
    centre = (torch.tensor(nodes) - 1).view(2, 1, 1) / 2
    shapes = torch.cat([torch.ones(1, *nodes), coordinates(nodes, problem.pull) / centre - 1])
    pairs = shapes[:, None] * shapes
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
            parameters[:, one] = _shrunk(values[:, one], variances[:, one], problem, is_causal)
    rest = pull - (slope @ parameters[..., None])[..., 0]
    shifts, variances = _least_squares(slope[:, :2, :2], scatter[:, :2, :2], rest[:, :2])
    parameters[:, :2] = _shrunk(shifts, variances, problem, is_causal)
    return torch.einsum("tai,ayx->tiyx", parameters.float().view(-1, 3, 2), shapes)


def _least_squares(slope: Tensor, scatter: Tensor, pull: Tensor) -> tuple[Tensor, Tensor]:
    """The parameters, and their variances."""
    inverse = torch.linalg.inv(slope + 1e-6 * torch.eye(slope.shape[1]))
    variances = (inverse @ scatter @ inverse).diagonal(dim1=1, dim2=2)
    return (inverse @ pull[..., None])[..., 0].float(), variances.float().where(variances > 0, 1e9)


def _shrunk(values: Tensor, variances: Tensor, problem: _Problem, is_causal: bool) -> Tensor:
    """Wiener-filter (frame, parameter) over time."""
    count, parameters = values.shape
    precision = (1 / variances).mean(1)
    power = (values**2 / variances).mean(1)
    prior = _prior_variances(power, precision, problem.peers, parameters)[:, None]
    if is_causal:
        return values * prior / (prior + variances)
    index = torch.arange(count)
    cosines = F.normalize(torch.cos(math.pi * torch.outer(index, index + 0.5) / count), dim=1)
    components = cosines @ values
    power = (components**2 / variances).mean(1)
    bands = (((index[:, None] + 2) / (index + 2)).log().abs() <= BAND_WIDTH).float()
    if not prior.any() and not _prior_variances(power, precision, bands, parameters).any():
        return torch.zeros_like(values)
    sizes = bands.sum(1)
    chance = 1 + BAND_SIGNIFICANCE * (2 / (sizes * parameters)).sqrt()
    prior = ((bands @ power / sizes - chance).relu() / precision)[:, None]
    return cosines.T @ (components * prior / (prior + variances))


def _prior_variances(power: Tensor, precision: Tensor, peers: Tensor, freedom: float) -> Tensor:
    """The variance of true motion that explains the peers' power. Zero where chance could.

    Each of `power` is a mean of `freedom` squares, in units of the noise.
    """
    sizes = peers.sum(1)
    power = peers @ power / sizes
    precision = peers @ precision.expand(peers.shape[1]) / sizes
    deviation = (2 / (freedom * sizes)).sqrt() * SIGNIFICANCE
    chance = NOISE_MARGIN * (1 + deviation + deviation**2 / 4)  # the tail of chi-squared
    return torch.where(power > chance, (power - 1) / precision, 0)


def _local_motion(
    problem: _Problem, coarser: Tensor, window: tuple[float, float], is_causal: bool
) -> Tensor:
    """What the coarser levels leave, under one of LOCAL_WINDOWS."""
    sigmas = np.divide(window, SPACING)
    pull = window_sums(problem.pull - _times(problem.slope, coarser), *sigmas)
    slope = window_sums(problem.slope, *sigmas)
    noise = window_sums(_diagonal(problem.scatter), *sigmas / math.sqrt(2)) + 1e-9
    scores = (pull / noise.sqrt()).flatten(1)
    precision = (_diagonal(slope) ** 2 / noise).mean((1, 2, 3))
    freedom = 2 * np.maximum(pull.shape[2:] / (math.sqrt(2 * math.pi) * sigmas), 1).prod()
    if is_causal:
        patterns = torch.eye(len(pull))
        prior = _prior_variances(scores.square().mean(1), precision, problem.peers, freedom)
    else:
        patterns, excess = _principal_components(scores, freedom)
        prior = excess / precision
    patterns = patterns[:, prior > 0]
    prior = prior[prior > 0].view(-1, 1, 1, 1)
    if not len(prior):
        return torch.zeros_like(coarser)
    if is_causal:
        slope, noise = (torch.tensordot(patterns.T, part, 1) for part in (slope, noise))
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
    covariance = scores @ scores.T / (scores.shape[1] * NOISE_MARGIN)
    eigenvalues, patterns = torch.linalg.eigh(covariance.double())
    aspect = len(scores) / freedom
    reduced = eigenvalues - 1 - aspect
    excess = (reduced + (reduced**2 - 4 * aspect).relu().sqrt()) / 2
    return patterns.float(), excess.where(eigenvalues > (1 + math.sqrt(aspect)) ** 2, 0).float()


def _times(matrices: Tensor, field: Tensor) -> Tensor:
    return (matrices * field[:, None]).sum(2)


def _diagonal(matrices: Tensor) -> Tensor:
    return torch.stack([matrices[:, 0, 0], matrices[:, 1, 1]], dim=1)


def _trace(matrices: Tensor) -> Tensor:
    return _diagonal(matrices).sum(1, keepdim=True)
