import shlex
import threading
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QAbstractButton, QApplication, QComboBox
from simulation import blobs, counted, filmed, still_movie

import photoncraft as pc
from photoncraft.cli import main
from photoncraft.data.lazy import LazyArray
from photoncraft.gui import preview as preview_module
from photoncraft.gui.noise_panel import DATASHEET
from photoncraft.gui.workers import Worker, once
from photoncraft.inference.engine import Engine


def shows(viewer, frame):
    return "Preview" in viewer.layers and np.allclose(
        viewer.layers["Preview"].data, frame, atol=2e-3
    )


def test_the_preview_follows_the_slider_and_every_setting(viewer, raw, open_dock, until):
    dock, full = open_dock("Denoise"), pc.denoise(raw.data)
    for time in (3, 11, 0, 7):
        viewer.dims.set_current_step(0, time)
    until(lambda: shows(viewer, full[7]))
    assert "photons per pixel, uncorrelated" in dock.noise.line.text()
    assert dock.device.text() == str(dock.denoiser.device)
    assert viewer.layers.selection.active is raw
    assert viewer.layers["Preview"].extent.world == pytest.approx(raw.extent.world[:, 1:])
    dock.strength.value, dock.pool.value = 2, "past"
    (
        dock.noise.is_known.value,
        dock.noise.unit.value,
        dock.noise.gain.value,
        dock.noise.offset.value,
    ) = (
        True,
        DATASHEET,
        0.5,
        99,
    )
    changed = pc.denoise(raw.data, strength=2, pool="past", noise=pc.NoiseModel(2, 99))
    until(lambda: shows(viewer, changed[7]))
    assert len(viewer.layers) == 2
    viewer.layers.remove("Preview")
    assert not dock.live.value
    viewer.add_image(raw.data[0])
    until(lambda: shows(viewer, pc.denoise(raw.data[0], strength=2, noise=pc.NoiseModel(2, 99))))


def test_one_click_gives_the_whole_stack_looking_like_the_raw_one(viewer, raw, open_dock, until):
    dock = open_dock("Denoise")
    until(lambda: dock.run.enabled)
    dock.run.native.click()
    until(lambda: viewer.layers[-1].name == f"{raw.name} denoised")
    result = viewer.layers[-1]
    assert np.array_equal(result.data, pc.denoise(raw.data))
    for name in ("scale", "translate", "units", "axis_labels", "contrast_limits"):
        assert list(getattr(result, name)) == list(getattr(raw, name))
    assert (result.colormap.name, dock.layer.value) == ("green", raw)


def test_axes_are_guessed_shown_and_can_be_changed(viewer, open_dock, until):
    dock, noisy = open_dock("Denoise"), counted(still_movie(4))
    viewer.add_image(noisy)
    until(lambda: dock.denoiser)
    assert "the axis of 4 is channels" in dock.guess.text()
    dock.axes.boxes[0].value = "T"
    full = pc.denoise(noisy, axes="TYX")
    until(lambda: shows(viewer, full[viewer.dims.current_step[0]]))


@pytest.mark.parametrize("kind", ["rgb", "colour network", "multiscale"])
def test_other_kinds_of_layer(kind, viewer, open_dock, until):
    noisy = (
        counted(20 * blobs())
        if kind == "multiscale"
        else counted(20 * blobs()[..., None] * [1, 2, 3]).astype("u1")
    )
    viewer.add_image([noisy, noisy[::2, ::2]] if kind == "multiscale" else noisy)
    dock, model = open_dock("Denoise"), "unet-rgb" if kind == "colour network" else "trdpd"
    dock.model.box.value, full = model, pc.denoise(noisy, model=model)
    until(lambda: shows(viewer, full))
    dock.run.native.click()
    until(lambda: viewer.layers[-1].name.endswith("denoised"))
    assert np.array_equal(viewer.layers[-1].data, full)
    assert viewer.layers[-1].rgb == (kind != "multiscale")


def test_of_a_large_frame_the_visible_part_comes_first(viewer, open_dock, until, monkeypatch):
    monkeypatch.setattr(preview_module, "LARGE", 1000)
    regions, frame = [], Engine.frame
    monkeypatch.setattr(
        Engine,
        "frame",
        lambda engine, time, region: regions.append(region) or frame(engine, time, region),
    )
    layer = viewer.add_image(counted(10 * blobs((300, 300))))
    viewer.scene.camera.zoom *= 10
    viewer.screenshot()
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    assert regions[0][0].start < 150 < regions[0][0].stop < 220
    assert regions[1] == (slice(None), slice(None))
    assert shows(viewer, pc.denoise(layer.data))


@pytest.fixture
def gated(viewer):
    """A layer whose reading, on worker threads, can be held up or made to fail."""
    noisy, gate = (
        counted(still_movie(200, shape=(32, 32))),
        SimpleNamespace(open=threading.Event(), error=None, reads=0),
    )
    gate.open.set()

    def fetch(at):
        if threading.current_thread() is not threading.main_thread():
            gate.open.wait()
            gate.reads += 1
            if gate.error:
                raise gate.error
        return noisy[at]

    gate.layer = viewer.add_image(LazyArray(noisy.shape, "u2", (1, 2), fetch), axis_labels="TYX")
    yield gate
    gate.open.set()


def workers_ended():
    return not any(thread.name == "photoncraft-lane" for thread in threading.enumerate())


@pytest.mark.parametrize("ending", ["cancel", "remove the layer", "close the dock"])
def test_the_window_stays_alive_and_a_run_can_be_ended(
    ending, viewer, gated, open_dock, until, messages
):
    dock, ticks, timer = open_dock("Denoise"), [], QTimer()
    dock.live.value = False
    until(lambda: dock.run.enabled)
    gated.open.clear()
    gated.reads = 0
    dock.run.native.click()
    timer.timeout.connect(lambda: ticks.append(1))
    timer.start(1)
    until(lambda: len(ticks) > 20)
    timer.stop()
    assert dock.progress.isVisible()
    if ending == "cancel":
        dock.progress.button.native.click()
        assert dock.run.enabled
    elif ending == "remove the layer":
        viewer.layers.remove(gated.layer)
        until(lambda: not dock.running.is_busy)
    else:
        viewer.window.remove_dock_widget(dock)
    gated.open.set()
    until(workers_ended)
    assert gated.reads < 200
    assert not any("denoised" in layer.name for layer in viewer.layers)
    assert messages() == []


def test_after_an_error_the_controls_work_again(viewer, gated, open_dock, until, messages):
    dock = open_dock("Denoise")
    dock.live.value = False
    until(lambda: dock.run.enabled)
    gated.error = OSError(5, "The drive was unplugged")
    dock.run.native.click()
    until(messages)
    assert (messages(), dock.progress.isVisible()) == (["The drive was unplugged"], False)
    gated.error = None
    dock.run.native.click()
    until(lambda: "denoised" in viewer.layers[-1].name)


def test_a_reopened_dock_leaves_one_preview(viewer, raw, open_dock, until):
    for _ in range(2):
        dock = open_dock("Denoise")
        until(lambda dock=dock: dock.preview.is_current)
        assert len(viewer.layers) == 2
        viewer.window.remove_dock_widget(dock)
    assert list(viewer.layers) == [raw]


def test_a_stale_result_never_arrives(viewer, until):
    lane, release, results = Worker(viewer.window._qt_window), threading.Event(), []
    lane.start(once(lambda: release.wait() and "old"), results.append)
    lane.start(once(lambda: "new"), results.append)
    release.set()
    until(lambda: workers_ended() and not lane.is_busy)
    assert results == ["new"]


def test_a_result_too_big_for_memory_goes_to_a_file(
    viewer, raw, open_dock, until, save_as, tmp_path, monkeypatch
):
    dock = open_dock("Denoise")
    until(lambda: dock.run.enabled)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    save_as(tmp_path / "big.ome.tif")
    dock.run.native.click()
    monkeypatch.undo()
    until(lambda: "denoised" in viewer.layers[-1].name)
    assert isinstance(viewer.layers[-1].data, LazyArray)
    assert pc.read(tmp_path / "big.ome.tif").scale == pytest.approx({"T": 2, "Y": 0.1, "X": 0.1})
    assert np.array_equal(viewer.layers[-1].data, pc.denoise(raw.data))


def test_the_first_click_works_offline(viewer, raw, open_dock, until, monkeypatch, messages):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("The network was used."))
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    assert messages() == []


@pytest.mark.skipif("sys.platform == 'win32'", reason="there it is quoted for PowerShell")
def test_the_copied_command_does_what_the_dock_does(
    viewer, open_dock, until, tmp_path, monkeypatch
):
    pc.write(path := tmp_path / "it's $HOME; `x`.tif", filmed(still_movie(6)))
    viewer.open(path, plugin="napari-photoncraft")
    dock = open_dock("Denoise")
    dock.strength.value = 1.5
    until(lambda: dock.preview.is_current)
    dock.copy.native.click()
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(QApplication.clipboard().text())[1:]) == 0
    assert shows(viewer, pc.read("OUTPUT.tif")[viewer.dims.current_step[0]])


def test_apply_to_a_folder(open_dock, until, tmp_path):
    pc.write(tmp_path / "in" / "a.tif", noisy := filmed(still_movie(6)))
    (tmp_path / "in" / "empty.tif").touch()
    dock = open_dock("Denoise")
    dock.pool.value = "none"
    dock.folder.native.click()
    dock.batch.source.value, dock.batch.target.value = tmp_path / "in", tmp_path / "out"
    dock.batch.start.native.click()
    until(dock.batch.summary.text)
    dock.batch.close()
    assert dock.batch.summary.text() == "1 done, 0 already finished, 1 failed."
    assert np.array_equal(
        pc.read(tmp_path / "out" / "a_denoised.tif"), pc.denoise(noisy, pool="none")
    )


@pytest.mark.parametrize("name", ["Denoise", "Retrain", "Check"])
def test_every_control_has_a_tooltip(name, raw, open_dock):
    controls = [
        control
        for kind in (QAbstractButton, QComboBox)
        for control in open_dock(name).findChildren(kind)
    ]
    assert len(controls) > 6
    assert [
        control
        for control in controls
        if not (control.toolTip() or control.parent().toolTip())
        and control.window() is controls[0].window()
    ] == []
