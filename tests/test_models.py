"""The shipped models, and other networks in their place."""

import numpy as np
import pytest
import torch
from simulation import blobs, counted, decibels, still_movie

import photoncraft as pc
from photoncraft.inference.conservation import conserve
from photoncraft.networks.base import Network
from photoncraft.networks.catalogue import PAPER, SHIPPED, WEIGHTS
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.registry import NETWORKS
from photoncraft.planes import local_mean

COUNTER = pc.NoiseModel(gain=1)


def behind_pooling(network):
    return pc.Model(Estimator(network, pc.load_model("trdpd").estimator.pooling), "pooled")


def saved_and_loaded(model, folder):
    model.save(folder / "model.safetensors")
    return pc.load_model(folder / "model.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_model_denoises(name):
    model = pc.load_model(name)
    peak = PAPER[name][1] if name in PAPER else 30
    light = peak * blobs((64, 64))[..., None] * (1, 0.8, 0.6)
    noisy = counted(light)
    clean = pc.denoise(noisy, model=model, noise=COUNTER)
    assert decibels(noisy - light, clean - light) > 5
    assert model.card["pretraining"]["recipe"] == name


@pytest.mark.parametrize("name", ["unet-rgb", "dncnn-rgb"])
def test_a_colour_network_keeps_each_channels_own_detail(name):
    light = 20 + 600 * np.stack([blobs((64, 64), sigma=1, seed=seed) for seed in range(3)], -1)
    noisy = counted(light)
    clean = pc.denoise(noisy, model=name, noise=COUNTER)
    assert decibels(noisy - light, clean - light) > 0.5


def test_the_weights_fit_in_the_wheel():
    assert sum(path.stat().st_size for path in WEIGHTS.iterdir()) < 14e6


def test_the_networks_ignore_scale_and_offset():
    noisy = counted(30 * blobs()).astype("f4")
    plain = pc.denoise(noisy, model="unet")
    shifted = pc.denoise(7 * noisy + 1000, model="unet")
    assert np.allclose((shifted - 1000) / 7, plain, atol=0.05)


def test_conservation_gives_back_a_real_loss_and_leaves_chance_alone():
    frame = torch.from_numpy(counted(np.full((1, 1, 150, 131), 5))).float()
    assert conserve(frame, torch.full_like(frame, 4)).mean() == pytest.approx(5, rel=0.01)
    assert conserve(frame, torch.full_like(frame, 5)).std() < 0.02 * frame.std()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "axes"), [("unet", "TYX"), ("unet-rgb", "TYXS")])
def test_any_network_gains_from_pooling_and_is_saved_with_it(name, axes, tmp_path):
    colours = [still_movie(16, peak=8, shape=(45, 50), seed=seed) for seed in range(3)]
    light = np.stack(colours, -1) if "S" in axes else colours[0]
    noisy = counted(light)
    pooled = behind_pooling(pc.load_model(name).estimator.network)

    def error(model):
        return pc.denoise(noisy, axes=axes, model=model, noise=COUNTER) - light

    pooled_error = error(pooled)
    assert decibels(error(name), pooled_error) > 6
    loaded = saved_and_loaded(pooled, tmp_path)
    assert loaded.pools_time
    assert loaded.weights_hash == pooled.weights_hash
    assert np.array_equal(error(loaded), pooled_error)


class BoxBlend(Network):
    """The least that a new network has to define."""

    architecture = "box-blend"
    description = "a blend with the local mean"
    halo = 1
    multiple = 1

    def __init__(self):
        super().__init__()
        self.amount = torch.nn.Parameter(torch.rand(1) / 10 + 0.9)

    def config(self):
        return {}

    def forward(self, photons, relative_variance):
        return photons.lerp(local_mean(photons, 3), self.amount)


@pytest.mark.slow
def test_a_new_network_needs_only_its_entry_in_the_registry(monkeypatch, tmp_path):
    monkeypatch.setitem(NETWORKS, BoxBlend.architecture, BoxBlend)
    model = behind_pooling(BoxBlend())
    loaded = saved_and_loaded(model, tmp_path)
    assert loaded.weights_hash == model.weights_hash
    light = still_movie(8, shape=(64, 64))
    noisy = counted(light)
    clean = pc.denoise(noisy, model=loaded, noise=COUNTER)
    assert decibels(noisy - light, clean - light) > 10
    retrained = pc.retrain(noisy, model=loaded, noise=COUNTER, steps=2, count=50)
    assert isinstance(retrained.estimator.network, BoxBlend)
