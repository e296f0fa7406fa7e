"""What was found in one channel, besides noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from photoncraft.data.regions import WHOLE
from photoncraft.noise import mosaic
from photoncraft.noise.waves import Stripes
from photoncraft.sensor.interference import Interference
from photoncraft.sensor.pattern import FixedPattern


@dataclass(frozen=True, eq=False)
class Findings:
    """Interference and patterns are taken off. A mosaic and stripes are the picture, and stay."""

    interference: tuple[Interference, ...] = ()
    patterns: tuple[FixedPattern | None, ...] = ()  # for each filter of a mosaic, else one
    period: int = 1  # of a mosaic
    stripes: Stripes | None = None

    @property
    def adds_anything(self) -> bool:
        """Whether there is anything to take off."""
        return bool(self.interference) or any(self.patterns)

    @property
    def has_regular_structure(self) -> bool:
        """Whether there are waves or a mosaic, which pass for noise."""
        return bool(self.interference or self.stripes or self.period > 1)

    def cleaned(self, plane: np.ndarray) -> np.ndarray:
        """A float32 (Y, X) plane without what the detector added. It may have NaN."""
        for wave in self.interference:
            plane = plane - wave.fit(plane)
        if not any(self.patterns):
            return plane
        parts = zip(self.patterns, mosaic.split(plane[None], self.period), strict=True)
        cleaned = [pattern.removed_from(part) if pattern else part for pattern, part in parts]
        return mosaic.interleave(np.array(cleaned), WHOLE, plane.shape, self.period)[0]

    def sentences(self) -> list[str]:
        """What a user is told."""
        applies = {
            "Camera pattern removed.": any(self.patterns),
            "Electrical interference removed.": self.interference,
            "Mosaic of filters kept.": self.period > 1,
            "Illumination stripes kept.": self.stripes,
        }
        return [sentence for sentence, holds in applies.items() if holds]

    def record(self) -> dict[str, Any]:
        """The same in figures, as JSON can hold them. Empty where nothing was found."""
        parts = {
            "pattern": [pattern.summary for pattern in self.patterns if pattern],
            "interference": [wave.record() for wave in self.interference],
            "mosaic": self.period if self.period > 1 else None,
            "stripes": self.stripes and self.stripes.record(),
        }
        return {name: part for name, part in parts.items() if part}
