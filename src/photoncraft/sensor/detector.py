"""All that is known of the detector behind a stack: its noise, and what else it does."""

import hashlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.lazy import LazyArray, full_key, plane_keys
from photoncraft.data.stack import Stack
from photoncraft.noise.model import NoiseModel, common_noise
from photoncraft.noise.photons import PhotonConversion
from photoncraft.sensor.dark import pattern_for
from photoncraft.sensor.findings import Findings
from photoncraft.sensor.survey import survey
from photoncraft.sensor.views import with_planes_changed
from photoncraft.settings import DenoiseSettings


@dataclass(frozen=True, eq=False)
class Detector:
    """Measured once for a stack, and small enough to send to a worker.

    Nothing in it depends on a frame's index, so it serves any run of the stack's frames.
    """

    noise: tuple[NoiseModel, ...]  # of each channel
    dark: np.ndarray | None = None  # the pattern of dark frames, (Y, X) in counts
    findings: tuple[Findings, ...] = ()  # of each channel. By default nothing
    full_scale: float | None = None  # of an integer stack, which correcting turns into floats

    def __post_init__(self) -> None:
        if not self.findings:
            object.__setattr__(self, "findings", (Findings(),) * len(self.noise))

    def corrected(self, stack: Stack, layout: Layout) -> Stack:
        """The stack, lazily, with what the detector added to it taken off."""
        if self.dark is None and not any(found.adds_anything for found in self.findings):
            return stack
        return with_planes_changed(stack, layout, self._cleaned)

    def after_correction(self) -> Self:
        """The detector of a `corrected` stack, or of any crop of one: it takes nothing off."""
        kept = tuple(replace(found, interference=(), patterns=()) for found in self.findings)
        return replace(self, dark=None, findings=kept)

    def conversion(self, channels: range, is_joint: bool, strength: float = 1) -> PhotonConversion:
        """Counts to photons for these channels. A network that sees them jointly needs one unit."""
        own = self.of_channels(channels)
        noise = [
            model if model.saturation is not None else replace(model, saturation=self.full_scale)
            for model in own.noise
        ]
        return PhotonConversion(
            common_noise(noise) if is_joint else noise,
            strength,
            period=max(found.period for found in own.findings),
            stripes=own.findings[0].stripes if len(noise) == 1 else None,
        )

    def of_channels(self, channels: range) -> Self:
        """The detector of a stack that holds only these channels."""
        return replace(
            self,
            noise=tuple(self.noise[channel] for channel in channels),
            findings=tuple(self.findings[channel] for channel in channels),
        )

    def corrections(self) -> list[str]:
        """A short sentence on each thing that is taken off or kept, for docks and reports."""
        sentences = [] if self.dark is None else ["Camera pattern removed, from dark frames."]
        sentences += [sentence for found in self.findings for sentence in found.sentences()]
        return list(dict.fromkeys(sentences))

    def record(self) -> dict[str, Any]:
        """This detector's part of a result's record."""
        return {
            "noise": [asdict(noise) | {"measured": []} for noise in self.noise],
            "dark": self.dark is not None and hashlib.sha256(self.dark.tobytes()).hexdigest(),
            "sensor": [found.record() for found in self.findings],
        }

    def _cleaned(self, channel: int, plane: np.ndarray) -> np.ndarray:
        return self.findings[channel].cleaned(plane if self.dark is None else plane - self.dark)


def characterise(stack: Stack, layout: Layout, settings: DenoiseSettings) -> Detector:
    """Take what the settings' `noise` and `dark` say, and measure the rest."""
    if sees_only_the_start(settings):
        stack = _at_time(stack, layout, first_lit_time(stack, layout) or 0)
        layout = replace(layout, shape=stack.shape)
    dark = None if settings.dark is None else pattern_for(settings.dark, layout)
    full_scale = np.iinfo(stack.dtype).max if stack.dtype.kind in "iu" else None
    if dark is not None:
        stack = with_planes_changed(stack, layout, lambda _, plane: plane - dark)
    noise, findings = survey(stack, layout, settings.noise, seeks_pattern=dark is None)
    is_corrected = dark is not None or any(found.adds_anything for found in findings)
    return Detector(tuple(noise), dark, tuple(findings), full_scale if is_corrected else None)


def sees_only_the_start(settings: DenoiseSettings) -> bool:
    """Whether no result may depend on later frames, not even through the detector."""
    return settings.pool == "past" and settings.noise is not None


def is_lit(values: np.ndarray) -> bool:
    """Whether there is more than one value, gaps aside."""
    return bool(values.size and np.fmax.reduce(values, None) > np.fmin.reduce(values, None))


def first_lit_time(stack: Stack, layout: Layout) -> int | None:
    """The first time point at which some plane is not blank."""
    axis = _time_axis(layout)
    for time in range(layout.length(axis)):
        frame = _at_time(stack, layout, time)
        if any(is_lit(frame[key]) for key in plane_keys(frame.shape, layout.image)):
            return time
    return None


def _time_axis(layout: Layout) -> int | None:
    return layout.find("T") if "T" in layout.axes else layout.pooled_axis


def _at_time(stack: Stack, layout: Layout, time: int) -> Stack:
    """One time point, lazily and with all the axes."""
    axis = _time_axis(layout)
    if axis is None:
        return stack

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        key = full_key(index, layout.image)
        return stack[(*key[:axis], time, *key[axis + 1 :])]

    shape = (*layout.shape[:axis], 1, *layout.shape[axis + 1 :])
    return replace(stack, data=LazyArray(shape, stack.dtype, layout.image, fetch))
