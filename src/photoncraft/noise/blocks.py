"""The noise's line and spectrum, from the power in 8 x 8 blocks."""

from functools import partial
from typing import NamedTuple

import numpy as np

from photoncraft.noise.line import Blocks, Line, Points, binned, fit_line
from photoncraft.noise.sampling import BLOCK, FINEST, RADIUS, Sample, block_power, blocks
from photoncraft.noise.spectrum import COARSE, around, noise_spectrum, sparse_spectrum

MIDDLE = (RADIUS > 2) & (RADIUS < 6) & (np.minimum(*np.indices(RADIUS.shape)) > 0)
FEWEST_BLOCKS = 12
MOST_CLIPPED = 0.02  # of a block's pixels


class Fit(NamedTuple):
    line: Line  # of one pixel's variance
    points: Points
    spectrum: np.ndarray  # of mean 1
    fine_points: Points  # of the finest detail alone


def fit_blocks(sample: Sample, saturation: float | None, floor: float, span: float) -> Fit:
    level, power = blocks(sample.level).mean((-2, -1)), block_power(sample.noise)
    at_top, at_floor = (
        blocks(sample.frames == limit).mean((0, -2, -1)) for limit in (saturation, floor)
    )
    whole = np.isfinite(level)
    usable = whole & (at_top <= max(MOST_CLIPPED, np.sort(at_top[whole])[FEWEST_BLOCKS - 1]))
    is_sparse = usable & (around(at_floor) > 0.2) & (at_floor > 0.05)
    # Correlated noise shakes a block's mean far more than its finest detail shows.
    shake = np.maximum(
        around(power[..., FINEST].mean(-1)), np.nanmedian(power[..., RADIUS == 1].mean(-1))
    )
    uncertainty = np.where(is_sparse, np.inf, np.sqrt(shake) / BLOCK)
    brightness, unrest = _brightness(level, uncertainty), power[..., COARSE].mean(-1)
    unclipped = usable & (brightness > _last_clipped(brightness[usable], at_floor[usable]))
    # The finest detail holds least of the scene. Enlarging leaves too little noise there, and then the middle serves.
    for band in (FINEST, MIDDLE):
        measured = Blocks(level, power[..., band].mean(-1), brightness, unrest, is_sparse)
        line, points, chosen = _band_line(measured, usable, unclipped, band.sum(), span)
        if chosen is unclipped or at_floor[usable].mean() > MOST_CLIPPED:
            line = line._replace(zero=min(line.zero, floor))
        expected = np.maximum(line(level), 0.01 * points.variance.mean() + 1e-300)
        spectrum_in = partial(
            noise_spectrum, power, expected, fitted=band, is_still=sample.is_still
        )
        if is_scattered := is_sparse.sum() > 0.8 * usable.sum() and unrest[is_sparse].any():
            dim = is_sparse & (brightness <= np.quantile(brightness[is_sparse & (unrest > 0)], 0.7))
            spectrum = sparse_spectrum(power[dim], expected[dim], band)
        else:
            spectrum = spectrum_in(chosen)
        if spectrum.mean() < 40:
            break
    pixel_line = Line(line.gain * spectrum.mean(), line.zero)
    if spectrum.mean() > 1.1 and not is_scattered and chosen.sum() > 20 * FEWEST_BLOCKS:
        # Correlated noise from the electronics does not grow with the light as the finest detail does.
        dark, bright = np.quantile(brightness[chosen], [0.3, 0.85])
        ends = (
            chosen & (brightness <= dark) & (level <= dark + 4 * uncertainty),
            chosen & (brightness >= bright),
        )
        levels, spectra = (
            np.array([level[end].mean() for end in ends]),
            np.array([spectrum_in(end) for end in ends]),
        )
        low, high = line(levels) * spectra.mean((1, 2))
        if (spectra[0] == 1).all():  # the darkest parts show least of the scene
            pixel_line, spectrum = line, spectra[0]
        elif (
            spectra[1].mean() < (0.6 if sample.is_still else 0.9) * spectra[0].mean()
            and levels[1] > levels[0]
            and low > 0
        ):
            gain = max((high - low) / (levels[1] - levels[0]), line.gain)
            pixel_line, spectrum = Line(gain, levels[0] - low / gain), spectra[0]
    ratio = pixel_line(points.level).clip(0) / np.maximum(line(points.level), 1e-300)
    return Fit(
        pixel_line,
        points._replace(variance=points.variance * ratio),
        spectrum / spectrum.mean(),
        points,
    )


def _band_line(
    measured: Blocks, usable: np.ndarray, unclipped: np.ndarray, freedom: int, span: float
) -> tuple[Line, Points, np.ndarray]:
    """And the blocks that it rests on. A floor bends the line, unless it is the natural one of zero photons."""
    points = binned(measured.where(usable), freedom)
    line = fit_line(points, span)
    if max(FEWEST_BLOCKS, usable.sum() / 20) <= unclipped.sum() < usable.sum():
        upper = binned(measured.where(unclipped), freedom)
        if np.median(abs(line(upper.level) / upper.variance.clip(1e-300) - 1)[-8:]) > 0.12:
            return fit_line(upper, span), upper, unclipped
    return line, points, usable


def _last_clipped(brightness: np.ndarray, at_floor: np.ndarray) -> float:
    """The brightness up to which pixels often sit on the floor. Dropping blocks one by one would drop the noisiest."""
    parts = np.array_split(np.argsort(brightness), min(40, len(brightness) // 4))
    return max(
        (brightness[part[-1]] for part in parts if at_floor[part].mean() > MOST_CLIPPED),
        default=-np.inf,
    )


def _brightness(level: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
    """The neighbours' level, except where a block stands out from it by far more than noise could."""
    nearby = around(level)
    distance = abs(level - nearby)
    return np.where(
        distance > np.minimum(3 * np.nanquantile(distance, 0.85), 12 * uncertainty), level, nearby
    )
