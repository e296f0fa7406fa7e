"""The settings object, errors, and what Python users are told."""

import inspect
import json
from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest
from simulation import counted, still_movie

import photoncraft as pc
from photoncraft.errors import describe_error, is_bug
from photoncraft.settings import DenoiseSettings


@pytest.mark.parametrize("function", [pc.denoise, pc.Denoiser])
def test_every_setting_is_an_option_with_the_same_default(function):
    _, *options = inspect.signature(function).parameters.values()
    defaults = {field.name: field.default for field in fields(DenoiseSettings)}
    assert {option.name: option.default for option in options} == defaults


@pytest.mark.parametrize(
    "make", [lambda *a, **k: pc.denoise(*a, **k), lambda *a, **k: pc.Denoiser(*a, **k).result()]
)
def test_every_plain_setting_reaches_the_record(make):
    chosen = {"axes": "ZYX", "strength": 2.0, "pool": "past", "align": False, "stabilise": True}
    record = make(pc.Stack(counted(still_movie(3)), "???"), **chosen).record
    assert json.loads(json.dumps(record))["settings"] == chosen


def test_settings_are_checked_once_and_cannot_change():
    with pytest.raises(pc.InputError, match="align must be True or False"):
        DenoiseSettings(align="no")
    with pytest.raises(FrozenInstanceError):
        DenoiseSettings().pool = "none"


@pytest.mark.parametrize("function", [pc.denoise, pc.Denoiser, pc.calibrate])
def test_a_guess_about_axes_is_told_to_the_caller(function, recwarn):
    noisy = counted(still_movie(6, shape=(32, 32)))
    function(noisy, axes="TYX")
    function(noisy[0])
    assert not recwarn
    with pytest.warns(pc.GuessedAxesWarning, match="the axis of 6 is time") as told:
        function(noisy)
    assert told[0].filename == __file__


def test_only_a_users_mistake_is_called_one():
    assert issubclass(pc.InputError, ValueError)
    assert describe_error(pc.InputError("The array\nis empty.")) == "The array is empty."
    assert (
        describe_error(PermissionError(13, "Permission denied", "a.tif"))
        == "Permission denied: a.tif"
    )
    with pytest.raises(ValueError, match="reshape") as caught:
        np.zeros(3).reshape(2)
    assert is_bug(caught.value)
    assert "bug in Photoncraft" in describe_error(caught.value)
