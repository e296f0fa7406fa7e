"""Finding large whole-frame shifts by cross-correlation, and cuts to another scene.

Each frame is compared with a running mean of those before it, so the search is causal. It is
a chain of small decisions, each of which would make the host wait for a GPU. So a GPU only
transforms the frames, all at once, and the host follows the chain.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoncraft.compiled.threads import in_groups
from photoncraft.motion.correlation import CLEAR_MATCH, Correlator, Match, Shift, Spectrum
from photoncraft.motion.smoothing import window_means

VALUES_AT_ONCE = 2**16  # are transformed together on the CPU, and stay in its cache
CONTRAST_WINDOW = 3.0  # sigma, in binned pixels
# The running mean is as short as the light allows, since a scene also changes. At this
# significance it is little more than the last frame.
AMPLE_MATCH = 25.0
LEAST_DECAY = 0.2
MOST_DECAY = 0.85
CUT_FRACTION = 0.4  # a cut is a match this much weaker than the last ones, which were clear
IN_PLACE = (0.0, 0.0)


class Track(NamedTuple):
    """For each frame, on the CPU."""

    shifts: Tensor  # (frame, 2), in binned pixels, from the first frame of its scene
    scenes: Tensor  # (frame,): the index of that first frame


@dataclass
class Scene:
    """The frames between two cuts."""

    first: int
    template: Spectrum  # in the place of the first frame
    shift: Shift = IN_PLACE  # of its latest frame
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
        self._correlator = Correlator(shape)

    def locate(self, time: int, spectrum: Spectrum) -> tuple[Scene, Match | None]:
        """The scene that a frame shows. With no match, the frame has started a new one."""
        for scene in self.recent:
            match = self._correlator.match(spectrum, scene.template, scene.shift)
            if scene.accepts(match):
                return scene, match
        scene = Scene(time, self._correlator.moved_back(spectrum, IN_PLACE))
        self.recent = [*self.recent[:1], scene]
        return scene, None

    def join(self, scene: Scene, spectrum: Spectrum, match: Match) -> None:
        """Add a frame to its scene's running mean."""
        scene.template *= min(max(1 - match.strength / AMPLE_MATCH, LEAST_DECAY), MOST_DECAY)
        scene.template += self._correlator.moved_back(spectrum, match.shift)
        scene.shift = match.shift
        scene.strength += (match.strength - scene.strength) / 2
        self.recent = [scene]


def search_shifts(detail: Tensor) -> Track:
    """Track frames (frame, channel, Y, X) whose noise has a variance of 1. Blank ones are zero."""
    search = Search(detail.shape[2:])
    shifts = np.zeros((len(detail), 2), "f4")
    scenes = np.arange(len(detail))
    for time, spectrum in _spectra(detail):
        scene, match = search.locate(time, spectrum)
        if match is not None:
            search.join(scene, spectrum, match)
        shifts[time] = scene.shift
        scenes[time] = scene.first
    return Track(torch.from_numpy(shifts), torch.from_numpy(scenes))


def _spectra(detail: Tensor) -> Iterable[tuple[int, Spectrum]]:
    """The index and spectrum of each frame that is not blank."""
    if detail.is_cpu:
        at_once = VALUES_AT_ONCE // detail[0].numel()
        groups = in_groups(lambda group: spectrum_of(detail[group]), len(detail), at_once)
    else:
        groups = [spectrum_of(detail)]
    spectra = (spectrum for group in groups for spectrum in group)
    has_data = detail.flatten(1).any(1).tolist()
    return ((time, spectrum) for time, spectrum in enumerate(spectra) if has_data[time])


def spectrum_of(detail: Tensor) -> Spectrum:
    """On the host. The contrast is evened out, so that the background outvotes a bright object."""
    power = window_means(detail.square(), CONTRAST_WINDOW)
    return torch.fft.rfft2(detail / power.clamp(min=1).sqrt()).cpu().contiguous().numpy()
