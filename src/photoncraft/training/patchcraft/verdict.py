"""Whether a retrained network is better than the one that it started from."""

from typing import NamedTuple

import numpy as np

from photoncraft.training.patchcraft.validation import Measurement

LEAST_GAIN = 0.15  # dB
LEAST_GAIN_IF_WHITE = 0.4  # dB. Under white noise a small gain is most often the targets' fault
LEAST_FLASH = 0.85  # of what the starting network keeps of a one-frame spot
MOST_BRIGHTNESS_CHANGE = 0.02
LEAST_ERROR = 0.003  # of the targets' noise: no start is taken to be better than 25 dB under it
FAILED_GAIN = -99.0  # dB, for a network whose output is not finite


class Verdict(NamedTuple):
    """On one candidate."""

    gain: float  # dB over the starting network, by the less kind of the two measures
    is_clear: bool  # the gain is beyond chance by both, and large enough to matter
    harm: str  # what it did that outweighs any gain

    @property
    def is_better(self) -> bool:
        """Whether the user should have it in place of the starting network."""
        return self.is_clear and not self.harm

    def sentence(self, start: str) -> str:
        """For the user, given the starting model's name."""
        if self.is_better:
            return (
                "Retraining helped: the error on held-out crops fell by about "
                f"{self.gain:.1f} dB, brightness kept."
            )
        cause = self.harm if self.is_clear else "brought no clear gain on this data"
        return f"Retraining {cause}, so you keep the starting model ({start})."


class Criteria(NamedTuple):
    """What a candidate is held against."""

    start: Measurement
    target_noise: float
    is_correlated: bool
    guards_events: bool

    def verdict(self, candidate: Measurement) -> Verdict:
        """A gain must show both against the targets and by SURE."""
        by_targets = self.start.target_errors - candidate.target_errors
        by_sure = self.start.sure - candidate.sure
        start_error = max(
            self.start.target_errors.mean() - self.target_noise,
            LEAST_ERROR * self.target_noise,
            candidate.residual_noise + by_targets.mean(),
        )
        reduction = min(by_targets.mean(), by_sure.mean()) / start_error
        gain = float(np.nan_to_num(-10 * np.log10(1 - reduction), nan=FAILED_GAIN))
        least_gain = LEAST_GAIN if self.is_correlated else LEAST_GAIN_IF_WHITE
        is_clear = gain >= least_gain and _is_positive(by_targets) and _is_positive(by_sure)
        return Verdict(gain, is_clear, self._harm(candidate))

    def _harm(self, candidate: Measurement) -> str:
        allowed_change = max(MOST_BRIGHTNESS_CHANGE, abs(self.start.brightness - 1))
        if abs(candidate.brightness - 1) > allowed_change:
            return "changed the brightness"
        if self.guards_events and candidate.flash_kept < LEAST_FLASH * self.start.flash_kept:
            return "weakened brief events"
        return ""


def _is_positive(samples: np.ndarray) -> bool:
    """Whether their mean is over two standard errors."""
    standard_error = samples.std() / np.sqrt(max(len(samples) - 1, 1))
    return bool(samples.mean() > 2 * standard_error)
