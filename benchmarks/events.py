"""Whether events and small objects keep their size, and whether false ones appear.

Each experiment takes a function that denoises a (T, Y, X) movie, and gives named figures. The
size of an event is in standard deviations (sd) of its region's raw trace. `measurements.py`
prints them all, and the tests run them on smaller movies.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, signal

Denoise = Callable[[np.ndarray], np.ndarray]
Figures = dict[str, float]

DECAY_FRAMES = 6  # of a calcium transient
CELL_PITCH = 16  # pixels from one cell of the tissue to the next
TISSUE_SIDE = 96


class Tissue(NamedTuple):
    """Neurons in neuropil, at about 3 photons a pixel."""

    light: np.ndarray  # (T, Y, X)
    masks: np.ndarray  # (cell, Y, X)
    onsets: np.ndarray  # (T, cell), true where a transient starts


def counted(light: np.ndarray, seed: int = 0) -> np.ndarray:
    """What a photon counter records."""
    return np.random.default_rng(seed).poisson(light).astype("u2")


def traces(movie: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """The light in each mask, (T, mask)."""
    return np.tensordot(movie.astype("f8"), masks, ((1, 2), (1, 2)))


def lattice(side: int, pitch: int) -> np.ndarray:
    """Each pixel's distance from the middle of its square of a lattice."""
    rows, columns = np.indices((side, side)) % pitch - pitch // 2
    return np.hypot(rows, columns)


def decaying(impulses: np.ndarray, frames: float) -> np.ndarray:
    """Follow each impulse along the first axis by an exponential decay."""
    return signal.lfilter([1], [1, -np.exp(-1 / frames)], impulses, axis=0)


def tissue(frames: int, fires: bool) -> Tissue:
    """Cells with dim nuclei, each of which fires every 40 frames by 15% to 200%, or never."""
    random = np.random.default_rng(1)
    places = np.arange(CELL_PITCH // 2, TISSUE_SIDE, CELL_PITCH)
    centres = np.stack(np.meshgrid(places, places), -1).reshape(-1, 2)
    centres = centres + random.uniform(-2, 2, centres.shape)
    count = len(centres)
    distances = np.linalg.norm(np.indices((TISSUE_SIDE,) * 2) - centres[..., None, None], axis=1)
    radii = random.uniform(3.5, 5.5, (count, 1, 1))
    somata = (distances < radii) - 0.6 * (distances < radii / 2)
    labelling = random.lognormal(0, 0.3, somata.shape) * random.uniform(0.6, 1.5, radii.shape)
    cells = ndimage.gaussian_filter(somata * labelling, (0, 0.8, 0.8))

    phases = random.integers(40, size=count)
    onsets = fires & (np.arange(frames)[:, None] % 40 == phases)
    activity = decaying(onsets * 0.15 * (2 / 0.15) ** random.random(onsets.shape), DECAY_FRAMES)
    grain = ndimage.gaussian_filter(random.normal(size=cells.shape[1:]), 1.2)
    wander = decaying(random.normal(0, 0.02, (frames, 1, 1)), 10)
    neuropil = np.exp(0.35 * grain / grain.std() + wander)
    light = 2 * np.tensordot(1 + activity, cells, 1) + neuropil
    return Tissue(light, distances < radii - 0.5, onsets)


def calcium(denoise: Denoise, frames: int = 600) -> Figures:
    """The height of transients, and how much of it shows in the frame before."""
    light, masks, onsets = tissue(frames, fires=True)
    clean = denoise(counted(light))
    measured = traces(clean, masks)
    true = traces(light, masks)
    times, cells = np.nonzero(onsets)
    has_baseline = times >= 6
    times = times[has_baseline]
    cells = cells[has_baseline]

    def rises(trace: np.ndarray) -> np.ndarray:
        baseline = np.mean([trace[times - lag, cells] for lag in (4, 5, 6)], axis=0)
        return trace[times, cells] - baseline

    sizes = rises(true) / np.sqrt(true[times, cells])
    early = (measured - true)[times - 1, cells]
    figures = {}
    for low, high in ((1.5, 2.5), (2.5, 4), (4, 6), (6, 12)):
        chosen = (low < sizes) & (sizes <= high)
        height = rises(true)[chosen].sum()
        figures[f"height kept, {low} to {high} sd"] = rises(measured)[chosen].sum() / height
        figures[f"shown a frame early, {low} to {high} sd"] = early[chosen].sum() / height
    figures["trace error, of the raw trace's"] = np.sqrt(np.mean((measured - true) ** 2 / true))
    figures["PSNR"] = 10 * np.log10(light.max() ** 2 / np.mean((clean - light) ** 2))
    return figures


def planted(denoise: Denoise, recording: np.ndarray) -> Figures:
    """Transients over discs of radius 4, added to a real movie with the noise that it has."""
    raw = recording.astype("f4")
    rows, columns = np.indices(raw.shape[1:])
    centres = [(y, x) for y in range(10, len(rows), 20) for x in range(10, rows.shape[1], 20)]
    masks = np.array([np.hypot(rows - y, columns - x) <= 4 for y, x in centres])
    # The median step of a trace is 0.95 sd of its noise, whatever events it has.
    sd = np.median(abs(np.diff(traces(raw, masks), axis=0)), 0) / 0.95
    phases = 40 + np.arange(len(masks))
    onsets = np.arange(len(raw))[:, None] % 70 == phases % 70
    one_sd = np.tensordot(decaying(onsets, DECAY_FRAMES) * sd / masks.sum((1, 2)), masks, 1)
    untouched = denoise(raw)
    figures = {}
    for size in (6, 12):
        added = denoise((raw + size * one_sd).astype("f4")) - untouched
        figures[f"height kept, {size} sd"] = (traces(added, masks) / sd)[onsets].mean() / size
    return figures


def voltage(denoise: Denoise, frames: int = 240) -> Figures:
    """Dips of a few percent, for one frame, over a bright cell."""
    distances = lattice(48, 48)
    cell = 150 * ndimage.gaussian_filter(1.0 * (distances < 8), 1)
    inside = distances < 7
    is_spike = np.arange(frames) % 12 == 6

    def depth(movie: np.ndarray) -> float:
        trace = movie[:, inside].mean(1)
        return trace[~is_spike].mean() - trace[is_spike].mean()

    figures = {}
    for size in (5, 8, 13):
        dip = size * np.sqrt((30 + cell)[inside].sum()) / cell[inside].sum()
        raw = counted(30 + cell * (1 - dip * is_spike[:, None, None]))
        figures[f"depth kept, {size} sd"] = depth(denoise(raw)) / depth(raw)
    return figures


def puncta(denoise: Denoise, side: int = 192) -> Figures:
    """The light of still discs of radius 3, above a background of 2 photons."""
    distances = lattice(side, 32)
    discs = ndimage.gaussian_filter(1.0 * (distances <= 3), 0.8)

    def light(movie: np.ndarray) -> float:
        return movie[:, distances <= 4.5].mean() - movie[:, distances > 10].mean()

    figures = {}
    for height, frames in ((0.5, 30), (1, 30), (2, 1), (4, 1)):
        raw = counted(np.broadcast_to(2 + height * discs, (frames, side, side)))
        where = "a still" if frames == 1 else f"{frames} frames"
        figures[f"light kept, {height} photons in {where}"] = light(denoise(raw)) / light(raw)
    return figures


def step(denoise: Denoise, side: int = 144) -> Figures:
    """A lasting rise of 10%, which is 3 sd, in cells of 8 photons."""
    distances = lattice(side, 24)
    has_risen = np.arange(80)[:, None, None] >= 40
    clean = denoise(counted(4 + 4 * (1 + 0.2 * has_risen) * (distances <= 8)))
    trace = clean[:, distances <= 6].mean(1)
    shown = (trace / trace[:20].mean() - 1) / 0.1
    return {
        "shown in the 3 frames before": shown[37:40].mean(),
        "shown in the 3 frames after": shown[40:43].mean(),
    }


def recovery(denoise: Denoise, side: int = 144) -> Figures:
    """Fluorescence that returns, with a half-time of 8 frames, after a bleach of 70%."""

    def curve(time: np.ndarray, depth: float, half_time: float, plateau: float) -> np.ndarray:
        return plateau - depth * 0.5 ** (time / half_time)

    distances = lattice(side, 24)
    since_bleach = np.arange(60)
    bleached = np.r_[np.full(20, 10), curve(since_bleach, 7, 8, 10)]
    raw = counted(np.where(distances <= 7, bleached[:, None, None], 10))

    def half_time(movie: np.ndarray) -> float:
        trace = movie[20:, distances <= 5].mean(1)
        return optimize.curve_fit(curve, since_bleach, trace, (5, 5, 10))[0][1]

    return {"half-time, of the raw one": half_time(denoise(raw)) / half_time(raw)}


def cosmic_ray(denoise: Denoise) -> Figures:
    """What a hit on one pixel of one frame leaves in the other frames."""
    random = np.random.default_rng(0)
    shape = (40, 96, 96)
    calm = np.round(100 + 2 * random.poisson(3, shape) + random.normal(0, 2, shape)).astype("u2")
    struck = calm.copy()
    struck[20, 30, 25] += 1000
    struck[20, 70, 60] += 30000
    ghosts = np.delete(denoise(struck) - denoise(calm), 20, axis=0)
    return {"ghost, in sd of a raw pixel": abs(ghosts).max() / calm.std()}


def silence(denoise: Denoise, frames: int = 200) -> Figures:
    """Cells that never fire. Returning the raw movie would pass the experiments above."""
    light, masks, _ = tissue(frames, fires=False)
    true = traces(light, masks)
    errors = (traces(denoise(counted(light)), masks) - true) / np.sqrt(true)
    return {
        "trace error, of the raw trace's": errors.std(),
        "points over 2 sd, in 1,000": 1000 * np.mean(abs(errors) > 2),
    }


def emptiness(denoise: Denoise, side: int = 192) -> Figures:
    """An even field of 2 photons, in which no object may appear."""
    figures = {}
    for frames, where in ((1, "a still"), (30, "30 frames")):
        raw = counted(np.full((frames, side, side), 2))
        figures[f"ripple in {where}, of the raw noise"] = denoise(raw).std() / raw.std()
    return figures
