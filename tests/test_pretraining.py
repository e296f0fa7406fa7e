from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch
from simulation import blobs, counted, decibels, rng

import photoncraft as pc
from photoncraft.cli import main
from photoncraft.networks.catalogue import SHIPPED
from photoncraft.progress import finish
from photoncraft.training.pretraining import pretrain
from photoncraft.training.pretraining.detector import expose
from photoncraft.training.pretraining.images import Bank
from photoncraft.training.pretraining.recipes import RECIPES


@pytest.fixture
def folder(tmp_path):
    images = np.array([1000 * blobs(seed=seed) for seed in range(1, 7)], "u2")
    (tmp_path / "clean").mkdir()
    tifffile.imwrite(tmp_path / "clean" / "grey.TIF", images)
    tifffile.imwrite(tmp_path / "clean" / "colour.tif", np.moveaxis(images[:3], 0, -1))
    return tmp_path / "clean"


def test_every_shipped_model_has_a_recipe():
    assert {name: recipe.network().network.config() for name, recipe in RECIPES.items()} == {
        name: pc.load_model(name).estimator.network.config() for name in SHIPPED
    }


@pytest.mark.parametrize("recipe", ["trdpd", "trdpd-5x5-peak8", "unet"])
def test_a_short_run_from_scratch_learns(recipe, folder, tmp_path):
    light, errors = 8 * blobs(), []
    for steps in ("1", "20" if recipe == "trdpd" else "90"):
        path = tmp_path / f"{steps}.safetensors"
        assert (
            main(["pretrain", recipe, "--data", str(folder), "-o", str(path), "--steps", steps])
            == 0
        )
        errors.append(pc.denoise(counted(light), model=path) - light)
    assert decibels(*errors) > 0.5


def test_a_resumed_run_ends_where_an_unbroken_one_does(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrain, "CHECKPOINT_SECONDS", 0)

    def run(**options):
        return pretrain.pretraining("trdpd-5x5-peak4", [folder], **{"steps": 6} | options)

    broken = run(checkpoint=tmp_path / "checkpoint")
    next(report for report in broken if report.detail and report.detail.number == 3)
    with pytest.raises(ValueError, match="other settings"):
        finish(run(checkpoint=tmp_path / "checkpoint", steps=7))
    reports = []
    resumed = finish(run(checkpoint=tmp_path / "checkpoint"), reports.append)
    assert (
        [report.detail.number for report in reports if report.detail],
        resumed.weights_hash,
    ) == (
        [4, 5, 6],
        finish(run()).weights_hash,
    )


def test_a_colour_network_starts_from_the_grey_one(folder):
    model = finish(pretrain.pretraining("unet-rgb", [folder], steps=1, start="unet"))
    light = 20 * blobs()
    noisy = counted(light)[..., None].repeat(3, -1)
    assert decibels(noisy[..., 0] - light, pc.denoise(noisy, model=model).mean(-1) - light) > 5
    with pytest.raises(ValueError, match="another architecture"):
        finish(pretrain.pretraining("dncnn", [folder], start="unet"))


def test_a_start_without_the_texture_network_begins_as_it_was(folder):
    start, noisy = (
        pc.load_model(Path(__file__).with_name("data") / "format-1.safetensors"),
        counted(8 * blobs()),
    )
    model = finish(pretrain.pretraining("trdpd", [folder], steps=1, rate=1e-9, start=start))
    assert model.estimator.network.texture
    assert np.allclose(pc.denoise(noisy, model=model), pc.denoise(noisy, model=start), atol=1e-3)


def test_the_simulated_detector_gives_variance_about_equal_to_the_mean():
    noisy, counts, clean = expose(torch.ones(200, 13, 48, 48), rng())
    level = clean.mean((1, 2, 3))
    for ring, own in ((0, slice(None)), (12, counts[:, 12].flatten() == 16)):
        ratio = noisy[:, ring].var((1, 2)) * counts[:, ring].flatten() / level
        assert ratio[own].median() == pytest.approx(1, abs=0.06)
        assert noisy[own, ring].mean((1, 2)).numpy() == pytest.approx(level[own].numpy(), rel=0.15)
    assert not noisy[counts[..., 0, 0] == 0].any()
    assert (counts[:, 0] == 1).all()
    assert counts.sum(1).max() == 65


def test_crops_are_turned_pieces_of_one_image_and_folders_count_alike():
    small, large = torch.arange(20.0).view(1, 4, 5), 100 + torch.arange(90.0).view(1, 10, 9)
    crops = Bank([[small], [large] * 9], torch.device("cpu")).crops(400, 6, rng())[:, 0].numpy()
    is_large = crops[:, 0, 0] >= 100
    assert is_large.mean() == pytest.approx(0.5, abs=0.08)
    assert all(set(crop.flat) == set(range(20)) for crop in crops[~is_large])
    strides = {
        (*np.unique(np.diff(crop, axis=0)), *np.unique(np.diff(crop))) for crop in crops[is_large]
    }
    assert strides == {pair for a in (-9, 9) for b in (-1, 1) for pair in ((a, b), (b, a))}


@pytest.mark.parametrize(
    "options", [{"batch": 0}, {"batch": 10**6}, {"rate": 0}, {"rate": np.nan}, {"steps": 0}]
)
def test_impossible_settings_are_refused(folder, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        finish(pretrain.pretraining("unet", [folder], **options))


def test_images_that_would_fill_the_memory_are_refused(folder, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=300_000))
    with pytest.raises(ValueError, match="free memory"):
        finish(pretrain.pretraining("unet", [folder]))


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(ValueError, match="holds no"):
        finish(pretrain.pretraining("unet", [tmp_path]))
