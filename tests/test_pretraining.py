"""Training a recipe on folders of clean images."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch
from simulation import blobs, counted, decibels

import photoncraft as pc
from photoncraft.cli import main
from photoncraft.networks.catalogue import SHIPPED
from photoncraft.progress import finish
from photoncraft.training.pretraining import pretrain
from photoncraft.training.pretraining.checkpoints import read_checkpoint, write_checkpoint
from photoncraft.training.pretraining.pretrain import pretraining
from photoncraft.training.pretraining.recipes import RECIPES

FORMAT_1 = Path(__file__).with_name("data") / "format-1.safetensors"


@pytest.fixture
def folder(tmp_path):
    images = np.array([1000 * blobs(seed=seed) for seed in range(1, 7)], "u2")
    (tmp_path / "clean").mkdir()
    tifffile.imwrite(tmp_path / "clean" / "grey.TIF", images)
    tifffile.imwrite(tmp_path / "clean" / "colour.tif", np.moveaxis(images[:3], 0, -1))
    return tmp_path / "clean"


def step_numbers(reports):
    return [report.detail.number for report in reports if report.detail]


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_model_has_a_recipe(name):
    untrained = RECIPES[name].build(None)
    assert untrained.network.config() == pc.load_model(name).estimator.network.config()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "steps"), [("trdpd", 50), ("trdpd-5x5-peak8", 90), ("unet", 90)]
)
def test_a_short_run_from_scratch_learns(recipe, steps, folder, tmp_path):
    light = 8 * blobs()

    def error_after(steps):
        path = tmp_path / f"{steps}.safetensors"
        options = ["--data", str(folder), "-o", str(path), "--steps", str(steps)]
        assert main(["pretrain", recipe, *options]) == 0
        return pc.denoise(counted(light), model=path) - light

    assert decibels(error_after(1), error_after(steps)) > 0.5


@pytest.mark.slow
def test_the_refit_recipe_adds_a_refit_and_changes_nothing_else(folder):
    start = pc.load_model(FORMAT_1)
    models = [
        finish(pretraining("refit", [folder], steps=steps, batch=2, start=start))
        for steps in (1, 3)
    ]
    early, late = (model.estimator.weights() for model in models)
    assert {name for name in late if not torch.equal(early[name], late[name])} == {
        name for name in late if name not in start.estimator.weights()
    }
    assert models[1].estimator.refit
    assert models[1].card["pretraining"] == start.card["pretraining"]
    assert models[1].card["refit"]["steps"] == 3


@pytest.mark.parametrize("start", [None, "unet"])
def test_a_refit_needs_a_start_that_pools(folder, start):
    with pytest.raises(pc.InputError, match="pools over time"):
        finish(pretraining("refit", [folder], start=start))


@pytest.mark.slow
def test_training_on_from_a_model_keeps_its_refit(folder):
    start = pc.load_model("trdpd")
    model = finish(pretraining("trdpd", [folder], steps=2, batch=2, start=start))
    assert model.weights_hash != start.weights_hash
    assert torch.equal(model.estimator.refit.last.weight, start.estimator.refit.last.weight)
    assert model.card["refit"] == start.card["refit"]


def test_a_resumed_run_ends_where_an_unbroken_one_does(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrain, "CHECKPOINT_SECONDS", 0)
    checkpoint = tmp_path / "checkpoint"

    def run(steps=6, checkpoint=None):
        return pretraining("trdpd-5x5-peak4", [folder], steps=steps, batch=2, checkpoint=checkpoint)

    next(report for report in run(checkpoint=checkpoint) if step_numbers([report]) == [3])
    with pytest.raises(pc.InputError, match="other settings"):
        finish(run(steps=7, checkpoint=checkpoint))
    reports = []
    resumed = finish(run(checkpoint=checkpoint), reports.append)
    assert step_numbers(reports) == [4, 5, 6]
    assert resumed.weights_hash == finish(run()).weights_hash


def test_a_checkpoint_is_let_go_once_read_and_a_damaged_one_is_refused(tmp_path):
    path = tmp_path / "checkpoint"
    write_checkpoint(path, {"weights": torch.ones(5000)}, {})
    state = read_checkpoint(path, {})
    path.write_bytes(bytes(path.stat().st_size))
    assert state["weights"].all()
    with pytest.raises(pc.InputError, match="damaged"):
        read_checkpoint(path, {})


@pytest.mark.slow
def test_a_timed_run_records_the_steps_that_it_took(folder):
    reports = []
    model = finish(pretraining("unet", [folder], minutes=0.002, batch=2), reports.append)
    assert model.card["pretraining"]["minutes"] == 0.002
    assert model.card["pretraining"]["steps"] == step_numbers(reports)[-1]


@pytest.mark.slow
def test_a_colour_network_starts_from_the_grey_one(folder):
    model = finish(pretraining("unet-rgb", [folder], steps=1, start="unet"))
    light = 20 * blobs()
    noisy = counted(light)[..., None].repeat(3, -1)
    assert decibels(noisy[..., 0] - light, pc.denoise(noisy, model=model).mean(-1) - light) > 5
    with pytest.raises(pc.InputError, match="another architecture"):
        finish(pretraining("dncnn", [folder], start="unet"))


@pytest.mark.slow
def test_a_start_of_another_size_and_without_the_texture_network_begins_as_it_was(folder):
    start = pc.load_model(FORMAT_1)
    noisy = counted(8 * blobs())
    model = finish(pretraining("trdpd", [folder], steps=1, batch=2, rate=1e-9, start=start))
    assert model.estimator.network.texture
    assert np.allclose(pc.denoise(noisy, model=model), pc.denoise(noisy, model=start), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"batch": 0},
        {"batch": 10**6},
        {"rate": 0},
        {"rate": np.nan},
        {"steps": 0},
        {"minutes": 0},
        {"minutes": 1, "steps": 5},
        {"seed": -1},
    ],
)
def test_impossible_settings_are_refused(folder, options):
    with pytest.raises(pc.InputError, match=next(iter(options))):
        finish(pretraining("unet", [folder], **options))


def test_images_that_would_fill_the_memory_are_refused(folder, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=300_000))
    with pytest.raises(pc.InputError, match="free memory"):
        finish(pretraining("unet", [folder]))


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(pc.InputError, match="holds no"):
        finish(pretraining("unet", [tmp_path]))
