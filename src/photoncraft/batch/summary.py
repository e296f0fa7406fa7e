"""What became of each input, and which of them are unlike the rest."""

import logging
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from photoncraft.errors import describe_error, is_bug

GAIN_TOLERANCE = 1.25  # well above the error of a measured gain, and below a camera's gain steps
HEADINGS = ("Input", "Status", "Axes", "Gain", "Result", "Notes")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What became of one series of one input."""

    name: str
    status: Literal["done", "skipped", "failed", "growing", "waiting"]  # the last two if watched
    output: Path | None = None
    axes: str = ""
    gains: tuple[float, ...] = ()  # of each channel's own noise, even where a shared model was used
    note: str = ""  # for a failure, its cause in one line that names the input
    error: Exception | None = field(default=None, compare=False)  # behind a failure


def failure(name: str, path: Path, error: Exception) -> Outcome:
    """The outcome of an error in the input at a path. The error is logged."""
    level = logging.ERROR if is_bug(error) else logging.DEBUG
    log.log(level, "%s could not be denoised.", name, exc_info=error)
    traceback.clear_frames(error.__traceback__)  # or each failure would keep its data in memory
    cause = describe_error(error)
    note = cause if path.name in cause else f"{name}: {cause}"
    return Outcome(name, "failed", note=note, error=error)


def as_note(remarks: list[str]) -> str:
    """Join sentences and clauses, leaving out empty and repeated ones."""
    return "; ".join(dict.fromkeys(remark.rstrip(".") for remark in remarks if remark))


def table(outcomes: list[Outcome]) -> list[tuple[str, ...]]:
    """A heading, and a row for each outcome."""
    measured = [outcome for outcome in outcomes if outcome.gains]
    axes_counts = Counter(outcome.axes for outcome in measured)
    usual_axes = max(axes_counts, key=axes_counts.__getitem__, default="")
    usual_gains = _median_gains(measured)
    rows: list[tuple[str, ...]] = [HEADINGS]
    for outcome in outcomes:
        note = outcome.note
        if outcome.gains:
            oddities = _oddities(outcome, usual_axes, usual_gains[len(outcome.gains)])
            note = as_note([*oddities, note])
        gains = ", ".join(f"{gain:.3g}" for gain in outcome.gains)
        result = outcome.output.name if outcome.output else ""
        rows.append((outcome.name, outcome.status, outcome.axes, gains, result, note))
    return rows


def _median_gains(outcomes: list[Outcome]) -> dict[int, np.ndarray]:
    """Each channel's median gain, among the inputs with each number of channels."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[len(outcome.gains)].append(outcome.gains)
    return {channels: np.median(gains, axis=0) for channels, gains in groups.items()}


def _oddities(outcome: Outcome, usual_axes: str, usual_gains: np.ndarray) -> list[str]:
    found = []
    if outcome.axes != usual_axes:
        found.append("axes differ from the others")
    ratios = np.divide(outcome.gains, usual_gains)
    if np.any(np.maximum(ratios, 1 / ratios) >= GAIN_TOLERANCE):
        found.append("gain differs from the others")
    return found


def totals(outcomes: list[Outcome]) -> str:
    """How many were done, skipped and failed, as a sentence."""
    counts = Counter(outcome.status for outcome in outcomes)
    parts = [f"{counts['done']} done", f"{counts['skipped']} already finished"]
    parts += [f"{counts[status]} {status}" for status in ("growing", "waiting") if counts[status]]
    return ", ".join([*parts, f"{counts['failed']} failed."])
