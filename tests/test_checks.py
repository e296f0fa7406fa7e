import csv
from dataclasses import replace

import numpy as np
import pytest
from simulation import blobs, boxed, counted, filmed, rms, rng, spot, still_movie

import photoncraft as pc
from photoncraft.checks.maps import frame_maps
from photoncraft.checks.report import methods_paragraph
from photoncraft.checks.residual import flags, removed
from photoncraft.checks.summary import summarise
from photoncraft.checks.traces import computed, stored, trace
from photoncraft.progress import finish

CAMERA = pc.NoiseModel(2, 100, 1.6)


def summary_of(noisy, **options):
    denoiser = pc.Denoiser(noisy, axes="TYX", **options)
    return finish(summarise(denoiser, next(denoiser.movies())))


@pytest.mark.parametrize("peak", [0.1, 5, 500])
def test_the_truth_leaves_unit_grain_and_no_flags(peak):
    light = peak * blobs((256, 256))
    for noisy, noise in (
        (counted(light), pc.NoiseModel(gain=1)),
        (boxed(light), pc.calibrate(boxed(light[None].repeat(6, 0)))),
    ):
        assert removed(noisy, light, noise)[light > 0.3 * peak].std() == pytest.approx(1, abs=0.15)
        assert flags(noisy, light, noise) == []


def test_flags_fire_where_a_run_is_too_strong_and_stay_quiet_on_a_good_one():
    light = still_movie(16, 10)
    light[9] += 25 * spot((96, 96), (30, 60))
    noisy = filmed(light)
    assert summary_of(noisy).flagged == []
    too_strong = summary_of(noisy, strength=30)
    assert any(
        abs(flag.row - 30) + abs(flag.column - 60) < 4 and flag.score > 0
        for flag in too_strong.flags[9]
    )
    assert "More than noise" in too_strong.flag_sentence


def test_frames_pooled_is_high_where_still_and_low_at_an_event():
    light = np.full((21, 64, 64), 5.0)
    light[10] += 60 * spot((64, 64), (20, 20), 3)
    pooled = frame_maps(pc.Denoiser(counted(light)), (10, 0, 0))["pooled"][0]
    assert pooled[20, 20] < 1.5
    assert 18 < np.median(pooled) <= 21.01


@pytest.mark.parametrize("frames", [1, 16])
def test_the_summarys_figures_agree_with_the_truth(frames):
    light, middle = still_movie(frames, 10, (144, 144)), frames // 2
    takes = [filmed(light, seed) for seed in (1, 2)]
    results = [pc.denoise(take, axes="TYX", noise=CAMERA) for take in takes]
    summary = summary_of(takes[0], noise=CAMERA)
    reduction = rms(takes[0][middle] - 1.0 * takes[1][middle]) / rms(
        results[0][middle] - results[1][middle]
    )
    assert summary.noise_reduction == pytest.approx(reduction, rel=0.25)
    assert (
        abs((results[0].mean() - 100) / (takes[0].mean() - 100) - 1)
        < summary.brightness_error + 1e-3
        < 0.05
    )
    places = rng(5).permutation(list(np.ndindex(5, 5)))[:20] * 28 + 14
    spots = sum(spot(light.shape[1:], place) for place in places)
    for factor, survives in ((0.5, False), (2, True)):
        lit, height = light.copy(), factor * summary.faintest_spot
        lit[middle] += spots * height / 2
        kept = (pc.denoise(filmed(lit, 3), axes="TYX", noise=CAMERA) - 2 * light - 100)[middle][
            *places.T
        ].mean() / height
        assert (kept > 0.5) == survives


def test_a_brightness_change_is_reported():
    noisy = counted(0.3 * blobs((128, 128))[None])
    error = abs(pc.denoise(noisy[0], model="trdpd-5x5-peak40").mean() / noisy.mean() - 1)
    assert summary_of(noisy, model="trdpd-5x5-peak40").brightness_error >= error > 0.02


def test_traces_and_their_csv(tmp_path):
    noisy = filmed(still_movie(6)).astype("f4")
    noisy[2, 10, 10] = np.nan
    denoiser = pc.Denoiser(pc.Stack(noisy, "TYX", {"T": 0.5}, {"T": "s"}))
    movie, clean, regions = (
        next(denoiser.movies()),
        pc.denoise(noisy),
        {'=A1, "cell"': (np.array([10, 11]), np.array([10, 40]))},
    )
    for source in (computed(denoiser, movie), stored(clean, movie)):
        traces = finish(trace(movie, source, regions))
        assert traces.denoised[:, 0] == pytest.approx(
            np.nanmean(clean[:, [10, 11], [10, 40]], 1), abs=1e-2
        )
    traces.save(tmp_path / "traces.csv")
    headings, *rows = csv.reader((tmp_path / "traces.csv").read_text("utf-8-sig").splitlines())
    assert headings == ["frame", "time (s)", 'raw =A1, "cell"', 'denoised =A1, "cell"']
    assert list(map(float, rows[2][:3])) == [2, 1, noisy[2, 11, 40]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"curve": [(0, 0.0), (15, 2.0), (40, 1.5)], "gain_db": 2.0},
            "weights after 15 of 40 steps",
        ),
        ({"improved": False}, "was retrained on noisy data."),
    ],
)
def test_the_methods_paragraph_describes_the_weights_that_were_kept(
    retrained, boxed_movie, changes, words
):
    model = replace(retrained, card={"retraining": retrained.card["retraining"] | changes})
    assert words in methods_paragraph(pc.Denoiser(boxed_movie[1], model=model))
