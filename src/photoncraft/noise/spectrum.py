"""The noise's power at each spatial frequency, told apart from the scene's."""

import numpy as np
from scipy import fft, ndimage

from photoncraft.noise.sampling import BLOCK, RADIUS

BANDS = [
    RADIUS > 5,
    (RADIUS == 4) | (RADIUS == 5),
    RADIUS == 3,
    RADIUS == 2,
    RADIUS == 1,
]  # fine to coarse
COARSE = (RADIUS > 0) & (RADIUS < 3)
OBLIQUE = (RADIUS < 4) & (
    np.minimum(*np.indices(RADIUS.shape)) > 0
)  # blind to stripes along rows or columns
_AROUND = np.array([[[1, 1, 1], [1, 0, 1], [1, 1, 1]]], float)


def around(values: np.ndarray) -> np.ndarray:
    """The mean of each block's neighbours, whose noise is not the block's own."""
    known = np.isfinite(values)
    total, count = (
        ndimage.correlate(x, _AROUND, mode="constant")
        for x in (np.where(known, values, 0), known * 1.0)
    )
    return np.divide(total, count, out=values.copy(), where=count > 0)


def noise_spectrum(
    power: np.ndarray, expected: np.ndarray, usable: np.ndarray, fitted: np.ndarray, is_still: bool
) -> np.ndarray:
    """From blocks' power, the spectrum relative to the `fitted` coefficients, whose power is `expected`."""
    spectrum, white = (
        _calm_spectrum(power, expected, usable, fitted, COARSE, is_still),
        np.ones((BLOCK, BLOCK)),
    )
    if _has_stripes(
        spectrum
    ):  # neighbours share a stripe, so choosing calm ones favours weak stripes
        return _calm_spectrum(power, expected, usable, fitted, OBLIQUE, is_still)
    # In a still, power at coarse scales alone is the scene's. A detector's blur shows at the finer ones too.
    return (
        white
        if is_still
        and spectrum[BANDS[1]].mean() < 1.2 * spectrum[BANDS[0]].mean()
        and spectrum[BANDS[2]].mean() < 1.6
        else spectrum
    )


def _calm_spectrum(
    power: np.ndarray,
    expected: np.ndarray,
    usable: np.ndarray,
    fitted: np.ndarray,
    telling: np.ndarray,
    is_still: bool,
) -> np.ndarray:
    """Each band is measured where the block's other bands and its neighbours are calmest, so as not to bias it."""
    nearby = (around(power[..., telling].mean(-1)) / around(expected))[usable]
    power, expected = power[usable], expected[usable]
    lit = power.any((1, 2))
    spectrum, is_white = np.ones((BLOCK, BLOCK)), True
    values: list[float] = []
    for band in BANDS if lit.any() else ():
        own = power[:, telling & ~band].mean(-1) / expected
        order = np.flatnonzero(lit)[np.argsort((own * nearby**0.5)[lit], kind="stable")]
        count = max(len(order) // 20, min(len(order) // 4, 60), 1)
        calmest, calmest_error = _mean_spectrum(
            power[order[:count]], expected[order[:count]], fitted
        )
        calm, calm_error = _mean_spectrum(
            power[order[: 5 * count]], expected[order[: 5 * count]], fitted
        )
        # Noise is the same in calm blocks as in the calmest, and the many measure it better. What rises is scene.
        rise = calm[band].mean() / max(calmest[band].mean(), 1e-12)
        has_scene = rise > 1.05 + 2 * calmest_error / band.sum() ** 0.5
        shape, error = (calmest, calmest_error) if has_scene else (calm, calm_error)
        value = shape[band].mean()
        if (
            is_still and has_scene and len(values) > 1 and values[1] < 1.2 * values[0]
        ):  # the calmest hold scene too
            value = max(value * max(1 / rise, 0.6), min(value, values[-1]))
        if (
            has_scene and rise > 1.3 and len(values) > 2
        ):  # noise levels off towards coarse scales; a scene's power climbs
            value = min(value, values[-1] * max(values[-1] / values[-2], 1) ** 0.7)
        is_white &= abs(value - 1) < 0.05 + 3 * error / band.sum() ** 0.5
        spectrum[band] = shape[band] * value / max(shape[band].mean(), 1e-12)
        values.append(max(value, 1e-6))
    spectrum[0, 0] = max(spectrum[0, 1], spectrum[1, 0])
    return np.ones_like(spectrum) if is_white else spectrum


def sparse_spectrum(power: np.ndarray, expected: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """From blocks of scattered photons, which show no scene. There a calm block is only one that photons missed."""
    spectrum, error = _mean_spectrum(power, expected, fitted)
    spectrum[0, 0] = max(spectrum[0, 1], spectrum[1, 0])
    is_white = all(
        abs(spectrum[band].mean() - 1) < 0.1 + 4 * error / band.sum() ** 0.5 for band in BANDS
    )
    return np.ones_like(spectrum) if is_white else spectrum


def _mean_spectrum(
    power: np.ndarray, expected: np.ndarray, fitted: np.ndarray
) -> tuple[np.ndarray, float]:
    """The spectrum, and one coefficient's relative standard error."""
    weight = 1 / (expected + expected.mean())
    spectrum, share = np.tensordot(weight, power, 1), weight * expected
    if not spectrum[fitted].any():
        return np.ones_like(spectrum), 1.0
    return spectrum / spectrum[fitted].mean(), float(np.sqrt(2 * (share**2).sum()) / share.sum())


def _has_stripes(spectrum: np.ndarray) -> bool:
    """A spike on an axis, where a smear would give a slope."""
    profiles = (lines[3:, :3].mean(0) for lines in (spectrum, spectrum.T))
    return any(
        first * third > 1.4 * second**2 and first > 1.4 * second
        for first, second, third in profiles
    )


def correlation_of(spectrum: np.ndarray) -> np.ndarray:
    """The correlation at [rows apart, columns apart]. The last entry stands for half a block and beyond."""
    cosines, apart = (
        fft.dct(np.eye(BLOCK), axis=0, norm="ortho"),
        abs(np.arange(BLOCK)[:, None] - np.arange(BLOCK)),
    )
    power_from = [
        ((cosines @ (apart.clip(max=BLOCK // 2) == lag)) * cosines).sum(1)
        for lag in range(BLOCK // 2 + 1)
    ]
    inverse = np.linalg.pinv(np.transpose(power_from))
    covariance = inverse @ spectrum @ inverse.T
    return (covariance / covariance[0, 0]).clip(-1, 1)


def spread_of(spectrum: np.ndarray) -> float:
    """The white noise that hides structure as much as this does, over one pixel's variance."""
    coarse = np.mean([spectrum[band].mean() for band in BANDS[-2:]]) / spectrum.mean()
    # The model has learned to cope with a slight blur of the noise. Past that it needs a generous level.
    blurred = min(coarse**1.4, (coarse / 1.3) ** 3)
    striped = max(spectrum[3:, 0].mean(), spectrum[0, 3:].mean()) / spectrum.mean()
    return float(max(1, blurred, min(striped**0.8, (striped / 1.5) ** 3)))
