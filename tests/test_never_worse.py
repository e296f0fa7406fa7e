"""Over scenes, detectors and light levels, the default result is no worse than the input."""

import numpy as np
import pytest
from scipy import ndimage
from simulation import blobs, decibels, rng

import photoncraft as pc

# Where a scene is far above the noise at every frequency, nothing can be gained, and the result
# scatters round the input by about this much.
CHANCE = 0.1  # dB


def smooth_noise(random, shape, sigma):
    field = ndimage.gaussian_filter(random.normal(size=shape), sigma, axes=(-2, -1))
    return field / field.std()


def cells(random, shape):
    return np.broadcast_to(blobs(shape[1:], random.integers(1000), random.uniform(2, 8)), shape)


def particles(random, shape):
    count = int(10 ** random.uniform(-2.3, -0.9) * shape[1] * shape[2]) + 1
    steps = random.normal(0, random.choice([0.5, 3, 30]), (shape[0], count, 2))
    tracks = (random.uniform(0, shape[1], (count, 2)) + steps.cumsum(0)) % shape[1]
    sigma = random.uniform(0.9, 2)
    profiles = np.exp(-((np.arange(shape[1]) - tracks[..., None]) ** 2) / (2 * sigma**2))
    return profiles[:, :, 0].mT @ profiles[:, :, 1] + 10 ** random.uniform(-2, 0)


def granules(random, shape):
    field = smooth_noise(random, shape, random.uniform(1, 2.5))
    return np.exp(random.uniform(0.03, 0.3) * field)


def shaken_texture(random, shape):
    """Detail at every scale down to a lens's limit, which jumps by up to a quarter of the frame."""
    side = shape[1]
    texture = sum(smooth_noise(random, (2 * side, 2 * side), sigma) for sigma in (0.9, 2, 5))
    shifts = random.uniform(-1, 1, (shape[0], 2)) * random.choice([0.5, side / 4])
    middle = slice(side // 2, side // 2 + side)
    return np.exp(0.4 * np.array([ndimage.shift(texture, at)[middle, middle] for at in shifts]))


def sharp_edge(random, shape):
    time, rows, columns = np.indices(shape)
    return 0.05 + (columns + random.uniform(-1, 1) * (rows - shape[1] / 2) > shape[2] / 3 + time)


def ramp(random, shape):
    return np.broadcast_to(np.linspace(random.random(), 1, shape[2]), shape)


def counting(random, light):
    return random.poisson(light), light


def camera(random, light):
    gain = random.choice([0.4, 2, 6])
    electrons = random.poisson(light) + random.normal(0, random.uniform(1, 8), light.shape)
    return (400 + gain * electrons).round(), 400 + gain * light


def emccd(random, light):
    multiplied = random.gamma(random.poisson(light) + 1e-9, 30)
    return multiplied + random.normal(500, 15, light.shape), 500 + 30 * light


def pmt(random, light):
    pulses = random.gamma(4 * random.poisson(light) + 1e-9, 20)
    return (pulses + random.normal(-40, 10, light.shape)).round(), 80 * light - 40


def few_bits(random, light):
    """Bright light then leaves less noise than one step."""
    gain = random.choice([55, 235]) / (light.max() + 4 * light.max() ** 0.5 + 4)
    electrons = random.poisson(light) + random.normal(0, 0.5, light.shape)
    return (5 + gain * electrons).round().clip(0, 255).astype("u1"), 5 + gain * light


def gaussian(random, light):
    return random.normal(light, light.mean() ** 0.5), light


SCENES = (cells, particles, granules, shaken_texture, sharp_edge, ramp)
DETECTORS = (counting, camera, emccd, pmt, few_bits, gaussian)


def gain_in_decibels(scene, detector, seed):
    random = rng([seed, SCENES.index(scene), DETECTORS.index(detector)])
    side = random.choice([16, 32, 64, 96])
    light = scene(random, (random.choice([1, 1, 2, 3, 8]), side, side))
    noisy, truth = detector(random, light / light.max() * 10 ** random.uniform(-0.5, 4.3))
    return decibels(noisy - truth, pc.denoise(noisy, axes="TYX") - truth)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "detector"), list(zip(SCENES * 2, DETECTORS + DETECTORS[::-1], strict=True))
)
def test_the_result_is_never_further_from_the_truth(scene, detector):
    assert gain_in_decibels(scene, detector, seed=0) > -CHANCE


@pytest.mark.slow
def test_fine_texture_under_gaussian_noise_is_not_taken_for_a_cameras_pattern():
    assert gain_in_decibels(shaken_texture, gaussian, seed=8) > 4


@pytest.mark.slow
@pytest.mark.parametrize("scene", SCENES)
def test_it_is_never_further_over_many_draws_and_usually_much_nearer(scene):
    gains = {
        (detector.__name__, seed): gain_in_decibels(scene, detector, seed)
        for detector in DETECTORS
        for seed in range(9)
    }
    assert not {case: gain for case, gain in gains.items() if not gain > -CHANCE}
    assert np.median(list(gains.values())) > 3
