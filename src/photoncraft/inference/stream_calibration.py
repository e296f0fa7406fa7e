"""What a stream knows of its detector: more with each frame, and anew when that changes."""

import math
from dataclasses import replace

import numpy as np

from photoncraft.inference.stream_frames import RecentFrames
from photoncraft.inference.stream_light import LASTING, LightWatch
from photoncraft.noise.model import NoiseModel
from photoncraft.sensor.detector import Detector, characterise, first_lit_time
from photoncraft.sensor.pattern import FEWEST_PLANES, MOST_PLANES, PIXELS
from photoncraft.settings import DenoiseSettings

GROWTH = 4  # the detector is measured again once there are this many times the frames
OTHER_GAIN = 1.15  # a ratio of the variances that two noise models give one level


class Calibration:
    """Measures the detector at frames 1, 4, 16 and so on, until more would add nothing.

    A given noise model is never questioned. It leaves only what the first lit frame shows.

    Parameters
    ----------
    frames : RecentFrames
        Where the frames arrive.
    settings : DenoiseSettings
        Of which the noise and the dark frames count.
    detector, measured_on : Detector or None, int
        What is already known, and from how many frames.
    """

    def __init__(
        self,
        frames: RecentFrames,
        settings: DenoiseSettings,
        detector: Detector | None,
        measured_on: int,
    ) -> None:
        self.detector = detector
        self.changed_at: int | None = None
        self._frames = frames
        self._settings = replace(settings, pool="past")
        self._measured_on = measured_on
        self._start = 0  # the first frame of this detector
        pixels = math.prod(frames.layout.shape[axis] for axis in frames.layout.image)
        planes = np.clip(PIXELS // pixels, FEWEST_PLANES, MOST_PLANES)  # that a pattern takes
        depth = frames.layout.length(frames.layout.depth)
        self._enough = max(int(planes) // depth, GROWTH**2) if settings.noise is None else 1
        self._watch = LightWatch()

    def needs_from(self, time: int) -> int:
        """The first frame that may still be measured, once this one has come."""
        return self._start if self._measured_on < self._enough else time - LASTING

    def update(self, time: int) -> bool:
        """Take in the newest frame. Gives whether frames must now be prepared in another way."""
        if not self._measured_on and first_lit_time(*self._frames.at(time)) is None:
            is_first = self.detector is None
            if is_first:
                self.detector = self._measured(time, time)
            self._start = time + 1
            return is_first
        if self._settings.noise is None:
            change = self._watch.see(*self._frames.at(time), self.detector)
            if change is not None and self._remeasure(time, change.is_sudden):
                return True
        count = time + 1 - self._start
        is_due = count >= min(GROWTH * self._measured_on, self._enough)
        if not is_due or self._measured_on >= self._enough:
            return False
        self.detector = self._measured(self._start, time)
        self._measured_on = count
        return True

    def _measured(self, first: int, last: int) -> Detector:
        return characterise(*self._frames.part(range(first, last + 1)), self._settings)

    def _remeasure(self, time: int, is_sudden: bool) -> bool:
        """Other light leaves the detector valid, and if it came slowly the earlier frames too."""
        first = time + 1 - LASTING
        known = self.detector
        assert known is not None
        fresh = self._measured(first, time)
        self.changed_at = first
        pairs = list(zip(known.noise, fresh.noise, strict=True))
        if all(_agree(old, new) for old, new in pairs):
            noise = tuple(replace(old, typical_level=new.typical_level) for old, new in pairs)
            self.detector = replace(known, noise=noise)
            if not is_sudden:
                return False
        else:
            self.detector = fresh
            self._measured_on = LASTING
        self._frames.forget_before(first)
        self._start = first
        return True


def _agree(old: NoiseModel, new: NoiseModel) -> bool:
    """Whether an old model still holds for the frames that a new one was measured on."""
    level = new.typical_level or 0
    low, high = sorted([float(old.variance(level)), float(new.variance(level))])
    return high <= OTHER_GAIN * low and new.saturation in (None, old.saturation)
