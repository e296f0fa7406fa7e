"""Scenes that can pass for noise, and noise that can pass for a scene."""

import imageio.v3 as iio
import numpy as np
import pytest
from scipy import ndimage
from simulation import blobs, counted, decibels, filmed, rng, still_movie

import photoncraft as pc

SIDE = 128
CAMERA = pc.NoiseModel(2, 100, 1.6)
SMEAR = np.r_[np.zeros(8), 0.6 ** np.arange(9)] / (0.6 ** np.arange(9)).sum()


def particles(frames, count, photons, step, sigma=1.3):
    random = rng(2)
    start = random.uniform(0, SIDE, (count, 2))
    tracks = (start + random.normal(0, step, (frames, count, 2)).cumsum(0)) % SIDE
    profiles = np.exp(-((np.arange(SIDE) - tracks[..., None]) ** 2) / (2 * sigma**2))
    spots = profiles[:, :, 0].mT @ profiles[:, :, 1]
    return 5 + photons * spots / (2 * np.pi * sigma**2)


def granules(frames, contrast=0.15):
    """A Gaussian texture that is new in each frame, so that neither skew nor time tells."""
    field = ndimage.gaussian_filter(rng(2).normal(size=(frames, SIDE, SIDE)), 1.5, axes=(1, 2))
    return 1 + contrast * field / field.std()


def fibres(frames):
    random = rng(2)
    rows, columns = np.indices((SIDE, SIDE)) - SIDE / 2
    lines = sum(
        np.exp(-((rows * np.cos(angle) + columns * np.sin(angle) - place) ** 2) / 3)
        for angle, place in random.uniform((0, -80), (np.pi, 80), (70, 2))
    )
    return np.repeat(20 + 1000 * lines[None], frames, 0)


def assumed_over_true(noise, light):
    """The noise that the network is told of, over the camera's, at the typical level."""
    level = 100 + 2 * np.median(light)
    return noise.variance(level) * noise.spread / CAMERA.variance(level)


SCENES = {
    "dim particles": lambda frames: particles(frames, 300, 100, 2),
    "tracked particles": lambda frames: particles(frames, 500, 1000, 2),
    "small particles": lambda frames: particles(frames, 600, 500, 3, sigma=1),
    "dense blinking": lambda frames: particles(frames, 2000, 1000, 100),
    "granules": lambda frames: 500 * granules(frames),
    "granular cells": lambda frames: (
        2000 * granules(frames) * (0.1 + blobs((SIDE, SIDE), sigma=14))
    ),
    "fibres": fibres,
}


@pytest.mark.parametrize("frames", [1, 2, pytest.param(6, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scene", SCENES)
def test_a_scene_that_fills_the_field_is_not_noise(scene, frames):
    light = SCENES[scene](frames)
    noise = pc.calibrate(filmed(light), axes="TYX")
    assert 0.8 < assumed_over_true(noise, light) < 1.35
    assert (noise.is_correlated, noise.lag) == (False, 1)


@pytest.mark.parametrize("frames", [1, 2, pytest.param(6, marks=pytest.mark.slow)])
def test_very_bright_small_particles_are_not_taken_for_smoothed_noise(frames):
    light = particles(frames, 800, 30_000, 1, sigma=1) + 300
    assert assumed_over_true(pc.calibrate(filmed(light), axes="TYX"), light) < 2


def test_a_scanners_smear_is_found_behind_particles():
    noisy = ndimage.convolve1d(counted(particles(6, 800, 300, 30, sigma=2)).astype(float), SMEAR)
    noise = pc.calibrate(noisy, axes="TYX")
    along, across = noise.correlation_at(np.array([0, 1]), np.array([1, 0]))
    assert along == pytest.approx(0.6, abs=0.12)
    assert abs(across) < 0.05


FILTERS = {
    "blurred": lambda x: ndimage.gaussian_filter(x, 0.7, axes=(1, 2)),
    "smoothed and rounded": lambda x: ndimage.gaussian_filter(x, 1, axes=(1, 2)).round(),
    "registered": lambda x: ndimage.shift(x, (0, 0.3, 0.4), order=1, mode="mirror"),
    "enlarged": lambda x: ndimage.zoom(x[:, :64, :64], (1, 2, 2), order=1),
    "smeared": lambda x: ndimage.convolve1d(x, SMEAR),
}


@pytest.mark.parametrize("peak", [2, 50])
@pytest.mark.parametrize("kind", FILTERS)
@pytest.mark.slow
def test_filtered_shot_noise_is_not_a_scene(kind, peak):
    light = still_movie(6, peak, (SIDE, SIDE))
    noisy = FILTERS[kind](filmed(light).astype(float))
    mean = FILTERS[kind](100 + 2 * light)
    noise = pc.calibrate(noisy, axes="TYX")
    assert noise.variance(mean).mean() == pytest.approx((noisy - mean).var(), rel=0.3)
    assert noise.spread > 2


def test_blurred_noise_that_ignores_the_light_is_not_a_scene():
    light = still_movie(6, 30, (SIDE, SIDE))
    pick_up = ndimage.gaussian_filter(rng(1).normal(0, 12, light.shape), 1, axes=(1, 2))
    assert pc.calibrate(counted(light) + pick_up, axes="TYX").spread > 2


@pytest.mark.slow
@pytest.mark.parametrize("colour", "RGB")
def test_real_widefield_noise_stays_correlated_in_every_quarter(data, colour):
    paths = sorted((data / "fmd" / f"WideField_BPAE_{colour}").glob("raw*"))
    movie = np.array([iio.imread(path) for path in paths])
    for top, left in np.ndindex(2, 2):
        quarter = movie[:, 256 * top : 256 * (top + 1), 256 * left : 256 * (left + 1)]
        assert pc.calibrate(quarter, axes="TYX").spread > 4
        assert pc.calibrate(quarter[0]).spread > 4


@pytest.mark.parametrize("motion", ["jumps", "drift", "jitter"])
@pytest.mark.slow
def test_a_sample_that_moves_by_a_quarter_of_the_frame(motion):
    shifts = {
        "jumps": rng(1).uniform(-24, 24, (8, 2)),
        "drift": np.outer(np.arange(8), [3.3, -1.6]),
        "jitter": rng(1).normal(0, 1, (8, 2)),
    }[motion]
    scene = 300 * (0.1 + blobs((160, 160), sigma=2))
    light = np.array([ndimage.shift(scene, shift, order=1)[32:-32, 32:-32] for shift in shifts])
    noise = pc.calibrate(filmed(light), axes="TYX")
    assert assumed_over_true(noise, light) == pytest.approx(1, abs=0.15)
    assert (noise.is_correlated, noise.lag) == (False, 1)


@pytest.mark.parametrize("step", [3, 70])
@pytest.mark.slow
def test_a_large_frame_is_followed_to_the_pixel(step):
    scene = 3 + 60 * (ndimage.gaussian_filter(rng().normal(size=(400, 400)), 3) > 0)
    light = np.array([np.roll(scene, step * time, 0) for time in range(3)])
    noise = pc.calibrate(filmed(light), axes="TYX")
    assert noise.variance(200) == pytest.approx(CAMERA.variance(200), rel=0.05)


def test_correlated_noise_is_still_measured_under_large_jumps():
    scene = 300 * (0.1 + blobs((SIDE, SIDE), sigma=2))
    light = np.array([np.roll(scene, shift, (0, 1)) for shift in rng().integers(-30, 30, (8, 2))])
    noisy, mean = (FILTERS["blurred"](x) for x in (counted(light).astype(float), light))
    noise = pc.calibrate(noisy, axes="TYX")
    assert noise.variance(mean).mean() == pytest.approx((noisy - mean).var(), rel=0.2)


@pytest.mark.parametrize("shape", [(1, 12, 24), (3, 5, 14), (1, 24, 24), (2, 32, 32), (1, 48, 48)])
def test_a_small_bright_crop_is_not_taken_for_noise(shape):
    light = particles(shape[0], 800, 5000, 30, sigma=1.5)[:, : shape[1], : shape[2]]
    assert assumed_over_true(pc.calibrate(filmed(light), axes="TYX"), light) < 1.7


@pytest.mark.parametrize("period", [4, 5])
def test_edges_that_are_sharp_to_the_pixel_are_not_erased(period):
    rows, columns = np.indices((SIDE, SIDE)) // period
    light = 100 + 900 * ((rows + columns) % 2)
    noisy = filmed(light)
    truth = 100 + 2 * light
    assert decibels(noisy - truth, pc.denoise(noisy) - truth) > 0


@pytest.mark.parametrize("seed", range(4))
def test_a_wall_that_clips_everywhere_has_the_variance_of_its_dips(seed):
    noisy = (32 * rng(seed).poisson(7.5, (12, 128, 128))).clip(0, 255).astype("u1")
    noise = pc.calibrate(noisy, axes="TYX")
    dips = 255.0 - noisy[noisy < 255]
    assert noise.variance(255) == pytest.approx(np.mean(dips**2), rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_wall_that_clips_less_often_has_the_variance_that_it_shows(seed):
    noisy = (32 * rng(seed).poisson(5.7, (12, 128, 128))).clip(0, 255).astype("u1")
    noise = pc.calibrate(noisy, axes="TYX")
    assert noise.variance(noisy.mean()) == pytest.approx(noisy.var(), rel=0.05)


def test_a_few_wild_values_do_not_move_the_estimate():
    light = still_movie(8, 20)
    noisy = filmed(light) * 1.1
    noisy[rng().random(noisy.shape) < 2e-4] = 1e9
    noise = pc.calibrate(noisy, axes="TYX")
    assert noise.variance(1.1 * 120) == pytest.approx(1.1**2 * CAMERA.variance(120), rel=0.1)
