import numpy as np
import pytest
from napari.components import ViewerModel
from napari.layers._layer_actions import _duplicate_layer, _split_stack
from qtpy.QtWidgets import QApplication
from simulation import blobs, counted

import photoncraft as pc
from photoncraft.cli import main
from photoncraft.gui.layer_data import layers_of
from photoncraft.gui.state import session_of
from photoncraft.gui.widgets.result_pairing import ResultPairing

PLUGIN = "napari-photoncraft"


def channel_counts(viewer):
    return [len(image.layers) for image in session_of(viewer).images()]


@pytest.mark.slow
def test_a_composite_is_previewed_denoised_and_saved_as_one(
    composite_file, viewer, open_dock, until, shows, run, tmp_path
):
    green, orange = viewer.open(composite_file, plugin=PLUGIN)
    assert (green.name, green.blending, green.colormap.name) == ("raw: GFP", "additive", "green")
    assert orange.colormap.colors[-1] == pytest.approx([1, 0.5, 0, 1], abs=0.01)
    assert orange.contrast_limits == [1, 30]
    dock = open_dock("Denoise")
    wanted = pc.denoise(pc.read(composite_file))
    now = wanted[viewer.dims.current_step[0]]
    until(lambda: shows(now[0], "Preview: GFP") and shows(now[1], "Preview: RFP"))
    assert "(GFP) and" in dock.found.text()
    results = run(dock)
    assert [layer.visible for layer in viewer.layers] == [False, False, True, True]
    results[0].colormap = "cyan"
    viewer.layers.save(str(tmp_path / "clean.tif"), selected=True)
    saved = pc.read(tmp_path / "clean.tif")
    assert np.array_equal(saved, wanted)
    assert (saved.axes, saved.channel_names, saved.composite) == ("TCYX", ("GFP", "RFP"), True)
    assert saved.channel_colours == ("#00FFFF", "#FF8000")
    assert saved.display_ranges == ((0, 12), (1, 30))
    assert saved.scale == pytest.approx({"T": 2, "Y": 0.11, "X": 0.11})
    assert saved.record["model"]["name"] == "trdpd"


@pytest.mark.slow
def test_layers_from_split_stack_are_one_image(viewer, open_dock, run, tmp_path):
    noisy = counted(np.stack([10 * blobs(seed=seed) for seed in range(3)]))
    viewer.add_image(noisy, name="cells")
    dock = open_dock("Denoise")
    _split_stack(viewer.layers)
    results = run(dock)
    assert dock.image.current_choice == "cells (3 channels)"
    assert [layer.colormap.name for layer in results] == ["cyan", "magenta", "yellow"]
    viewer.layers.save(str(tmp_path / "clean.tif"), selected=True)
    assert np.array_equal(pc.read(tmp_path / "clean.tif"), pc.denoise(noisy, axes="CYX"))


@pytest.mark.slow
def test_which_layers_are_the_channels_of_one_image(composite_file):
    viewer = ViewerModel()
    for _ in range(2):
        viewer.open(composite_file, plugin=PLUGIN)
    _duplicate_layer(viewer.layers)
    assert channel_counts(viewer) == [2, 2, 1]
    viewer.layers.clear()
    noisy = np.zeros((12, 3, 16, 16))
    for layer, name in zip(viewer.add_image(noisy, channel_axis=1), "abc", strict=True):
        layer.name = name
    viewer.add_image(noisy[:, 0].copy(), blending="additive")
    assert channel_counts(viewer) == [3, 1]
    _split_stack(viewer.layers)
    assert channel_counts(viewer) == [3] + [1] * 12


def test_channels_keep_their_order_and_names_when_layers_are_moved_or_deleted(
    composite_file, tmp_path
):
    viewer = ViewerModel()
    viewer.open(composite_file, plugin=PLUGIN)
    viewer.layers.reverse()
    viewer.layers.save(str(tmp_path / "both.tif"))
    assert np.array_equal(pc.read(tmp_path / "both.tif"), pc.read(composite_file))
    viewer.layers.remove("raw: GFP")
    stack, layout = session_of(viewer).images()[0].snapshot().resolved()
    assert (layout.axes, stack.channel_names) == ("TYX", ("RFP",))
    assert np.array_equal(stack, pc.read(composite_file)[:, 1])


@pytest.mark.slow
def test_a_run_is_limited_to_frames_a_rectangle_and_channels(
    composite_file, viewer, open_dock, until, run, tmp_path, monkeypatch
):
    _, raw = viewer.open(composite_file, plugin=PLUGIN)
    dock = open_dock("Denoise")
    until(lambda: dock.run.enabled)
    dock.part.first.value = 3
    dock.part.last.value = 4
    dock.part.channels[0].setChecked(False)
    dock.part.draw.native.click()
    viewer.layers.selection.active.add_rectangles([[19.5, 39.5], [60.2, 200]])
    assert dock.part.fold.text() == "▸ Only frames 3 to 4, 56 x 41 pixels, 1 of 2 channels"
    (result,) = run(dock)
    wanted = pc.denoise(pc.read(composite_file))[3:5, 1, 20:61, 40:]
    assert result.data == pytest.approx(wanted, abs=2e-3)
    assert result.data_to_world((0, 0, 0)) == pytest.approx(raw.data_to_world((3, 20, 40)))
    assert viewer.dims.current_step[0] == 3
    result.save(str(tmp_path / "part.tif"))
    assert pc.read(tmp_path / "part.tif").channel_names == ("RFP",)
    dock.copy.native.click()
    assert "--frames 3:5 --region 20:61,40:96 --channels 1" in QApplication.clipboard().text()


@pytest.mark.slow
@pytest.mark.parametrize(("reader", "part"), [(PLUGIN, ["--frames", "2:5"]), ("napari", [])])
def test_a_reopened_result_is_known_and_is_paired_with_its_raw_data(
    reader, part, composite_file, viewer, open_dock, until, tmp_path
):
    clean = tmp_path / "clean.tif"
    assert main(["denoise", str(composite_file), "-o", str(clean), "--strength", "2", *part]) == 0
    result = viewer.open(clean, plugin=reader)
    dock = open_dock("Denoise")
    dock.live.value = False
    said = []
    ResultPairing(dock).status_changed.connect(said.append)
    until(lambda: said)
    assert dock.image.choices == ()
    assert said == ["Open the raw data, raw, to check clean."]
    viewer.add_image(pc.read(composite_file)[:, :, ::-1], name="raw")
    raw = viewer.open(composite_file, plugin=reader)
    until(lambda: dock.session.results and not said[-1])
    (provenance,) = dock.session.results
    assert provenance.denoised == dict(zip(raw, result, strict=True))
    assert provenance.denoiser.settings.strength == 2
    assert result[0].translate[0] == (4 if part else 0)


@pytest.mark.slow
def test_the_dock_fits_a_13_inch_screen_with_five_axes_and_long_names(viewer, open_dock, until):
    names = ("Alexa Fluor 488 phalloidin", "MitoTracker Red CMXRos", "Hoechst 33342")
    noisy = counted(np.broadcast_to(9 * blobs((32, 32)), (3, 2, 3, 32, 32)))
    for data, arguments, _ in layers_of(
        pc.Stack(noisy, "TZCYX", channel_names=names, name="a" * 90)
    ):
        viewer.add_image(data, **arguments)
    viewer.window.resize(1440, 870)
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    assert dock.width() < 420
    assert dock.body.width() <= dock.viewport().width()
    assert dock.body.height() <= dock.viewport().height()
    dock.noise.is_known.value = True
    dock.part.fold.expand(animate=False)
    until(lambda: dock.preview.is_current)
    assert dock.body.width() <= dock.viewport().width()
