"""Scenes and detectors with a known truth."""

import numpy as np
from scipy import ndimage


def rng(seed=0):
    return np.random.default_rng(seed)


def blobs(shape=(96, 96), seed=0, sigma=5):
    """Cell-like shapes on a dim background, from 0.05 to about 1."""
    field = ndimage.gaussian_filter(rng(seed).normal(size=shape), sigma)
    field /= field.std()
    return 0.05 + ndimage.gaussian_filter((field > 0.4) * (0.5 + 0.2 * field), 1.2)


def still_movie(frames=12, peak=10, shape=(96, 96), seed=0):
    return np.repeat(peak * blobs(shape, seed)[None], frames, 0)


def spot(shape, centre, sigma=1.5):
    return np.exp(
        -sum((axis - at) ** 2 for axis, at in zip(np.indices(shape), centre, strict=True))
        / (2 * sigma**2)
    )


def counted(light, seed=0):
    return rng(seed).poisson(light).astype("u2")


def filmed(light, seed=0, gain=2, offset=100, read_noise=1.6):
    """On an sCMOS camera."""
    random = rng(seed)
    return (
        (gain * random.poisson(light) + offset + random.normal(0, read_noise, light.shape))
        .round()
        .astype("u2")
    )


def boxed(light, sigma=4, seed=0):
    """Gaussian noise through a 3 x 3 box."""
    return (
        light
        + ndimage.uniform_filter(rng(seed).normal(0, 3 * sigma, light.shape), 3, axes=(-2, -1))
    ).astype("f4")


def rms(error):
    return float(np.sqrt(np.nanmean(np.square(error, dtype="f8"))))


def decibels(before, after):
    return 20 * np.log10(rms(before) / rms(after))
