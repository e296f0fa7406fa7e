"""The fused CPU kernels against their definitions in torch, and those against stored values."""

from pathlib import Path

import numpy as np
import pytest
import torch
from simulation import rng

import photoncraft as pc
from photoncraft.networks import diffusion
from photoncraft.networks._kernels import diffusion_cpu
from photoncraft.networks._kernels.refit_cpu import FusedRefit
from photoncraft.networks.refit import Refit
from photoncraft.networks.refit_evidence import smoothed
from photoncraft.networks.trdpd import Trdpd
from photoncraft.temporal.rings import Rings, ring_offsets

FIXTURES = Path(__file__).with_name("data")
FORMAT_1 = FIXTURES / "format-1.safetensors"


def frame_and_rings(movie, time):
    means = []
    counts = []
    for offsets in ring_offsets("both", 1):
        members = [time + offset for offset in offsets if 0 <= time + offset < len(movie)]
        means.append(movie[members].sum(0) / max(len(members), 1))
        counts.append(float(len(members)))
    rings = Rings(torch.stack(means)[None], torch.tensor(counts).view(1, -1, 1, 1))
    return movie[time][None, None], rings


def estimator_for(model, path):
    """By the definition ("plain"), as training runs it ("fused"), or as denoising does."""
    estimator = pc.load_model(model).estimator
    estimator.network.fused = path != "plain"
    return torch.no_grad()(estimator.for_inference() if path == "inference" else estimator)


def largest_error(tensor, expected):
    return abs(tensor.numpy() - np.asarray(expected)).max()


@pytest.mark.slow
@pytest.mark.parametrize("path", ["plain", "fused", "inference"])
def test_a_format_1_file_gives_the_expected_values(path):
    expected = np.load(FIXTURES / "expected.npz")
    movie = torch.from_numpy(expected["photons"])
    run = estimator_for(FORMAT_1, path)
    for index, time in enumerate(expected["frames"]):
        estimate = run(*frame_and_rings(movie, time))
        assert largest_error(estimate.photons, expected["denoised"][index]) < 1e-3
        assert largest_error(estimate.relative_variance, expected["noise"][index]) < 1e-4


@torch.no_grad()
def test_pooling_alone_gives_the_expected_values():
    expected = np.load(FIXTURES / "expected.npz")
    movie = torch.from_numpy(expected["photons"])
    pooling = pc.load_model(FORMAT_1).estimator.pooling
    for index, time in enumerate(expected["frames"]):
        pooled, _ = pooling(*frame_and_rings(movie, time))
        assert largest_error(pooled, expected["pooled"][index]) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("path", ["plain", "fused", "inference"])
def test_a_format_2_file_gives_the_expected_values(path):
    photons, expected = np.load(FIXTURES / "format-2.npy")
    run = estimator_for(FIXTURES / "format-2.safetensors", path)
    estimate = run(torch.from_numpy(photons)[None, None], None)
    assert largest_error(estimate.photons, expected) < 1e-3


def test_the_public_call_gives_the_expected_still():
    expected = np.load(FIXTURES / "expected.npz")
    clean = pc.denoise(expected["photons"][21], model=FORMAT_1, noise=pc.NoiseModel(gain=1))
    assert abs(clean - expected["frame_21_alone"]).max() < 1e-3


def assert_inference_equals_the_definition(movie, time, light):
    arguments = frame_and_rings(torch.from_numpy(movie).float(), time)
    fast = estimator_for("trdpd", "inference")(*arguments)
    plain = estimator_for("trdpd", "plain")(*arguments)
    assert largest_error(fast.photons, plain.photons) < 1e-3 * max(1, light) ** 0.5
    assert largest_error(fast.relative_variance, plain.relative_variance) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_inference_equals_the_definition_at_any_shape_and_light(seed):
    random = rng(seed)
    shape = (140 ** random.random(2)).astype(int)
    frames = random.integers(1, 40)
    light = 10 ** random.uniform(-1, 4)
    movie = random.poisson(light * random.random(shape), (frames, *shape)) - 0.3
    assert_inference_equals_the_definition(movie, random.integers(frames), light)


@pytest.mark.slow
def test_a_frame_shared_between_cores_has_no_seams(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    movie = rng().poisson(9 * rng(1).random((290, 131)), (5, 290, 131))
    assert_inference_equals_the_definition(movie, time=2, light=9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trdpd", "trdpd-7x7-peak4", "an odd number of filters"])
@pytest.mark.parametrize(("shape", "has_each_scale"), [((36, 44), True), ((20, 16), False)])
def test_the_fused_backward_pass_equals_autograd(name, shape, has_each_scale):
    if name == "an odd number of filters":
        network = Trdpd(size=3, filters=7, stages=2, scales=2, level=None)
    else:
        network = pc.load_model(name).estimator.network
    planes = network.config()["scales"] if has_each_scale else 1
    photons = torch.from_numpy(rng().poisson(9 * rng(1).random((2, 1, *shape))) - 0.4)
    relative_variance = torch.from_numpy(rng(2).uniform(0.1, 1, (2, planes, *shape)))

    def gradients(diffuse):
        inputs = (photons, relative_variance, *network.diffusion())
        leaves = [tensor.detach().float().requires_grad_() for tensor in inputs]
        estimate = diffuse(*leaves[:2], diffusion.DiffusionWeights(*leaves[2:]), network.level)
        return torch.autograd.grad((estimate - 3).square().mean(), leaves, materialize_grads=True)

    pairs = zip(gradients(diffusion.diffuse), gradients(diffusion_cpu.diffuse), strict=True)
    for plain, fused in pairs:
        assert (plain - fused).norm() <= 3e-3 * plain.norm()


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 1, 37, 70), (2, 3, 130, 9)])
def test_the_fused_refit_equals_the_definition(shape):
    torch.manual_seed(0)
    refit = Refit().requires_grad_(False)
    frames, estimate, relative_variance = torch.rand(3, *shape) + 0.01
    means = torch.rand(shape[0] * shape[1], 12, *shape[2:])
    arguments = 9 * frames, 8 * estimate, relative_variance, Rings(means, means.round())
    assert torch.allclose(FusedRefit(refit)(*arguments), refit(*arguments), atol=1e-4)
    assert torch.allclose(smoothed(frames), smoothed(frames.double()).float())  # fused and plain


def test_the_poisson_step_minimises_its_energy():
    diffused = torch.tensor([2.5, -1.0, 0.2])
    photons = torch.tensor([4.0, 1.0, 0.0])
    weight = torch.tensor(0.7)
    candidates = torch.linspace(1e-4, 6, 60_000)[:, None]
    energy = (candidates - diffused) ** 2 / 2 + weight * (candidates - photons * candidates.log())
    best = candidates[energy.argmin(0), 0]
    assert torch.allclose(
        diffusion.poisson_step(diffused, photons, weight, weight), best, atol=1e-3
    )
