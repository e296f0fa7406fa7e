import numpy as np
import pytest
from qtpy.QtGui import QOpenGLContext
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from simulation import blobs, counted, still_movie

import photoncraft as pc
from photoncraft.gui.docks.denoise import views
from photoncraft.gui.napari_io import write_image
from photoncraft.inference.denoiser import Denoiser

pytestmark = pytest.mark.slow


def test_it_follows_the_slider_and_every_setting(viewer, raw, open_dock, until, shows):
    dock = open_dock("Denoise")
    full = pc.denoise(raw.data)
    for time in (3, 11, 0, 7):
        viewer.dims.set_current_step(0, time)
    until(lambda: shows(full[7]))
    assert dock.device.text() == str(dock.state.denoiser.device)
    assert viewer.layers.selection.active is raw
    raw.translate = (4, 2, 2)
    assert viewer.layers["Preview"].extent.world == pytest.approx(raw.extent.world)
    dock.settings.strength.value = 2
    dock.settings.pool.value = "past"
    changed = pc.denoise(raw.data, strength=2, pool="past")
    until(lambda: shows(changed[7]))
    assert len(viewer.layers) == 2
    viewer.layers.remove("Preview")
    until(lambda: not dock.live.value)
    assert raw.visible
    viewer.add_image(raw.data[0])
    still = pc.denoise(raw.data[0], strength=2)
    until(lambda: shows(still))


def test_it_tells_of_motion_and_can_take_it_out(viewer, open_dock, until, shows):
    scene = 30 * blobs((96, 120), sigma=3)
    noisy = counted(np.array([scene[:, shift : shift + 96] for shift in range(9)]))
    viewer.add_image(noisy, axis_labels="TYX")
    dock = open_dock("Denoise")
    until(lambda: "by up to 8 pixels." in dock.found.text())
    dock.settings.stabilise.value = True
    wanted = pc.denoise(noisy, stabilise=True)[viewer.dims.current_step[0]]
    until(lambda: shows(wanted))


def test_it_stands_in_for_an_additive_layer(viewer, raw, open_dock, until, tmp_path):
    raw.blending = "additive"
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    preview = viewer.layers["Preview"]
    viewer.reset_view()
    shown = viewer.screenshot(flash=False)[..., 1].mean()
    raw.visible = True
    assert not preview.visible
    assert shown == pytest.approx(viewer.screenshot(flash=False)[..., 1].mean(), rel=0.1)
    assert shown > 5
    preview.visible = True
    assert not raw.visible
    raw.contrast_limits = (100, 130)
    assert preview.contrast_limits == [100, 130]
    preview.visible = False
    assert raw.visible
    with pytest.raises(pc.InputError, match="only what is in view"):
        write_image(str(tmp_path / "preview.tif"), *preview.as_layer_data_tuple()[:2])


def test_in_3d_it_is_the_volume_at_this_time_point(viewer, open_dock, until):
    noisy = counted(np.stack([5 * blobs((5, 32, 32))] * 4))
    viewer.add_image(noisy, axis_labels="TZYX")
    viewer.dims.set_current_step(0, 2)
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    viewer.dims.ndisplay = 3
    assert not dock.preview.is_current
    until(lambda: dock.preview.is_current)
    wanted = pc.denoise(noisy, axes="TZYX")
    assert viewer.layers["Preview"].data[2] == pytest.approx(wanted[2], abs=2e-3)


def test_of_a_large_frame_the_visible_part_comes_first(
    viewer, open_dock, until, shows, monkeypatch
):
    monkeypatch.setattr(views, "LARGE", 1000)
    regions = []
    frame = Denoiser.frame

    def spy(denoiser, position, *region):
        regions.append(region)
        return frame(denoiser, position, *region)

    monkeypatch.setattr(Denoiser, "frame", spy)
    layer = viewer.add_image(counted(10 * blobs((300, 300))))
    viewer.scene.camera.zoom *= 10
    viewer.screenshot()
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    ((rows, _),), whole = regions
    assert rows.start < 150 < rows.stop < 220
    assert whole == ()
    assert shows(pc.denoise(layer.data))


def test_the_stacks_under_it_can_be_deleted(viewer, open_dock, until):
    """napari frees a layer in whichever OpenGL context is current, and can then crash."""
    dock = open_dock("Denoise")
    layers = []
    for frames in (7, 5):
        layers.append(viewer.add_image(counted(still_movie(frames))))
        until(lambda: dock.state.image and dock.state.image.first is layers[-1])
        until(lambda: dock.preview.is_current)
    for layer in layers:
        canvas = dock.window().centralWidget().findChild(QOpenGLWidget)
        canvas.doneCurrent()
        viewer.layers.remove(layer)
        assert QOpenGLContext.currentContext() is canvas.context()
        viewer.screenshot(flash=False)
    until(lambda: not viewer.layers)


def test_a_reopened_dock_leaves_one_preview(viewer, raw, open_dock, until):
    for _ in range(2):
        dock = open_dock("Denoise")
        until(lambda dock=dock: dock.preview.is_current)
        assert len(viewer.layers) == 2
        viewer.window.remove_dock_widget(dock)
    assert list(viewer.layers) == [raw]
    assert raw.visible


def test_16_bit_rgb_has_a_thumbnail_in_its_colours(viewer, open_dock, until, run):
    light = 20 * blobs()[..., None] * [3, 1, 0.2]
    noisy = (100 * counted(np.stack([light] * 5))).astype("u2")
    viewer.add_image(noisy, rgb=True, contrast_limits=(0, 9000), axis_labels="TYX")
    wanted = 255 * (noisy / 9000).clip(0, 1).mean((0, 1, 2))
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    thumbnails = [viewer.layers["Preview"].thumbnail, run(dock)[0].thumbnail]
    for thumbnail in thumbnails:
        assert thumbnail[..., :3].mean((0, 1)) == pytest.approx(wanted, rel=0.15)
