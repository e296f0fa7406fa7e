"""The artefacts that denoisers are known for: lost events, biased means, invented structure."""

import numpy as np
import pytest
from scipy import ndimage
from simulation import blobs, counted, decibels, filmed, rms, rng, spot, still_movie

import photoncraft as pc


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [(1, 20, 64, 64), (20, 2, 64, 64), (2, 65, 67), (3, 65, 67), (25, 65, 67), (65, 67)]
)
def test_hyperstacks_short_movies_and_stills(shape):
    light = np.broadcast_to(10 * blobs(shape[-2:]), shape)
    noisy = counted(light)
    assert decibels(noisy - light, pc.denoise(noisy) - light) > 7


def test_an_image_smaller_than_a_filters_reach():
    noisy = counted(np.full((9, 13), 20))
    clean = pc.denoise(noisy)
    assert clean.mean() == pytest.approx(noisy.mean(), rel=0.03)
    assert clean.std() < noisy.std() / 2


def test_a_single_pixel_is_unchanged():
    assert pc.denoise(np.array([[17]])).tolist() == [[17]]


def flash(height, seed=0):
    light, event = np.full((16, 64, 64), 5.0), height * spot((64, 64), (30, 33), 2)
    light[7] += event
    noisy = counted(light, seed)
    return [((x - 5.0) * event).sum((1, 2)) / (event**2).sum() for x in (noisy, pc.denoise(noisy))]


def test_a_flash_stays_in_its_frame_and_keeps_its_height():
    raw, clean = np.mean([flash(30, seed) for seed in range(4)], 0)
    assert len(clean) == 16
    assert abs(np.delete(clean, 7)).max() < 0.03
    assert clean[7] > 0.9 * raw[7]


@pytest.mark.slow
def test_dark_bright_dark_keeps_each_frames_mean():
    noisy = counted(np.repeat([1, 20, 1], 6)[:, None, None] * still_movie(18, 2))
    assert pc.denoise(noisy).mean((1, 2)) == pytest.approx(noisy.mean((1, 2)), rel=0.025)


@pytest.mark.parametrize("darkness", [0, 0.001])
def test_a_blank_frame_stays_blank(darkness):
    light = still_movie(11, 50)
    light[5] = darkness
    assert abs(pc.denoise(counted(light))[5]).mean() < 0.05


def test_region_means_survive_a_known_gain_and_offset():
    light = np.broadcast_to(np.repeat([1, 8, 60], 48), (10, 64, 144))
    noisy = filmed(light, gain=3.5, offset=400)
    raw, clean = (
        (x.reshape(10, 64, 3, 48)[..., 6:-6] - 400.0).mean((0, 1, 3))
        for x in (noisy, pc.denoise(noisy, noise=pc.NoiseModel(3.5, 400, 1.6)))
    )
    assert clean == pytest.approx(raw, rel=0.02)


def test_a_shallow_ramp_stays_smooth():
    light = np.broadcast_to(np.linspace(1000, 1030, 256), (8, 128, 256))
    profile = pc.denoise(filmed(light, gain=1))[4].mean(0)
    assert abs(profile - 100 - light[0, 0]).max() < 2.5
    assert abs(np.diff(profile)).max() < 0.6


def test_no_membranes_appear_in_empty_background():
    rows, columns = np.indices((128, 192)) * 0.3
    comb = (
        sum(
            np.cos(rows * np.sin(angle) + columns * np.cos(angle))
            for angle in np.arange(3) * np.pi / 3
        )
        < -0.8
    )
    light = 5 + 20 * ndimage.gaussian_filter(1.0 * comb, 1) * (np.arange(192) < 96)
    assert pc.denoise(counted(np.repeat(light[None], 12, 0)))[6, :, 112:].std() < 0.06 * 5**0.5


def test_no_checkerboard_and_a_bead_keeps_its_width():
    bead = spot((96, 96), (48, 48), 1.5)
    clean = pc.denoise(counted(5 + 300 * bead)) - 5
    near, offsets = clean[42:55, 42:55].sum(0), np.arange(-6, 7)
    assert np.sqrt(np.average(offsets**2, weights=near)) == pytest.approx(1.5, rel=0.05)
    flats = pc.denoise(counted(np.full((24, 96, 96), 5)), axes="QYX")
    tapered = (flats - 5) * np.outer(
        np.hanning(96), np.hanning(96)
    )  # or the edges would leak along the axes
    power = (abs(np.fft.fft2(tapered)) ** 2).mean(0)
    for at in ((48, 48), (48, 0), (0, 48)):
        assert power[at] < 3 * np.roll(power, np.subtract(4, at), (0, 1))[:9, :9].mean()


@pytest.mark.slow
def test_two_halves_match_the_whole_away_from_the_cut():
    noisy = filmed(still_movie(160, 5, (48, 48)))
    halves, whole = (
        np.concatenate([pc.denoise(noisy[:80]), pc.denoise(noisy[80:])]),
        pc.denoise(noisy),
    )
    assert rms((halves - whole)[np.r_[:48, 112:160]]) < 0.02 * rms(noisy - whole)


@pytest.mark.slow
def test_a_retrained_model_works_at_a_tenth_of_the_light():
    def smeared(light):
        return [ndimage.uniform_filter(x, (1, 2, 2)) for x in (light, counted(light).astype("f4"))]

    light = 20 + 60.0 * (blobs((160, 160), sigma=2) > 0.3)[None].repeat(8, 0)
    model = pc.retrain(smeared(light)[1], steps=50, count=600)
    truth, dim = smeared(light / 10)
    assert model.card["retraining"]["improved"]
    assert rms(pc.denoise(dim, model=model) - truth) < rms(pc.denoise(dim) - truth)


@pytest.mark.slow
def test_row_offsets_shrink_after_retraining():
    light = still_movie(6, 20, (256, 192))
    noisy = counted(light) + rng(1).normal(0, 2, (6, 256, 1))
    model = pc.retrain(noisy, steps=100, count=600)
    before, after = (pc.denoise(noisy, model=m) - light for m in ("trdpd", model))
    assert rms(after.mean(2)) < 0.98 * rms(before.mean(2)) < 0.25 * 2
    assert rms(after) < 0.97 * rms(before)
    # The refit takes some stripes for events and gives them back, and retraining leaves it alone.
    estimator = model.estimator.copy()
    estimator.refit = None
    assert rms(pc.denoise(noisy, model=pc.Model(estimator, "no refit")) - light) < 0.465


@pytest.mark.slow
def test_retraining_helps_on_registered_frames():
    light = 20 + 60.0 * (blobs((160, 160), sigma=2) > 0.3)[None].repeat(8, 0)
    truth, noisy = (
        ndimage.shift(x, (0, 0.5, 0.4), order=1, mode="mirror")
        for x in (light, counted(light).astype("f4"))
    )
    model = pc.retrain(noisy, steps=60, count=600)
    assert decibels(pc.denoise(noisy) - truth, pc.denoise(noisy, model=model) - truth) > 0.2
