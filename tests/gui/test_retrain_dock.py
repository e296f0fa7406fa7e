from dataclasses import replace

import numpy as np
import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtWidgets import QApplication
from simulation import blobs, counted, filmed, still_movie

import photoncraft as pc
from photoncraft.gui.docks.retrain.failure_overlay import NAME, SHARES
from photoncraft.gui.docks.retrain.failures import mapping_failures
from photoncraft.progress import finish
from photoncraft.training.patchcraft.sampler import PairSampler

pytestmark = pytest.mark.slow
LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def dock(viewer, open_dock, until, boxed_movie):
    """With matches found in a movie whose right edge cannot be matched."""
    noisy = np.tile(boxed_movie[1], (1, 1, 2))
    noisy[..., 160:] += np.array([40 * blobs((96, 32), seed, 2) for seed in range(8)], "f4")
    viewer.add_image(noisy, name="raw", axis_labels="TYX", scale=(1, 2, 2), translate=(0, 9, 50))
    dock = open_dock("Retrain")
    dock.setup.count.value = 400
    dock.setup.find_matches.native.click()
    until(lambda: dock.overlays)
    return dock


def point_at(histogram, score):
    view = histogram.getViewBox()
    height = view.viewRange()[1][1] / 3
    return histogram.mapFromScene(view.mapViewToScene(QPointF(score, height)))


def drag(qtbot, widget, start, end):
    qtbot.mouseMove(widget, start)
    qtbot.wait(30)
    qtbot.mousePress(widget, LEFT, pos=start)
    for share in (0.3, 0.6, 1):
        qtbot.wait(30)
        qtbot.mouseMove(widget, start + (end - start) * share)
    qtbot.mouseRelease(widget, LEFT, pos=end)


def assert_in_step(dock):
    cut = dock.cut
    pairs = dock.state.matches.pairs
    s_min = dock.state.s_min
    kept = pairs.scores >= s_min
    assert cut.count.text() == f"{kept.sum()} of 400 pairs kept"
    assert cut.field.value == pytest.approx(s_min, abs=1e-3) == cut.histogram.line.value()
    assert cut.histogram.kept_mean.value() == pytest.approx(pairs.scores[kept].mean(), abs=1e-4)
    assert pairs.scores[cut.upper_row.index] == pairs.scores[kept].min()
    assert pairs.scores[cut.lower_row.index] == pairs.scores[~kept].max()
    for shown in (cut.upper_row, cut.lower_row):
        wanted = [*pairs.pair(shown.index), pairs.difference(shown.index)]
        assert np.array_equal(shown.panes.frames, wanted)


def test_choosing_s_min(dock, viewer, qtbot, until):
    cut = dock.cut
    histogram = cut.histogram
    pairs = dock.state.matches.pairs
    assert dock.pages.currentWidget() is cut
    assert dock.state.s_min == pairs.s_min
    assert_in_step(dock)
    assert min(cut.upper_row.panes.side, cut.lower_row.panes.side) >= 150
    assert dock.body.width() <= dock.viewport().width()
    assert dock.verticalScrollBar().maximum() == 0

    ends = [point_at(histogram, score) for score in (pairs.s_min, pairs.peak)]
    drag(qtbot, histogram.viewport(), *ends)
    assert dock.state.s_min == pytest.approx(pairs.peak, abs=0.02 * np.ptp(histogram.span))
    assert_in_step(dock)
    cut.slider.value -= 100
    assert dock.state.s_min < pairs.peak - 0.07 * np.ptp(histogram.span)
    assert_in_step(dock)
    cut.slider.value = 0
    assert (cut.count.text(), cut.lower_row.index) == ("400 of 400 pairs kept", None)
    overlay = viewer.layers[NAME]
    until(lambda: not overlay.data.any())
    cut.auto.native.click()
    until(overlay.data.any)
    assert overlay.get_value(viewer.layers["raw"].data_to_world((3, 48, 176)), world=True) > 0.1
    assert overlay.data[..., : 150 // 4].max() < SHARES[1] / 2

    tallest = histogram.counts[1:-1].argmax() + 1
    low, high = histogram.edges[tallest : tallest + 2]
    qtbot.mouseClick(histogram.viewport(), LEFT, pos=point_at(histogram, (low + high) / 2))
    assert low <= pairs.scores[cut.lower_row.index] < pairs.scores[cut.upper_row.index] <= high

    dock.copy.native.click()
    assert f"--count 400 --s-min {pairs.s_min:.9g}" in QApplication.clipboard().text()
    viewer.layers.remove(NAME)
    until(lambda: not cut.overlay.value)
    for theme in ("light", "dark"):
        viewer.theme = theme
        corner = histogram.grab().toImage().pixelColor(QPoint(1, 1))
        assert (corner.lightness() > 128) == (theme == "light")


def test_an_empty_place_is_not_marked_even_if_its_pairs_are_dropped():
    light = np.full((8, 96, 256), 0.02)
    light[..., 128:] = 20
    light[..., 208:] += np.array([60 * blobs((96, 48), seed, 2) for seed in range(8)])
    pairs = pc.craft_pairs(counted(light), axes="TYX", count=300)
    (failures,) = finish(mapping_failures(pairs)).values()
    share = failures.share(s_min=np.inf)
    assert share[:, : 120 // failures.cell].max() < SHARES[0]
    assert np.median(share[:, 216 // failures.cell :]) > SHARES[1]


def test_training_uses_the_cut_goes_on_and_outlives_its_file(
    dock, open_dock, viewer, until, save_as, tmp_path, monkeypatch
):
    drawn = []
    gather = PairSampler.gather

    def spy(sampler, members, source):
        if source is sampler.crops:
            drawn.extend(source[burst].scores[at] for burst, at in members)
        return gather(sampler, members, source)

    def train(button, crops):
        button.native.click()
        until(lambda: len(drawn) > crops)
        dock.progress.button.native.click()
        until(lambda: dock.state.outcome)
        return dock.state.outcome.model.card["retraining"]

    monkeypatch.setattr(PairSampler, "gather", spy)
    denoise = open_dock("Denoise")
    denoise.live.value = False
    dock.parent().raise_()
    s_min = round(dock.state.matches.pairs.peak - 0.02, 3)
    dock.cut.field.value = s_min
    dock.seconds.value = 3600
    first = train(dock.train, 8 * 30)
    assert min(drawn) >= np.float32(s_min)
    assert dock.pages.currentWidget() is dock.outcome
    assert "Retraining helped" in dock.outcome.verdict.text()
    assert f"{first['gain_db']:.1f} dB" in dock.outcome.verdict.text()
    assert dock.outcome.example.side >= 150
    assert first["rising"]
    assert dock.longer.native.isVisible()

    longer = train(dock.longer, len(drawn) + 8)
    assert longer["curve"][:-1] == first["curve"]
    assert longer["settings"]["steps"] > first["settings"]["steps"]
    assert np.array_equal(dock.outcome.gains.getData(), np.transpose(longer["curve"]))
    assert dock.session.models[-1] is dock.state.retrained
    until(lambda: denoise.state.denoiser and denoise.state.denoiser.model is dock.state.retrained)
    assert denoise.settings.model.box.value is dock.state.retrained
    assert denoise.live.value

    viewer.layers.remove("raw")
    until(lambda: not viewer.layers)
    assert (dock.state.matches, dock.state.outcome, dock.train.enabled) == (None, None, False)
    assert (dock.cut.count.text(), dock.outcome.verdict.text()) == ("", "")
    assert dock.pages.currentWidget() is dock.setup
    save_as(tmp_path / "scope.safetensors")
    dock.save.native.click()
    until(lambda: not dock.saving.is_busy)
    saved = pc.load_model(tmp_path / "scope.safetensors")
    assert saved.weights_hash == dock.state.retrained.weights_hash


def test_it_takes_the_camera_from_the_denoise_dock(viewer, open_dock, until, tmp_path):
    columns = np.arange(96, dtype="f4") % 2 * 40 - 20
    pc.write(tmp_path / "dark.tif", filmed(np.zeros((20, 96, 96))) + columns, axes="TYX")
    viewer.add_image(filmed(still_movie(8)) + columns, axis_labels="TYX")
    denoise = open_dock("Denoise")
    denoise.live.value = False
    dark = pc.read(tmp_path / "dark.tif")
    denoise.state.update(replace(denoise.state.settings, noise=pc.NoiseModel(2.5, 99), dark=dark))
    dock = open_dock("Retrain")
    dock.setup.count.value = 100
    dock.setup.find_matches.native.click()
    until(lambda: dock.state.matches)
    assert dock.state.matches.settings.dark is dark
    assert [noise.gain for noise in dock.state.matches.pairs.noise] == [2.5]
    dock.copy.native.click()
    assert "--noise NOISE.json --dark" in QApplication.clipboard().text()
    assert "dark.tif" in QApplication.clipboard().text()
    viewer.window.remove_dock_widget(denoise)
    assert dock.setup.settings().dark is None


def test_refusals_are_one_sentence_and_the_controls_come_back(dock, viewer, until, messages):
    dock.cut.field.value = 50
    dock.train.native.click()
    until(lambda: messages() and dock.train.enabled)
    assert "keeps only 0 of 400" in messages()[0]
    assert dock.pages.currentWidget() is dock.cut
    viewer.add_image(counted(blobs()))
    dock.setup.images.value = dock.session.raw_images()[-1:]
    dock.setup.find_matches.native.click()
    until(lambda: len(messages()) == 2 and dock.setup.find_matches.enabled)
    assert "at least two frames" in messages()[1]
    assert dock.pages.currentWidget() is dock.setup
