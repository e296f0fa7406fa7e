"""A camera with a fixed pattern, and short ways to see what is made of a stack."""

import numpy as np
from simulation import rng

import photoncraft as pc
from photoncraft.data.stack import as_stack
from photoncraft.sensor.detector import characterise
from photoncraft.settings import DenoiseSettings

CAMERA = pc.NoiseModel(2, 100, 1.6)  # that of `filmed`


def counts_of(light):
    return 2 * light + 100


def scmos(light, seed=0):
    """Each pixel has its own offset and read noise, each column an offset, and a few are hot."""
    random = rng(seed)
    shape = light.shape[-2:]
    offsets = random.normal(0, 0.9, shape) + random.normal(0, 0.3, shape[1])
    offsets += 25 * (random.random(shape) < 5e-4)
    read_noise = random.lognormal(0.7, 0.3, shape) * random.normal(size=light.shape)
    return (counts_of(random.poisson(light)) + offsets + read_noise).round().astype("u2")


def detector_of(array, axes="TYX", noise=CAMERA, **options):
    stack = as_stack(array)
    return characterise(stack, stack.layout(axes), DenoiseSettings(noise=noise, **options))


def corrected(array, axes="TYX", **options):
    stack = as_stack(array)
    detector = detector_of(array, axes, **options)
    return np.asarray(detector.corrected(stack, stack.layout(axes)))


def middle_frame(noisy, **options):
    return pc.Denoiser(noisy, axes="TYX", **options).frame((len(noisy) // 2, 0, 0)).values[0]
