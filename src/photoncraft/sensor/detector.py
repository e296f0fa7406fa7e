"""All that is known of the detector behind a stack: its noise and its fixed pattern."""

import hashlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack
from photoncraft.noise.calibration import noise_for
from photoncraft.sensor.dark import fixed_pattern, without_pattern
from photoncraft.noise.model import NoiseModel, common_noise
from photoncraft.noise.photons import PhotonConversion
from photoncraft.settings import DenoiseSettings


@dataclass(frozen=True, eq=False)
class Detector:
    """Measured once for a stack, and small enough to send to a worker."""

    noise: tuple[NoiseModel, ...]  # of each channel
    pattern: np.ndarray | None = None  # (Y, X) in counts, from dark frames

    def corrected(self, stack: Stack, layout: Layout) -> Stack:
        """The stack, lazily, with what the detector added to it taken off."""
        return stack if self.pattern is None else without_pattern(stack, layout, self.pattern)

    def after_correction(self) -> Self:
        """The detector of a `corrected` stack, or of any crop of one: it takes nothing off."""
        return replace(self, pattern=None)

    def conversion(self, channels: range, is_joint: bool, strength: float = 1) -> PhotonConversion:
        """Counts to photons for these channels. A network that sees them jointly needs one unit."""
        noise = [self.noise[channel] for channel in channels]
        return PhotonConversion(common_noise(noise) if is_joint else noise, strength)

    def of_channels(self, channels: range) -> Self:
        """The detector of a stack that holds only these channels."""
        return replace(self, noise=tuple(self.noise[channel] for channel in channels))

    def corrections(self) -> list[str]:
        """A short sentence on each thing that is taken off, for docks, commands and reports."""
        return [] if self.pattern is None else ["Camera pattern removed, from dark frames."]

    def record(self) -> dict[str, Any]:
        """This detector's part of a result's record."""
        return {
            "noise": [asdict(noise) | {"measured": []} for noise in self.noise],
            "dark": self.pattern is not None and hashlib.sha256(self.pattern.tobytes()).hexdigest(),
        }


def characterise(stack: Stack, layout: Layout, settings: DenoiseSettings) -> Detector:
    """Take what the settings' `noise` and `dark` say, and measure the rest."""
    pattern = None if settings.dark is None else fixed_pattern(settings.dark)
    corrected = Detector((), pattern).corrected(stack, layout)
    return Detector(tuple(noise_for(corrected, layout, settings.noise)), pattern)
