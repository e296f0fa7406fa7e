"""Whether a retrained network is better than the one that it started from."""

from typing import NamedTuple

import numpy as np

from photoncraft.training.patchcraft.validation import Measurement

# Both measures take whatever changes at random between frames for noise, and so praise smoothing
# it away. These bars, in dB, are above the false gains that benchmarks/retraining.py has shown.
LEAST_GAIN = 0.3
LEAST_GAIN_IF_WHITE = 1.5

# Of what the starting network keeps of planted events. Under correlated noise that one keeps
# noise and events alike, so a better one must keep somewhat less.
LEAST_FLASH = 0.85
LEAST_RISE = 0.75
LEAST_IF_WHITE = 0.97

MOST_BRIGHTNESS_CHANGE = 0.02
FAILED_GAIN = -99.0  # dB, for a network whose output is not finite
FEW_KEPT = 0.5  # of the pairs: matching has then mostly failed


class Verdict(NamedTuple):
    """On one candidate."""

    gain: float  # dB over the start: SURE's if the gain is clear, else the lower of the two
    is_clear: bool  # by each of them, the gain is beyond chance and above the bar
    harm: str  # what it did that outweighs any gain
    is_correlated: bool  # the noise

    @property
    def is_better(self) -> bool:
        """Whether the user should have it in place of the starting network."""
        return self.is_clear and not self.harm

    def sentence(self, start: str, is_rising: bool, kept: float) -> str:
        """For the user, given the starting model's name and the fraction of pairs kept."""
        figure = f"about {self.gain:.1f} dB"
        if self.is_better:
            helped = f"Retraining helped: the error fell by {figure}, brightness and events kept."
            return f"{helped} It was still falling, so train longer." if is_rising else helped
        outcome = f"so you keep the starting model ({start})."
        if self.is_clear:
            advice = "Try a higher s_min, which drops targets that lack part of the scene."
            return f"Retraining gained {figure} but {self.harm}, {outcome} {advice}"
        advice = self._advice(is_rising, kept)
        measured = f"{figure} at best, which is within the measure's own error"
        return f"Retraining brought no clear gain ({measured}), {outcome} {advice}"

    def _advice(self, is_rising: bool, kept: float) -> str:
        if not self.is_correlated:
            return "The noise is uncorrelated, as the shipped models expect: just denoise."
        if is_rising:
            return "The error was still falling, so train longer."
        if kept < FEW_KEPT:
            return "Most pairs were dropped: try a larger search box, or a calmer recording."
        return "Little is left to learn from these frames: try more of them, with sharper detail."


class Criteria(NamedTuple):
    """What a candidate is held against."""

    start: Measurement
    is_correlated: bool
    guards_events: bool

    def verdict(self, candidate: Measurement) -> Verdict:
        """A gain must show both against the targets and by SURE."""
        by_targets = self.start.target_errors - candidate.target_errors
        by_sure = self.start.sure - candidate.sure
        start = self.start
        gain = _decibels(by_sure.mean(), candidate.error, start.error)
        check = _decibels(by_targets.mean(), candidate.error_at_targets, start.error_at_targets)
        least_gain = LEAST_GAIN if self.is_correlated else LEAST_GAIN_IF_WHITE
        is_beyond_chance = _is_positive(by_targets) and _is_positive(by_sure)
        is_clear = is_beyond_chance and min(gain, check) >= least_gain
        figure = gain if is_clear else min(gain, check)
        return Verdict(figure, is_clear, self._harm(candidate), self.is_correlated)

    def _harm(self, candidate: Measurement) -> str:
        allowed_change = max(MOST_BRIGHTNESS_CHANGE, abs(self.start.brightness - 1))
        if abs(candidate.brightness - 1) > allowed_change:
            return "changed the brightness"
        if not self.guards_events:
            return ""
        least_flash = LEAST_FLASH if self.is_correlated else LEAST_IF_WHITE
        least_rise = LEAST_RISE if self.is_correlated else LEAST_IF_WHITE
        if candidate.flash_kept < least_flash * self.start.flash_kept:
            return "weakened brief events"
        if candidate.rise_kept < least_rise * self.start.rise_kept:
            return "weakened faint events"
        return ""


def _decibels(reduction: float, error: float, start_error: float) -> float:
    """A reduction of the error as a gain. Only the better network's own error is well known."""
    if not np.isfinite([reduction, error]).all():
        return FAILED_GAIN
    if reduction >= 0:
        return float(10 * np.log10(1 + reduction / error))
    return float(-10 * np.log10(1 - reduction / start_error))


def _is_positive(samples: np.ndarray) -> bool:
    """Whether their mean is over two standard errors."""
    standard_error = samples.std() / np.sqrt(max(len(samples) - 1, 1))
    return bool(samples.mean() > 2 * standard_error)
