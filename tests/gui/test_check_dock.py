import numpy as np
import pytest
from napari.components import ViewerModel
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QColor
from simulation import blobs, counted, filmed, spot, still_movie

import photoncraft as pc
from photoncraft.checks.maps import frame_maps
from photoncraft.gui.docks.check.raw_picture import Look, painting
from photoncraft.gui.docks.check.regions import PALETTE, Roi
from photoncraft.gui.docks.check.subject import Subject
from photoncraft.gui.docks.check.wipe import NAME as WIPE
from photoncraft.gui.docks.denoise.results import adding_result
from photoncraft.gui.state import session_of
from photoncraft.inference.selection import EVERYTHING, Selection, computing, selected_result
from photoncraft.progress import finish

LEFT = Qt.MouseButton.LeftButton
DRIFT = 2  # pixels a frame, to the right


def denoise(viewer, selection=EVERYTHING, **settings):
    """Add a result of the first image, as the Denoise dock would."""
    session = session_of(viewer)
    raw = session.raw_images()[0]
    stack, layout = session.snapshot(raw).resolved()
    denoiser = pc.Denoiser(stack, axes=layout.axes, **settings)
    result = finish(computing(selected_result(denoiser, selection)))
    finish(adding_result(viewer, raw, denoiser, result, selection))
    return session.results[0]


def drifting():
    scene = 5 + 40 * blobs((64, 96), sigma=3) + 60 * spot((64, 96), (30, 40), 3)
    return counted(np.array([np.roll(scene, DRIFT * time, 1) for time in range(8)]))


def canvas_of(viewer):
    return viewer.window._qt_viewer.canvas.native


def on_screen(viewer):
    return viewer.screenshot(flash=False)[..., :3].astype(int)


@pytest.mark.slow
def test_the_wipe_shows_a_composite_raw_on_one_side(
    viewer, composite_file, open_dock, until, qtbot
):
    raw = viewer.open(composite_file, plugin="napari-photoncraft")
    dock = open_dock("Check")
    result = list(denoise(viewer).denoised.values())
    rois = viewer.add_shapes(ndim=2, units=raw[0].units[1:])
    result[0].gamma = 0.7
    qtbot.wait(100)
    viewer.reset_view()
    denoised_view = on_screen(viewer)
    qtbot.keyClick(canvas_of(viewer), "k")
    assert [layer.visible for layer in raw + result] == [True, True, False, False]
    raw_view = on_screen(viewer)

    wipe = dock.look.wipe
    dock.look.shows["wipe"].value = True
    until(lambda: wipe.layer)
    assert viewer.layers[-2:] == [wipe.layer, rois]
    until(lambda: wipe.layer.bounding_box.visible)
    canvas = canvas_of(viewer)
    middle = canvas.rect().center()
    labels = dock.look.corners.labels
    assert [label.text() for label in labels if label.isVisible()] == ["Raw", "Denoised"]
    assert labels[0].geometry().right() < middle.x() < labels[1].geometry().left()
    centre = viewer.scene.camera.center
    qtbot.mousePress(canvas, LEFT, pos=middle)
    qtbot.mouseMove(canvas, middle + QPoint(100, 0))
    until(lambda: wipe.fraction > 0.55)
    qtbot.mouseRelease(canvas, LEFT, pos=middle + QPoint(100, 0))
    assert viewer.scene.camera.center == centre
    assert dock.look.slider.value == round(1000 * wipe.fraction)
    rows = slice(middle.y() - 100, middle.y() + 100)
    left = (rows, slice(middle.x() - 100, middle.x() + 90))
    right = (rows, slice(middle.x() + 110, middle.x() + 200))
    seen = on_screen(viewer)
    assert abs(seen - raw_view)[left].mean() < 1.5 < 10 < abs(seen - denoised_view)[left].mean()
    assert np.array_equal(seen[right], denoised_view[right])

    result[1].visible = False  # the orange one, which alone has any red
    until(lambda: not wipe.layer.data[..., 0].any())
    before = wipe.layer.data[0]
    viewer.dims.set_current_step(0, 0)
    until(lambda: not np.array_equal(wipe.layer.data[0], before))

    endings = [
        lambda: viewer.layers.remove(WIPE),
        lambda: viewer.layers.move(viewer.layers.index(WIPE), 0),
        dock.look.flip.native.click,
        lambda: setattr(viewer.canvas.grid, "enabled", True),
    ]
    for end in endings:
        dock.look.shows["wipe"].value = True
        until(lambda: wipe.layer)
        end()
        until(lambda: not dock.look.shows["wipe"].value)
        assert WIPE not in viewer.layers
        assert not any(label.isVisible() for label in labels)


@pytest.mark.slow
def test_a_preview_has_maps_a_wipe_and_a_cursor_trace(viewer, raw, open_dock, until, shows):
    open_dock("Denoise")
    dock = open_dock("Check")
    viewer.dims.set_current_step(0, 2)
    until(lambda: dock.state.shifts is not None)
    for kind, name in (("removed", "What was removed"), ("pooled", "Frames pooled")):
        dock.look.shows[kind].value = True
        wanted = frame_maps(dock.state.provenance.denoiser, (2, 0, 0))[kind][0]
        until(lambda name=name, wanted=wanted: shows(wanted, name))
    assert not dock.look.shows["removed"].value
    dock.look.shows["wipe"].value = True
    viewer.cursor.position = raw.data_to_world((2, 20, 40))
    until(lambda: dock.state.traces and dock.look.wipe.layer)
    assert np.array_equal(dock.state.traces.raw[:, 0], raw.data[:, 20, 40])
    viewer.layers.remove(raw)
    until(lambda: not viewer.layers)
    assert (dock.state.traces, dock.look.kind, dock.summary.check.enabled) == (None, None, False)


@pytest.mark.slow
def test_lost_structure_is_flagged_and_reported(viewer, raw, open_dock, until, save_as, tmp_path):
    light = still_movie(12, 10)
    light[9] += 25 * spot((96, 96), (30, 60))
    raw.data = filmed(light)
    denoise(viewer, noise=pc.NoiseModel(2, 98.7), strength=30)
    dock = open_dock("Check")
    dock.summary.check.native.click()
    until(lambda: dock.summary.flags)
    assert "More than noise was removed" in dock.summary.verdict.text()
    assert "Noise reduced" in dock.summary.figures.text()
    assert abs(dock.summary.flags.data - (9, 30, 60)).sum(1).min() < 4
    assert dock.body.width() <= dock.viewport().width()
    assert dock.verticalScrollBar().maximum() == 0
    save_as(tmp_path / "report.html")
    dock.summary.report.native.click()
    until((tmp_path / "report.html").exists)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("&lt;i&gt;cells" in page, "<i>" in page) == (True, False)
    dock.close()
    assert "More than noise removed" not in viewer.layers


@pytest.mark.slow
def test_traces_are_stacked_in_their_colours_and_exported(
    viewer, raw, open_dock, until, save_as, tmp_path, qtbot
):
    values = denoise(viewer).values
    dock = open_dock("Check")
    panel = dock.traces
    panel.source.draw.native.click()
    rois = viewer.layers["ROIs"]
    rois.add_rectangles([[(19.5, 39.5), (30.5, 50.5)], [(59.5, 9.5), (70.5, 20.5)]])
    until(lambda: len(panel.plot.curves) == 2)
    upper, lower = panel.plot.curves
    assert upper.yData.min() > lower.yData.max()
    assert np.array_equal(upper.xData, 2 * np.arange(12))
    for curve, colour, drawn in zip(panel.plot.curves, PALETTE, rois.edge_color, strict=False):
        assert curve.opts["pen"] == colour
        assert QColor(colour).getRgbF() == pytest.approx(drawn, abs=0.01)
    place = panel.plot.getViewBox().mapViewToScene(QPointF(18, 0))
    qtbot.mouseClick(panel.plot.viewport(), LEFT, pos=panel.plot.mapFromScene(place))
    assert (viewer.dims.current_step[0], panel.plot.marker.value()) == (9, 18)

    labels = np.zeros((48, 48), "u1")  # at half the image's resolution
    labels[10:15, 20:25] = 7
    layer = viewer.add_labels(labels, scale=(0.2, 0.2), translate=(1.05, 3.05), units=("µm",) * 2)
    panel.source.box.value = layer
    panel.relative.value = True
    until(lambda: dock.state.traces)
    save_as(tmp_path / "traces.csv")
    panel.export.native.click()
    until((tmp_path / "traces.csv").exists)
    table = np.loadtxt(tmp_path / "traces.csv", delimiter=",", skiprows=1, encoding="utf-8")
    noisy, clean = (movie[:, 20:30, 40:50].mean((1, 2)) for movie in (raw.data, values))
    resting = np.percentile(clean, 20)
    light = resting - dock.state.provenance.denoiser.noise[0].offset
    wanted = [range(12), range(0, 24, 2), (noisy - resting) / light, (clean - resting) / light]
    assert pytest.approx(np.array(wanted), abs=1e-4) == table.T


@pytest.mark.slow
def test_an_roi_follows_the_sample_from_the_frame_it_was_drawn_in(viewer, open_dock, until):
    noisy = drifting()
    viewer.add_image(noisy, axis_labels="TYX")
    denoise(viewer)
    dock = open_dock("Check")
    viewer.dims.set_current_step(0, 5)
    dock.traces.source.draw.native.click()
    rois = viewer.layers["ROIs"]
    rois.add_rectangles([[(27.5, 47.5), (32.5, 52.5)]])
    until(lambda: dock.state.traces and dock.state.shifts is not None)
    viewer.dims.set_current_step(0, 0)
    rois.add_rectangles([[(27.5, 37.5), (32.5, 42.5)]])
    until(lambda: len(dock.state.traces.names) == 2)
    wanted = [noisy[time, 28:33, 38 + DRIFT * time :][:, :5].mean() for time in range(8)]
    assert pytest.approx(np.array([wanted, wanted])) == dock.state.traces.raw.T
    dock.traces.frame_rate.setValue(4)
    down, across = dock.traces.motion.curves
    assert across.xData == pytest.approx(np.arange(8) / 4)
    assert across.yData == pytest.approx(DRIFT * np.arange(8), abs=0.3)
    assert abs(down.yData).max() < 0.3


@pytest.mark.slow
def test_a_reopened_result_is_paired_and_each_channel_is_traced(
    viewer, composite_file, open_dock, until
):
    stack = pc.read(composite_file)
    denoiser = pc.Denoiser(stack)
    clean = finish(denoiser.run())
    pc.write(composite_file.with_name("clean.tif"), denoiser.result(clean))
    viewer.open(composite_file.with_name("clean.tif"), plugin="napari-photoncraft")
    dock = open_dock("Check")
    until(lambda: "Open the raw data" in dock.status.text())
    raw = viewer.open(composite_file, plugin="napari-photoncraft")
    until(lambda: dock.state.subject and not dock.status.text())
    viewer.cursor.position = raw[0].data_to_world((0, 20, 40))
    for channel, layer in enumerate(raw):
        dock.channel.value = layer
        until(lambda: dock.state.traces)
        assert dock.state.traces.denoised[:, 0] == pytest.approx(clean[:, channel, 20, 40])


@pytest.mark.slow
def test_the_wipe_lies_on_a_stabilised_part_in_a_transposed_view(viewer, open_dock, until):
    noisy = drifting()
    viewer.add_image(noisy, axis_labels="TYX", scale=(1, 2, 2), contrast_limits=(0, 255))
    part = Selection(slice(1, 7), (slice(10, 50), slice(20, 80)))
    (result,) = denoise(viewer, part, stabilise=True).denoised.values()
    dock = open_dock("Check")
    viewer.dims.order = (0, 2, 1)
    viewer.dims.set_current_step(0, 3)
    viewer.reset_view()
    dock.look.shows["wipe"].value = True
    until(lambda: dock.look.wipe.layer)
    dock.look.slider.value = 250
    wipe = dock.look.wipe.layer
    assert np.array_equal(wipe.extent.world[0], result.extent.world[0])
    assert np.array_equal(wipe.data[0, ..., 0], noisy[3, 10:20, 20 + 3 * DRIFT : 80 + 3 * DRIFT])
    assert not dock.look.flip.enabled


@pytest.mark.slow
@pytest.mark.parametrize("stabilise", [False, True])
def test_a_part_is_measured_where_it_lies(stabilise):
    noisy = np.stack([drifting() // 2, drifting()], 1)
    viewer = ViewerModel()
    layer = viewer.add_image(noisy, axis_labels="TCYX", contrast_limits=(0, 255))
    part = Selection(slice(2, 7), (slice(10, 50), slice(20, 50)), channels=(1,))
    provenance = denoise(viewer, part, stabilise=stabilise)
    subject = Subject(provenance, (0, 1, 0, 0))
    roi = Roi("spot", "red", tuple(np.mgrid[28:33, 38:43].reshape(2, -1)), drawn_at=0)
    traces = finish(subject.tracing([roi], subject.frames))
    unmoved = pc.denoise(noisy, axes="TCYX")
    for found, movie in ((traces.raw, noisy), (traces.denoised, unmoved)):
        wanted = [movie[time, 1, 28:33, 38 + DRIFT * time :][:, :5].mean() for time in range(2, 7)]
        assert found[:, 0] == pytest.approx(wanted, rel=0.01 if stabilise else 1e-4)

    moved = DRIFT * 4 if stabilise else 0
    picture = finish(painting(subject, 4, [((4, 1, 0, 0), Look.of(layer))]))
    assert np.array_equal(picture[..., 0], noisy[4, 1, 10:50, 20 + moved : 50 + moved])
    removed = finish(subject.mapping(4, "removed"))[0, :, :60]
    difference = (noisy - unmoved)[4, 1, :, moved : 60 + moved]
    assert np.corrcoef(removed.ravel(), difference.ravel())[0, 1] > 0.9


@pytest.mark.slow
def test_the_wipe_passes_from_the_preview_to_the_result(
    viewer, composite_file, open_dock, until, run
):
    viewer.open(composite_file, plugin="napari-photoncraft")
    denoising = open_dock("Denoise")
    dock = open_dock("Check")
    until(lambda: dock.state.subject)
    dock.look.shows["wipe"].value = True
    until(lambda: dock.look.wipe.layer)
    result = run(denoising)
    until(lambda: viewer.layers[-1].name == WIPE)
    assert viewer.layers[-3:-1] == result
    assert dock.look.shows["wipe"].value
