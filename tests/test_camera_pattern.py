"""A camera's fixed pattern comes off without dark frames, and nothing else does."""

import json
import pickle

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from sensors import CAMERA, corrected, counts_of, detector_of, scmos
from simulation import blobs, counted, decibels, filmed, rms, rng, still_movie

import photoncraft as pc
from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import as_stack
from photoncraft.sensor.detector import Detector

YY, XX = np.indices((96, 96))
LIGHT = still_movie(24, 4)


def lattice(period, sigma):
    """Spots of height 1."""
    spots = ndimage.gaussian_filter(
        1.0 * ((YY % period == period // 2) & (XX % period == period // 2)), sigma
    )
    return spots / spots.max()


def unaware(denoiser):
    """The same denoiser, with no knowledge of the pattern."""
    detector = Detector(denoiser.detector.noise)
    return pc.Denoiser.from_settings(denoiser.stack, denoiser.settings, detector)


def frame_of(denoiser):
    return denoiser.frame([length // 2 for length in denoiser.layout.shape]).values[0]


def roughness(image):
    """Of the darker half."""
    level = ndimage.gaussian_filter(image, 2)
    return rms((image - level)[level < np.median(level)])


def pattern_of(movie, **options):
    return detector_of(movie, **options).findings[0].patterns[0]


def test_an_scmos_pattern_comes_off_and_the_record_says_so():
    noisy = scmos(LIGHT)
    denoiser = pc.Denoiser(noisy, axes="TYX")
    (summary,) = json.loads(json.dumps(denoiser.record()))["sensor"][0]["pattern"]
    assert summary["pixel_sd"] == pytest.approx(0.9, rel=0.15)
    assert 0.1 < summary["column_sd"] < 0.35
    assert denoiser.detector.corrections() == ["Camera pattern removed."]
    errors = [frame_of(each) - counts_of(LIGHT[0]) for each in (unaware(denoiser), denoiser)]
    assert decibels(*errors) > 8


OFFSETS = {
    "columns": rng().normal(0, 1, 96) + 0 * YY,
    "rows": rng().normal(0, 1, (96, 1)) + 0 * XX,
    "odd and even columns": XX % 2 - 0.5,
    "one faulty column": rng().normal(0, 0.5, 96) + 8 * (XX == 40),
    "hot pixels": 60.0 * (rng().random((96, 96)) < 0.002),
}


@pytest.mark.parametrize("kind", OFFSETS)
def test_each_kind_of_offset_is_found_alone(kind):
    offsets = OFFSETS[kind]
    found = pattern_of(filmed(LIGHT) + offsets).offsets
    assert np.std(found - offsets) < 0.45 * np.std(offsets)


def test_the_halves_of_a_tall_sensor_have_their_own_columns():
    offsets = rng().normal(0, 1, (2, 64)).repeat(256, 0)
    found = pattern_of(filmed(still_movie(8, 4, (512, 64))) + offsets).offsets
    assert np.std(found - offsets) < 0.4


def test_noisy_pixels_count_for_less():
    is_noisy = rng(1).random((96, 96)) < 0.02
    noisy = scmos(LIGHT) + 12 * is_noisy * rng(2).normal(size=LIGHT.shape)
    error = corrected(noisy) - counts_of(LIGHT)
    assert rms(error[:, is_noisy]) < 4  # from 12, where the other pixels have 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_still_undersampled_puncta_are_not_hot_pixels(seed):
    spots = 8 * lattice(16, 0.6)
    noisy = scmos(np.repeat((2 + spots)[None], 30, 0), seed)
    clean = pc.Denoiser(noisy, axes="TYX").frame((15, 0, 0)).values[0]
    assert np.vdot(clean - counts_of(2), spots) / (2 * np.vdot(spots, spots)) >= 0.9


SAMPLES = {
    "white texture": np.exp(0.3 * rng().normal(size=(96, 96))),
    "grain": 1 + ndimage.gaussian_filter(rng().normal(size=(96, 96)), 0.6).clip(-1),
    "sarcomeres": 1 + 0.5 * np.cos(XX * np.pi / 2),
    "ruling": 0.5 + (YY % 10 < 5),
    "bar code": np.exp(0.3 * rng().normal(size=96)) + 0 * YY,
    "fibre": 0.3 + np.exp(-((XX - 50) ** 2) / 0.72),
    "close spots": 0.3 + lattice(4, 0.7),
    "far spots": 0.3 + 4 * lattice(16, 0.6),
    "cells": blobs(),
}


@pytest.mark.parametrize("photons", [10, 500])
@pytest.mark.parametrize("sample", SAMPLES)
def test_nothing_is_found_in_a_motionless_sample(sample, photons):
    noisy = filmed(np.repeat(photons * SAMPLES[sample][None], 16, 0))
    assert detector_of(noisy).record()["sensor"] == [{}]


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES)
def test_nor_where_the_noise_is_gaussian_and_measured(sample):
    noisy = 20 * SAMPLES[sample] + rng(1).normal(0, 2, (16, 96, 96))
    assert detector_of(noisy, noise=None).record()["sensor"] == [{}]


@pytest.mark.slow
def test_a_photograph_from_a_tripod_keeps_its_texture(data):
    photograph = np.asarray(pc.read(data / "set12" / "05.png"))[:128, :128]
    noisy = filmed(np.repeat(photograph[None] / 255 * 20, 30, 0))
    assert not pc.Denoiser(noisy, axes="TYX").detector.corrections()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["microtubules.tif", "mitochondria.ome.tif", "telomeres.tif"])
def test_a_real_background_has_no_worms(data, name):
    denoiser = pc.Denoiser(pc.read(data / "timelapse" / f"scmos_{name}"))
    assert roughness(frame_of(denoiser)) < roughness(frame_of(unaware(denoiser))) / 4


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_found_in_a_sharp_bright_volume_that_shakes(seed):
    random = rng(seed)
    texture = ndimage.gaussian_filter(random.normal(size=(240, 800)), 1)
    scene = 2000 * np.exp(0.7 * texture / texture.std())
    light = [[np.roll(scene, move, (0, 1))] * 2 for move in random.integers(-8, 9, (4, 2))]
    assert not pc.Denoiser(counted(light), axes="TZYX").detector.corrections()


def test_planes_share_a_pattern_and_channels_do_not():
    light = np.array([still_movie(3, 4, seed=seed) for seed in range(8)]).swapaxes(0, 1)
    channels = np.stack([scmos(light), filmed(light)], 2)
    first, second = detector_of(channels, axes="TZCYX").findings
    assert first.patterns[0].summary["planes"] == 24
    assert not second.adds_anything


def test_dark_frames_take_precedence():
    frames = scmos(np.concatenate([0 * LIGHT, LIGHT]))
    detector = detector_of(frames[24:], dark=frames[:24])
    assert detector.corrections() == ["Camera pattern removed, from dark frames."]
    assert not detector.after_correction().corrections()


def test_dark_frames_follow_the_order_of_the_axes():
    offsets = rng().normal(0, 5, (40, 48))
    noisy = filmed(still_movie(2, 4, (40, 48)))
    clean = corrected(noisy + offsets, axes="TXY", dark=offsets)
    assert np.allclose(clean, noisy + np.median(offsets), atol=1e-3)


def test_gaps_saturation_and_blank_frames_carry_no_pattern():
    noisy = scmos(LIGHT).astype("f4")
    noisy[:, :5] = 0
    noisy[:, 60:70, 60:70] = 4095
    noisy[3, 20:30, 20:30] = np.nan
    noisy[7] = 100
    special = (noisy == 0) | (noisy == 4095) | np.isnan(noisy)
    special[7] = True
    clean = corrected(noisy)
    assert np.array_equal(clean[special], noisy[special], equal_nan=True)
    assert np.isfinite(clean[~special]).all()
    assert np.std((clean - counts_of(LIGHT)).mean(0)[35:55]) < 0.8


def test_a_cosmic_ray_is_not_part_of_the_pattern():
    noisy = scmos(LIGHT)
    hit = noisy.copy()
    hit[5, 30, 30] += 20000
    assert abs(pattern_of(hit).offsets - pattern_of(noisy).offsets).max() < 1.5


@pytest.mark.parametrize(("camera", "most"), [(filmed, 32), (scmos, 32 + 512)])
def test_a_long_movie_is_only_sampled(camera, most):
    frames = camera(still_movie(512, 4, (48, 48)))
    reads = []

    def fetch(index):
        reads.append(index)
        return frames[index[0] % len(frames)]

    detector = detector_of(pc.Stack(LazyArray((10**6, 48, 48), "u2", (1, 2), fetch), "TYX"))
    assert bool(detector.corrections()) == (camera is scmos)
    assert len(reads) <= most + 32


@pytest.mark.slow
def test_workers_take_the_same_pattern_off():
    noisy = scmos(still_movie(130, 4, (48, 48)))
    assert pickle.loads(pickle.dumps(detector_of(noisy))).corrections()
    lazy = pc.denoise(da.from_array(noisy), axes="TYX", noise=CAMERA)
    assert np.allclose(lazy.compute(), pc.denoise(noisy, axes="TYX", noise=CAMERA), atol=1e-2)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1, -5000), (1e6, 0)])
def test_the_pattern_follows_the_inputs_units(scale, offset):
    noisy = scmos(LIGHT).astype("f8")
    noise = pc.NoiseModel(2 * scale, 100 * scale + offset, 1.6 * scale)
    found = pattern_of(scale * noisy + offset, noise=noise).offsets
    assert rms(found / scale - pattern_of(noisy).offsets) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_any_odd_movie_is_measured_and_keeps_its_gaps(seed):
    """With any mixture of what is sought, of gaps, and of parts without noise."""
    random = rng(seed)
    shape = (random.integers(1, 12), *random.integers(32, 50, 2))
    time, rows, columns = np.indices(shape)
    light = random.choice([0.01, 3, 3000]) * (1 + 0.9 * np.sin(columns / 9))
    if random.random() < 0.3:
        light *= 1 + 0.8 * np.cos(1.5 * columns + rows + 2 * np.pi / 3 * time)
    if random.random() < 0.3:
        light *= 1 + (rows + columns) % 2
    movie = [scmos, counted, np.copy][random.integers(3)](light).astype("f8")
    if random.random() < 0.3:
        movie += 5 * np.sin(
            random.uniform(0, np.pi) * columns + random.uniform(0, 7, shape[0])[time]
        )
    for value in (np.nan, np.inf, 0, 65535):
        if random.random() < 0.3:
            movie[tuple(slice(*np.sort(random.integers(0, n + 9, 2))) for n in shape)] = value
    if random.random() < 0.2:
        movie[:] = movie[0]
    stack = as_stack(movie)
    detector = detector_of(
        stack, noise=[pc.NoiseModel(2, 0, 1.6), pc.NoiseModel(1e-3, -1e4)][seed % 2]
    )
    clean = np.asarray(detector.corrected(stack, stack.layout("TYX")))
    assert np.array_equal(np.isfinite(clean), np.isfinite(movie))
    assert np.isfinite(detector.conversion(range(1), False).prepare(clean[:1]).photons).all()
    json.dumps(detector.record(), allow_nan=False)
