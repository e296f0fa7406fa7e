"""Made-up Z stacks, whose planes stand in for the frames of a clip."""

import numpy as np
from scipy import fft

from photoncraft.training.pretraining.canvas import (
    CLIP_SIDE,
    FRAMES,
    PATH_STEP,
    gaussian_transfer,
    splat,
)
from photoncraft.training.pretraining.draws import RandomDraws
from photoncraft.training.pretraining.scenes import cell_bodies

SHAPE = (FRAMES + 7, CLIP_SIDE, CLIP_SIDE)  # 72 planes suit the FFT
FILAMENT_POINTS = 120

_LATERAL = np.add.outer(np.fft.fftfreq(SHAPE[1]) ** 2, np.fft.rfftfreq(SHAPE[2]) ** 2).astype("f4")
_AXIAL = (np.fft.fftfreq(SHAPE[0]) ** 2).astype("f4")[:, None, None]


def volume(draw: RandomDraws) -> np.ndarray:
    """Spots, filaments or cells, through a lens that blurs most along Z."""
    z_step = draw.log_uniform(0.8, 5)  # in pixels
    kind = draw.index(3)
    if kind == 0:
        sample = _lines(draw, int(draw.log_uniform(20, 900) * z_step), 1, z_step)
    elif kind == 1:
        sample = _lines(draw, int(draw.log_uniform(5, 70) * z_step), FILAMENT_POINTS, z_step)
    else:
        bodies = cell_bodies(draw, _random_field(draw, 3, 14, z_step))
        sample = bodies * np.exp(draw.uniform(0, 0.8) * _random_field(draw, 0.7, 3, z_step))
    width = draw.log_uniform(0.7, 2.2)
    lens = _transfer(width, draw.uniform(1.5, 4) * width / z_step)
    if draw.sometimes(0.5):  # haze
        lens += draw.uniform(0, 2) * _transfer(4 * width, 10 * width / z_step)
    return _filtered(sample, lens)[:FRAMES].clip(0)


def _lines(draw: RandomDraws, count: int, points: int, z_step: float) -> np.ndarray:
    """Bending lines, which tend to lie flat. A line of one point is a spot."""
    bends = draw.log_uniform(0.02, 0.3) * draw.normal(count, points, 3)
    headings = draw.normal(count, 1, 3) + bends.cumsum(1)
    headings[..., 0] *= draw.uniform(0.2, 1)
    steps = PATH_STEP * headings / np.linalg.norm(headings, axis=-1, keepdims=True)
    places = draw.random.random((count, 1, 3)) * SHAPE + steps.cumsum(1) / (z_step, 1, 1)
    brightness = np.exp(0.6 * draw.normal(count)).repeat(points)
    return splat(places.reshape(1, -1, 3), brightness, SHAPE)[0]


def _random_field(draw: RandomDraws, finest: float, coarsest: float, z_step: float) -> np.ndarray:
    grain = draw.log_uniform(finest, coarsest)
    field = _filtered(draw.normal(*SHAPE), _transfer(grain, grain / z_step))
    return (field - field.mean()) / (field.std() + 1e-12)


def _transfer(lateral_sigma: float, axial_sigma: float) -> np.ndarray:
    return gaussian_transfer(lateral_sigma, _LATERAL) * gaussian_transfer(axial_sigma, _AXIAL)


def _filtered(values: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    return fft.irfftn(fft.rfftn(values) * transfer)
