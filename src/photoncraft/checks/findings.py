"""What the checks found in one movie, and how that is put into words."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from photoncraft.checks.residual import Flag

MOST_LISTED_FRAMES = 12


class Example(NamedTuple):
    """One frame's planes (colours, Y, X)."""

    raw: np.ndarray
    denoised: np.ndarray
    pooled: np.ndarray


@dataclass(frozen=True)
class Summary:
    """`str` gives the figures, and `flag_sentence` says whether anything was lost."""

    noise_reduction: float  # the raw noise's standard deviation over the result's
    brightness_error: float  # the largest relative change in dim, middling or bright regions
    faintest_spot: float  # the peak height, in counts, of a one-frame spot that keeps half of it
    smallest_event: float | None  # in sd of the raw trace, that keeps 90%. None with no time axis
    flags: dict[int, list[Flag]]  # by frame, for every frame that was examined
    warnings: tuple[str, ...]  # a sentence for each failed test that does not trust the noise model
    example: Example = field(repr=False)

    @property
    def flagged(self) -> list[int]:
        """The frames in which more than noise was removed."""
        return [time for time, found in self.flags.items() if found]

    @property
    def is_sound(self) -> bool:
        """Whether no test found a loss."""
        return not self.flagged and not self.warnings

    def __str__(self) -> str:
        percent = math.ceil(1000 * self.brightness_error) / 10
        parts = [
            f"Noise reduced {self.noise_reduction:.1f}-fold",
            f"brightness kept within {percent:.1f}%",
        ]
        if self.faintest_spot == math.inf:
            parts.append("no planted one-frame spot survived")
        else:
            rounded = float(f"{self.faintest_spot:.3g}")
            height = f"{rounded:,.10g} counts above its background"
            parts.append(f"a one-frame spot survives from {height}")
        if self.smallest_event == math.inf:
            parts.append("no planted event kept 90% of its height")
        elif self.smallest_event is not None:
            height = f"{self.smallest_event:.1f} sd of the raw trace"
            parts.append(f"an event keeps 90% of its height from {height}")
        return "; ".join(parts) + "."

    @property
    def flag_sentence(self) -> str:
        """It reassures only if every test was passed."""
        examined = f"{len(self.flags):,} frames examined"
        if self.is_sound:
            return f"No lost structure stands out from the noise in the {examined}."
        sentences = list(self.warnings)
        if self.flagged:
            frames = ", ".join(map(str, self.flagged[:MOST_LISTED_FRAMES]))
            ending = "…" if len(self.flagged) > MOST_LISTED_FRAMES else "."
            count = f"{len(self.flagged):,} of {examined}"
            sentences.append(f"More than noise was removed in {count}: {frames}{ending}")
        return " ".join(sentences)
