"""Measuring each frame's motion as it comes, against running means of the frames before.

The search, the evidence and the levels of motion are those of `registration`. Templates and priors
are running sums here, so that a frame is measured once, however many have gone before.
"""

import math
from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from photoncraft.motion.evidence import evidence_against
from photoncraft.motion.evidence_cpu import LEAST_COVER
from photoncraft.motion.priors import Problem, Window, chance_power, structure_of
from photoncraft.motion.registration import FAR_LAGS, STEADY_LIKENESS, Pyramid, in_template
from photoncraft.motion.search import Search, spectrum_of
from photoncraft.motion.templates import MEMORIES

SMALLEST_MOVE = 0.1  # binned pixels. Under this the search adds only its own error
FINE_REACH = 0.4  # binned pixels, root mean square. A longer first step calls for the coarse scale
MOST_STEPS = 4  # at each scale
# A step errs by about a fifth of itself. It is the last if that is under the noise, or negligible.
SMALL_SCORE = 4**2  # the squared step, in standard errors
SMALL_STEP = 0.03  # binned pixels, root mean square
RIGID = 1e-3  # pixels of deformation, root mean square: rounding alone
# Seeking deformation is half of the work. Until some is found, not every frame is asked.
FIRST_FRAMES = 8
DEFORMATION_EVERY = 4
DECAYS = torch.exp(-1 / torch.tensor(MEMORIES, dtype=torch.float32))

Value = TypeVar("Value", Tensor, np.ndarray)


class Follower:
    """Follows a sample through frames that have independent noise."""

    def __init__(self) -> None:
        self.is_steady = False  # whether the motion is all that has changed in the scene so far
        self._count = 0
        self._search: Search | None = None
        self._scenes: dict[int, _Scene] = {}  # by their first frame

    def follow(self, pyramid: Pyramid, last: Tensor) -> Tensor:
        """The field (1, 2, rows, columns) of one more frame. A cut leaves it where `last` is."""
        coarsest = max(pyramid)
        spectrum = spectrum_of(pyramid[coarsest][0])
        self._search = self._search or Search(pyramid[coarsest].shape[2:])
        found, match = self._search.locate(self._count, spectrum)
        self._count += 1
        if match is None:
            self._scenes[found.first] = _Scene(pyramid, last)
        scene = self._scenes[found.first]
        field = torch.zeros_like(last)
        if match is not None:
            has_moved = math.dist(match.shift, found.shift) > SMALLEST_MOVE
            rough = torch.tensor(match.shift if has_moved else found.shift)
            field = scene.measure(pyramid, coarsest * rough)
            down, across = (field.mean((0, 2, 3)) / coarsest).tolist()
            self._search.join(found, spectrum, match._replace(shift=(down, across)))
        self._scenes = {kept.first: self._scenes[kept.first] for kept in self._search.recent}
        self.is_steady = scene.is_steady
        return field + scene.origin


class _Scene:
    """The frames between two cuts, in the place of the first."""

    def __init__(self, pyramid: Pyramid, last: Tensor) -> None:
        self.origin = last.mean((2, 3), keepdim=True)
        self._count = 0
        self._deforms = False
        still = torch.zeros_like(last)
        self._coarse, self._fine = (_Scale(*level, still) for level in pyramid.items())

    @property
    def is_steady(self) -> bool:
        return self._fine.is_steady

    def measure(self, pyramid: Pyramid, shift: Tensor) -> Tensor:
        """Refine a rough shift into a field, and take the frame into the templates."""
        coarse, fine = pyramid.values()
        usual = self._fine.usual_field
        start = usual + (shift.view(1, 2, 1, 1) - usual.mean((2, 3), keepdim=True))
        self._count += 1
        seeks_deformation = self._count <= FIRST_FRAMES or self._count % DEFORMATION_EVERY == 0
        self._deforms |= _deformation(usual) > RIGID
        field, is_final = self._fine.step(fine, start, not (self._deforms or seeks_deformation))
        if _size(field - start) > FINE_REACH * self._fine.binning:
            field = self._coarse.converge(coarse, field, FINE_REACH / 4)
            is_final = False
        if not is_final:
            field = self._fine.converge(fine, field, 0)
        self._coarse.add(coarse, field)
        self._fine.add(fine, field)
        return field


def _size(field: Tensor) -> float:
    return float(field.square().mean().sqrt())


def _deformation(field: Tensor) -> float:
    return _size(field - field.mean((2, 3), keepdim=True))


class _Scale:
    """At one binning, a template for each of MEMORIES, and how well each has predicted frames."""

    def __init__(self, binning: int, detail: Tensor, field: Tensor) -> None:
        self.binning = binning
        self._priors = _FromEarlierFrames()
        self._count = 1
        # Sums under weights that fall with age, (memory, ...).
        self._weights = torch.ones(len(MEMORIES))
        self._sums = detail.repeat(len(MEMORIES), 1, 1, 1)
        self._covers = torch.ones_like(self._sums[:, :1])
        self._fields = field.repeat(len(MEMORIES), 1, 1, 1)
        self._errors = torch.zeros(len(MEMORIES))
        self._best = len(MEMORIES) - 1
        self._products = torch.zeros(len(MEMORIES))  # of each frame with each of the sums
        self._overlaps = torch.zeros(len(MEMORIES))

    @property
    def usual_field(self) -> Tensor:
        """The mean field of the template's frames, from which a frame takes a step."""
        return self._fields[self._best, None] / self._weights[self._best]

    @property
    def is_steady(self) -> bool:
        """The two longest memories differ by frames about as far back as FAR_LAGS."""
        if self._count <= FAR_LAGS[0]:
            return False
        near = self._products[0] / self._overlaps[0]
        far = self._products[-2:].diff() / self._overlaps[-2:].diff()
        return bool(near > 0 and far > STEADY_LIKENESS * near)

    def converge(self, detail: Tensor, field: Tensor, tolerance: float) -> Tensor:
        """Step on until nothing is left, or a step is under so many binned pixels."""
        for _ in range(MOST_STEPS):
            earlier = field
            is_rigid = not tolerance and _deformation(field - self.usual_field) < RIGID
            field, is_final = self.step(detail, field, is_rigid)
            if is_final or _size(field - earlier) < tolerance * self.binning:
                break
        return field

    def step(self, detail: Tensor, field: Tensor, is_rigid: bool = False) -> tuple[Tensor, bool]:
        """Take one Gauss-Newton step. Gives the field, and whether another would add nothing."""
        usual = self.usual_field
        weight = self._weights[self._best]
        evidence = evidence_against(
            *in_template(detail, field, self.binning),
            templates=self._sums[self._best, None] / weight,
            covers=self._covers[self._best, None] / weight,
            binning=self.binning,
            nodes=(usual.shape[2], usual.shape[3]),
        )
        means = (
            self._priors.mean("slope", evidence.slope),
            self._priors.mean("scatter", evidence.scatter),
        )
        problem = Problem(evidence.pull, evidence.scatter, structure_of(*means), self._priors)
        solved = usual + problem.solved_from(field - usual, is_rigid)
        step = solved - field
        is_final = problem.score(step) < SMALL_SCORE or _size(step) < SMALL_STEP * self.binning
        return solved, is_final

    def add(self, detail: Tensor, field: Tensor) -> None:
        """Judge the templates by a frame whose motion is final, and then take it in."""
        moved, inside = in_template(detail, field, self.binning)
        is_shared = inside * (self._covers[:1] > LEAST_COVER)
        templates = self._sums / self._covers.clamp(min=LEAST_COVER)
        self._errors += templates.sub_(moved).square_().mul_(is_shared).sum((1, 2, 3))
        self._best = len(MEMORIES) - 1 - int(self._errors.flip(0).argmin())  # a tie goes to longer
        self._products += self._sums.flatten(1) @ moved.flatten()
        self._overlaps += self._covers.flatten(1) @ inside.flatten()
        decays = DECAYS.view(-1, 1, 1, 1)
        self._weights = DECAYS * self._weights + 1
        self._sums.mul_(decays).add_(moved)
        self._covers.mul_(decays).add_(inside)
        self._fields.mul_(decays).add_(field)
        self._priors.keep()
        self._count += 1


class _FromEarlierFrames:
    """Priors for one frame, from it and those before. Only its last step counts for later ones."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, int]] = {}  # sums, and their numbers of frames
        self._latest: dict[Hashable, tuple[Any, int]] = {}

    def keep(self) -> None:
        self._kept |= self._latest

    def mean(self, name: Hashable, values: Value) -> Value:
        total, count = self._kept.get(name, (0, 0))
        total = total + values
        count += 1
        self._latest[name] = (total, count)
        return total / count

    def shrunk(self, level: int, values: Tensor, variances: Tensor) -> Tensor:
        power = float((values**2 / variances).mean())
        prior = self._variance(level, power, float((1 / variances).mean()), values.shape[1])
        return values * prior / (prior + variances) if prior else torch.zeros_like(values)

    def components(
        self, window: Window, scores: Tensor, precision: Tensor, freedom: float
    ) -> tuple[Tensor, Tensor]:
        prior = self._variance(window, float(scores.square().mean()), float(precision), freedom)
        return torch.ones(1, 1), torch.tensor([prior])

    def _variance(self, level: Hashable, power: float, precision: float, freedom: float) -> float:
        """Of the true motion that explains the power so far. Zero where chance could."""
        power, precision = self.mean(level, np.array([power, precision])).tolist()
        _, count = self._latest[level]
        return (power - 1) / precision if power > chance_power(freedom * count) else 0
