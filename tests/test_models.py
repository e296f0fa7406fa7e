import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy import ndimage
from simulation import blobs, counted, decibels, rng, still_movie

import photoncraft as pc
from photoncraft.inference.conservation import conserve
from photoncraft.networks import diffusion
from photoncraft.networks._kernels import diffusion_cpu
from photoncraft.networks.catalogue import PAPER, SHIPPED, WEIGHTS
from photoncraft.networks.trdpd import Trdpd
from photoncraft.planes import blur, mirror
from photoncraft.temporal.rings import Rings, ring_offsets

FIXTURES = Path(__file__).with_name("data")
FORMAT_1 = FIXTURES / "format-1.safetensors"


def rings_of(photons, time):
    members = [
        [time + d for d in ring if 0 <= time + d < len(photons)] for ring in ring_offsets("both", 1)
    ]
    counts = torch.tensor([float(len(ring)) for ring in members]).view(1, -1, 1, 1)
    return Rings(
        torch.stack([photons[ring].sum(0) for ring in members])[None] / counts.clamp(min=1), counts
    )


@pytest.mark.parametrize("path", ["plain", "fused", "inference"])
def test_a_format_1_file_gives_the_expected_values(path):
    expected, network = np.load(FIXTURES / "expected.npz"), pc.load_model(FORMAT_1).estimator
    network.network.fused, photons = path != "plain", torch.from_numpy(expected["photons"])
    run = network.for_inference() if path == "inference" else network
    with torch.no_grad():
        for index, time in enumerate(expected["frames"]):
            frame, rings = photons[time][None, None], rings_of(photons, time)
            estimate = run(frame, rings)
            assert abs(estimate.photons.numpy() - expected["denoised"][index]).max() < 1e-3
            assert abs(estimate.relative_variance.numpy() - expected["noise"][index]).max() < 1e-4
            assert (
                abs(network.pooling(frame, rings)[0].numpy() - expected["pooled"][index]).max()
                < 1e-3
            )


@pytest.mark.parametrize("fused", [True, False])
def test_a_format_2_file_gives_the_expected_values(fused):
    network, (photons, wanted) = (
        pc.load_model(FIXTURES / "format-2.safetensors").estimator,
        np.load(FIXTURES / "format-2.npy"),
    )
    network.network.fused = fused
    with torch.no_grad():
        estimate = network.for_inference()(torch.from_numpy(photons)[None, None], None).photons
    assert abs(estimate.numpy() - wanted).max() < 1e-3


def test_the_public_call_gives_the_expected_still():
    expected = np.load(FIXTURES / "expected.npz")
    clean = pc.denoise(expected["photons"][21], model=FORMAT_1, noise=pc.NoiseModel(gain=1))
    assert abs(clean - expected["frame_21_alone"]).max() < 1e-3


@pytest.mark.parametrize("seed", range(16))
def test_fused_inference_equals_the_definition_at_any_shape_and_light(seed):
    random, network = rng(seed), pc.load_model("trdpd").estimator
    shape, frames, light = (
        (140 ** random.random(2)).astype(int),
        random.integers(1, 40),
        10 ** random.uniform(-1, 4),
    )
    photons = torch.from_numpy(
        random.poisson(light * random.random(shape), (frames, *shape)) - 0.3
    ).float()
    time = random.integers(frames)
    arguments = photons[time][None, None], rings_of(photons, time)
    fast = network.for_inference()(*arguments).photons
    network.network.fused = False
    with torch.no_grad():
        assert (fast - network(*arguments).photons).abs().max() < 1e-3 * max(1, light) ** 0.5


@pytest.mark.parametrize("name", ["trdpd", "trdpd-7x7-peak4", "an odd number of filters"])
@pytest.mark.parametrize(
    ("shape", "has_share_for_each_scale"), [((36, 44), True), ((20, 16), False)]
)
def test_the_fused_backward_pass_equals_autograd(name, shape, has_share_for_each_scale):
    network = pc.load_model(name).estimator.network if name in SHIPPED else Trdpd(3, 7, 2, 2, None)
    photons = torch.from_numpy(rng().poisson(9 * rng(1).random((2, 1, *shape))) - 0.4).float()
    planes = network.config()["scales"] if has_share_for_each_scale else 1
    share, results = torch.from_numpy(rng(2).uniform(0.1, 1, (2, planes, *shape))).float(), []
    for diffuse in (diffusion.diffuse, diffusion_cpu.diffuse):
        leaves = [
            x.detach().clone().requires_grad_() for x in (photons, share, *network.diffusion())
        ]
        loss = (
            (diffuse(*leaves[:2], diffusion.Weights(*leaves[2:]), network.level) - 3)
            .square()
            .mean()
        )
        results.append(torch.autograd.grad(loss, leaves, materialize_grads=True))
    for plain, fused in zip(*results, strict=True):
        assert (plain - fused).norm() <= 3e-3 * plain.norm()


def test_the_poisson_step_minimises_its_energy():
    v, f, weight = torch.tensor([2.5, -1.0, 0.2]), torch.tensor([4.0, 1.0, 0.0]), torch.tensor(0.7)
    u = torch.linspace(1e-4, 6, 60_000)[:, None]
    best = u[((u - v) ** 2 / 2 + weight * (u - f * u.log())).argmin(0), 0]
    assert torch.allclose(diffusion.poisson_step(v, f, weight, weight), best, atol=1e-3)


def test_mirror_and_blur_are_numpys_and_scipys():
    image = rng().random((3, 5))
    padded = mirror(torch.from_numpy(image), 7, 2, 0, 12)
    assert np.array_equal(padded, np.pad(image, ((7, 2), (0, 12)), "symmetric"))
    assert np.allclose(
        blur(torch.from_numpy(image), 1.5), ndimage.gaussian_filter(image, 1.5, truncate=3)
    )


def test_conservation_gives_back_a_real_loss_and_leaves_chance_alone():
    frame = torch.from_numpy(counted(np.full((1, 1, 150, 131), 5))).float()
    assert conserve(frame, torch.full_like(frame, 4)).mean() == pytest.approx(5, rel=0.01)
    assert conserve(frame, torch.full_like(frame, 5)).std() < 0.02 * frame.std()


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_model_denoises(name):
    model, peak = pc.load_model(name), PAPER.get(name, (0, 30))[1]
    light = peak * np.stack([blobs((64, 64)) * share for share in (1, 0.8, 0.6)], -1)
    noisy = counted(light)
    clean = pc.denoise(noisy, model=model, noise=pc.NoiseModel(gain=1))
    assert decibels(noisy - light, clean - light) > 5
    assert model.card["pretraining"]["recipe"] == name


@pytest.mark.parametrize("name", ["unet-rgb", "dncnn-rgb"])
def test_a_colour_network_keeps_each_channels_own_detail(name):
    light = 20 + 600 * np.stack([blobs((64, 64), sigma=1, seed=seed) for seed in range(3)], -1)
    noisy = counted(light)
    assert (
        decibels(noisy - light, pc.denoise(noisy, model=name, noise=pc.NoiseModel(gain=1)) - light)
        > 0.5
    )


def test_the_weights_fit_in_the_wheel():
    assert sum(path.stat().st_size for path in WEIGHTS.iterdir()) < 14e6


def test_the_networks_ignore_scale_and_offset():
    noisy = counted(30 * blobs()).astype("f4")
    plain, shifted = (pc.denoise(x, model="unet") for x in (noisy, 7 * noisy + 1000))
    assert np.allclose((shifted - 1000) / 7, plain, atol=0.05)


def test_a_saved_model_gives_the_same_output_in_a_new_process(retrained, tmp_path):
    retrained.save(tmp_path / "scope.safetensors")
    np.save(tmp_path / "noisy.npy", noisy := counted(still_movie(5)))
    script = "import numpy as n, photoncraft as p; n.save('out', p.denoise(n.load('noisy.npy'), model='scope.safetensors'))"
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], cwd=tmp_path, check=True)
    with pytest.warns(UserWarning, match="different noise"):
        assert np.array_equal(np.load(tmp_path / "out.npy"), pc.denoise(noisy, model=retrained))
    loaded = pc.load_model(tmp_path / "scope.safetensors")
    assert loaded.weights_hash == retrained.weights_hash
    assert loaded.card == json.loads(json.dumps(retrained.card))
    with pytest.raises(ValueError, match="already exists"):
        retrained.save(tmp_path / "scope.safetensors")


def test_bad_model_files_say_what_is_wrong(tmp_path):
    path, arrays = tmp_path / "model.safetensors", load_file(FORMAT_1)
    header = {
        "format": 1,
        "architecture": "trdpd",
        "config": pc.load_model(FORMAT_1).estimator.network.config(),
        "card": {},
    }
    for cause, write in (
        ("cut short", lambda: path.write_bytes(FORMAT_1.read_bytes()[:-100])),
        ("not a model file", lambda: torch.save(arrays, path)),
        ("another program", lambda: save_file(arrays, path)),
        (
            "newer",
            lambda: save_file(arrays, path, {"photoncraft": json.dumps(header | {"format": 3})}),
        ),
        (
            "damaged",
            lambda: save_file({"x": torch.ones(1)}, path, {"photoncraft": json.dumps(header)}),
        ),
        ("no model file", path.unlink),
    ):
        write()
        with pytest.raises(ValueError, match=cause):
            pc.load_model(path)
