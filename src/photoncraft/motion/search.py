"""Finding large whole-frame shifts by cross-correlation, and cuts to another scene.

Each frame is compared with a running mean of those before it, so the search is causal. It is
a chain of small decisions, each of which would make the host wait for a GPU. So a GPU only
transforms the frames, all at once, and the host follows the chain, in NumPy, whose calls cost less.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from photoncraft.compiled.threads import in_groups
from photoncraft.motion.smoothing import window_means

VALUES_AT_ONCE = 2**16  # are transformed together on the CPU, and stay in its cache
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
    template: np.ndarray  # a spectrum, in the place of the first frame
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
        filtered = spectrum.numpy() * self._correlator.filter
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
        moved = self._correlator.undo(spectrum.numpy() * self._correlator.filter, match.shift)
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
    if detail.is_cpu:
        at_once = VALUES_AT_ONCE // detail[0].numel()
        groups = in_groups(lambda group: spectrum_of(detail[group]), len(detail), at_once)
        spectra = [spectrum for group in groups for spectrum in group]
    else:
        spectra = list(spectrum_of(detail).cpu())
    has_data = detail.flatten(1).any(1).tolist()
    return ((time, spectrum) for time, spectrum in enumerate(spectra) if has_data[time])


def spectrum_of(detail: Tensor) -> Tensor:
    """With the contrast evened out, so that the background outvotes one bright object."""
    power = window_means(detail.square(), CONTRAST_WINDOW)
    return torch.fft.rfft2(detail / power.clamp(min=1).sqrt())


class _Correlator:
    def __init__(self, shape: torch.Size) -> None:
        self.shape = height, width = tuple(shape)
        self.row_frequencies = fft.fftfreq(height)[:, None]
        self.column_frequencies = fft.rfftfreq(width)
        squared = self.row_frequencies**2 + self.column_frequencies**2
        self.filter = np.exp(-((math.pi * SMOOTHING) ** 2) * squared, dtype="f4")
        # The move that each place in a circular correlation stands for.
        self.row_moves = self.row_frequencies * height
        self.column_moves = fft.fftfreq(width) * width
        distance = np.hypot(self.row_moves, self.column_moves)
        is_in_reach = abs(self.row_moves) <= FARTHEST_JUMP * height
        is_in_reach = is_in_reach & (abs(self.column_moves) <= FARTHEST_JUMP * width)
        margins = MOVE_MARGIN * (1 + np.log(distance.clip(1)))
        self.margins = np.where(is_in_reach, margins, 1e9).astype("f4")
        self.margins[0, 0] = 0

    def undo(self, spectrum: np.ndarray, shift: Tensor) -> np.ndarray:
        """The spectrum of a frame that is moved back by its shift."""
        rows, columns = shift.tolist()
        down = np.exp(2j * math.pi * rows * self.row_frequencies).astype("c8")
        across = np.exp(2j * math.pi * columns * self.column_frequencies).astype("c8")
        return spectrum * down * across

    def match(self, spectrum: np.ndarray, scene: Scene) -> Match:
        """Where the frame lies: with the last one, unless it clearly matches elsewhere."""
        product = (self.undo(spectrum, scene.shift) * scene.template.conj()).sum(0)
        correlation = fft.irfft2(product, self.shape)
        best = int((correlation - correlation.std(ddof=1) * self.margins).argmax())
        row, column = divmod(best, self.shape[1])
        peak = float(correlation[row, column])
        # A real image's spectrum holds half of its power.
        power = float(np.square(scene.template.view("f4")).sum())
        strength = peak / math.sqrt(2 * power / correlation.size) if power else 0.0
        # Objects that are elsewhere in each frame match by chance more often than noise does, so
        # the peak must also stand clear of the median.
        is_low = abs(correlation[::2, ::2]) <= peak * MEDIAN_OF_NORMAL / CLEAR_MATCH
        if strength < CLEAR_MATCH or 2 * np.count_nonzero(is_low) < is_low.size:
            return Match(scene.shift, strength)
        down = self.row_moves[row, 0] + _vertex(correlation[:, column], row)
        across = self.column_moves[column] + _vertex(correlation[row], column)
        return Match(scene.shift + torch.from_numpy(np.array([down, across], "f4")), strength)


def _vertex(line: np.ndarray, index: int) -> float:
    """How far from `index` the Gaussian through it and its neighbours peaks."""
    heights = [line.item(place % len(line)) for place in (index - 1, index, index + 1)]
    before, peak, after = (math.log(max(height, LOWEST_FLANK * heights[1])) for height in heights)
    curvature = max(2 * peak - before - after, 1e-9)
    return min(max((after - before) / (2 * curvature), -1), 1)
