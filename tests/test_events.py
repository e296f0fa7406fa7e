"""Events keep their size and none are made up.

These are small versions of the experiments in benchmarks/events.py.
"""

import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import photoncraft as pc

events = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "events.py"))
denoise = partial(pc.denoise, axes="TYX")
pytestmark = pytest.mark.slow


def test_calcium_transients_keep_their_height_and_do_not_show_early():
    figures = events.calcium(denoise, frames=200)
    assert 0.55 < figures["height kept, 2.5 to 4 sd"] < 1.06
    assert 0.85 < figures["height kept, 4 to 6 sd"] < 1.06
    assert 0.93 < figures["height kept, 6 to 12 sd"] < 1.06
    assert abs(figures["shown a frame early, 4 to 6 sd"]) < 0.1
    assert figures["trace error, of the raw trace's"] < 0.52


def test_transients_keep_their_height_with_only_the_past():
    figures = events.calcium(partial(denoise, pool="past"), frames=200)
    assert 0.88 < figures["height kept, 4 to 6 sd"] < 1.06
    assert 0.93 < figures["height kept, 6 to 12 sd"] < 1.06


def test_transients_keep_their_height_on_a_shaking_sample():
    shifts = np.random.default_rng(0).integers(-3, 4, (200, 2))

    def moved(movie, sign):
        return np.array([np.roll(f, sign * s, (0, 1)) for f, s in zip(movie, shifts, strict=True)])

    figures = events.calcium(lambda movie: moved(denoise(moved(movie, 1)), -1), frames=200)
    assert 0.85 < figures["height kept, 4 to 6 sd"] < 1.06
    assert 0.93 < figures["height kept, 6 to 12 sd"] < 1.06


def test_transients_keep_their_height_under_real_correlated_noise(data):
    recording = tifffile.imread(data / "timelapse" / "two_photon_calcium.tif")[:130]
    figures = events.planted(denoise, recording)
    assert 0.76 < figures["height kept, 6 sd"] < 1.06
    assert 0.88 < figures["height kept, 12 sd"] < 1.06


def test_voltage_spikes_keep_their_depth():
    figures = events.voltage(denoise, frames=120)
    assert 0.6 < figures["depth kept, 5 sd"] < 1.06
    assert 0.85 < figures["depth kept, 8 sd"] < 1.06
    assert 0.93 < figures["depth kept, 13 sd"] < 1.06


def test_dim_puncta_keep_their_light():
    figures = events.puncta(denoise, side=128)
    assert 0.95 < figures["light kept, 1 photons in 30 frames"] < 1.06
    assert 0.92 < figures["light kept, 4 photons in a still"] < 1.06


def test_a_faint_step_shows_when_it_happens():
    figures = events.step(denoise, side=120)
    assert abs(figures["shown in the 3 frames before"]) < 0.1
    assert 0.85 < figures["shown in the 3 frames after"] < 1.1


def test_a_recovery_keeps_its_half_time():
    figures = events.recovery(denoise, side=72)
    assert figures["half-time, of the raw one"] == pytest.approx(1, abs=0.035)


def test_fast_bright_particles_do_not_get_their_noise_back():
    spots = 100.0 * (np.random.default_rng(0).random((6, 96, 96)) < 0.02)
    light = 5 + ndimage.gaussian_filter(spots, (0, 1.3, 1.3))
    noisy = events.counted(light)
    assert np.std(denoise(noisy) - light) < 0.42 * np.std(noisy - light)


def test_silent_cells_do_not_seem_to_fire():
    figures = events.silence(denoise, frames=100)
    assert figures["trace error, of the raw trace's"] < 0.26
    assert figures["points over 2 sd, in 1,000"] < 1


def test_no_objects_appear_in_an_empty_field():
    figures = events.emptiness(denoise, side=96)
    assert figures["ripple in a still, of the raw noise"] < 0.05
    assert figures["ripple in 30 frames, of the raw noise"] < 0.015
