from dataclasses import replace

import numpy as np
import pytest
from simulation import filmed, spot, still_movie

import photoncraft as pc
from photoncraft.checks.maps import frame_maps


@pytest.fixture
def docks(viewer, raw, open_dock, until):
    denoise, check = open_dock("Denoise"), open_dock("Check")
    until(lambda: check.provenance)
    return denoise, check


@pytest.fixture
def check(docks, viewer, until):
    """On a finished result."""
    docks[0].run.native.click()
    until(lambda: docks[1].provenance and not docks[1].provenance.is_preview)
    return docks[1]


def test_maps_of_a_preview_follow_the_slider(docks, viewer, until):
    check = docks[1]
    check.shows["removed"].value = check.shows["pooled"].value = True
    viewer.dims.set_current_step(0, 2)
    for kind, name in (("removed", "What was removed"), ("pooled", "Frames pooled")):
        wanted = frame_maps(check.provenance.denoiser, (2, 0, 0))[kind][0]
        until(
            lambda name=name, wanted=wanted: (
                name in viewer.layers and np.allclose(viewer.layers[name].data, wanted, atol=1e-3)
            )
        )
    assert [image.layers for image in docks[0].image.choices] == [(viewer.layers[0],)]


def test_lost_structure_is_flagged_on_the_image(docks, viewer, raw, until):
    (denoise, check), light = docks, still_movie(12, 10)
    light[9] += 25 * spot((96, 96), (30, 60))
    raw.data = filmed(light)
    denoise.state.update(replace(denoise.state.settings, noise=pc.NoiseModel(2, 98.7), strength=30))
    until(lambda: check.provenance and check.provenance.denoiser.settings.strength == 30)
    check.check.native.click()
    until(lambda: "Noise reduced" in check.summary.text())
    assert abs(viewer.layers["More than noise removed"].data - (9, 30, 60)).sum(1).min() < 4
    check.close()
    assert "More than noise removed" not in viewer.layers


def test_flip_and_side_by_side_share_contrast(check, viewer, raw, qtbot):
    result = check.result.value.denoised[raw]
    qtbot.keyClick(viewer.window._qt_viewer.canvas.native, "k")
    assert (raw.visible, result.visible) == (True, False)
    check.side_by_side.value = True
    result.contrast_limits = (100, 140)
    assert (viewer.canvas.grid.enabled, raw.visible, result.visible, raw.contrast_limits) == (
        True,
        True,
        True,
        [100, 140],
    )
    check.side_by_side.value = False
    assert not viewer.canvas.grid.enabled


@pytest.mark.parametrize("source", ["cursor", "shapes", "labels"])
def test_traces_and_their_export(source, check, viewer, raw, until, save_as, tmp_path):
    pixels = np.s_[:, 20:31, 40:51]
    if source == "cursor":
        viewer.cursor.position, pixels = raw.data_to_world((3, 20, 40)), np.s_[:, 20:21, 40:41]
    elif source == "shapes":  # drawn in the world's units, not the image's
        corners = [raw.data_to_world((0, *corner))[1:] for corner in ((19.5, 39.5), (30.5, 50.5))]
        check.traces.source.value = viewer.add_shapes([corners], units=raw.units[1:])
    else:
        labels = np.zeros(raw.data.shape, "u1")
        labels[pixels] = 7
        check.traces.source.value = viewer.add_labels(
            labels, scale=raw.scale, translate=raw.translate, units=raw.units
        )
    until(lambda: check.traces.traces)
    save_as(tmp_path / "traces.csv")
    check.traces.export.native.click()
    until((tmp_path / "traces.csv").exists)
    wanted = [
        np.arange(12),
        2 * np.arange(12),
        raw.data[pixels].mean((1, 2)),
        check.result.value.values[pixels].mean((1, 2)),
    ]
    assert (
        pytest.approx(np.array(wanted), rel=1e-5)
        == np.loadtxt(tmp_path / "traces.csv", delimiter=",", skiprows=1, encoding="utf-8").T
    )


def test_the_report_keeps_the_layers_name_as_text(check, until, save_as, tmp_path):
    save_as(tmp_path / "report.html")
    check.report.native.click()
    until((tmp_path / "report.html").exists)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("&lt;i&gt;cells" in page, "<i>" in page) == (True, False)
