"""Finding large whole-frame shifts by cross-correlation, and cuts to another scene.

Each frame is compared with a running mean of those before it, so the search is causal. It is
a chain of small decisions, each of which would make the host wait for a GPU. So a GPU only
transforms the frames, all at once, and the host follows the chain.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from photoncraft.motion.smoothing import window_means

FARTHEST_JUMP = 0.4  # of the frame's side, between one frame and the next
CONTRAST_WINDOW = 3.0  # sigma, in binned pixels
SMOOTHING = 0.7  # sigma of the correlation's blur, in binned pixels
# A move must beat staying by this many standard deviations of the correlation map, and by as
# much again for each e-fold of its distance, since the best of many places is high by chance.
MOVE_MARGIN = 0.5
CLEAR_MATCH = 4.5  # in standard deviations of what noise alone gives
# The running mean is as short as the light allows, since a scene also changes. At this
# significance it is little more than the last frame.
AMPLE_MATCH = 25.0
LEAST_DECAY = 0.2
MOST_DECAY = 0.85
LOWEST_FLANK = 0.05  # of the peak, so that its neighbours have a logarithm
MEDIAN_OF_NORMAL = 0.6745  # of its magnitude, in standard deviations
CUT_FRACTION = 0.4  # a cut is a match this much weaker than the last ones, which were clear


class Track(NamedTuple):
    """For each frame, on the CPU."""

    shifts: Tensor  # (frame, 2), in binned pixels, from the first frame of its scene
    scenes: Tensor  # (frame,): the index of that first frame


class Match(NamedTuple):
    """Where a frame lies in a scene."""

    shift: Tensor
    strength: float  # in standard deviations of what unrelated frames would give


@dataclass
class Scene:
    """The frames between two cuts."""

    first: int
    template: Tensor  # a spectrum, in the place of the first frame
    shift: Tensor  # of its latest frame
    strength: float = 0.0  # the running mean of its frames' matches

    def accepts(self, match: Match) -> bool:
        """Whether a frame that matches so well shows this scene."""
        threshold = CUT_FRACTION * self.strength
        return threshold < CLEAR_MATCH or match.strength > threshold


class Search:
    """Takes one frame after another. Each is `locate`d, and then `join`s the scene it shows."""

    def __init__(self, shape: torch.Size) -> None:
        # A scene that a dark frame or a flash interrupted, and the present one.
        self.recent: list[Scene] = []
        self._correlator = _Correlator(shape)

    def locate(self, time: int, spectrum: Tensor) -> tuple[Scene, Match | None]:
        """The scene that a frame shows. With no match, the frame has started a new one."""
        filtered = spectrum * self._correlator.filter
        for scene in self.recent:
            match = self._correlator.match(filtered, scene)
            if scene.accepts(match):
                return scene, match
        scene = Scene(time, filtered, torch.zeros(2))
        self.recent = [*self.recent[:1], scene]
        return scene, None

    def join(self, scene: Scene, spectrum: Tensor, match: Match) -> None:
        """Add a frame to its scene's running mean."""
        decay = min(max(1 - match.strength / AMPLE_MATCH, LEAST_DECAY), MOST_DECAY)
        moved = self._correlator.undo(spectrum * self._correlator.filter, match.shift)
        scene.template = decay * scene.template + moved
        scene.shift = match.shift
        scene.strength += (match.strength - scene.strength) / 2
        self.recent = [scene]


def search_shifts(detail: Tensor) -> Track:
    """Track frames (frame, channel, Y, X) whose noise has a variance of 1. Blank ones are zero."""
    search = Search(detail.shape[2:])
    track = Track(torch.zeros(len(detail), 2), torch.arange(len(detail)))
    for time, spectrum in _spectra(detail):
        scene, match = search.locate(time, spectrum)
        if match is not None:
            search.join(scene, spectrum, match)
        track.shifts[time] = scene.shift
        track.scenes[time] = scene.first
    return track


def _spectra(detail: Tensor) -> Iterable[tuple[int, Tensor]]:
    """The index and spectrum, on the host, of each frame that is not blank."""
    if detail.is_cpu:  # one at a time, which stays in the cache
        return ((time, spectrum_of(frame)) for time, frame in enumerate(detail) if frame.any())
    spectra = spectrum_of(detail).cpu()
    has_data = detail.flatten(1).any(1).tolist()
    return ((time, spectrum) for time, spectrum in enumerate(spectra) if has_data[time])


def spectrum_of(detail: Tensor) -> Tensor:
    """With the contrast evened out, so that the background outvotes one bright object."""
    power = window_means(detail.square(), CONTRAST_WINDOW)
    return torch.fft.rfft2(detail / power.clamp(min=1).sqrt())


class _Correlator:
    def __init__(self, shape: torch.Size) -> None:
        self.shape = shape
        height, width = shape
        self.row_frequencies = torch.fft.fftfreq(height)[:, None]
        self.column_frequencies = torch.fft.rfftfreq(width)
        squared = self.row_frequencies**2 + self.column_frequencies**2
        self.filter = torch.exp(-((math.pi * SMOOTHING) ** 2) * squared)
        # The move that each place in a circular correlation stands for.
        self.row_moves = self.row_frequencies * height
        self.column_moves = torch.fft.fftfreq(width) * width
        distance = torch.hypot(self.row_moves, self.column_moves)
        is_in_reach = self.row_moves.abs() <= FARTHEST_JUMP * height
        is_in_reach = is_in_reach & (self.column_moves.abs() <= FARTHEST_JUMP * width)
        self.margins = (MOVE_MARGIN * (1 + distance.clamp(min=1).log())).where(is_in_reach, 1e9)
        self.margins[0, 0] = 0

    def undo(self, spectrum: Tensor, shift: Tensor) -> Tensor:
        """The spectrum of a frame that is moved back by its shift."""
        down = torch.exp(2j * math.pi * self.row_frequencies * shift[0])
        across = torch.exp(2j * math.pi * self.column_frequencies * shift[1])
        return spectrum * down * across

    def match(self, spectrum: Tensor, scene: Scene) -> Match:
        """Where the frame lies: with the last one, unless it clearly matches elsewhere."""
        product = (self.undo(spectrum, scene.shift) * scene.template.conj()).sum(0)
        correlation = torch.fft.irfft2(product, self.shape)
        best = int((correlation - correlation.std() * self.margins).argmax())
        row, column = divmod(best, self.shape[1])
        # A real image's spectrum holds half of its power.
        chance = torch.view_as_real(scene.template).norm() * math.sqrt(2 / correlation.numel())
        strength = float(correlation[row, column] / chance)
        # Objects that are elsewhere in each frame match by chance more often than noise does.
        clutter = correlation[::2, ::2].abs().median() / MEDIAN_OF_NORMAL
        if strength < CLEAR_MATCH or correlation[row, column] < CLEAR_MATCH * clutter:
            return Match(scene.shift, strength)
        move = torch.stack([self.row_moves[row, 0], self.column_moves[column]])
        fractions = _vertex(correlation[:, column], row), _vertex(correlation[row], column)
        return Match(scene.shift + move + torch.stack(fractions), strength)


def _vertex(line: Tensor, index: int) -> Tensor:
    """How far from `index` the Gaussian through it and its neighbours peaks."""
    heights = line[[index - 1, index, (index + 1) % len(line)]]
    before, peak, after = heights.clamp(min=LOWEST_FLANK * heights[1]).log()
    curvature = (2 * peak - before - after).clamp(min=1e-9)
    return ((after - before) / (2 * curvature)).clamp(-1, 1)
