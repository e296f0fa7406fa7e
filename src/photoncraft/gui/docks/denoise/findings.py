"""What was found in an image, in a few plain sentences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack
from photoncraft.gui.layer_data import channel_name
from photoncraft.noise.model import NoiseModel

if TYPE_CHECKING:
    from photoncraft.gui.docks.denoise.state import Measured
    from photoncraft.sensor.detector import Detector

COLOUR_NAMES = ("red", "green", "blue")


def channel_labels(stack: Stack, layout: Layout) -> list[str]:
    """A name for each channel that has a noise model, colours included."""
    names = [channel_name(stack, channel) for channel in range(layout.length(layout.find("C")))]
    if layout.colours == 1:
        return names
    colours = COLOUR_NAMES if layout.colours == 3 else range(1, layout.colours + 1)
    if len(names) == 1:
        return [str(colour) for colour in colours]
    return [f"{name} {colour}" for name in names for colour in colours]


def noise_sentences(noise: Sequence[NoiseModel], labels: Sequence[str]) -> list[str]:
    """How much light there is, and whether the noise is correlated."""
    counts = {
        label: model.typical_photons
        for label, model in zip(labels, noise, strict=True)
        if model.typical_photons
    }
    if counts:
        sentences = [_photon_sentence(counts, is_named=len(labels) > 1)]
    elif any(model.variance(model.typical_level or 0) for model in noise):
        sentences = ["The noise does not depend on brightness."]
    else:
        sentences = ["There is no noise to measure."]
    if any(model.is_correlated for model in noise):
        sentences.append("The noise is correlated.")
    lag = max(model.lag for model in noise)
    if lag > 1:
        sentences.append(f"{lag} frames in a row share their noise.")
    return sentences


def live_findings(detector: Detector, measured: Measured | None) -> str:
    """What a stream has found by now. Channels have names once the image has been measured."""
    labels = [] if measured is None else channel_labels(measured.stack, measured.layout)
    if len(labels) != len(detector.noise):
        labels = [f"channel {number + 1}" for number in range(len(detector.noise))]
    return " ".join([*noise_sentences(detector.noise, labels), *detector.corrections()])


def axis_notes(stack: Stack, layout: Layout) -> str:
    """What was guessed about the axes, and what the file's reader noticed."""
    notes = [_sentence(clause) for clause in (layout.guess, *stack.notes) if clause]
    if layout.time is None and layout.depth is not None:
        notes.append("With no time axis, neighbouring planes are pooled.")
    return " ".join(notes)


def _photon_sentence(counts: dict[str, float], is_named: bool) -> str:
    most_named = 4  # more would not fit one line
    amounts = [_two_digits(count) for count in counts.values()]
    if len(counts) > most_named:
        amounts = [f"{_two_digits(min(counts.values()))} to {_two_digits(max(counts.values()))}"]
    elif is_named:
        amounts = [f"{amount} ({label})" for amount, label in zip(amounts, counts, strict=True)]
    listed = amounts[0] if len(amounts) == 1 else f"{', '.join(amounts[:-1])} and {amounts[-1]}"
    unit = "photon" if listed == "1" else "photons"
    return f"About {listed} {unit} a pixel."


def _two_digits(value: float) -> str:
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.10g}"


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
