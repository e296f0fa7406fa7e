"""Every name that users reach is documented in numpydoc's form. pytest runs the examples."""

import inspect
import re

import pytest

import photoncraft as pc
from photoncraft.progress import finish

PUBLIC = [getattr(pc, name) for name in pc.__all__] + [
    finish,
    pc.Denoiser.frame,
    pc.Denoiser.planes,
    pc.Denoiser.result,
    pc.Denoiser.run,
    pc.Denoiser.shifts,
    pc.Model.save,
    pc.NoiseModel.from_datasheet,
    pc.NoiseModel.save,
    pc.NoiseModel.variance,
    pc.Stream.add,
    pc.Stream.push,
]


@pytest.mark.parametrize("item", PUBLIC, ids=lambda item: item.__qualname__)
def test_each_parameter_is_documented_and_there_is_an_example(item):
    text = inspect.getdoc(item)
    assert ">>> " in text
    if item in (pc.InputError, pc.GuessedAxesWarning, pc.Pairs):  # users never construct these
        return
    documented = ", ".join(re.findall(r"^([\w, ]+) : \S", text, re.MULTILINE)).split(", ")
    for parameter in inspect.signature(item).parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert parameter.name in ("self", *documented)
