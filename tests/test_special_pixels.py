"""Cosmic rays, true zeros and clipped pixels."""

import numpy as np
import pytest
from scipy import ndimage
from sensors import CAMERA, middle_frame
from simulation import counted, decibels, filmed, rng, spot

import photoncraft as pc
from photoncraft.noise.cosmic_rays import find_hits
from photoncraft.noise.missing import missing_pixels
from photoncraft.noise.nearest import nearest_measured

HITS = {
    "pixels": ([15, 20, 45], [20, 50, 15], [1000, 3000, 30000]),
    "track": ([30, 30, 30, 31, 31, 32], [20, 21, 22, 23, 24, 25], [900, 4000, 2500, 700, 6000, 80]),
    "cluster in a corner": ([0, 0, 1, 1], [0, 1, 0, 1], [9000, 2000, 3000, 500]),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "pool", "time"),
    [*((kind, "both", 5) for kind in HITS), ("pixels", "past", 0), ("track", "past", 3)],
)
def test_a_cosmic_ray_stays_in_its_own_frame(kind, pool, time):
    rows, columns, counts = HITS[kind]
    calm = filmed(np.full((10, 64, 64), 3))
    hit = calm.copy()
    hit[time, rows, columns] += np.array(counts, "u2")
    clean, usual = (pc.denoise(movie, axes="TYX", pool=pool, noise=CAMERA) for movie in (hit, calm))
    is_hit = hit != calm
    assert np.array_equal(clean[is_hit], hit[is_hit])
    assert abs(clean - usual)[~is_hit].max() < 1  # a raw pixel's standard deviation is 4


@pytest.mark.slow
def test_nor_does_it_reach_others_through_the_measured_noise():
    calm = filmed(np.full((20, 96, 96), 3))
    hit = calm.copy()
    hit[8, 40, 40] += 30000
    assert abs(middle_frame(hit) - middle_frame(calm)).max() < 1


@pytest.mark.parametrize("height", [30, 1000, 50000])
def test_a_flash_that_came_through_the_lens_is_no_cosmic_ray(height):
    dark = counted(np.full((32, 32), 2))
    flash = counted(2 + height * spot((32, 32), (16, 16), 0.6))
    assert find_hits(flash.astype("f4"), iter([dark])) is None


def flat_fielded(light):
    flat = 1 - 0.4 * spot(light.shape[-2:], (0, 0), 50)
    return (counted(light * flat) / flat).astype("f4")


@pytest.mark.parametrize("photons", [3.5, 5, 8, 11])
def test_true_zeros_in_flat_fielded_counts_are_no_gaps(photons):
    planes = flat_fielded(np.full((20, 96, 96), photons))
    assert (planes == 0).any()
    assert all(missing_pixels(plane) is None for plane in planes)


@pytest.mark.slow
def test_and_so_leave_no_black_specks():
    light = np.repeat(3.5 + spot((96, 96), (48, 48), 18)[None], 30, 0)
    noisy = flat_fielded(light)
    assert decibels(noisy[15] - light[15], middle_frame(noisy) - light[15]) > 30


@pytest.mark.parametrize("photons", [0.5, 20, 2000])
def test_single_zeros_under_a_cameras_offset_are_gaps(photons):
    plane = filmed(np.full((64, 64), photons))
    is_dead = rng(1).random(plane.shape) < 0.002
    assert np.array_equal(missing_pixels(plane * ~is_dead), is_dead)


def video_of(levels):
    """8-bit colour, with 8 photons at full scale."""
    return (counted(levels / 255 * 8) * (255 / 8)).clip(0, 255).astype("u1")


@pytest.mark.parametrize("level", [200, 240, 320])
def test_a_wall_that_often_clips_gets_no_coloured_blocks(level):
    denoiser = pc.Denoiser(video_of(np.full((12, 64, 64, 3), level)), axes="TYXS")
    clean = denoiser.frame((6, 0, 0, 0)).values
    assert abs(clean - np.median(clean)).max() <= 15


@pytest.mark.slow
@pytest.mark.parametrize("level", [220, 240])
def test_nor_a_dark_blotch_anywhere_in_a_larger_one(level):
    clean = pc.denoise(video_of(np.full((12, 128, 128, 3), level)), axes="TYXS")
    assert abs(clean - np.median(clean)).max() <= 15


def test_but_a_lamp_in_it_stays_saturated():
    levels = np.full((6, 64, 64, 3), 60)
    levels[:, 20:26, 20:26] = 2000
    clean = pc.Denoiser(video_of(levels), axes="TYXS").frame((3, 0, 0, 0)).values
    assert (clean[:, 20:26, 20:26] == 255).all()


@pytest.mark.parametrize("seed", range(40))
def test_a_gap_is_filled_from_the_nearest_measured_pixel(seed):
    random = rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=random.integers(1, 50, 2)), seed % 5)
    missing = field > np.quantile(field, random.choice([0, 0.02, 0.5, 0.95]))
    gaps, nearest = nearest_measured(missing)
    assert np.array_equal(gaps, np.nonzero(missing))
    assert not missing[tuple(nearest)].any()
    distances = ndimage.distance_transform_edt(missing)[missing]
    assert np.allclose(np.hypot(*(nearest - gaps)), distances)
