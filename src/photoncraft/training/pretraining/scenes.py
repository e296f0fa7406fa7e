"""Clean training clips: made-up fluorescence scenes, and still images set in motion."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft, signal, special

from photoncraft.training.pretraining.draws import RandomDraws

FRAMES, SIDE = 65, 96
STAGE = SIDE + 32  # scenes are made with a margin, so that objects enter and leave
_TIME = np.arange(FRAMES, dtype="f4")[:, None, None] - FRAMES // 2
_VIEW = np.s_[
    ..., (STAGE - SIDE) // 2 : (STAGE + SIDE) // 2, (STAGE - SIDE) // 2 : (STAGE + SIDE) // 2
]
_FREQUENCY_SQUARED = (np.fft.fftfreq(STAGE)[:, None] ** 2 + np.fft.rfftfreq(STAGE) ** 2).astype(
    "f4"
)


def clip(chance: RandomDraws, image: np.ndarray | None) -> np.ndarray:
    """FRAMES frames of the image in motion, or of a made-up scene, with flicker, bleaching, cuts and a background."""
    frames = _simulated(chance) if image is None else _filmed(chance, image)
    frames *= 1 + chance.sometimes(0.3) * _activity(chance)
    frames /= frames.max() + 1e-9
    frames *= np.exp(
        chance.sometimes(0.15) * chance.decades(0.01, 0.2) * chance.normal(FRAMES, 1, 1)
    )
    frames *= np.exp(chance.sometimes(0.25) * chance.decades(0.01, 0.7) * _TIME / _TIME[0])
    if chance.sometimes(0.08):
        shots = np.cumsum(chance.uniform(size=FRAMES) < chance.decades(0.03, 1.5))
        frames = np.stack(
            [np.roll(np.rot90(f, n), 13 * n, 0) for f, n in zip(frames, shots, strict=True)]
        )
    return frames + chance.sometimes(0.65) * chance.decades(0.005, 1)


def _filmed(chance: RandomDraws, image: np.ndarray) -> np.ndarray:
    return _in_motion(chance, image, zoom=1 if chance.sometimes(0.5) else chance.decades(0.6, 1.6))


def _simulated(chance: RandomDraws) -> np.ndarray:
    kinds, frames = (_puncta, _filaments, _cells), np.zeros((FRAMES, SIDE, SIDE), "f4")
    lead = chance.random.integers(len(kinds))
    for index, kind in enumerate(kinds):
        if index == lead or chance.sometimes(0.45):
            layer = kind(chance)
            frames += layer * (
                (1 if index == lead else chance.decades(0.1, 1)) / (layer.max() + 1e-9)
            )
    return frames


def _gaussian(sigma: float) -> np.ndarray:
    return np.exp(-2 * (np.pi * sigma) ** 2 * _FREQUENCY_SQUARED)


def _fields(chance: RandomDraws, finest: float, coarsest: float, count: int = 1) -> np.ndarray:
    """Smooth random fields of zero mean and unit variance."""
    spectrum = fft.rfft2(chance.normal(count, STAGE, STAGE)) * _gaussian(
        chance.decades(finest, coarsest)
    )
    fields = fft.irfft2(spectrum * (_FREQUENCY_SQUARED > 0))
    return fields / (fields.std((1, 2), keepdims=True) + 1e-12)


def _through_lens(chance: RandomDraws, planes: np.ndarray) -> np.ndarray:
    haze = chance.sometimes(0.5) * chance.uniform(0, 2) * _gaussian(chance.decades(3, 10))
    return fft.irfft2(fft.rfft2(planes) * (_gaussian(chance.decades(0.7, 2.8)) + haze)).clip(0)


def _drawn(points: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """Points (frame, count, 2), each shared between its four nearest pixels. The stage wraps round."""
    planes, corner = np.zeros((len(points), STAGE, STAGE), "f4"), np.floor(points).astype(int)
    for step in np.ndindex(2, 2):
        rows, columns = np.moveaxis((corner + step) % STAGE, -1, 0)
        weight = brightness * (1 - abs(points - corner - step)).prod(-1)
        np.add.at(planes, (np.arange(len(points))[:, None], rows, columns), weight.astype("f4"))
    return planes


def _in_motion(chance: RandomDraws, image: np.ndarray, zoom: float = 1) -> np.ndarray:
    """A random view of the image under drift, jitter and smooth flows."""
    flow, shift = _fields(chance, 8, 30, 4)[_VIEW][:, None], np.zeros((2, FRAMES, SIDE, SIDE), "f4")
    for likelihood, slowest, fastest, path in (
        (0.5, 0.003, 2.5, _TIME * chance.normal(2, 1, 1, 1)),
        (0.3, 0.05, 2, chance.normal(2, FRAMES, 1, 1)),
        (0.6, 0.003, 0.8, _TIME * flow[:2]),
        (0.3, 0.02, 1, chance.normal(FRAMES, 1, 1).cumsum(0) * flow[2:]),
    ):
        shift += chance.sometimes(likelihood) * chance.decades(slowest, fastest) * path
    # The middle frame lies on the pixel grid, so that stills keep their finest detail.
    shift = (shift - shift[:, FRAMES // 2, None]) * chance.sometimes(0.8)
    extent = np.array(image.shape, "f4")[:, None, None, None]
    corner = np.round(chance.uniform(size=(2, 1, 1, 1)) * (extent - SIDE * zoom).clip(0))
    grid = (
        2 * (corner + (np.indices((SIDE, SIDE), "f4")[:, None] + shift + 0.5) * zoom) / extent - 1
    )
    places = torch.from_numpy(np.stack([grid[1], grid[0]], -1).astype("f4")).view(1, -1, SIDE, 2)
    moved = F.grid_sample(
        torch.from_numpy(image)[None, None].float(), places, "bicubic", "reflection", False
    )
    return moved.view(FRAMES, SIDE, SIDE).relu().numpy()


def _puncta(chance: RandomDraws) -> np.ndarray:
    """Spots that diffuse, run and blink."""
    count = int(chance.decades(3, 200))
    runs = (
        chance.sometimes(0.5) * 3 * chance.normal(count, 2) * chance.uniform(size=(count, 1)) ** 4
    )
    steps = chance.sometimes(0.8) * (
        chance.decades(0.02, 2.5) * chance.normal(FRAMES, count, 2) + runs
    )
    switches = chance.uniform(size=(FRAMES, count)) < chance.sometimes(0.35) * chance.decades(
        0.01, 0.6
    )
    is_on = (switches.cumsum(0) + (chance.uniform(size=count) < 0.7)) % 2
    points = chance.uniform(0, STAGE, (count, 2)) + steps.cumsum(0)
    return _through_lens(chance, _drawn(points, np.exp(0.6 * chance.normal(count)) * is_on))[_VIEW]


def _filaments(chance: RandomDraws) -> np.ndarray:
    count, longest = int(chance.decades(2, 40)), 160
    bends = chance.decades(0.01, 0.2) * chance.normal(count, longest) + 0.01 * chance.normal(
        count, 1
    )
    heading = (
        chance.uniform(0, 2 * np.pi)
        + chance.decades(0.2, 4) * chance.normal(count, 1)
        + bends.cumsum(1)
    )
    points = chance.uniform(0, STAGE, (count, 1, 2)) + 0.7 * np.stack(
        [np.sin(heading), np.cos(heading)], -1
    ).cumsum(1)
    brightness = np.exp(0.5 * chance.normal(count, 1)) * (
        np.arange(longest) < chance.uniform(10, 240, (count, 1))
    )
    labelling = np.exp(chance.uniform(0, 0.5) * _fields(chance, 1, 6))
    return _in_motion(
        chance,
        _through_lens(chance, labelling * _drawn(points.reshape(1, -1, 2), brightness.ravel()))[0],
    )


def _cells(chance: RandomDraws) -> np.ndarray:
    body = special.expit(
        chance.decades(4, 60) * (_fields(chance, 2.5, 14) - chance.uniform(-0.3, 1.3))
    )
    membrane = chance.sometimes(0.35) * chance.uniform(0, 20) * body * (1 - body)
    grain = chance.uniform(0, 0.7) * _fields(chance, 0.6, 2) + chance.uniform(0, 0.5) * _fields(
        chance, 2, 10
    )
    return _in_motion(chance, _through_lens(chance, (body + membrane) * np.exp(grain))[0])


def _activity(chance: RandomDraws, regions: int = 6) -> np.ndarray:
    """Calcium-like transients in a few regions: a sudden rise and an exponential decay."""
    spikes = chance.uniform(size=(FRAMES, regions)) < chance.decades(0.005, 0.15)
    spikes[FRAMES // 2] |= (
        chance.uniform(size=regions) < 0.12
    )  # rare events matter more than their share
    heights = spikes * 3 * 10 ** -chance.uniform(size=spikes.shape)
    traces = signal.lfilter(
        [1], [1, -np.exp(-1 / chance.decades(0.3, 30))], heights, axis=0
    ).astype("f4")
    return np.tensordot(traces, special.expit(8 * (_fields(chance, 2, 9, regions)[_VIEW] - 1.3)), 1)
