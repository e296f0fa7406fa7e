"""Volumes over time, and what is said about pooling."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from simulation import counted, decibels, rng, spot

import photoncraft as pc

COUNTS = pc.NoiseModel(gain=1)


def volumes(times, planes, side=48):
    field = ndimage.gaussian_filter(rng().normal(size=(planes, side, side)), (2.5, 2, 2))
    return np.repeat(np.exp(0.7 * field / field.std())[None], times, axis=0)


@pytest.mark.slow
def test_planes_gain_from_their_neighbours_in_depth():
    light = volumes(4, 8)
    noisy = counted(light)
    together = pc.denoise(noisy, axes="TZYX", noise=COUNTS)
    apart = pc.denoise(noisy, axes="TQYX", noise=COUNTS)
    assert decibels(apart - light, together - light) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("height", "sigma"), [(200, 1), (20, 1), (20, 2)])
def test_a_bead_keeps_its_axial_width(height, sigma):
    bead = spot((13, 1, 1), (6, 0, 0), sigma) * spot((32, 32), (16, 16), 1.8)
    noisy = counted(np.repeat(2 + height * np.tile(bead, (1, 2, 2))[None], 6, axis=0))

    def width(movie):
        near = movie.reshape(6, 13, 2, 32, 2, 32)[:, :, :, 14:19, :, 14:19]
        profile = near.mean((0, 2, 3, 4, 5)) - 2
        return profile.sum() / profile[6]

    assert width(pc.denoise(noisy, axes="TZYX", noise=COUNTS)) == pytest.approx(
        width(noisy), rel=0.05
    )


def test_a_blank_plane_is_left_out_and_past_only_ignores_later_volumes():
    light = 5 * volumes(6, 4, 32)
    light[2, 1] = 0
    noisy = counted(light)
    clean = pc.denoise(noisy, axes="TZYX", noise=COUNTS, pool="past")
    assert not clean[2, 1].any()
    assert clean[2, 2].mean() == pytest.approx(noisy[2, 2].mean(), rel=0.02)
    assert np.allclose(
        pc.denoise(noisy[:3], axes="TZYX", noise=COUNTS, pool="past"), clean[:3], atol=1e-3
    )


@pytest.mark.slow
def test_a_plane_is_the_same_in_a_run_a_preview_and_a_dask_chunk():
    noisy = counted(volumes(18, 17, 16)).transpose(1, 0, 2, 3)
    whole = pc.denoise(noisy, axes="ZTYX", noise=COUNTS)
    lazy = pc.denoise(da.from_array(noisy, 5), axes="ZTYX", noise=COUNTS)
    assert lazy.numblocks[0] == 2
    assert np.allclose(lazy.compute(), whole, atol=1e-4)
    frame = pc.Denoiser(noisy, axes="ZTYX", noise=COUNTS).frame((8, 16, 0, 0))
    assert np.allclose(frame.values[0], whole[8, 16], atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "axes", "options", "words"),
    [
        ((6,), "Z", {}, "up to 5 planes above and below, aligned to it, where"),
        ((90,), "T", {"align": False}, "up to 32 frames before and after where"),
        (
            (9, 2),
            "TZ",
            {"pool": "past"},
            "before it, aligned to it, and then up to 1 plane ",
        ),
        ((9,), "T", {"model": "unet"}, "on its own"),
        ((9,), "C", {}, "on its own"),
    ],
)
def test_what_is_pooled_is_said_truly(shape, axes, options, words):
    denoiser = pc.Denoiser(np.ones((*shape, 8, 8)), axes=f"{axes}YX", noise=COUNTS, **options)
    assert words in denoiser.pooling_sentence()
