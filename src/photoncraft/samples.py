"""Simulated time-lapses to try things on. Nothing in them was seen by a microscope."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from photoncraft.data.stack import Stack

SIDE = 256  # pixels
GAIN = 2.0  # counts for each photon
OFFSET = 100  # counts
READ_NOISE = 1.6  # counts
BACKGROUND = 0.03  # of the brightest structure
FILAMENTS = 26  # in each cell
FILAMENT_STEPS = 150  # of half a pixel
VESICLES = 12  # in each cell
TRANSIENT_DECAY = 6  # frames


class Cell(NamedTuple):
    """Where a cell lies, in pixels, and which way it is stretched, in radians."""

    row: int
    column: int
    radius: int
    tilt: float

    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """Its body and its nucleus, each 1 inside and 0 outside, with soft edges."""
        rows, columns = np.indices((SIDE, SIDE))
        angle = np.arctan2(rows - self.row, columns - self.column)
        distance = np.hypot(rows - self.row, columns - self.column)
        stretch = 0.14 * np.cos(2 * (angle - self.tilt))
        lobes = 0.07 * np.cos(5 * angle + self.tilt)
        edge = self.radius * (1 + stretch + lobes)
        return special.expit(edge - distance), special.expit(0.32 * edge - distance)


CELLS = (Cell(70, 75, 56, 0.5), Cell(92, 192, 47, 2.0), Cell(190, 115, 58, 1.2))


def cells(frames: int, speed: float, seed: int = 0) -> np.ndarray:
    """Three cells, about 1 at their brightest, one of which has a transient halfway through.

    Their vesicles move by about `speed` pixels a frame.
    """
    random = np.random.default_rng(seed)
    scene = np.full((frames, SIDE, SIDE), BACKGROUND, "f4")
    for cell in CELLS:
        body, nucleus = cell.masks()
        cytoplasm = body * (1 - nucleus) * (0.16 + 0.3 * _filaments(cell, random))
        still = cytoplasm + 0.5 * nucleus * _chromatin(random)
        transient = _transient(frames, frames // 2) if cell == CELLS[1] else np.zeros(frames)
        scene += (still + 0.4 * body * transient[:, None, None]).astype("f4")
        scene += _vesicles(cell, frames, speed, random)
    return scene


def _filaments(cell: Cell, random: np.random.Generator) -> np.ndarray:
    """Threads that wander outwards from the centre."""
    bends = random.normal(0, 0.035, (FILAMENTS, FILAMENT_STEPS)).cumsum(1)
    headings = bends + random.uniform(0, 2 * np.pi, (FILAMENTS, 1))
    steps = np.stack([np.sin(headings), np.cos(headings)], -1)
    points = 0.5 * steps.cumsum(1) + (cell.row, cell.column)
    return ndimage.gaussian_filter(_spots(points.reshape(-1, 2)), 1.0)


def _chromatin(random: np.random.Generator) -> np.ndarray:
    texture = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), 2.5)
    return (1 + 2.5 * texture).clip(0.2)


def _transient(frames: int, onset: int) -> np.ndarray:
    """A jump to 1 in one frame, and its decay."""
    since = np.arange(frames) - onset
    return np.where(since >= 0, np.exp(-since.clip(0) / TRANSIENT_DECAY), 0)


def _vesicles(cell: Cell, frames: int, speed: float, random: np.random.Generator) -> np.ndarray:
    """Spots that circle the nucleus."""
    starts = random.uniform(0, 2 * np.pi, VESICLES)
    angular_speeds = speed / cell.radius * random.normal(size=VESICLES)
    phases = starts + angular_speeds * np.arange(frames)[:, None]
    radii = cell.radius * random.uniform(0.45, 0.85, (VESICLES, 1))
    orbits = radii * np.stack([np.sin(phases), np.cos(phases)], -1)
    spots = [_spots(np.add(points, (cell.row, cell.column))) for points in orbits]
    return 12 * ndimage.gaussian_filter(spots, (0, 1.6, 1.6))


def _spots(points: np.ndarray) -> np.ndarray:
    """An image with a unit of light at each (row, column), shared among the four nearest pixels."""
    image = np.zeros((SIDE, SIDE), "f4")
    corners = np.floor(points).astype(int)
    for step in np.ndindex(2, 2):
        pixels = (corners + step).clip(0, SIDE - 1)
        weights = (1 - abs(points - corners - step)).prod(1)
        np.add.at(image, tuple(pixels.T), weights)
    return image


def dim_cells() -> Stack:
    """About 8 photons at the brightest, on a camera with no flaws but read noise."""
    random = np.random.default_rng(1)
    photons = random.poisson(8 * cells(60, speed=0.7))
    counts = GAIN * photons + random.normal(0, READ_NOISE, photons.shape)
    return _recorded(counts, "TYX", "Dim cells (simulated)")


def smeared_scan_light() -> np.ndarray:
    """The photons of `smeared_scan`. Granules tumble through one corner, too fast to match."""
    random = np.random.default_rng(2)
    scene = cells(40, speed=4, seed=1)
    granules = np.array([_spots(random.uniform((165, 185), (250, 250), (25, 2))) for _ in scene])
    return 25 * (scene + 32 * ndimage.gaussian_filter(granules, (0, 1.8, 1.8)))


def smeared_scan() -> Stack:
    """A scanner whose amplifier smears noise along each line, and drifts from line to line."""
    random = np.random.default_rng(3)
    light = smeared_scan_light()
    smear = ndimage.gaussian_filter(random.normal(0, 14, light.shape), (0, 0.5, 2.2))
    lines = random.normal(0, 1.5, (*light.shape[:2], 1))
    counts = GAIN * (random.poisson(light) + smear + lines)
    return _recorded(counts, "TYX", "Smeared scan (simulated)")


def shaking_cells_light() -> np.ndarray:
    """The photons of `shaking_cells`, as (T, C, Y, X).

    The first channel is a calcium indicator, in which each cell has two faint transients. The
    second marks filaments and nuclei.
    """
    frames = 80
    onsets = ((12, 51), (27, 63), (20, 40))  # of each cell
    random = np.random.default_rng(4)
    light = np.full((frames, 2, SIDE, SIDE), 0.3, "f4")
    for cell, own_onsets in zip(CELLS, onsets, strict=True):
        body, nucleus = cell.masks()
        cytoplasm = body * (1 - nucleus)
        relative_change = 0.25 * sum(_transient(frames, onset) for onset in own_onsets)
        resting = 2.5 * cytoplasm + 1.2 * nucleus
        light[:, 0] += resting * (1 + np.reshape(relative_change, (-1, 1, 1)))
        light[:, 0] += 6 * _vesicles(cell, frames, 0.3, random)
        light[:, 1] += cytoplasm * (0.4 + 5 * _filaments(cell, random))
        light[:, 1] += 4 * nucleus * _chromatin(random)
    drift = np.outer(np.linspace(-1, 1, frames), (3, -4))
    shake = random.normal(0, 1.5, (frames, 2))
    for frame, shift in zip(light, drift + shake, strict=True):
        for plane in frame:
            plane[:] = ndimage.shift(plane, shift, order=1, mode="nearest")
    return light


def shaking_cells() -> Stack:
    """Two channels that drift and shake, on an sCMOS camera with columns and hot pixels."""
    random = np.random.default_rng(5)
    photons = random.poisson(shaking_cells_light())
    pattern = random.normal(0, 1.2, SIDE) + random.normal(0, 0.8, (SIDE, SIDE))
    is_hot = random.random((SIDE, SIDE)) < 0.001
    pattern[is_hot] += random.uniform(15, 60, is_hot.sum())
    counts = GAIN * photons + pattern + random.normal(0, READ_NOISE, photons.shape)
    return replace(
        _recorded(counts, "TCYX", "Shaking cells (simulated)"),
        channel_names=("Calcium", "Structure"),
        channel_colours=("#00FF00", "#FF00FF"),
        display_ranges=((OFFSET, OFFSET + 10), (OFFSET, OFFSET + 12)),
        composite=True,
    )


def _recorded(counts: np.ndarray, axes: str, name: str) -> Stack:
    scale = {"T": 0.5, "Y": 0.16, "X": 0.16}
    units = {"T": "s", "Y": "µm", "X": "µm"}
    return Stack((counts + OFFSET).round().astype("u2"), axes, scale, units, name=name)
