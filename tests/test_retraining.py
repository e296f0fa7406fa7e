"""Retraining, and whether its verdict is true."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from simulation import blobs, boxed, counted, decibels, rng, spot, still_movie

import photoncraft as pc
from photoncraft import samples
from photoncraft.devices import Device
from photoncraft.progress import finish
from photoncraft.training.patchcraft import retraining
from photoncraft.training.patchcraft.settings import RetrainSettings
from photoncraft.training.patchcraft.validation import Measurement
from photoncraft.training.patchcraft.verdict import Criteria

pytestmark = pytest.mark.filterwarnings("ignore::photoncraft.GuessedAxesWarning")


def true_gain(noisy, truth, model, start="trdpd"):
    before = pc.denoise(noisy, model=start) - truth
    return decibels(before, pc.denoise(noisy, model=model) - truth)


@pytest.fixture(scope="module")
def small_pairs():
    return pc.craft_pairs(counted(still_movie(6, shape=(32, 32))), count=50)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 0}, "steps"),
        ({"steps": 2.5}, "steps"),
        ({"seconds": float("nan")}, "seconds"),
        ({"seconds": 5, "steps": 5}, "only one"),
        ({"count": 10**9}, "count"),
        ({"recipe": "other"}, "recipe"),
        ({"s_min": "low"}, "s_min"),
        ({"device": "abacus"}, "device"),
        ({"axes": ["TYX", 3]}, "Axes"),
        ({"noise": 2.0}, "NoiseModel"),
    ],
)
def test_settings_are_checked_before_any_work(options, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.retrain(None, **options)


@pytest.mark.slow
def test_refusals_name_the_cause(small_pairs):
    noisy = counted(still_movie(6, shape=(32, 32)))
    for array, options, cause in (
        ([], {}, "no stack"),
        (noisy[0], {}, "at least two frames"),
        (noisy[:, :9], {"axes": "TYX"}, "16 pixels"),
        ([noisy], {"axes": ["TYX", "TYX"]}, "2 sets of axes"),
        (np.zeros((6, 32, 32)), {}, "not blank"),
        (small_pairs, {"s_min": 5}, "keeps only 0 of 50"),
        (small_pairs, {"axes": "TYX"}, "axes can have no effect"),
        (small_pairs, {"count": 2000}, "count can have no effect"),
        (pc.craft_pairs(noisy, model="unet", count=50), {}, "another kind of model"),
    ):
        with pytest.raises(pc.InputError, match=cause):
            pc.retrain(array, **options)


@pytest.mark.slow
def test_pairs_go_to_the_device_that_is_asked_for(small_pairs, monkeypatch):
    """torch's meta device stands in for a GPU. It holds no values, so the run ends there."""
    seen = []

    def spy(sampler, estimator, guards_events):
        batch = sampler.draw(2)
        seen.extend([batch.inputs, batch.rings.means, *estimator.parameters()])
        raise InterruptedError

    monkeypatch.setattr(retraining, "choose_device", lambda name: Device(torch.device("meta")))
    monkeypatch.setattr(retraining, "Selection", spy)
    with pytest.raises(InterruptedError):
        pc.retrain(small_pairs, device="cuda")
    assert {tensor.device.type for tensor in seen} == {"meta"}


def verdict_on(gain, is_correlated=True, **changes):
    """On a candidate that is truly `gain` dB better than a start whose error is 1."""
    crops = np.ones(20)
    start = Measurement(crops, crops, 1, 1, 1, 0.9, 0.8, None)
    error = 10 ** (-gain / 10)
    candidate = Measurement(error * crops, error * crops, error, error, 1, 0.9, 0.8, None)
    return Criteria(start, is_correlated, True).verdict(candidate._replace(**changes))


@pytest.mark.parametrize(
    ("options", "is_rising", "kept", "words"),
    [
        ({"gain": 2}, False, 1, "fell by about 2.0 dB"),
        ({"gain": 2}, True, 1, "train longer"),
        ({"gain": 2, "brightness": 1.05}, False, 1, "2.0 dB but changed the brightness"),
        ({"gain": 2, "flash_kept": 0.5}, False, 1, "weakened brief events"),
        ({"gain": 2, "is_correlated": False, "rise_kept": 0.75}, False, 1, "weakened faint events"),
        ({"gain": 2, "sure": np.ones(20)}, False, 1, "no clear gain"),
        ({"gain": 2, "sure": np.full(20, np.nan)}, False, 1, "no clear gain"),
        ({"gain": 0.6, "is_correlated": False}, False, 1, "The noise is uncorrelated"),
        ({"gain": 0.2}, True, 1, "train longer"),
        ({"gain": 0.2}, False, 0.3, "larger search box"),
    ],
)
def test_a_verdict_gives_its_figure_its_reason_and_what_to_try(options, is_rising, kept, words):
    verdict = verdict_on(**options)
    sentence = verdict.sentence("trdpd", is_rising, kept)
    assert words in sentence
    assert verdict.is_better == (options == {"gain": 2})
    assert verdict.is_better != ("keep the starting model" in sentence)


@pytest.mark.slow
@pytest.mark.parametrize("frames", [2, 3, 25])
def test_short_movies_of_odd_size_learn_their_noise(frames):
    clean = np.repeat(100 + 15.0 * (blobs((97, 99), sigma=2) > 0.3)[None], frames, 0)
    noisy = pc.Stack(boxed(clean), "TYX")
    model = pc.retrain(noisy, steps=20, count=200)
    assert model.card["retraining"]["gain_db"] > 0.3 or frames == 2
    # Two small frames hold too few held-out pixels for a gain to be beyond chance.
    assert true_gain(noisy, clean, model) >= (0.3 if frames > 2 else 0)


@pytest.mark.slow
def test_the_papers_recipe_learns_correlated_noise(boxed_movie):
    clean, noisy = boxed_movie
    model = pc.retrain(noisy, model="unet", recipe="paper", steps=10, count=100, box=11)
    assert model.card["retraining"]["settings"]["recipe"] == "paper"
    assert true_gain(noisy, clean, model, start="unet") > 0.5


@pytest.mark.slow
def test_steps_are_repeatable_and_the_start_is_untouched(boxed_movie):
    start = pc.load_model("trdpd")
    first, again, other = (
        pc.retrain(boxed_movie[1], model=start, steps=8, count=200, seed=seed) for seed in (0, 0, 1)
    )
    assert first.weights_hash == again.weights_hash != other.weights_hash
    assert start.weights_hash == pc.load_model("trdpd").weights_hash


@pytest.mark.slow
def test_a_rising_curve_is_told_and_training_goes_on_from_there(boxed_movie):
    clean, noisy = boxed_movie
    run = retraining.Retraining(pc.craft_pairs(noisy, count=200), RetrainSettings(steps=10))
    first = finish(run.run())
    second = finish(run.run())
    assert first.card["retraining"]["rising"]
    assert [step for step, _ in second.card["retraining"]["curve"]] == [0, 10, 20]
    assert second.card["retraining"]["gain_db"] > first.card["retraining"]["gain_db"]
    assert true_gain(noisy, clean, second, start=first) > 0


@pytest.mark.slow
def test_the_verdict_agrees_with_a_true_gain(boxed_movie, retrained):
    clean, noisy = boxed_movie
    gain = true_gain(noisy, clean, retrained)
    assert "helped" in retrained.verdict
    assert gain > 1
    assert retrained.card["retraining"]["gain_db"] == pytest.approx(gain, abs=0.5)


@pytest.mark.slow
def test_the_smeared_sample_has_a_tail_and_retraining_helps_it():
    noisy = samples.smeared_scan().data
    truth = samples.GAIN * samples.smeared_scan_light() + samples.OFFSET
    pairs = pc.craft_pairs(noisy, count=500)
    assert pairs.peak == pytest.approx(-1, abs=0.15)
    assert (pairs.scores < pairs.s_min).mean() > 0.03
    assert true_gain(noisy, truth, pc.retrain(pairs, steps=60)) > 0.8


@pytest.mark.slow
def test_a_retrained_model_keeps_brief_events(boxed_movie, retrained):
    noisy = boxed_movie[1].copy()
    event = 50 * spot((96, 96), (40, 40), 2)
    plain = pc.denoise(noisy, model=retrained)
    noisy[4] += event
    kept = ((pc.denoise(noisy, model=retrained) - plain) * event).sum((1, 2)) / (event**2).sum()
    assert kept[4] > 0.85
    assert abs(np.delete(kept, 4)).max() < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["still", "flickering detail"])
def test_where_nothing_is_gained_the_starting_model_is_kept(scene):
    light = still_movie(12, 30)
    if scene != "still":  # no target holds it, so targets alone would praise erasing it
        light *= 0.75 + 0.6 * np.array([blobs(seed=time, sigma=1.5) for time in range(12)])
    model = pc.retrain(counted(light), axes="TYX", steps=30, count=400)
    assert "keep the starting model" in model.verdict
    assert model.weights_hash == pc.load_model("trdpd").weights_hash


@pytest.mark.slow
def test_interference_is_not_learned_as_scene():
    """Matching would lock on to a grating, and both measures would praise keeping it."""
    light = still_movie(12, 8, (128, 128))
    rows, columns = np.indices(light.shape[1:])
    phases = rng().uniform(0, 7, (12, 1, 1))
    noisy = counted(light) + 1.5 * np.sin(0.5 * columns + 0.23 * rows + phases)
    model = pc.retrain(noisy, axes="TYX", steps=15, count=200)
    card = model.card["retraining"]
    stated = card["gain_db"] if card["improved"] else 0
    assert true_gain(noisy, light, model) == pytest.approx(stated, abs=0.3)


@pytest.mark.slow
def test_colour_networks_retrain_on_noise_shared_between_colours():
    light = 100 + 60 * np.stack([blobs(seed=seed) for seed in range(3)], -1)[None].repeat(5, 0)
    noisy = light + boxed(np.zeros((5, 96, 96)), sigma=8)[..., None]
    model = pc.retrain(noisy, model="unet-rgb", steps=20, count=100)
    assert true_gain(noisy, light, model, start="unet-rgb") > 1


@pytest.mark.slow
def test_settings_load_no_torch_and_training_no_triton():
    """Triton's LLVM crashes a process in which Mesa has loaded another."""
    script = """
import sys, numpy, photoncraft
import photoncraft.training.patchcraft.settings
assert "torch" not in sys.modules
noisy = numpy.random.default_rng(0).poisson(5, (6, 32, 32))
photoncraft.retrain(noisy, axes="TYX", steps=1, count=40, device="cpu")
assert "triton" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
