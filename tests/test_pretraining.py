import numpy as np
import pytest
import tifffile
from simulation import blobs, counted, decibels, rng

import photoncraft as pc
from photoncraft.cli import main
from photoncraft.models.catalogue import SHIPPED
from photoncraft.pretraining import pretrain
from photoncraft.pretraining.chance import Chance
from photoncraft.pretraining.detector import expose
from photoncraft.pretraining.recipes import RECIPES
from photoncraft.progress import finish


@pytest.fixture
def folder(tmp_path):
    images = np.array([1000 * blobs(seed=seed) for seed in range(1, 7)], "u2")
    (tmp_path / "clean").mkdir()
    tifffile.imwrite(tmp_path / "clean" / "grey.TIF", images)
    tifffile.imwrite(tmp_path / "clean" / "colour.tif", np.moveaxis(images[:3], 0, -1))
    return tmp_path / "clean"


def test_every_shipped_model_has_a_recipe():
    assert {name: recipe.network().config() for name, recipe in RECIPES.items()} == {
        name: pc.load_model(name).network.config() for name in SHIPPED
    }


@pytest.mark.parametrize("recipe", ["trdpd", "trdpd-5x5-peak8", "unet"])
def test_a_short_run_from_scratch_learns(recipe, folder, tmp_path):
    light, errors = 8 * blobs(), []
    for steps in ("1", "20" if recipe == "trdpd" else "90"):
        path = tmp_path / f"{steps}.safetensors"
        assert main(["pretrain", recipe, "--data", str(folder), "-o", str(path), "--steps", steps]) == 0
        errors.append(pc.denoise(counted(light), model=path) - light)
    assert decibels(*errors) > 0.5


def test_a_resumed_run_ends_where_an_unbroken_one_does(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrain, "CHECKPOINT_SECONDS", 0)

    def run(**options):
        return pretrain.pretraining("trdpd-5x5-peak4", [folder], **{"steps": 6} | options)

    broken = run(checkpoint=tmp_path / "checkpoint")
    for _ in range(3):
        next(broken)
    with pytest.raises(ValueError, match="other settings"):
        finish(run(checkpoint=tmp_path / "checkpoint", steps=7))
    steps = []
    resumed = finish(run(checkpoint=tmp_path / "checkpoint"), lambda progress: steps.append(progress.detail.number))
    assert (steps, resumed.weights_hash) == ([4, 5, 6], finish(run()).weights_hash)


def test_a_colour_network_starts_from_the_grey_one(folder):
    model = finish(pretrain.pretraining("unet-rgb", [folder], steps=1, start="unet"))
    light = 20 * blobs()
    noisy = counted(light)[..., None].repeat(3, -1)
    assert decibels(noisy[..., 0] - light, pc.denoise(noisy, model=model).mean(-1) - light) > 5
    with pytest.raises(ValueError, match="another architecture"):
        finish(pretrain.pretraining("dncnn", [folder], start="unet"))


def test_the_simulated_detector_gives_variance_about_equal_to_the_mean():
    exposures = [expose(Chance(rng(seed)), np.ones((13, 48, 48))) for seed in range(60)]
    assert np.median([one.noisy[0].var() / one.clean.mean() for one in exposures]) == pytest.approx(1, abs=0.08)
    assert all(one.noisy[0].mean() == pytest.approx(one.clean.mean(), rel=0.15) for one in exposures)


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(ValueError, match="holds no"):
        finish(pretrain.pretraining("unet", [tmp_path]))
