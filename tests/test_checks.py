"""The checks agree with the truth: they fire on spoiled runs and stay quiet on good ones."""

import numpy as np
import pytest
from scipy import ndimage
from simulation import blobs, boxed, counted, filmed, rms, rng, spot, still_movie

import photoncraft as pc
from photoncraft.checks.maps import frame_maps
from photoncraft.checks.residual import flags, removed
from photoncraft.checks.summary import summarise
from photoncraft.progress import finish

CAMERA = pc.NoiseModel(2, 100, 1.6)


def summary_of(noisy, axes="TYX", **options):
    denoiser = pc.Denoiser(noisy, axes=axes, **options)
    return finish(summarise(denoiser, next(denoiser.movies())))


@pytest.mark.slow
@pytest.mark.parametrize("peak", [0.1, 5, 500])
def test_the_truth_leaves_unit_grain_and_no_flags(peak):
    light = peak * blobs((256, 256))
    for noisy, noise in (
        (counted(light), pc.NoiseModel(gain=1)),
        (boxed(light), pc.calibrate(boxed(light[None].repeat(6, 0)), axes="TYX")),
    ):
        assert removed(noisy, light, noise)[light > 0.3 * peak].std() == pytest.approx(1, abs=0.15)
        assert flags(noisy, light, noise) == []


@pytest.mark.parametrize("sigma", [1.2, 2.5, 5])
def test_a_lost_spot_is_flagged_with_its_place_size_and_significance(sigma):
    light = np.full((75, 81), 1000.0)
    height = 12 * np.sqrt(1000 / np.pi) / sigma  # 12 sd under a matched filter
    lit = light + height * spot(light.shape, (41.5, 29.5), sigma)
    (flag,) = flags(lit, light, pc.NoiseModel(gain=1))
    assert np.hypot(flag.row - 41.5, flag.column - 29.5) < sigma
    assert flag.size == pytest.approx(5 * sigma, rel=0.1)
    assert flag.score == pytest.approx(12, rel=0.15)


@pytest.mark.slow
def test_flags_fire_where_a_run_is_too_strong_and_stay_quiet_on_a_good_one():
    light = still_movie(16, 10)
    light[9] += 25 * spot((96, 96), (30, 60))
    noisy = filmed(light)
    assert summary_of(noisy).is_sound
    too_strong = summary_of(noisy, strength=30)
    near = [flag for flag in too_strong.flags[9] if np.hypot(flag.row - 30, flag.column - 60) < 4]
    assert any(flag.score > 0 for flag in near)
    assert "More than noise" in too_strong.flag_sentence


def test_frames_pooled_is_high_where_still_and_low_at_an_event():
    light = np.full((21, 64, 64), 5.0)
    light[10] += 60 * spot((64, 64), (20, 20), 3)
    pooled = frame_maps(pc.Denoiser(counted(light), axes="TYX"), (10, 0, 0))["pooled"][0]
    assert pooled[20, 20] < 1.5
    assert 18 < np.median(pooled) <= 21.01


@pytest.mark.slow
@pytest.mark.parametrize("frames", [1, 16])
def test_the_summarys_figures_agree_with_the_truth(frames):
    light = still_movie(frames, 10, (144, 144))
    middle = frames // 2
    takes = np.array([filmed(light, seed) for seed in (1, 2)], "f4")
    results = np.array([pc.denoise(take, axes="TYX", noise=CAMERA) for take in takes])
    summary = summary_of(takes[0], noise=CAMERA)
    reduction = rms(np.diff(takes[:, middle], axis=0)) / rms(np.diff(results[:, middle], axis=0))
    assert summary.noise_reduction == pytest.approx(reduction, rel=0.25)
    brightness_error = abs((results[0].mean() - 100) / (takes[0].mean() - 100) - 1)
    assert brightness_error < summary.brightness_error + 1e-3 < 0.05
    places = rng(5).permutation(list(np.ndindex(5, 5)))[:20] * 28 + 14
    spots = sum(spot(light.shape[1:], place) for place in places)

    def kept(height):
        lit = light.copy()
        lit[middle] += spots * height / 2
        retakes = [pc.denoise(filmed(lit, seed), axes="TYX", noise=CAMERA) for seed in (3, 4, 5)]
        shown = np.mean(retakes, 0) - 2 * light - 100
        return shown[middle][*places.T].mean() / height

    assert kept(summary.faintest_spot) == pytest.approx(0.5, abs=0.15)
    assert kept(2 * summary.faintest_spot) > 0.5


@pytest.mark.slow
def test_events_above_the_smallest_keep_their_height_and_those_below_do_not():
    light = 2 + still_movie(24, 2, (144, 144))
    smallest = summary_of(filmed(light), noise=CAMERA).smallest_event
    rows, columns = np.indices(light.shape[1:]) % 18
    is_cell = np.hypot(rows - 9, columns - 9) <= 4
    profile = ndimage.gaussian_filter(1.0 * (np.hypot(rows - 9, columns - 9) <= 4.5), 0.8)
    one_sd = np.sqrt((light[0] + 0.8**2) / 49)  # photons in each of a cell's 49 pixels
    course = np.exp(-np.arange(12) / 6)[:, None, None]
    for factor, is_kept in ((0.55, False), (1.8, True)):
        event = factor * smallest * one_sd * profile / profile[is_cell].mean()
        lit = light.copy()
        lit[12:] += course * event
        shown = (pc.denoise(filmed(lit, 3), axes="TYX", noise=CAMERA)[12] - 100) / 2 - light[12]
        assert (shown[is_cell].sum() / event[is_cell].sum() > 0.9) == is_kept


@pytest.mark.parametrize(("axes", "frames"), [("TYX", 1), ("ZYX", 9)])
def test_no_event_is_spoken_of_without_time(axes, frames):
    summary = summary_of(filmed(still_movie(frames, shape=(32, 32))), axes, noise=CAMERA)
    assert "event" not in str(summary)


@pytest.mark.parametrize("shape", [(9, 1, 1), (9, 5, 70), (9, 40, 40)])
def test_tiny_frames_and_gaps_can_be_checked(shape):
    noisy = filmed(np.full(shape, 5.0)).astype("f4")
    noisy[2] = np.nan
    noisy[:, 20:] = np.nan
    summary = summary_of(noisy, noise=CAMERA)
    assert summary.is_sound
    assert "nan" not in str(summary)


def test_a_brightness_change_is_reported():
    noisy = counted(0.3 * blobs((128, 128))[None])
    error = abs(pc.denoise(noisy[0], model="trdpd-5x5-peak40").mean() / noisy.mean() - 1)
    assert summary_of(noisy, model="trdpd-5x5-peak40").brightness_error >= error > 0.02


def test_a_crowded_scene_taken_for_noise_is_told_though_no_flag_shows_it():
    particles = 400.0 * (rng().random((6, 96, 96)) < 0.03)
    noisy = filmed(5 + ndimage.gaussian_filter(particles, (0, 1.3, 1.3)))
    assert summary_of(noisy, noise=CAMERA).is_sound
    spoiled = summary_of(noisy, noise=pc.NoiseModel(20, 100, 5))
    assert not spoiled.flagged
    assert "times too high" in spoiled.flag_sentence
    assert "No lost structure" not in spoiled.flag_sentence


def test_particles_that_too_high_a_strength_erases_look_like_the_scene():
    particles = 100.0 * (rng().random((6, 96, 96)) < 0.02)
    noisy = filmed(5 + ndimage.gaussian_filter(particles, (0, 1.3, 1.3)))
    sentence = summary_of(noisy, noise=CAMERA, strength=10).flag_sentence
    assert "looks like the scene" in sentence
    assert "times too high" not in sentence


@pytest.mark.slow
@pytest.mark.parametrize("stabilise", [False, True])
def test_detail_lost_to_motion_is_told_and_an_aligned_run_is_sound(stabilise):
    scene = 6 * blobs((128, 128), sigma=1.5)
    moves = rng().integers(-3, 4, (32, 2))
    noisy = filmed(np.array([np.roll(scene, move, (0, 1)) for move in moves]))
    assert summary_of(noisy, noise=CAMERA, stabilise=stabilise).is_sound
    sentence = summary_of(noisy, noise=CAMERA, align=False, stabilise=stabilise).flag_sentence
    assert "comes again in later frames" in sentence
    assert "alignment is off" in sentence


@pytest.mark.slow
@pytest.mark.parametrize("frames", [1, 12])
@pytest.mark.parametrize("kind", ["filtered", "smeared", "resampled", "banded"])
def test_truly_correlated_noise_raises_no_warning(kind, frames):
    light = still_movie(12, 10, (128, 128))
    photons = counted(light).astype("f4")
    noisy = {
        "filtered": boxed(light + 100),
        "smeared": ndimage.convolve1d(photons, [0, 0, 0.5, 0.3, 0.2], axis=2),
        "resampled": ndimage.uniform_filter(photons, (1, 2, 2)),
        "banded": photons + rng().normal(0, 1, (12, 128, 1)),
    }[kind]
    assert not summary_of(noisy[:frames], noise=pc.calibrate(noisy, axes="TYX")).warnings
