"""Saving and opening models, and refusing files that are not what they claim."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from simulation import counted, rng, still_movie

import photoncraft as pc
from photoncraft.networks import model_file, trdpd
from photoncraft.networks.catalogue import WEIGHTS
from photoncraft.networks.estimator import Estimator

FIXTURES = Path(__file__).with_name("data")
FORMAT_1 = FIXTURES / "format-1.safetensors"
FORMAT_2 = FIXTURES / "format-2.safetensors"
UNET = WEIGHTS / "unet.safetensors"
# As the release that wrote these files gave them. Saved results name their model by this hash.
HASHES = {
    FORMAT_1: "8653645a0972dd21e7cdb4fed84730c52ebe4c9d6e189cb486a78aa1150e2e90",
    FORMAT_2: "deaa8657c645d7bce4596e3dbb722f681e3ac4e342ca07873fa5bed17fd187b4",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def write_altered(source, path, arrays=None, config=None, **fields):
    """Copy a model file, with some of its arrays, its config or its other fields replaced."""
    with safe_open(source, "pt") as file:
        description = json.loads(file.metadata()["photoncraft"])
    description["config"] |= config or {}
    metadata = {"photoncraft": json.dumps(description | fields)}
    save_file(load_file(source) | (arrays or {}), path, metadata)


def assert_refused(path, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.load_model(path)


@pytest.mark.parametrize("source", HASHES, ids=["format 1", "format 2"])
def test_an_old_file_keeps_its_hash_and_card_through_loading_and_saving(source, path):
    model = pc.load_model(source)
    assert model.weights_hash == HASHES[source]
    model.save(path)
    assert pc.load_model(path).weights_hash == HASHES[source]
    assert pc.load_model(path).card == model.card


def test_saving_replaces_a_file_only_when_asked(path):
    pc.load_model(FORMAT_1).save(path)
    with pytest.raises(pc.InputError, match="already exists"):
        pc.load_model(FORMAT_2).save(path)
    assert pc.load_model(path).weights_hash == HASHES[FORMAT_1]
    pc.load_model(FORMAT_2).save(path, overwrite=True)
    assert pc.load_model(path).weights_hash == HASHES[FORMAT_2]


def test_loading_leaves_the_users_random_numbers_alone():
    before = torch.get_rng_state()
    pc.load_model("unet")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_a_saved_model_gives_the_same_output_in_a_new_process(retrained, path):
    retrained.save(path)
    noisy = counted(still_movie(5))
    np.save(path.with_name("noisy.npy"), noisy)
    script = f"""
import numpy as np, photoncraft as pc
np.save("clean", pc.denoise(np.load("noisy.npy"), model={path.name!r}))
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], cwd=path.parent, check=True)
    with pytest.warns(UserWarning, match="different noise"):
        clean = pc.denoise(noisy, model=retrained)
    assert np.array_equal(np.load(path.with_name("clean.npy")), clean)
    loaded = pc.load_model(path)
    assert loaded.weights_hash == retrained.weights_hash
    assert loaded.card == json.loads(json.dumps(retrained.card))


def test_what_is_not_a_model_file_is_named_for_what_it_is(path):
    assert_refused(path, "no model file")
    assert_refused(None, "not NoneType")
    path.write_bytes(b"")
    assert_refused(path, "cut short")
    path.write_bytes(FORMAT_1.read_bytes()[:-100])
    assert_refused(path, "cut short")
    torch.save(load_file(FORMAT_1), path)
    assert_refused(path, "not a model file")
    save_file(load_file(FORMAT_1), path)
    assert_refused(path, "another program")


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', "[" * 10**5], ids=len)
def test_an_unreadable_description_is_refused(text, path):
    save_file(load_file(FORMAT_1), path, {"photoncraft": text})
    assert_refused(path, "description cannot be read")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 4}, "newer Photoncraft"),
        ({"architecture": "transformer"}, "newer kind"),
        ({"architecture": "unet"}, "do not agree"),
        ({"card": {"retraining": 1}}, "description cannot be read"),
        ({"config": {"pooling": False}}, "do not agree"),
        ({"config": {"refit": True}}, "do not agree"),
        ({"config": {"texture": True}}, "do not agree"),
        ({"config": {"colour": True}}, "do not agree"),
        ({"config": {"level": -1}}, "level must"),
        ({"config": {"level": float("nan")}}, "level must"),
        ({"config": {"level": "high"}}, "do not agree"),
        ({"arrays": {"diffusion.lam": torch.ones(3)}}, "do not agree"),
        ({"arrays": {"diffusion.kernels": torch.ones(3)}}, "do not agree"),
        ({"arrays": {"pooling.far.bias": torch.ones(16).long()}}, "do not agree"),
        ({"arrays": {"pooling.far.bias": torch.full((16,), torch.nan)}}, "not numbers"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(changes, cause, path):
    write_altered(FORMAT_1, path, **changes)
    assert_refused(path, cause)


@pytest.mark.parametrize("name", ["size", "filters", "stages", "scales", "channels"])
@pytest.mark.parametrize("claim", [10**6, 11, 0, -1, None, "8"])
def test_a_size_that_the_arrays_do_not_have_is_refused_unbuilt(name, claim, path, monkeypatch):
    monkeypatch.setattr(Estimator, "from_weights", lambda *_: pytest.fail("it was built"))
    write_altered(UNET if name == "channels" else FORMAT_2, path, config={name: claim})
    assert_refused(path, "do not agree")


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"filters": 10**6}, "filters must be from 1 to 8"),
        ({"stages": 33}, "stages must be from 1 to 32"),
        ({"stages": 0}, "stages must be from 1 to 32"),
        ({"scales": 40}, "scales must be from 1 to 5"),
        ({"size": 4}, "size must be one of 3, 5, 7, 9, 11"),
        ({"size": 10**5}, "size must be one of"),
    ],
)
def test_a_size_past_the_limits_is_refused_unbuilt(sizes, cause, path, monkeypatch):
    monkeypatch.setattr(trdpd, "untrained", lambda *_: pytest.fail("it was built"))
    config = {"stages": 1, "scales": 1, "filters": 1, "size": 3} | sizes
    kernels = torch.ones(*config.values(), 0)  # an empty array bears out any size, in no bytes
    write_altered(FORMAT_2, path, {"diffusion.kernels": kernels}, config)
    assert_refused(path, cause)


def test_a_channel_count_past_the_limit_is_refused(path):
    write_altered(UNET, path, {"head.0.weight": torch.ones(0, 10**6)}, {"channels": 10**6})
    assert_refused(path, "channels must be one of 1, 3")


def test_a_huge_file_header_or_number_of_arrays_is_refused(path):
    write_altered(FORMAT_2, path, {f"extra.{number}": torch.ones(1) for number in range(1000)})
    assert_refused(path, "over the 1000 arrays")
    write_altered(FORMAT_2, path, card={"notes": "x" * model_file.LARGEST_HEADER})
    assert_refused(path, "header over the 4 MB")
    with path.open("r+b") as file:
        file.truncate(model_file.LARGEST_FILE + 1)
    assert_refused(path, "over the 32 MB")


def test_the_largest_network_within_the_limits_opens(path):
    network = trdpd.Trdpd(size=11, filters=120, stages=32, scales=5, level=None, texture=True)
    model = pc.Model(Estimator(network), "largest")
    model.save(path)
    assert pc.load_model(path).weights_hash == model.weights_hash


def test_a_header_with_any_byte_changed_opens_or_is_refused_in_words(path):
    original = FORMAT_2.read_bytes()
    header_end = 8 + int.from_bytes(original[:8], "little")
    random = rng()
    refusals = 0
    for place in random.integers(header_end, size=200):
        changed = bytearray(original)
        changed[place] = random.choice(list(b'0123456789-"[{x'))
        path.write_bytes(changed)
        try:
            pc.load_model(path)
        except pc.InputError:
            refusals += 1
    assert refusals > 150
