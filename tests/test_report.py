"""The report, its methods paragraph, and the checks as files."""

from dataclasses import replace

import numpy as np
import pytest
from motions import moving
from simulation import counted, filmed, still_movie

import photoncraft as pc
from photoncraft.checks.export import checking
from photoncraft.checks.maps import frame_maps
from photoncraft.checks.methods import methods_paragraph
from photoncraft.checks.report import Report, reporting
from photoncraft.inference.engine import Engine
from photoncraft.progress import finish

CAMERA = pc.NoiseModel(2, 100, 1.6)


@pytest.fixture
def streamed(monkeypatch):
    """The frames of every stream that an engine is asked for."""
    times = []
    stream = Engine.stream

    def spy(engine, wanted, *rest):
        times.extend(wanted)
        return stream(engine, wanted, *rest)

    monkeypatch.setattr(Engine, "stream", spy)
    return times


def two_channels():
    """With the axes in an unusual order."""
    light = np.stack([still_movie(5, peak, (32, 40)) for peak in (5, 30)], -1)
    return pc.Denoiser(filmed(light).swapaxes(1, 2), axes="TXYC", noise=CAMERA)


@pytest.mark.slow
def test_a_report_is_the_same_however_it_gets_its_frames_and_denoises_none_twice(
    tmp_path, streamed
):
    denoiser = two_channels()
    report = Report(denoiser)
    pc.write(tmp_path / "clean.tif", report.watching(denoiser.result()), dtype="uint16")
    finish(report.writing(tmp_path / "watched.html"))
    finish(reporting(denoiser, tmp_path / "stored.html", result=finish(denoiser.run())))
    assert len(streamed) == 2 * 2 * 5
    finish(reporting(denoiser, tmp_path / "alone.html"))
    assert len({path.read_text("utf-8") for path in tmp_path.glob("*.html")}) == 1


@pytest.mark.slow
def test_a_report_on_a_stabilised_result_denoises_none_twice(tmp_path, streamed):
    light, _ = moving("jitter", 8, frames=6, side=64)
    denoiser = pc.Denoiser(counted(light), axes="TYX", stabilise=True)
    report = Report(denoiser)
    pc.write(tmp_path / "clean.tif", report.watching(denoiser.result()))
    finish(report.writing(tmp_path / "watched.html"))
    assert len(streamed) == 6
    assert np.allclose(pc.read(tmp_path / "clean.tif"), finish(denoiser.run()), atol=1e-3)
    finish(reporting(denoiser, tmp_path / "alone.html"))
    assert len({path.read_text("utf-8") for path in tmp_path.glob("*.html")}) == 1


def test_maps_traces_and_summaries_come_from_one_pass(tmp_path, streamed):
    denoiser = two_channels()
    summaries = finish(checking(denoiser, tmp_path / "cells", np.ones((32, 40), int)))
    assert len(streamed) == 2 * 5
    assert [len(summary.flags) for summary in summaries.values()] == [5, 5]
    for kind, expected in frame_maps(denoiser, (3, 0, 0, 1)).items():
        written = pc.read(tmp_path / f"cells_{kind}.tif")
        np.testing.assert_allclose(written[3, :, :, 1].T, expected[0], atol=1e-3)
    table = np.loadtxt(tmp_path / "cells_traces_channel2.csv", delimiter=",", skiprows=1)
    assert table[:, 1] == pytest.approx(denoiser.stack[..., 1].mean((1, 2)))
    relative = np.loadtxt(tmp_path / "cells_dff_channel2.csv", delimiter=",", skiprows=1)
    resting = np.percentile(table[:, 2], 20)
    wanted = (table[:, 1:] - resting) / (resting - denoiser.noise[1].offset)
    assert relative[:, 1:] == pytest.approx(wanted, abs=1e-4)
    assert len(list(tmp_path.iterdir())) == 6


def test_an_existing_file_is_refused_before_any_work(tmp_path, streamed):
    (tmp_path / "cells_pooled.tif").write_text("mine")
    with pytest.raises((pc.InputError, FileExistsError), match="cells_pooled"):
        finish(checking(two_channels(), tmp_path / "cells"))
    assert not streamed


def test_the_methods_paragraph_says_what_was_pooled():
    def paragraph(axes, **options):
        noisy = filmed(still_movie(6, shape=(32, 32)))
        return methods_paragraph(pc.Denoiser(noisy, axes=axes, noise=CAMERA, **options))

    assert "5 planes" in paragraph("ZYX")
    assert "5 frames" in paragraph("TYX")
    assert "on its own" in paragraph("TYX", pool="none")
    assert "dark frames" in paragraph("TYX", dark=filmed(np.zeros((20, 32, 32))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"curve": [(0, 0.0), (15, 2.0), (40, 1.5)], "gain_db": 2.0}, "after 15 of 40 steps"),
        ({"improved": False}, "was retrained on noisy data."),
    ],
)
def test_the_methods_paragraph_describes_the_weights_that_were_kept(
    retrained, boxed_movie, changes, words
):
    model = replace(retrained, card={"retraining": retrained.card["retraining"] | changes})
    assert words in methods_paragraph(pc.Denoiser(boxed_movie[1], axes="TYX", model=model))
