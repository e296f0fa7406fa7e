import subprocess
import sys

import numpy as np
import pytest
import torch
from simulation import blobs, boxed, counted, decibels, filmed, rng, spot, still_movie

import photoncraft as pc
from photoncraft import samples
from photoncraft.motion.matching import Search, craft, nearest
from photoncraft.training.patchcraft.sampler import PairSampler
from photoncraft.training.patchcraft.scores import automatic_cut, covariance, histogram_peak


@pytest.mark.parametrize(
    ("channels", "neighbours", "level"), [(1, 1, 0), (3, 1, 0), (1, 3, 0), (1, 1, 60_000)]
)
def test_matching_equals_brute_force(channels, neighbours, level):
    frames, corners = (
        level + rng().normal(size=(4, channels, 30, 30)).astype("f4"),
        rng(1).integers(4, 19, (20, 2)),
    )
    own, *others = torch.from_numpy(frames)
    found = nearest(
        own,
        torch.stack(others),
        torch.from_numpy(corners),
        Search(7, 9, neighbours=neighbours),
        rng(),
    )
    ranks = []
    for (y, x), frame, (dy, dx) in zip(
        corners, found.frame.tolist(), found.shift.tolist(), strict=True
    ):
        costs = {
            (k, i - 4, j - 4): (
                (
                    frames[k + 1, :, y + i - 4 :, x + j - 4 :][:, :7, :7]
                    - frames[0, :, y : y + 7, x : x + 7]
                )
                ** 2
            ).sum()
            for k, i, j in np.ndindex(3, 9, 9)
        }
        ranks.append(sorted(costs, key=costs.get).index((frame, dy, dx)))
    assert set(ranks) == set(range(neighbours))


def test_targets_follow_motion_and_mirror_at_the_edges():
    scene, corners = (
        torch.from_numpy(rng().normal(size=(1, 70, 70))).float(),
        np.array([[20, 23], [25, 20]]),
    )
    targets, _ = craft(
        torch.stack([scene, scene.roll((3, -2), (1, 2))]), corners, 24, Search(9, 11), rng()
    )
    assert all(
        torch.equal(target, scene[:, y : y + 24, x : x + 24])
        for target, (y, x) in zip(targets, corners, strict=True)
    )
    assert torch.equal(
        craft(torch.stack([scene, scene]), np.array([[0, 0]]), 70, Search(9, 5), rng())[0][0], scene
    )


def test_targets_and_rings_come_from_different_frames_and_never_the_input():
    marked = np.arange(20)[:, None, None] + rng().normal(0, 1e-3, (20, 32, 32)) + 10
    pairs = pc.craft_pairs(marked, axes="TYX", noise=pc.NoiseModel(gain=1), count=60)
    assert set(np.unique((pairs.targets - pairs.inputs).round())) <= {-5, -3, -1, 1, 3, 5}
    burst = next(crafter.burst for crafter in pairs.crafters if crafter.burst.time == 9)
    assert (burst.rings.means[0, :4].mean((1, 2)) - 19).round().tolist() == [-2, 2, -4, 4]


def test_the_score_is_the_papers_covariance():
    noisy, target = rng().normal(5, 1, (2, 1, 1, 8, 8))
    expected = np.cov(noisy.ravel(), (target - noisy).ravel(), bias=True)[0, 1]
    assert covariance(torch.from_numpy(noisy), torch.from_numpy(target)).item() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("tail", "share"), [("none", 0), ("long", 0.3), ("huge", 0.7), ("second mode", 0.6)]
)
def test_the_cut_brings_the_mean_to_the_peak(tail, share, seed):
    random = rng(seed)
    is_bad = random.random(2000) < share
    scores = random.normal(-1, 0.05, 2000) - is_bad * (
        1.5 if tail == "second mode" else 0.2 + 3 * random.exponential(size=2000)
    )
    peak = histogram_peak(scores)
    kept = scores >= automatic_cut(scores, peak)
    assert peak == pytest.approx(-1, abs=0.02)
    assert kept[~is_bad].mean() > 0.8
    assert kept[is_bad].sum() <= 0.1 * kept.sum()
    assert kept.all() or scores[kept].mean() >= peak > np.sort(scores)[-kept.sum() - 1 :].mean()


def test_identical_scores_are_all_kept():
    scores = np.full(50, -1.0)
    assert automatic_cut(scores, histogram_peak(scores)) == -1


def test_real_photon_counts_keep_their_bright_crops_and_their_brightness(data):
    pairs = pc.craft_pairs(pc.read(data / "timelapse" / "photon_counting_1.tif"))
    kept, brightness = pairs.scores >= pairs.s_min, pairs.inputs.mean((1, 2))
    assert kept[brightness > np.quantile(brightness, 0.75)].mean() > 0.7
    assert pairs.targets[kept].mean() == pytest.approx(pairs.inputs[kept].mean(), rel=0.01)
    assert pairs.peak == pytest.approx(-1, abs=0.05)


def test_the_literal_recipe_darkens_photon_counts_and_the_default_does_not():
    noisy = counted(still_movie(8, 5))
    ours, literal = (
        pc.craft_pairs(noisy, recipe=recipe, count=40) for recipe in ("photons", "paper")
    )
    assert ours.targets.mean() == pytest.approx(ours.inputs.mean(), rel=0.015)
    assert literal.targets.mean() < 0.95 * literal.inputs.mean()
    assert (literal.inputs.shape, literal.settings["box"]) == ((40, 50, 50), 75)


def test_patch_and_box_follow_the_noise_and_the_motion():
    scene = 60 * blobs((128, 128), sigma=3)
    still, moving = (np.array([np.roll(scene, speed * t, 1) for t in range(8)]) for speed in (0, 9))
    calm, busy = (
        pc.craft_pairs(x, axes="TYX", count=40).settings for x in (counted(still), boxed(moving))
    )
    assert (calm["patch"], calm["box"]) == (21, 11)
    assert busy["patch"] > 25
    assert busy["box"] > 19


def test_several_stacks_and_planes_feed_one_model():
    volume = np.stack([counted(still_movie(4, seed=z), z) for z in range(3)], 1)
    pairs = pc.craft_pairs(
        [volume, filmed(still_movie(4, shape=(80, 70)))], axes=["TZYX", "TYX"], count=100
    )
    assert len({crafter.burst.source.movie for crafter in pairs.crafters}) == 4
    assert pairs.inputs.shape == (100, 64, 64)


def test_held_out_pixels_are_the_same_in_every_crop_and_never_enter_the_loss():
    pairs = pc.craft_pairs(counted(still_movie(4, shape=(128, 150))), axes="TYX", count=200)
    supply, whole = (
        PairSampler(pairs, pairs.s_min, with_rings=True, random=rng()),
        np.full((128, 150), np.nan),
    )
    for burst, at in pairs.members:
        corner = pairs.crops[burst].corners[at]
        mask, seen = (
            pairs.crafters[burst].holdout.mask(corner),
            whole[corner[0] :, corner[1] :][:64, :64],
        )
        assert not (abs(seen - mask) > 0).any()
        seen[:] = mask
    assert np.nanmean(whole) == pytest.approx(1 / 7, abs=0.04)
    batch = supply.draw(8)
    assert batch.held_out.any()
    assert ((batch.weights(supply.usual_variance) == 0) == (batch.held_out == 1)).all()


def test_fresh_pairs_keep_coming_through_the_same_cut():
    pairs = pc.craft_pairs(counted(still_movie(4)), axes="TYX", count=100)
    supply = PairSampler(
        pairs, s_min := float(np.median(pairs.scores)), with_rings=True, random=rng()
    )
    for _ in range(80):
        supply.draw(8)
    assert sum(new is not old for new, old in zip(supply.crops, pairs.crops, strict=True)) > 2
    assert all(supply.crops[burst].scores[at] >= s_min for burst, at in supply.training)


@pytest.mark.parametrize("frames", [2, 3, 25])
def test_short_movies_retrain(frames):
    assert (
        pc.retrain(counted(still_movie(frames, shape=(65, 67))), steps=2, count=50).card[
            "retraining"
        ]["settings"]["steps"]
        == 2
    )


def test_refusals_name_the_cause():
    noisy = counted(still_movie(6))
    for array, options, cause in (
        (noisy[0], {}, "at least two frames"),
        (noisy[:, :9], {"axes": "TYX"}, "16 pixels"),
        (np.zeros((6, 32, 32)), {}, "not blank"),
        (noisy, {"s_min": 5, "count": 50}, "keeps only 0 of 50"),
        (noisy, {"steps": 0}, "steps"),
        (noisy, {"count": 10**9}, "count"),
        (noisy, {"recipe": "other"}, "recipe"),
        (pc.craft_pairs(noisy, model="unet", count=50), {}, "another kind of model"),
    ):
        with pytest.raises(ValueError, match=cause):
            pc.retrain(array, **options)


def test_steps_are_repeatable_and_the_start_is_untouched(boxed_movie):
    start = pc.load_model("trdpd")
    first, again, other = (
        pc.retrain(boxed_movie[1], model=start, steps=20, count=200, seed=seed)
        for seed in (0, 0, 1)
    )
    assert first.weights_hash == again.weights_hash != other.weights_hash
    assert start.weights_hash == pc.load_model("trdpd").weights_hash


def test_the_verdict_agrees_with_a_true_gain(boxed_movie, retrained):
    clean, noisy = boxed_movie
    gain = decibels(pc.denoise(noisy) - clean, pc.denoise(noisy, model=retrained) - clean)
    assert "helped" in retrained.verdict
    assert gain > 1
    assert retrained.card["retraining"]["gain_db"] == pytest.approx(gain, rel=0.5)


def test_the_smeared_sample_has_a_tail_and_retraining_helps_it():
    noisy, truth = (
        samples.smeared_scan().data,
        samples.GAIN * samples.smeared_scan_light() + samples.OFFSET,
    )
    pairs = pc.craft_pairs(noisy, count=1000)
    assert pairs.peak == pytest.approx(-1, abs=0.15)
    assert (pairs.scores < pairs.s_min).mean() > 0.03
    assert (
        decibels(
            pc.denoise(noisy) - truth, pc.denoise(noisy, model=pc.retrain(pairs, steps=50)) - truth
        )
        > 0.4
    )


def test_a_retrained_model_keeps_brief_events(boxed_movie, retrained):
    noisy, event = boxed_movie[1].copy(), 50 * spot((96, 96), (40, 40), 2)
    plain = pc.denoise(noisy, model=retrained)
    noisy[4] += event
    kept = ((pc.denoise(noisy, model=retrained) - plain) * event).sum((1, 2)) / (event**2).sum()
    assert kept[4] > 0.85
    assert abs(np.delete(kept, 4)).max() < 0.08


@pytest.mark.parametrize("scene", ["still", "flickering detail"])
def test_where_nothing_is_gained_the_starting_model_is_kept(scene):
    light = still_movie(12, 30)
    if scene != "still":  # no target holds it, so targets alone would praise erasing it
        light = light * (0.75 + 0.6 * np.array([blobs(seed=t, sigma=1.5) for t in range(12)]))
    model = pc.retrain(counted(light), axes="TYX", steps=30, count=400)
    assert "keep the starting model" in model.verdict
    assert model.weights_hash == pc.load_model("trdpd").weights_hash


def test_colour_networks_retrain_on_noise_shared_between_colours():
    light = 100 + 60 * np.stack([blobs(seed=seed) for seed in range(3)], -1)[None].repeat(5, 0)
    noisy = light + boxed(np.zeros((5, 96, 96)), sigma=8)[..., None]
    model = pc.retrain(noisy, model="unet-rgb", steps=20, count=100)
    assert (
        decibels(
            pc.denoise(noisy, model="unet-rgb") - light, pc.denoise(noisy, model=model) - light
        )
        > 1
    )


def test_training_does_not_import_triton():
    """Its LLVM crashes a process in which Mesa has loaded another."""
    script = (
        "import sys, numpy, photoncraft; noisy = numpy.random.default_rng(0).poisson(5, (6, 32, 32));"
        "photoncraft.retrain(noisy, steps=1, count=40, device='cpu'); assert 'triton' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
