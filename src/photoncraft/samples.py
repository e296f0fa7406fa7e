"""Simulated time-lapses to try things on. Nothing in them was seen by a microscope."""

import numpy as np
from scipy import ndimage, special

from photoncraft.data.stack import Stack

SIDE, GAIN, OFFSET = 256, 2.0, 100
_CELLS = ((70, 75, 56, 0.5), (92, 192, 47, 2.0), (190, 115, 58, 1.2))  # row, column, radius, tilt


def cells(frames: int, speed: float, seed: int = 0) -> np.ndarray:
    """The clean scene, about 1 at its brightest: three cells with filaments and vesicles. One has a transient."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices((SIDE, SIDE))
    scene, time = np.full((frames, SIDE, SIDE), 0.03, "f4"), np.arange(frames)
    for number, (row, column, radius, tilt) in enumerate(_CELLS):
        angle, distance = (
            np.arctan2(rows - row, columns - column),
            np.hypot(rows - row, columns - column),
        )
        edge = radius * (1 + 0.14 * np.cos(2 * (angle - tilt)) + 0.07 * np.cos(5 * angle + tilt))
        body, nucleus = special.expit(edge - distance), special.expit(0.32 * edge - distance)
        bends = random.normal(0, 0.035, (26, 150)).cumsum(1) + random.uniform(0, 2 * np.pi, (26, 1))
        threads = 0.5 * np.stack([np.sin(bends), np.cos(bends)], -1).cumsum(1) + (row, column)
        filaments = ndimage.gaussian_filter(_spots(threads.reshape(-1, 2)), 1.0)
        chromatin = 1 + 2.5 * ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), 2.5)
        cell = body * (1 - nucleus) * (0.16 + 0.3 * filaments) + 0.5 * nucleus * chromatin.clip(0.2)
        transient = (
            (number == 1) * (time >= frames // 2) * np.exp(-(time - frames // 2).clip(0) / 6)
        )
        scene += (cell + 0.4 * body * transient[:, None, None]).astype("f4")
        phases = (
            random.uniform(0, 2 * np.pi, 12)
            + speed / radius * random.normal(size=12) * time[:, None]
        )
        orbits = (
            radius
            * random.uniform(0.45, 0.85, (12, 1))
            * np.stack([np.sin(phases), np.cos(phases)], -1)
        )
        scene += 12 * ndimage.gaussian_filter(
            [_spots(np.add(at, (row, column))) for at in orbits], (0, 1.6, 1.6)
        )
    return scene


def _spots(points: np.ndarray) -> np.ndarray:
    image, corner = np.zeros((SIDE, SIDE), "f4"), np.floor(points).astype(int)
    for step in np.ndindex(2, 2):
        np.add.at(
            image,
            tuple((corner + step).clip(0, SIDE - 1).T),
            (1 - abs(points - corner - step)).prod(1),
        )
    return image


def dim_cells() -> Stack:
    """About 8 photons at the brightest, on an sCMOS camera."""
    random = np.random.default_rng(1)
    photons = random.poisson(8 * cells(60, speed=0.7))
    return _recorded(GAIN * photons + random.normal(0, 1.6, photons.shape), "Dim cells (simulated)")


def smeared_scan_light() -> np.ndarray:
    """The clean scene of `smeared_scan`, in photons. Bright granules tumble through one corner, too fast to match."""
    random, scene = np.random.default_rng(2), cells(40, speed=4, seed=1)
    granules = np.array([_spots(random.uniform((165, 185), (250, 250), (25, 2))) for _ in scene])
    return 25 * (scene + 32 * ndimage.gaussian_filter(granules, (0, 1.8, 1.8)))


def smeared_scan() -> Stack:
    """A scanner whose amplifier adds noise that is smeared along each line and differs from line to line."""
    random, light = np.random.default_rng(3), smeared_scan_light()
    smear = ndimage.gaussian_filter(random.normal(0, 14, light.shape), (0, 0.5, 2.2))
    lines = random.normal(0, 1.5, (*light.shape[:2], 1))
    return _recorded(GAIN * (random.poisson(light) + smear + lines), "Smeared scan (simulated)")


def _recorded(counts: np.ndarray, name: str) -> Stack:
    scale, units = {"T": 0.5, "Y": 0.16, "X": 0.16}, {"T": "s", "Y": "µm", "X": "µm"}
    return Stack((counts + OFFSET).round().astype("u2"), "TYX", scale, units, name=name)
