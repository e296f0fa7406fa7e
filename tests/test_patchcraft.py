"""Making patch-craft pairs, scoring them and drawing batches of them."""

import numpy as np
import pytest
import torch
from simulation import blobs, boxed, counted, filmed, rng, spot, still_movie

import photoncraft as pc
from photoncraft.motion.matching import Search, craft, nearest
from photoncraft.training.patchcraft.sampler import PairSampler
from photoncraft.training.patchcraft.scores import automatic_cut, covariance, histogram_peak

PHOTON_COUNTER = pc.NoiseModel(gain=1)


@pytest.mark.parametrize(
    ("channels", "neighbours", "level"), [(1, 1, 0), (3, 1, 0), (1, 3, 0), (1, 1, 60_000)]
)
def test_matching_equals_brute_force(channels, neighbours, level):
    frames = level + rng().normal(size=(4, channels, 30, 30)).astype("f4")
    corners = rng(1).integers(4, 19, (20, 2))
    tensors = torch.from_numpy(frames)
    search = Search(7, 9, neighbours=neighbours)
    found = nearest(tensors[0], tensors[1:], torch.from_numpy(corners), search, rng())
    ranks = []
    for (y, x), frame, shift in zip(corners, found.frame, found.shift, strict=True):
        sought = frames[0, :, y : y + 7, x : x + 7]
        costs = {}
        for other, row, column in np.ndindex(3, 9, 9):
            patch = frames[other + 1, :, y + row - 4 :, x + column - 4 :][:, :7, :7]
            costs[other, row - 4, column - 4] = ((patch - sought) ** 2).sum()
        ranks.append(sorted(costs, key=costs.get).index((int(frame), *shift.tolist())))
    assert set(ranks) == set(range(neighbours))


def test_targets_follow_motion_and_mirror_at_the_edges():
    scene = torch.from_numpy(rng().normal(size=(1, 70, 70))).float()
    corners = np.array([[20, 23], [25, 20]])
    moving = torch.stack([scene, scene.roll((3, -2), (1, 2))])
    targets, _ = craft(moving, corners, 24, Search(9, 11), rng())
    for target, (y, x) in zip(targets, corners, strict=True):
        assert torch.equal(target, scene[:, y : y + 24, x : x + 24])
    whole, _ = craft(torch.stack([scene, scene]), np.array([[0, 0]]), 70, Search(9, 5), rng())
    assert torch.equal(whole[0], scene)


@pytest.mark.slow
def test_targets_and_rings_come_from_different_frames_and_never_the_input():
    marked = np.arange(20)[:, None, None] + rng().normal(0, 1e-3, (20, 32, 32)) + 10
    pairs = pc.craft_pairs(marked, axes="TYX", noise=PHOTON_COUNTER, count=60)
    assert set(np.unique((pairs.targets - pairs.inputs).round())) <= {-5, -3, -1, 1, 3, 5}
    burst = next(crafter.burst for crafter in pairs.crafters if crafter.burst.time == 9)
    assert (burst.rings.means[0, :4].mean((1, 2)) - 19).round().tolist() == [-2, 2, -4, 4]


def test_the_score_is_the_papers_covariance():
    noisy, target = rng().normal(5, 1, (2, 1, 1, 8, 8))
    expected = np.cov(noisy.ravel(), (target - noisy).ravel(), bias=True)[0, 1]
    score = covariance(torch.from_numpy(noisy), torch.from_numpy(target))
    assert score.item() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("tail", "share"), [("none", 0), ("long", 0.3), ("huge", 0.7), ("second mode", 0.6)]
)
def test_the_cut_brings_the_mean_to_the_peak(tail, share, seed):
    random = rng(seed)
    is_bad = random.random(2000) < share
    scores = random.normal(-1, 0.05, 2000)
    scores -= is_bad * (1.5 if tail == "second mode" else 0.2 + 3 * random.exponential(size=2000))
    peak = histogram_peak(scores)
    kept = scores >= automatic_cut(scores, peak)
    assert peak == pytest.approx(-1, abs=0.02)
    assert kept[~is_bad].mean() > 0.8
    assert kept[is_bad].sum() <= 0.1 * kept.sum()
    assert kept.all() or scores[kept].mean() >= peak > np.sort(scores)[-kept.sum() - 1 :].mean()


def test_identical_scores_are_all_kept():
    scores = np.full(50, -1.0)
    assert automatic_cut(scores, histogram_peak(scores)) == -1


@pytest.mark.slow
def test_real_photon_counts_keep_their_bright_crops_and_their_brightness(data):
    pairs = pc.craft_pairs(pc.read(data / "timelapse" / "photon_counting_1.tif"), axes="TYX")
    kept = pairs.scores >= pairs.s_min
    brightness = pairs.inputs.mean((1, 2))
    assert kept[brightness > np.quantile(brightness, 0.75)].mean() > 0.7
    assert pairs.targets[kept].mean() == pytest.approx(pairs.inputs[kept].mean(), rel=0.01)
    assert pairs.peak == pytest.approx(-1, abs=0.05)


@pytest.mark.slow
def test_the_literal_recipe_darkens_photon_counts_and_the_default_does_not():
    noisy = counted(still_movie(8, 5))
    ours = pc.craft_pairs(noisy, axes="TYX", count=40)
    literal = pc.craft_pairs(noisy, axes="TYX", recipe="paper", count=40)
    assert ours.targets.mean() == pytest.approx(ours.inputs.mean(), rel=0.015)
    assert literal.targets.mean() < 0.95 * literal.inputs.mean()
    assert literal.inputs.shape == (40, 50, 50)
    assert literal.settings["box"] == 75


@pytest.mark.slow
def test_patch_and_box_follow_the_noise_and_the_motion():
    scene = 60 * blobs((128, 128), sigma=3)
    still = np.repeat(scene[None], 8, 0)
    # Lanes that run against each other are more than alignment can follow.
    is_odd_lane = np.arange(128)[:, None] // 32 % 2
    leftward, rightward = (
        np.array([np.roll(scene, speed * time, 1) for time in range(8)]) for speed in (-9, 9)
    )
    moving = np.where(is_odd_lane, leftward, rightward)
    calm = pc.craft_pairs(counted(still), axes="TYX", count=40).settings
    busy = pc.craft_pairs(boxed(moving), axes="TYX", count=40).settings
    assert (calm["patch"], calm["box"]) == (21, 11)
    assert busy["patch"] > 25
    assert busy["box"] > 19


@pytest.mark.slow
def test_a_moving_samples_rings_are_cut_and_flipped_with_their_counts():
    scene = 30 * blobs((72, 72), sigma=2)
    moving = counted(np.array([np.roll(scene, 2 * time, 1) for time in range(8)]))
    still = counted(still_movie(4, shape=(72, 72)))
    pairs = pc.craft_pairs([moving, still], axes="TYX", noise=PHOTON_COUNTER, count=60)
    batch = PairSampler(pairs, -np.inf, with_rings=True, random=rng()).draw(16)
    counts = batch.rings.counts
    assert counts.shape == batch.rings.means.shape
    assert (counts.amin((2, 3)) < counts.amax((2, 3))).any()
    assert torch.equal(batch.flipped([3]).rings.counts, counts.flip(3))


@pytest.mark.slow
def test_several_stacks_and_planes_feed_one_model():
    volume = np.stack([counted(still_movie(4, seed=z), z) for z in range(3)], 1)
    movie = filmed(still_movie(4, shape=(80, 70)))
    pairs = pc.craft_pairs([volume, movie], axes=["TZYX", "TYX"], count=100)
    assert len({crafter.burst.source.movie for crafter in pairs.crafters}) == 4
    assert pairs.inputs.shape == (100, 64, 64)


@pytest.mark.slow
def test_guessed_axes_are_told():
    with pytest.warns(pc.GuessedAxesWarning, match="TYX"):
        pc.craft_pairs(counted(still_movie(6, shape=(32, 32))), count=20)


@pytest.mark.slow
def test_dark_frames_are_taken_off_as_denoising_takes_them_off():
    pattern = rng().normal(0, 8, (64, 64))
    noisy = filmed(np.full((4, 64, 64), 4.0)) + pattern
    dark = filmed(np.zeros((50, 64, 64))) + pattern
    pairs = pc.craft_pairs(noisy, axes="TYX", dark=dark, count=20)
    assert abs(np.corrcoef(pairs.inputs.mean(0).ravel(), pattern.ravel())[0, 1]) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("peak", [2, 200])
def test_a_pairs_difference_is_in_units_of_the_noise_and_shows_what_the_target_lacks(peak):
    light = peak + still_movie(4, peak, (64, 64))
    light[0] += 8 * (2 * peak) ** 0.5 * spot((64, 64), (30, 30), 3)
    pairs = pc.craft_pairs(counted(light), axes="TYX", noise=PHOTON_COUNTER, count=20, box=1)
    difference = pairs.difference(0)[0]  # of the first frame
    assert difference[:20].std() == pytest.approx(1, abs=0.1)
    assert difference[29:32, 29:32].mean() < -3


@pytest.mark.slow
def test_held_out_pixels_are_the_same_in_every_crop_and_never_enter_the_loss():
    pairs = pc.craft_pairs(counted(still_movie(4, shape=(128, 150))), axes="TYX", count=200)
    whole = np.full((128, 150), np.nan)
    for burst, number in pairs.members:
        corner = pairs.crops[burst].corners[number]
        mask = pairs.crafters[burst].holdout.mask(corner)
        seen = whole[corner[0] :, corner[1] :][:64, :64]
        assert not (abs(seen - mask) > 0).any()
        seen[:] = mask
    assert np.nanmean(whole) == pytest.approx(1 / 7, abs=0.04)
    sampler = PairSampler(pairs, pairs.s_min, with_rings=True, random=rng())
    batch = sampler.draw(8)
    assert batch.held_out.any()
    assert ((batch.weights(sampler.usual_variance) == 0) == (batch.held_out == 1)).all()


@pytest.mark.slow
def test_fresh_pairs_keep_coming_through_the_same_cut():
    pairs = pc.craft_pairs(counted(still_movie(4)), axes="TYX", count=100)
    s_min = float(np.median(pairs.scores))
    sampler = PairSampler(pairs, s_min, with_rings=True, random=rng())
    for _ in range(80):
        sampler.draw(8)
    assert sum(new is not old for new, old in zip(sampler.crops, pairs.crops, strict=True)) > 2
    assert all(sampler.crops[burst].scores[number] >= s_min for burst, number in sampler.training)
