import shlex
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import dask.array as da
import numpy as np
import psutil
import pytest
from qtpy.QtWidgets import QAbstractButton, QApplication, QComboBox, QTabBar
from simulation import blobs, counted, filmed, rng, still_movie

import photoncraft as pc
from photoncraft.cli import main
from photoncraft.gui import preferences
from photoncraft.gui.docks.denoise import state as state_module
from photoncraft.gui.docks.denoise.noise_panel import DATASHEET
from photoncraft.gui.widgets.model_picker import OPEN
from photoncraft.sensor import detector

pytestmark = pytest.mark.slow
PLUGIN = "napari-photoncraft"


def test_one_click_gives_the_whole_stack_in_place_of_the_raw_one(
    viewer, raw, open_dock, run, monkeypatch, messages
):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("The network was used."))
    dock = open_dock("Denoise")
    (result,) = run(dock)
    assert result.name == f"{raw.name} denoised"
    assert np.array_equal(result.data, pc.denoise(raw.data))
    for name in ("scale", "translate", "units", "axis_labels", "contrast_limits"):
        assert list(getattr(result, name)) == list(getattr(raw, name))
    assert result.colormap.name == "green"
    assert [layer.visible for layer in viewer.layers] == [False, True]
    assert [image.layers for image in dock.image.choices] == [(raw,)]
    assert messages() == []
    viewer.layers.remove(result)
    assert raw.visible


def test_axes_are_guessed_shown_and_can_be_changed(viewer, open_dock, until, shows):
    dock = open_dock("Denoise")
    noisy = counted(still_movie(4))
    viewer.add_image(noisy)
    until(lambda: dock.state.denoiser)
    assert "the axis of 4 is channels" in dock.notes.text()
    dock.axes.boxes[0].value = "T"
    full = pc.denoise(noisy, axes="TYX")
    until(lambda: shows(full[viewer.dims.current_step[0]]))


def test_the_detector_is_measured_once_and_is_the_start_for_known_values(
    viewer, raw, open_dock, until, shows, monkeypatch
):
    calls = []
    characterise = detector.characterise
    monkeypatch.setattr(detector, "characterise", lambda *a: calls.append(a) or characterise(*a))
    dock = open_dock("Denoise")
    until(lambda: dock.state.denoiser)
    dock.settings.strength.value = 2
    until(lambda: dock.state.denoiser)
    assert len(calls) == 1
    assert dock.state.denoiser.detector is dock.state.measured.detector
    assert dock.found.text().startswith("About ")
    measured = dock.state.denoiser.noise[0]
    panel = dock.noise
    assert (panel.gain.value(), panel.offset.value()) == (measured.gain, measured.offset)
    panel.is_known.value = True
    assert dock.state.settings.noise[0].gain == measured.gain
    panel.unit.value = DATASHEET
    panel.gain.setValue(0.25)
    panel.offset.setValue(99)
    (known,) = dock.state.settings.noise
    assert (known.gain, known.offset) == (4, 99)
    wanted = pc.denoise(raw.data, strength=2, noise=known)
    until(lambda: shows(wanted[viewer.dims.current_step[0]]))


def test_dark_frames_and_the_output_type(viewer, open_dock, until, run, open_as, tmp_path):
    pattern = rng().integers(0, 9, (96, 96)).astype("u2")
    dark = filmed(np.zeros((20, 96, 96))) + pattern
    pc.write(tmp_path / "dark.tif", dark, axes="TYX")
    noisy = viewer.add_image(filmed(still_movie(6)) + pattern, axis_labels="TYX").data
    dock = open_dock("Denoise")
    open_as(tmp_path / "dark.tif")
    dock.noise.dark.native.click()
    until(lambda: "dark frames" in dock.found.text())
    dock.settings.output_type.value = "input"
    (result,) = run(dock)
    assert result.data.dtype == noisy.dtype
    assert np.array_equal(result.data, pc.denoise(noisy, dark=dark).round())


@pytest.mark.parametrize("model", ["trdpd", "unet-rgb"])
def test_8_bit_rgb_stays_so(model, viewer, open_dock, until, shows, run, tmp_path):
    noisy = counted(20 * blobs()[..., None] * [1, 2, 3]).astype("u1")
    raw = viewer.add_image(noisy)
    dock = open_dock("Denoise")
    dock.settings.model.box.value = model
    wanted = pc.denoise(noisy, model=model).clip(0, 255).round()
    until(lambda: shows(wanted))
    (result,) = run(dock)
    assert result.thumbnail.mean() == pytest.approx(raw.thumbnail.mean(), abs=2)
    result.save(str(tmp_path / "rgb.tif"))
    saved = pc.read(tmp_path / "rgb.tif")
    assert (saved.axes, saved.dtype) == ("YXS", np.uint8)
    assert np.array_equal(saved, wanted)


def test_a_pyramid_is_denoised_at_full_resolution(viewer, open_dock, until, shows, run):
    noisy = counted(20 * blobs())
    viewer.add_image([noisy, noisy[::2, ::2]])
    dock = open_dock("Denoise")
    until(lambda: shows(pc.denoise(noisy)))
    assert np.array_equal(run(dock)[0].data, pc.denoise(noisy))


def test_a_result_too_big_for_memory_goes_to_a_file(
    raw, open_dock, until, run, save_as, tmp_path, monkeypatch
):
    dock = open_dock("Denoise")
    dock.live.value = False
    until(lambda: dock.run.enabled)
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(available=1000, total=2**34)
    )
    save_as(tmp_path / "big.ome.tif")
    (result,) = run(dock)
    monkeypatch.undo()
    assert isinstance(result.data, da.Array)
    assert pc.read(tmp_path / "big.ome.tif").scale == pytest.approx({"T": 2, "Y": 0.1, "X": 0.1})
    assert np.array_equal(result.data, pc.denoise(raw.data))


def test_settings_and_models_are_remembered_visibly_until_the_defaults_are_asked_for(
    viewer, open_dock, until, open_as, tmp_path
):
    pc.load_model("trdpd").save(tmp_path / "scope.safetensors")
    dock = open_dock("Denoise")
    assert not dock.settings.defaults.enabled
    open_as(tmp_path / "scope.safetensors")
    dock.settings.model.box.value = OPEN
    until(lambda: dock.state.settings.model != "trdpd")
    dock.settings.strength.value = 1.5
    dock.state.update(replace(dock.state.settings, noise=pc.NoiseModel(2, 100)))
    viewer.window.remove_dock_widget(dock)

    panel = open_dock("Denoise").settings
    assert (panel.model.box.value, panel.strength.value) == (tmp_path / "scope.safetensors", 1.5)
    assert panel.remembered.text() == "Not at the default: model, strength."
    assert open_dock("Denoise").state.settings.noise is None
    panel.defaults.native.click()
    assert (panel.model.box.value, panel.strength.value) == ("trdpd", 1)
    assert tmp_path / "scope.safetensors" in panel.model.box.choices
    assert preferences.load()["strength"] == 1


@pytest.mark.parametrize(
    "content", ["{", "[1]", '{"strength": -1.0, "pool": 3, "model": "gone", "recent_models": 1}']
)
def test_a_damaged_profile_gives_the_defaults(content):
    preferences.location().write_text(content)
    assert state_module.DenoiseState(None, object).changed_names() == []
    assert preferences.recent_models() == []


@pytest.mark.skipif("sys.platform == 'win32'", reason="there it is quoted for PowerShell")
def test_the_copied_command_does_what_the_dock_does(viewer, open_dock, run, tmp_path, monkeypatch):
    path = tmp_path / "it's $HOME; `x`.tif"
    pc.write(path, filmed(still_movie(6)), axes="TYX")
    viewer.open(path, plugin=PLUGIN)
    dock = open_dock("Denoise")
    dock.settings.strength.value = 1.5
    dock.settings.align.value = False
    (result,) = run(dock)
    dock.copy.native.click()
    assert "--no-align" in QApplication.clipboard().text()
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(QApplication.clipboard().text())[1:]) == 0
    assert np.array_equal(result.data, pc.read("OUTPUT.tif"))


def test_a_folder_gets_the_settings_that_the_dialog_shows(viewer, open_dock, until, tmp_path):
    noisy = filmed(still_movie(4))
    pc.write(tmp_path / "in" / "a.tif", noisy, axes="CYX")
    (tmp_path / "in" / "empty.tif").touch()
    viewer.add_image(noisy)
    dock = open_dock("Denoise")
    until(lambda: dock.axes.boxes)
    dock.axes.boxes[0].value = "T"
    dock.settings.pool.value = "past"
    dock.folder.native.click()
    dialog = dock.batch
    assert "Neighbours: past only" in dialog.settings.text()
    assert "Axes: TYX" in dialog.settings.text()
    dialog.source.value = tmp_path / "in"
    dialog.target.value = tmp_path / "out"
    dialog.start.native.click()
    until(dialog.summary.text)
    dialog.close()
    assert dialog.summary.text() == "1 done, 0 already finished, 1 failed."
    wanted = pc.denoise(noisy, axes="TYX", pool="past")
    assert np.array_equal(pc.read(tmp_path / "out" / "a_denoised.tif"), wanted)


def test_tabs_have_their_full_names_and_every_control_has_a_tooltip(open_dock, qtbot):
    names = ["Denoise", "Retrain", "Check"]
    docks = [open_dock(name) for name in names]
    qtbot.wait(50)
    bars = docks[0].window().findChildren(QTabBar)
    assert names in [[bar.tabText(tab) for tab in range(bar.count())] for bar in bars]
    for dock in docks:
        controls = dock.findChildren(QAbstractButton) + dock.findChildren(QComboBox)
        own = [control for control in controls if control.window() is dock.window()]
        own = [control for control in own if not isinstance(control.parent(), QTabBar)]
        assert len(own) > 6
        assert [one for one in own if not (one.toolTip() or one.parent().toolTip())] == []


def test_the_docks_need_neither_torch_nor_kernels_and_their_state_no_qt():
    code = """
import sys
import photoncraft.gui.docks.denoise.state, photoncraft.gui.napari_io
assert "qtpy" not in sys.modules
import photoncraft.gui.docks.denoise.dock, photoncraft.gui.docks.retrain.dock
import photoncraft.gui.docks.check.dock
assert not {"torch", "photoncraft.networks._kernels"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
