"""What became of each input, and which of them are unlike the rest."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

GAIN_TOLERANCE = 1.25


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Literal["done", "skipped", "failed"]
    output: Path | None = None
    axes: str = ""
    gains: tuple[float, ...] = ()  # of each channel's own noise, even where a shared model was used
    note: str = ""


def table(outcomes: list[Outcome]) -> list[tuple[str, ...]]:
    """A heading, and a row for each outcome."""
    known = [outcome for outcome in outcomes if outcome.gains]
    rows: list[tuple[str, ...]] = [("Input", "Status", "Axes", "Gain", "Result", "Notes")]
    for outcome in outcomes:
        notes = "; ".join(
            filter(None, [*(_differences(outcome, known) if outcome.gains else ()), outcome.note])
        )
        gains, result = (
            ", ".join(f"{gain:.3g}" for gain in outcome.gains),
            outcome.output.name if outcome.output else "",
        )
        rows.append((outcome.name, outcome.status, outcome.axes, gains, result, notes))
    return rows


def _differences(outcome: Outcome, known: list[Outcome]) -> list[str]:
    usual_axes = Counter(other.axes for other in known).most_common(1)[0][0]
    alike = [other.gains for other in known if len(other.gains) == len(outcome.gains)]
    ratios = [
        gain / median(others)
        for gain, others in zip(outcome.gains, zip(*alike, strict=True), strict=True)
    ]
    differs = not all(1 / GAIN_TOLERANCE < ratio < GAIN_TOLERANCE for ratio in ratios)
    return ["axes differ from the others"] * (outcome.axes != usual_axes) + [
        "gain differs from the others"
    ] * differs


def totals(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return (
        f"{counts['done']} done, {counts['skipped']} already finished, {counts['failed']} failed."
    )
