"""Lazy arrays, units and the metadata that a stack carries."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices

import photoncraft as pc
from photoncraft.data.axes import ends_in_rgb
from photoncraft.data.lazy import LazyArray
from photoncraft.data.units import calibration, in_microns_or_seconds

VALUES = np.arange(120).reshape(2, 3, 4, 5)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(basic_indices(VALUES.shape, allow_newaxis=True))
def test_a_lazy_array_indexes_as_numpy_does(key):
    lazy = LazyArray(VALUES.shape, VALUES.dtype, (1, 3), lambda at: VALUES[at[0], :, at[1]])
    assert np.array_equal(lazy[key], VALUES[key])


@pytest.mark.parametrize(
    ("spelling", "step", "unit"),
    [
        ("Microns", 2, "µm"),
        ("\\u00B5m", 2, "µm"),
        ("\u03bcm", 2, "µm"),
        ("nanometre", 0.002, "µm"),
        ("pm", 2e-6, "µm"),
        ("MSEC", 0.002, "s"),
        ("mins", 120, "s"),
        ("px", 2, None),
        ("a.u.", 2, None),
        ("degC", 2, None),
        ("3*m", 2, None),
    ],
)
def test_units_however_they_are_spelt(spelling, step, unit):
    assert in_microns_or_seconds(2, spelling) == (pytest.approx(step), unit)


def test_steps_that_say_nothing_are_left_out():
    steps = {"T": (0, "s"), "Z": (None, "µm"), "Y": (1, "pixel"), "X": (-108, "nanometer")}
    assert calibration(steps) == {"scale": {"X": 108}, "units": {"X": "nm"}}


@pytest.mark.slow
def test_an_ordinary_file_is_written_and_read_without_loading_pint(tmp_path):
    script = """
import sys, numpy, photoncraft as pc
pc.write(sys.argv[1], pc.Stack(numpy.ones((4, 4), "u1"), "YX", {"X": 2}, {"X": "µm"}))
assert pc.read(sys.argv[1]).units == {"X": "µm"} and "pint" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.tif"], check=True)


def test_a_last_axis_of_3_or_4_is_rgb_unless_it_is_labelled():
    assert ends_in_rgb((9, 9, 3))
    assert ends_in_rgb((9, 9, 4), "YX?")
    assert not ends_in_rgb((9, 3))
    assert not ends_in_rgb((9, 9, 3), "TYX")
    assert not ends_in_rgb((3, 9, 3), "S??")


def test_a_cut_keeps_the_looks_of_its_own_channels():
    stack = pc.Stack(VALUES, "TCYX", channel_names=("a", "b", "c"), notes=("is short",))
    cut = stack.describing_channels([2, 0]).relabelled("ZCYX")
    assert (cut.channel_names, cut.channel_colours, cut.notes) == (("c", "a"), (), ("is short",))
