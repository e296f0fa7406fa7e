"""Traces of regions, raw beside denoised."""

import csv

import numpy as np
import pytest
from simulation import filmed, still_movie

import photoncraft as pc
from photoncraft.checks.traces import computed, dark_level, stored, trace
from photoncraft.progress import finish

CAMERA = pc.NoiseModel(2, 100, 1.6)


def movie_of(values):
    return next(pc.Denoiser(values, axes="TYX", noise=CAMERA).movies())


def test_traces_and_their_csv(tmp_path):
    noisy = filmed(still_movie(6, shape=(48, 48))).astype("f4")
    noisy[2, 10, 10] = np.nan
    denoiser = pc.Denoiser(pc.Stack(noisy, "TYX", {"T": 500}, {"T": "ms"}))
    movie = next(denoiser.movies())
    clean = pc.denoise(noisy, axes="TYX")
    regions = {'=A1, "cell"': (np.array([10, 11]), np.array([10, 40]))}
    expected = np.nanmean(clean[:, [10, 11], [10, 40]], 1)
    for source in (computed(denoiser, movie), stored(clean, movie)):
        traces = finish(trace(movie, source, regions))
        assert traces.denoised[:, 0] == pytest.approx(expected, abs=1e-2)
    traces.save(tmp_path / "traces.csv")
    headings, *rows = csv.reader((tmp_path / "traces.csv").read_text("utf-8-sig").splitlines())
    assert headings == ["frame", "time (s)", 'raw =A1, "cell"', 'denoised =A1, "cell"']
    assert list(map(float, rows[2][:3])) == [2, 1, noisy[2, 11, 40]]


def test_df_over_f_leaves_the_cameras_offset_out():
    values = np.full((10, 4, 4), 140.0)
    values[6] = 160
    values[:, 3] = 100
    denoiser = pc.Denoiser(values, axes="TYX", noise=CAMERA)
    movie = next(denoiser.movies())
    regions = {"cell": (np.array([0]), np.array([0])), "dark": (np.array([3]), np.array([0]))}
    traces = finish(trace(movie, stored(values, movie), regions, zero=dark_level(denoiser, movie)))
    relative = traces.relative()
    assert relative.raw[:, 0].tolist() == [0] * 6 + [0.5] + [0] * 3
    assert np.isnan(relative.denoised[:, 1]).all()
    assert (relative.value_label, relative.time_label) == ("dF/F", "frame")


def test_regions_follow_the_sample_until_it_leaves_the_image():
    shifts = np.outer(np.arange(5), [2, -1])
    values = np.ones((5, 9, 9))
    for time, (down, right) in enumerate(shifts[:4]):
        values[time, 1 + down, 6 + right] = 50
    movie = movie_of(values)
    regions = {"spot": (np.array([3]), np.array([5]))}
    traces = finish(trace(movie, stored(values, movie), regions, shifts=shifts, drawn_at=1))
    np.testing.assert_array_equal(traces.raw[:, 0], [50, 50, 50, 50, np.nan])
