"""The clips, crops and simulated detector that pretraining learns from."""

import numpy as np
import pytest
import tifffile
import torch
from simulation import blobs, rng

from photoncraft.progress import finish
from photoncraft.training.pretraining import activity, clips
from photoncraft.training.pretraining.canvas import CLIP_SIDE, FRAMES, MIDDLE
from photoncraft.training.pretraining.detector import expose
from photoncraft.training.pretraining.draws import RandomDraws
from photoncraft.training.pretraining.images import CropSampler, reading_images


def expose_even_light(noise_seed):
    return expose(torch.ones(160, 13, 24, 24), rng(), torch.Generator().manual_seed(noise_seed))


@pytest.fixture
def folders(tmp_path):
    """A still, and a movie smaller than a clip whose brightness is its frame's number."""
    tifffile.imwrite(tmp_path / "a still.tif", blobs().astype("f4"))
    tifffile.imwrite(tmp_path / "movie.tif", np.indices((20, 64, 70), "u2")[0] + 1)
    return finish(reading_images([tmp_path], channels=1))


@pytest.mark.parametrize("kind", [clips.random_clip, clips.active_clip])
def test_every_clip_is_light_of_one_shape(kind, folders):
    for seed in range(30):
        clip = kind(RandomDraws(rng(seed)), folders)
        assert clip.shape == (FRAMES, CLIP_SIDE, CLIP_SIDE)
        assert clip.min() >= 0
        assert 0.99 < clip.max() <= 2


def test_a_real_stack_gives_clips_in_its_own_order(folders):
    still, *frames = folders[0]
    assert still.stack is None
    for seed in range(5):
        clip = clips.excerpt(RandomDraws(rng(seed)), frames[7].stack, frames[7].plane)
        assert (clip[MIDDLE] == 8).all()
        assert (np.diff(clip[:, 0, 0]) >= 0).all()
        assert clip[MIDDLE + 1, 0, 0] > 8


def test_onsets_are_as_common_just_after_the_middle_frame_as_on_it():
    traces = np.hstack([activity.traces(RandomDraws(rng(seed)), 200) for seed in range(60)])
    onsets = (np.diff(abs(traces), axis=0) > 0).mean(1)
    assert onsets[MIDDLE] == pytest.approx(onsets[MIDDLE - 1], rel=0.25)
    assert onsets[MIDDLE - 1] > 1.5 * onsets[10]


@pytest.mark.slow
def test_the_simulated_detector_gives_variance_about_equal_to_the_mean():
    noisy, clean, counts = expose_even_light(0)
    level = clean.mean((1, 2, 3))
    for plane, count in ((0, 1), (12, 16)):
        is_full = counts[:, plane].flatten() == count
        values = noisy[is_full, plane]
        relative_variance = values.var((1, 2)) * count / level[is_full]
        # Blurring lowers it in about half of the rings.
        assert relative_variance.quantile(0.7).item() == pytest.approx(1, abs=0.1)
        assert (values.mean((1, 2)) / level[is_full]).median().item() == pytest.approx(1, abs=0.01)
    assert not noisy[counts[..., 0, 0] == 0].any()
    assert (counts[:, 0] == 1).all()
    assert counts.sum(1).max() == FRAMES


@pytest.mark.slow
def test_a_second_exposure_differs_only_in_its_noise():
    first = expose_even_light(0)
    second = expose_even_light(1)
    assert torch.equal(first.clean, second.clean)
    assert torch.equal(first.counts, second.counts)
    noise = [((each.noisy - each.clean) / each.clean.sqrt())[:, 0] for each in (first, second)]
    assert abs((noise[0] * noise[1]).mean()) < 0.02


def test_crops_are_turned_pieces_of_one_image_and_folders_count_alike():
    small = torch.arange(20.0).view(1, 4, 5)
    large = 100 + torch.arange(90.0).view(1, 10, 9)
    sampler = CropSampler([[small], [large] * 9], torch.device("cpu"))
    crops = sampler.crops(400, 6, rng())[:, 0].numpy()
    is_large = crops[:, 0, 0] >= 100
    assert is_large.mean() == pytest.approx(0.5, abs=0.08)
    assert all(set(crop.flat) == set(range(20)) for crop in crops[~is_large])
    strides = {
        (*np.unique(np.diff(crop, axis=0)), *np.unique(np.diff(crop))) for crop in crops[is_large]
    }
    assert strides == {pair for a in (-9, 9) for b in (-1, 1) for pair in ((a, b), (b, a))}
