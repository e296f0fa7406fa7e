"""The refit as a stage, whatever its weights. What it achieves is in test_events.py."""

import numpy as np
import pytest
import torch
from simulation import counted, rng, still_movie

import photoncraft as pc
from photoncraft.networks.refit import Refit
from photoncraft.networks.refit_evidence import FITS
from photoncraft.planes import blur
from photoncraft.temporal.rings import Rings


@pytest.fixture
def refit():
    torch.manual_seed(0)
    return Refit().requires_grad_(False)


def arguments(shape, light=5.0, planes=1, seed=0):
    """Frames, an estimate that is too low, its variance and rings."""
    random = rng(seed)
    truth = light * random.random((planes, 1, *shape))
    frames = torch.from_numpy(random.poisson(truth)).float()
    means = torch.from_numpy(random.poisson(truth, (planes, 12, *shape))).float()
    counts = torch.from_numpy(random.integers(3, size=(planes, 12, 1, 1))).float()
    estimate = torch.from_numpy(0.8 * truth).float()
    return frames, estimate, torch.full_like(frames, 0.2), Rings(means * (counts > 0), counts)


@pytest.mark.parametrize("has_rings", [True, False])
def test_an_estimate_that_the_photons_bear_out_is_left_alone(refit, has_rings):
    _, estimate, variance, rings = arguments((37, 50))
    agreeing = rings._replace(means=estimate * (rings.counts > 0)) if has_rings else None
    assert torch.allclose(refit(estimate, estimate, variance, agreeing), estimate, atol=1e-5)


def test_an_open_gate_gives_back_the_lost_light(refit):
    frames, estimate, variance, rings = arguments((64, 64))
    refit.last.bias.copy_(torch.tensor([-30] * FITS + [30, 0, 0, 0, 0]))
    light = refit(frames, estimate, variance, rings).mean().item()
    assert light == pytest.approx(frames.mean().item(), rel=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_and_light_gives_numbers(refit, seed):
    shape = tuple((70 ** rng(seed).random(2)).astype(int))
    frames, estimate, variance, rings = arguments(shape, light=10.0 ** (seed - 5), seed=seed)
    result = refit(frames - 0.5, estimate - 0.5, variance, rings)
    assert result.shape == frames.shape
    assert result.isfinite().all()


@pytest.mark.parametrize("seed", range(6))
def test_darkness_beside_bright_light_gives_back_no_more_than_was_lost(refit, seed):
    estimate = 1e4 * torch.from_numpy(rng(seed).random((1, 1, 6, 6)) < 0.5).float()
    estimate = estimate.repeat_interleave(8, 2).repeat_interleave(8, 3)
    frames = estimate - 10 * (estimate == 0)  # as when the zero level is read too high
    refit.last.bias.copy_(torch.from_numpy(rng(seed).normal(0, 3, len(refit.last.bias))))
    result = refit(frames, estimate, torch.ones_like(frames), None)
    assert (result - estimate).abs().max() < 100


@pytest.mark.parametrize(("sigma", "is_returned"), [(0, False), (1, True)])
def test_only_correlated_noise_comes_back_unsmoothed(refit, sigma, is_returned):
    estimate = torch.full((1, 1, 64, 64), 20.0)
    noise = blur(torch.from_numpy(rng().normal(0, 20**0.5, estimate.shape)).float(), sigma)
    refit.last.bias.copy_(torch.tensor([-30] * FITS + [0, 0, 0, 30, 0]))
    result = refit(estimate + noise, estimate, torch.ones_like(estimate), None)
    assert torch.allclose(result, estimate + is_returned * noise, atol=1e-3)


def test_nothing_beyond_its_halo_has_any_effect(refit):
    frames, estimate, variance, rings = arguments((96, 40))
    lower = np.s_[16:, :]
    parts = [planes[..., *lower] for planes in (frames, estimate, variance)]
    tile = refit(*parts, rings.within(lower))
    whole = refit(frames, estimate, variance, rings)
    assert torch.allclose(tile[..., Refit.halo :, :], whole[..., 16 + Refit.halo :, :], atol=1e-5)


def test_colours_are_refitted_apart(refit):
    *planes, rings = arguments((30, 34), planes=3)
    together = refit(*(values.transpose(0, 1) for values in planes), rings)
    assert torch.allclose(together.transpose(0, 1), refit(*planes, rings), atol=1e-5)


def test_counts_for_each_pixel_act_as_one_count_does(refit):
    *planes, rings = arguments((30, 34))
    for_each_pixel = rings._replace(counts=rings.counts.expand_as(rings.means))
    assert torch.allclose(refit(*planes, for_each_pixel), refit(*planes, rings), atol=1e-5)


def test_a_model_is_saved_with_its_refit_and_denoising_applies_it(refit, tmp_path):
    noisy = counted(still_movie(5, shape=(48, 48)))
    model = pc.load_model("trdpd")

    def denoised(model):
        return pc.denoise(noisy, axes="TYX", model=model, noise=pc.NoiseModel(gain=1))

    model.estimator.refit = None
    without = denoised(model)
    model.estimator.refit = refit
    model.save(tmp_path / "model.safetensors")
    loaded = denoised(tmp_path / "model.safetensors")
    assert np.array_equal(loaded, denoised(model))
    assert abs(loaded - without).max() > 0.05


@pytest.mark.parametrize("axes", ["ZYX", "TZYX", "YX"])
def test_every_kind_of_stack_is_refitted(refit, axes):
    noisy = counted(np.full((3, 3, 40, 40)[-len(axes) :], 5))
    model = pc.load_model("trdpd")
    results = []
    for stage in (None, refit):
        model.estimator.refit = stage
        results.append(pc.denoise(noisy, axes=axes, model=model, noise=pc.NoiseModel(gain=1)))
    assert not np.array_equal(*results)


@pytest.mark.slow
def test_a_region_of_a_refitted_frame_equals_that_part_of_the_whole():
    light = still_movie(5, shape=(420, 64))
    light[2] *= 1.3
    denoiser = pc.Denoiser(counted(light), axes="TYX")
    whole = denoiser.frame((2, 0, 0)).values
    part = denoiser.frame((2, 0, 0), np.s_[301:340, :]).values
    assert np.allclose(part, whole[:, 301:340], atol=0.02)


@pytest.mark.slow
def test_retraining_leaves_the_refit_as_it_was(boxed_movie):
    start = pc.load_model("trdpd")
    retrained = pc.retrain(boxed_movie[1], model=start, steps=10, count=100)
    assert retrained.weights_hash != start.weights_hash
    for name, values in start.estimator.refit.state_dict().items():
        assert torch.equal(retrained.estimator.refit.state_dict()[name], values)
