"""Pooling along the measured motion, and stabilising."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import torch
from motions import moving
from simulation import counted, decibels, rms, rng

import photoncraft as pc
from photoncraft.inference import pipeline
from photoncraft.inference.stabilising import stabilised
from photoncraft.motion import evidence, evidence_cpu, resampling, resampling_cpu

COUNTS = pc.NoiseModel(gain=1)
KINDS = ["jitter", "drift", "jump", "rotation", "shear", "breathing", "hand-held"]


def denoiser_of(noisy, axes="TYX", **options):
    return pc.Denoiser(noisy, axes=axes, noise=COUNTS, **options)


def middle_error(light, **options):
    middle = len(light) // 2
    return denoiser_of(counted(light), **options).frame((middle, 0, 0)).values[0] - light[middle]


@pytest.mark.slow
@pytest.mark.parametrize("photons", [0.2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_a_moving_sample_is_within_2_db_of_a_still_one(kind, photons):
    held_still = middle_error(moving("still", photons, side=160)[0])
    assert decibels(middle_error(moving(kind, photons, side=160)[0]), held_still) < 2


@pytest.mark.parametrize("pool", ["both", "past"])
def test_alignment_is_the_default_and_can_be_turned_off(pool):
    light, _ = moving("jitter", 2, frames=30, side=96)
    assert decibels(middle_error(light, pool=pool, align=False), middle_error(light, pool=pool)) > 2


def test_a_still_sample_loses_nothing():
    light, _ = moving("still", 1, frames=30, side=96)
    assert np.array_equal(middle_error(light), middle_error(light, align=False))


def test_another_strength_keeps_the_measured_motion_and_gives_what_a_fresh_run_does():
    noisy = counted(moving("jitter", 3, frames=8, side=64)[0])
    first = denoiser_of(noisy)
    assert first.is_motion_pending((4, 0, 0))
    first.frame((4, 0, 0))
    stronger = first.with_settings(replace(first.settings, strength=2))
    assert not stronger.is_motion_pending((4, 0, 0))
    fresh = denoiser_of(noisy, strength=2)
    assert np.array_equal(stronger.frame((4, 0, 0)).values, fresh.frame((4, 0, 0)).values)
    assert first.with_settings(replace(first.settings, pool="past")).is_motion_pending((4, 0, 0))


def test_bright_detail_as_fine_as_a_pixel_is_not_blurred_by_interpolation():
    random = rng()
    fine = 1e4 * np.kron(random.uniform(0.5, 1, (34, 34)), np.ones((8, 8)))
    corners = random.integers(8, size=(12, 2))  # in quarters of a pixel
    views = [fine[top : top + 256, left : left + 256] for top, left in corners]
    light = np.reshape(views, (12, 64, 4, 64, 4)).mean((2, 4))
    assert decibels(counted(light)[6] - light[6], middle_error(light)) > 0


def test_what_lay_outside_the_frame_is_left_out():
    light, _ = moving("jump", 10, frames=40, side=96)
    denoiser = denoiser_of(counted(light))
    frame = denoiser.frame((35, 0, 0))
    newly_seen = np.s_[2:20, 30:70]
    assert frame.pooled[0][newly_seen].max() <= 9.01  # only the frames since the jump
    assert frame.pooled[0, 40:80, 10:60].mean() > 25
    errors = [denoiser.frame((time, 0, 0)).values[0] - light[time] for time in range(33, 38)]
    assert abs(np.mean(errors, 0)[newly_seen].mean()) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["jitter", "breathing"])
def test_past_only_ignores_the_future_under_motion(kind):
    noisy = counted(moving(kind, 3, frames=80, side=48)[0])
    whole = denoiser_of(noisy, pool="past")
    for time in (0, 3, 40, 64, 70):
        so_far = denoiser_of(noisy[: time + 1], pool="past").frame((time, 0, 0))
        assert abs(so_far.values - whole.frame((time, 0, 0)).values).max() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"pool": "past"}, {"stabilise": True}])
def test_a_frame_is_the_same_in_a_stream_a_preview_and_a_dask_chunk(options):
    light, _ = moving("jitter", 2, frames=140, side=32)
    noisy = np.stack([counted(light), counted(3 * light, 1)], axis=1)
    whole = pc.denoise(noisy, axes="TCYX", noise=COUNTS, **options)
    lazy = pc.denoise(da.from_array(noisy, (30, 1, 16, 32)), axes="TCYX", noise=COUNTS, **options)
    assert np.allclose(lazy.compute(), whole, atol=1e-3)
    for key, values in denoiser_of(noisy, "TCYX", **options).planes(range(125, 131)):
        assert np.allclose(values, whole[key], atol=1e-3)
    for time in (135, 63, 64):
        frame = denoiser_of(noisy, "TCYX", **options).frame((time, 1, 0, 0))
        assert np.allclose(frame.values[0], whole[time, 1], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("frames", [7, 20], ids=["both kinds of ring", "aligned rings alone"])
def test_tiles_equal_the_whole_under_motion(frames, monkeypatch):
    light, _ = moving("hand-held", 3, frames=frames, side=190)
    whole = middle_error(light)
    monkeypatch.setattr(pipeline, "TILE_SIDE", 100)
    assert abs(middle_error(light) - whole).max() < 0.03


def test_the_torch_path_that_gpus_take_gives_the_same_result(monkeypatch):
    light, _ = moving("breathing", 3, frames=12, side=96)
    fused = middle_error(light)
    monkeypatch.setattr(resampling_cpu, "moved_means", resampling.plain_moved_means)
    monkeypatch.setattr(evidence_cpu, "node_sums", evidence.plain_node_sums)
    model = pc.load_model("trdpd")
    model.estimator.network.fused = False
    assert abs(middle_error(light, model=model) - fused).max() < 0.01


@pytest.mark.parametrize("options", [{}, {"align": False}, {"pool": "none"}])
def test_a_stabilised_result_lies_as_the_first_frame(options):
    light, _ = moving("jitter", 30, frames=8, side=96)
    noisy = counted(light)
    inner = np.s_[..., 10:-10, 10:-10]
    plain = pc.denoise(noisy, axes="TYX", noise=COUNTS, **options)
    steady = pc.denoise(noisy, axes="TYX", noise=COUNTS, stabilise=True, **options)
    assert rms((steady - light[0])[inner]) < 1.15 * rms((plain - light)[inner])
    assert np.array_equal(steady[0], plain[0])


def test_stabilising_moves_gaps_without_spreading_them_and_keeps_a_mosaic():
    frame = np.ones((1, 20, 21), "f4")
    frame[0, 10, 10] = np.nan
    moved = stabilised(frame, np.array([2.3, -0.8]))
    assert np.argwhere(np.isnan(moved)).tolist() == [[0, 8, 11]]
    assert np.nanmax(abs(moved - 1)) < 1e-5
    mosaic = np.tile(np.array([[1, 2], [3, 4]], "f4"), (1, 10, 11))[..., :21]
    assert np.array_equal(stabilised(mosaic, np.array([3.4, -5.2]), period=2), mosaic)


def test_patch_craft_starts_from_the_aligned_place():
    light, _ = moving("jitter", 3, frames=12, side=96)
    burst = pc.craft_pairs(counted(light), axes="TYX", noise=COUNTS, count=48).crafters[5].burst
    truth = torch.from_numpy(light[burst.time])[10:-10, 10:-10]
    for frame in burst.frames[1:]:
        error = (frame[0, 10:-10, 10:-10] - truth).square().mean()
        assert error < 1.05 * truth.mean()  # shot noise alone
