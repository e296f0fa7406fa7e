"""Measuring motion."""

import numpy as np
import pytest
import torch
from motions import moving
from scipy import ndimage
from simulation import blobs, counted, rms, rng, spot

import photoncraft as pc
from photoncraft.motion import evidence, evidence_cpu, resampling
from photoncraft.motion.fields import SPACING, node_shape
from photoncraft.motion.patches import aligned

COUNTS = pc.NoiseModel(gain=1)


def shifts_of(noisy, axes="TYX", **options):
    return pc.Denoiser(noisy, axes=axes, noise=COUNTS, **options).shifts()


def error_of(shifts, moved):
    error = shifts - moved.mean((2, 3))
    return rms(error - error.mean(0))


@pytest.mark.parametrize("seed", range(8))
def test_fused_resampling_equals_the_definition(seed):
    random = rng(seed)
    height, width = random.integers(1, 70, 2)
    binning = int(random.choice([1, 2, 4]))
    frames = torch.from_numpy(random.random((5, 1 + seed % 3, height, width), "f4"))
    nodes = node_shape((height * binning, width * binning))
    bends = random.normal(0, 3 * (seed % 2), (5, 2, *nodes))
    fields = torch.from_numpy(random.normal(0, 9, (5, 2, 1, 1)) + bends).float()
    groups = [[3], [], [0, 4, 1, 1]]
    region = (slice(height // 3, height), slice(width // 5, width))
    fused = resampling.moved_means(frames, groups, fields, region, binning)
    means, counts = resampling.plain_moved_means(
        frames, groups, fields / binning, region, SPACING // binning
    )
    assert torch.allclose(fused.counts, counts, atol=1e-3)
    assert torch.allclose(fused.means * fused.counts, means * counts, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_fused_evidence_equals_the_definition(seed):
    random = rng(seed)
    height, width = random.integers(16, 60, 2)
    cell = 2 << seed
    frames, templates = torch.from_numpy(random.normal(size=(2, 3, 2, height, width))).float()
    inside, covers = torch.from_numpy(random.random((2, 3, 1, height, width), "f4"))
    nodes = node_shape((height * SPACING // cell, width * SPACING // cell))
    operands = frames, inside, templates * covers, covers, cell, nodes
    fused = evidence_cpu.node_sums(*operands)
    assert torch.allclose(fused, evidence.plain_node_sums(*operands), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["both", "past"])
@pytest.mark.parametrize(("photons", "most"), [(0.2, 0.3), (2, 0.1)])
@pytest.mark.parametrize("kind", ["jitter", "drift", "jump"])
def test_whole_frame_shifts_are_measured(kind, photons, most, pool):
    light, moved = moving(kind, photons, frames=24)
    shifts = shifts_of(counted(light), pool=pool)
    assert (shifts[0] == 0).all()
    assert error_of(shifts, moved) < most


@pytest.mark.slow
def test_shifts_join_up_over_many_blocks():
    light, moved = moving("jitter", 3, frames=210, side=64)
    assert error_of(shifts_of(counted(light)), moved) < 0.12


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["both", "past"])
def test_motion_is_measured_in_the_frames_of_a_large_camera(pool):
    scene = np.tile(10 * blobs((1024, 1024)), (2, 2))
    moves = [(0, 0), (3, -5), (-2, 7)]
    noisy = counted([np.roll(scene, move, (0, 1)) for move in moves])
    # Such frames are compared in bins of 4 x 4 pixels, and this is a twentieth of one.
    assert np.allclose(shifts_of(noisy, pool=pool), moves, atol=0.2)


def test_a_small_frames_drift_is_not_underestimated():
    light, moved = moving("drift", 20, frames=24, side=64)
    assert shifts_of(counted(light))[-1] == pytest.approx((moved[-1] - moved[0])[:, 0, 0], abs=0.15)


def flash(light):
    light[9:] += 8 * spot(light.shape[1:], (50, 60), 6) * 0.8 ** np.arange(15)[:, None, None]


def bleach(light):
    light *= np.exp(-np.arange(len(light)) / 12)[:, None, None]


def darken(light):
    light[[0, 7]] = 0
    light[15] = 0.02


def cut(light):
    light[11:] = moving("still", 4, frames=1, seed=5)[0]


def empty(light):
    light[:] = 2


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["both", "past"])
@pytest.mark.parametrize("change", [flash, bleach, darken, cut, empty])
def test_what_is_not_motion_measures_as_still(change, pool):
    light, _ = moving("still", 4, frames=24)
    change(light)
    assert abs(shifts_of(counted(light), pool=pool)).max() < 0.1


def test_gaps_are_not_motion_and_do_not_hide_it():
    for kind in ("still", "jitter"):
        light, moved = moving(kind, 3, frames=24)
        noisy = counted(light).astype("f4")
        for time in range(24):
            noisy[time, : time % 5] = np.nan
            noisy[time, 3 * time : 3 * time + 20, 40:60] = np.nan
        assert error_of(shifts_of(noisy), moved) < 0.1


def test_motion_is_followed_through_a_blank_frame_and_after_a_cut():
    light, moved = moving("jitter", 3, frames=24)
    light[5] = 0
    light[14:] = light[14:].transpose(0, 2, 1)[:, ::-1]
    shifts = shifts_of(counted(light))
    before = np.r_[:5, 6:14]
    assert error_of(shifts[before], moved[before]) < 0.1
    assert error_of(shifts[14:, ::-1] * (1, -1), moved[14:]) < 0.1
    assert abs(shifts[14] - shifts[13]).max() < 0.01


def test_a_dim_channel_gains_from_a_bright_one():
    light, moved = moving("jitter", 1, frames=24)
    noisy = np.stack([counted(0.03 * light), counted(5 * light)], axis=1)
    assert error_of(shifts_of(noisy[:, 0]), moved) > 0.5
    assert error_of(shifts_of(noisy, "TCYX"), moved) < 0.08
    together = pc.Denoiser(noisy, axes="TCYX", noise=COUNTS).frame((12, 0, 0, 0)).values[0]
    alone = pc.Denoiser(noisy[:, 0], axes="TYX", noise=COUNTS).frame((12, 0, 0)).values[0]
    assert rms(together - 0.03 * light[12]) < 0.95 * rms(alone - 0.03 * light[12])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("still", "Holds still"),
        ("drift", "Drifts by up to 12"),
        ("jitter", "Shakes"),
        ("breathing", "Moves and deforms"),
    ],
)
def test_the_motion_is_put_into_words(kind, start):
    noisy = counted(moving(kind, 4, frames=25)[0])
    assert pc.Denoiser(noisy, axes="TYX", noise=COUNTS).motion_sentence((0, 0, 0)).startswith(start)


def test_patches_follow_motion_but_not_noise():
    scene = 200 * ndimage.gaussian_filter(rng().random((96, 96)), 2)
    assert np.array_equal(
        aligned(np.roll(scene, (3, -5), (0, 1)), scene)[32:64, 32:64], scene[32:64, 32:64]
    )
    first, second = rng().poisson(3, (2, 96, 96)).astype(float)
    assert np.array_equal(aligned(first, second), first)
