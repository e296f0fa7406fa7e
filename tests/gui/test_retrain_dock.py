import numpy as np
import pytest
from qtpy.QtCore import QPointF, Qt
from qtpy.QtWidgets import QSlider
from simulation import blobs, counted, rng, still_movie

import photoncraft as pc
from photoncraft.training.patchcraft.sampler import PairSampler

LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def matched(viewer, open_dock, until, boxed_movie):
    """The dock, with matches found in a movie whose right edge cannot be matched."""
    noisy = np.tile(boxed_movie[1], (1, 1, 2))
    noisy[..., 160:] += np.array([40 * blobs((96, 32), seed, 2) for seed in range(8)], "f4")
    viewer.add_image(noisy, axis_labels="TYX")
    dock = open_dock("Retrain")
    dock.count.value = 400
    dock.find_matches.native.click()
    until(lambda: dock.overlays)
    return dock


def point_at(histogram, score):
    view = histogram.getViewBox()
    return histogram.mapFromScene(view.mapViewToScene(QPointF(score, view.viewRange()[1][1] / 3)))


def drag(qtbot, widget, start, end):
    qtbot.mouseMove(widget, start)
    qtbot.wait(30)
    qtbot.mousePress(widget, LEFT, pos=start)
    for share in (0.3, 0.6, 1):
        qtbot.wait(30)
        qtbot.mouseMove(widget, start + (end - start) * share)
    qtbot.mouseRelease(widget, LEFT, pos=end)


def assert_in_step(cut):
    scores = cut.pairs.scores
    kept = scores >= cut.s_min
    assert cut.count.text() == f"{kept.sum()} of 400 pairs kept"
    assert cut.field.value == pytest.approx(cut.s_min, abs=1e-3) == cut.histogram.line.value()
    assert cut.histogram.kept_mean.value() == pytest.approx(scores[kept].mean(), abs=1e-4)
    for images, score in zip(
        cut.panes.images, (scores[kept].min(), scores[~kept].max()), strict=True
    ):
        noisy, target = (
            pictures[scores == score][0] for pictures in (cut.pairs.inputs, cut.pairs.targets)
        )
        assert all(
            np.array_equal(image.image, wanted)
            for image, wanted in zip(images, (noisy, target, target - noisy), strict=True)
        )


def test_the_line_the_slider_the_field_and_auto_move_together(matched, qtbot):
    cut, histogram = matched.cut, matched.cut.histogram
    assert cut.s_min == cut.pairs.s_min
    assert_in_step(cut)
    drag(
        qtbot,
        histogram.viewport(),
        point_at(histogram, cut.s_min),
        point_at(histogram, cut.pairs.peak),
    )
    assert cut.s_min == pytest.approx(cut.pairs.peak, abs=0.02 * np.ptp(histogram.span))
    assert_in_step(cut)
    slider, before = cut.slider.native.findChild(QSlider), cut.s_min
    handle = QPointF(
        8 + (slider.width() - 16) * slider.value() / 1000, slider.height() / 2
    ).toPoint()
    drag(qtbot, slider, handle, handle - QPointF(40, 0).toPoint())
    assert cut.s_min < before - 0.1 * np.ptp(histogram.span)
    assert_in_step(cut)
    cut.slider.value = 0
    assert cut.count.text() == "400 of 400 pairs kept"
    cut.auto.native.click()
    assert cut.s_min == cut.pairs.s_min


def test_a_clicked_bar_shows_its_pairs_and_the_overlay_marks_the_bad_edge(matched, viewer, qtbot):
    cut, histogram = matched.cut, matched.cut.histogram
    at = histogram.counts[1:-1].argmax() + 1
    qtbot.mouseClick(
        histogram.viewport(), LEFT, pos=point_at(histogram, histogram.edges[at : at + 2].mean())
    )
    assert all(
        histogram.edges[at] <= cut.pairs.scores[index] <= histogram.edges[at + 1]
        for index in cut.shown
    )
    dropped = viewer.layers["Dropped crops"].data
    assert dropped[:, -8:].mean() > 0.8 > 0.3 > dropped[:, :30].mean()
    matched.overlay.value = False
    assert "Dropped crops" not in viewer.layers


def test_training_uses_the_cut_stops_hands_over_and_saves(
    matched, open_dock, viewer, until, save_as, tmp_path, monkeypatch
):
    drawn, gather = [], PairSampler.gather

    def spy(supply, members, source):
        if source is supply.crops:
            drawn.extend(source[burst].scores[at] for burst, at in members)
        return gather(supply, members, source)

    monkeypatch.setattr(PairSampler, "gather", spy)
    denoise = open_dock("Denoise")
    matched.cut.field.value = s_min = round(matched.cut.pairs.peak - 0.02, 3)
    matched.seconds.value = 3600
    matched.train.native.click()
    until(lambda: len(drawn) > 8 * 30)
    matched.progress.button.native.click()
    until(matched.verdict.text)
    assert min(drawn) >= np.float32(s_min)
    assert "Retraining helped" in matched.verdict.text()
    assert matched.gains.getData()[1].max() > 0.2
    until(lambda: denoise.state.denoiser and denoise.state.denoiser.model is matched.retrained)
    save_as(tmp_path / "scope.safetensors")
    matched.save.native.click()
    until(lambda: not matched.saving.is_busy)
    assert (
        pc.load_model(tmp_path / "scope.safetensors").weights_hash == matched.retrained.weights_hash
    )
    viewer.add_image(counted(still_movie(6) + rng().random()))
    until(lambda: "different noise" in denoise.caution.text())


def test_refusals_are_one_sentence_and_the_controls_come_back(matched, viewer, until, messages):
    matched.cut.field.value = 50
    matched.train.native.click()
    until(messages)
    assert "keeps only 0 of 400" in messages()[0]
    assert matched.train.enabled
    viewer.add_image(counted(blobs()))
    matched.layers.value = matched.session.raw_images()[-1:]
    matched.find_matches.native.click()
    until(lambda: len(messages()) == 2)
    assert "at least two frames" in messages()[1]
    assert matched.find_matches.enabled


def test_plots_follow_the_theme(viewer, open_dock):
    histogram = open_dock("Retrain").cut.histogram
    for theme in ("light", "dark"):
        viewer.theme = theme
        assert (histogram.backgroundBrush().color().lightness() > 128) == (theme == "light")
