"""Scenes whose brightness changes: transients, steps and dips, over cells of all sizes."""

import numpy as np
from scipy import signal
from scipy.special import expit

from photoncraft.training.pretraining.canvas import (
    CANVAS_SIDE,
    CLIP_SIDE,
    FRAMES,
    MARGIN,
    MIDDLE,
    VIEW,
    draw_points,
    paths,
    random_fields,
    through_lens,
    unit_peak,
)
from photoncraft.training.pretraining.draws import RandomDraws

MOST_CELLS = 45
NEURITE_POINTS = 90
VOLTAGE_SHARE = 0.15  # of the scenes: faint spikes of one frame, up or down


def neurons(draw: RandomDraws) -> np.ndarray:
    """A clip of cells with a neurite each, in neuropil. Every cell has a trace of its own."""
    centres, distances = _scatter_cells(draw)
    count = len(centres)
    somata = expit(12 * (1 - distances))
    if draw.sometimes(0.6):  # the indicator stays out of the nucleus
        somata -= draw.uniform(0, 0.9) * expit(12 * (0.55 - distances))
    directions = draw.random.uniform(0, 2 * np.pi, (count, 1))
    headings = directions + 0.1 * draw.normal(count, NEURITE_POINTS).cumsum(1)
    neurites = draw_points(paths(centres, headings), np.ones(NEURITE_POINTS))
    cells = draw.log_uniform(0.03, 2) * neurites
    if draw.sometimes(0.88):
        cells += somata
    labelling = np.exp(draw.uniform(0, 0.4) * random_fields(draw, 0.6, 2))
    cells = unit_peak(through_lens(draw, cells * labelling)[VIEW])
    cells *= np.exp(0.4 * draw.normal(count, 1, 1))
    resting = draw.log_uniform(0.2, 1.5)
    return np.tensordot(resting * (1 + traces(draw, count)), cells, 1) + _neuropil(draw)


def with_active_patches(draw: RandomDraws, frames: np.ndarray) -> np.ndarray:
    """Give cell-sized patches of any clip a trace each. Some are as sharp as a bleached spot."""
    _, distances = _scatter_cells(draw)
    steepness = 60 if draw.sometimes(0.6) else 8
    patches = expit(steepness * (1 - distances[VIEW]))
    changes = np.tensordot(traces(draw, len(patches)), patches, 1)
    # Either the scene itself brightens, or something lights up that was not to be seen.
    resting = frames if draw.sometimes(0.6) else frames.mean()
    return (frames + resting * changes).clip(0)


def with_active_regions(draw: RandomDraws, frames: np.ndarray, count: int = 6) -> np.ndarray:
    """Give a few irregular regions of any clip a trace each."""
    regions = expit(8 * (random_fields(draw, 2, 9, count)[VIEW] - 1.3))
    return frames * (1 + np.tensordot(traces(draw, count), regions, 1)).clip(0)


def traces(draw: RandomDraws, count: int) -> np.ndarray:
    """Relative changes in brightness, (frame, count), from one-frame spikes to lasting steps."""
    onsets = draw.flags(draw.log_uniform(0.004, 0.08), FRAMES, count)
    # Only the middle frame is learned from, so many cells get an onset on it or near it.
    # One just after it must be as likely as one on it, or events learn to show early.
    lags = draw.random.choice([-3, -2, -1, 0, 0, 1, 1, 2], count)
    onsets[MIDDLE + lags, np.arange(count)] |= draw.flags(0.3, count)
    if draw.sometimes(VOLTAGE_SHARE):
        sign = -1 if draw.sometimes(0.5) else 1
        return (sign * draw.log_uniform(0.02, 0.4) * onsets).astype("f4")
    heights = draw.log_uniform(0.15, 6) * 10 ** -draw.random.uniform(0, 1.2, onsets.shape)
    decay_times = (20, 1000) if draw.sometimes(0.15) else (0.25, 20)
    changes = _decaying(onsets * heights, draw.log_uniform(*decay_times))
    if draw.sometimes(0.25):  # a gradual rise
        rise_time = draw.log_uniform(0.3, 3)
        changes = (1 - np.exp(-1 / rise_time)) * _decaying(changes, rise_time)
    if draw.sometimes(0.25):  # dips, as of a voltage indicator or a bleached spot
        changes = 1 / (1 + changes) - 1
    return changes.astype("f4")


def _decaying(impulses: np.ndarray, time_constant: float) -> np.ndarray:
    return signal.lfilter([1], [1, -np.exp(-1 / time_constant)], impulses, axis=0).astype("f4")


def _scatter_cells(draw: RandomDraws) -> tuple[np.ndarray, np.ndarray]:
    """Cells' centres, and for each a canvas of the distance from it, which is 1 at its outline."""
    radius = draw.log_uniform(2, 12)
    room = (CLIP_SIDE / (2.6 * radius)) ** 2
    count = int(np.clip(draw.uniform(0.15, 0.9) * room, 2, MOST_CELLS))
    centres = draw.random.uniform(MARGIN, MARGIN + CLIP_SIDE, (count, 2)).astype("f4")
    stretch = np.exp(0.15 * draw.normal(count, 2, 1))
    squares = (stretch * (np.arange(CANVAS_SIDE, dtype="f4") - centres[..., None]) / radius) ** 2
    distances = np.sqrt(squares[:, 0, :, None] + squares[:, 1, None, :])
    return centres, distances + 0.12 * random_fields(draw, 2, 6)


def _neuropil(draw: RandomDraws) -> np.ndarray:
    """A grainy background whose brightness wanders."""
    grain = np.exp(draw.uniform(0, 0.5) * random_fields(draw, 0.8, 5)[VIEW])
    wander = _decaying(draw.log_uniform(0.001, 0.05) * draw.normal(FRAMES, 1, 1), 10)
    return draw.log_uniform(0.02, 1) * grain * np.exp(wander)
