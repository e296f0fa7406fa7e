import dataclasses
import io
import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import typer
from commands import command_runner, contents, save  # noqa: F401
from simulation import filmed, still_movie

import photoncraft as pc
from photoncraft.cli import app
from photoncraft.settings import DenoiseSettings
from photoncraft.training.patchcraft.settings import RetrainSettings


@pytest.mark.parametrize(
    ("command", "settings"),
    [("denoise", DenoiseSettings), ("check", DenoiseSettings), ("retrain", RetrainSettings)],
)
def test_every_setting_is_a_flag_with_the_same_default(command, settings):
    flags = {flag.name: flag for flag in typer.main.get_command(app).commands[command].params}
    for field in dataclasses.fields(settings):
        assert "--" + field.name.replace("_", "-") in flags[field.name].opts
        assert flags[field.name].default in (field.default, None)


def test_flags_do_what_the_python_options_do(run):
    save("a.tif")
    Path("noise.json").write_text(run("calibrate a.tif --json").out)
    assert run("denoise a.tif -o b.tif --noise noise.json --strength 2 --pool past").status == 0
    expected = pc.denoise(pc.read("a.tif"), strength=2, pool="past")
    assert np.allclose(pc.read("b.tif"), expected, atol=1e-3)
    assert "photons per pixel, uncorrelated" in run("calibrate a.tif").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("denoise missing.tif -o c.tif", "no such file"),
        ("denoise a.tif -o b.tif", "already exists"),
        ("denoise a.tif -o c.png", "must be a folder"),
        ("denoise a.tif b.tif -o c.tif", "name a folder"),
        ("denoise a.tif b.tif -o out --report page.html", "--report"),
        ("denoise a.tif b.tif -o out --shifts motion.csv", "folder for --shifts"),
        ("denoise a.tif -o c.tif --axes YX", "2 letters"),
        ("denoise a.tif -o c.tif --dtype wide", "dtype must be"),
        ("denoise a.tif -o out --format gif", "format must be"),
        ("denoise a.tif -o b.tif/c.tif", "a.tif"),
        ("denoise a.tif --colour", "No such option"),
        ("denoise a.tif -o c.tif --frames 2", "START:STOP"),
        ("denoise a.tif -o c.tif --frames 2:9", "past the 4"),
        ("denoise a.tif -o c.tif --channels 1", "no channel 1"),
        ("pretrain nothing --data . -o m.safetensors", "no recipe"),
        # An option that could have no effect.
        ("denoise a.tif -o c.tif --format ome-zarr", "--format"),
        ("denoise a.tif -o c.ome.tif --format tiff", "--format"),
        ("denoise a.tif -o out --shared-noise --noise noise.json", "--shared-noise"),
        ("denoise a.tif -o out --format tiff --scheduler unused", "OME-Zarr only"),
        ("denoise a.tif -o c.tif --scheduler unused", "OME-Zarr only"),
        ("denoise a.tif -o out --frames 1:2 --scheduler unused", "whole inputs"),
        ("retrain a.tif -o m.safetensors --seconds 60 --steps 5", "--seconds and --steps"),
        ("pretrain trdpd --data . -o m.safetensors --steps 5 --minutes 1", "steps or minutes"),
        ("check a.tif --labels b.tif", "add -o"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(line, cause, run):
    save("a.tif")
    save("b.tif")
    pc.NoiseModel(2).save("noise.json")
    before = contents()
    status, _, errors = run(line)
    assert status != 0
    assert len(errors) == 1
    assert cause in errors[0]
    assert "bug" not in errors[0]
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "denoise a.tif -o a.tif",
        "denoise a.tif --dark dark.tif -o dark.tif",
        "denoise a.tif --dark out/a_denoised.tif -o out",
        "denoise a.tif --noise noise.html -o c.tif --report noise.html",
        "denoise a.tif --model model.h5 -o model.h5",
        "denoise a.tif out/a_denoised.tif -o out",
        "check a.tif --dark out/a_removed.tif -o out",
        "retrain a.tif -o a.tif",
        "retrain a.tif --model model.h5 -o model.h5",
        "retrain a.tif --noise noise.html -o noise.html",
        "retrain a.tif --dark dark.tif -o dark.tif",
        "pretrain trdpd --data . --start model.h5 -o model.h5",
    ],
)
def test_no_input_of_any_kind_is_overwritten(line, run):
    save("a.tif")
    for name in ("dark.tif", "out/a_denoised.tif", "out/a_removed.tif"):
        pc.write(name, filmed(np.zeros((3, 32, 32))), axes="TYX")
    pc.NoiseModel(2).save("noise.html")
    pc.load_model("trdpd").save("model.h5")
    before = contents()
    status, _, errors = run(line, "--overwrite")
    assert status == 1
    assert "never overwritten" in errors[0]
    assert contents().items() >= before.items()


@pytest.fixture
def bug(monkeypatch):
    """Strikes when the noise of a.tif is measured."""
    from photoncraft.data.stack import Stack

    layout = Stack.layout

    def faulty_layout(stack, *arguments):
        if stack.name == "a":
            raise ValueError("operands could not be broadcast")
        return layout(stack, *arguments)

    monkeypatch.setattr(Stack, "layout", faulty_layout)


@pytest.mark.parametrize("command", ["calibrate a.tif", "denoise a.tif b.tif -o out"])
def test_a_bug_says_that_it_is_one_and_its_traceback_can_be_had(command, run, bug, caplog):
    save("a.tif")
    save("b.tif")
    status, _, errors = run(command)
    assert status == 1
    assert len(errors) == 1
    assert "bug in Photoncraft" in errors[0]
    assert "--debug" in errors[0]
    (logged,) = (record for record in caplog.records if record.levelno == logging.ERROR)
    assert logged.exc_info[0] is ValueError
    for line in (f"--debug {command}", f"{command} --debug"):
        assert any("in faulty_layout" in error for error in run(line).errors)
    assert Path("out/b_denoised.tif").exists() == command.startswith("denoise")


@pytest.mark.parametrize(
    "line",
    [
        "denoise a.tif -o out",
        "calibrate a.tif",
        "calibrate a.tif --json",
        pytest.param("check a.tif", marks=pytest.mark.slow),
        pytest.param("retrain a.tif -o m.safetensors --steps 1 --count 16", marks=pytest.mark.slow),
    ],
)
def test_every_command_tells_a_guess_about_axes(line, run):
    tifffile.imwrite("a.tif", filmed(still_movie(8, shape=(64, 64))), metadata=None)
    status, out, errors = run(line)
    assert status == 0
    assert "guessed: the axis of 8 is time" in out + "".join(errors)
    if "--json" in line:
        assert json.loads(out)["gain"] > 0
    if "out" in line:
        assert "guessed" in run(line).out  # also of a result that is already finished


def test_what_is_taken_off_is_told(run):
    save("a.tif")
    pc.write("dark.tif", filmed(np.zeros((9, 32, 32))), axes="TYX")
    for line in ("calibrate a.tif", "denoise a.tif -o b.tif"):
        assert "dark frames" in run(f"{line} --dark dark.tif").out


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these names")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_no_file_name_costs_the_summary(encoding, run, monkeypatch):
    odd = ["細胞", "caf\udce9", "two\nlines", "\x1b[2Jred", "[bold]", "100%s {0}"]
    save("in/plain.tif")
    for name in odd:
        Path(f"in/{name}.tif").write_bytes(Path("in/plain.tif").read_bytes())
    Path("in/empty \udce9細.tif").touch()
    streams = {name: io.TextIOWrapper(io.BytesIO(), encoding) for name in ("stdout", "stderr")}
    for name, stream in streams.items():
        monkeypatch.setattr(sys, name, stream)
    assert run("denoise in -o out").status == 1
    out, errors = (stream.buffer.getvalue().decode(encoding) for stream in streams.values())
    assert "7 done, 0 already finished, 1 failed" in out
    assert len(out.splitlines()) == 1 + 8 + 1
    assert "[bold]_denoised" in out
    assert "\x1b" not in out
    assert "is empty" in errors


@pytest.mark.slow
def test_help_loads_no_torch():
    code = "import sys, photoncraft.cli as c; c.main(['--help']); sys.exit('torch' in sys.modules)"
    assert "denoise" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.slow
def test_retrain_writes_a_model_and_its_histogram_which_the_report_shows(run, boxed_movie):
    pc.write("a&b.tif", boxed_movie[1], axes="TYX")
    status, out, _ = run("retrain a&b.tif -o scope.safetensors --steps 15 --count 200 --s-min -3")
    assert status == 0
    assert "Retraining helped" in out
    assert Path("scope_histogram.png").read_bytes().startswith(b"\x89PNG")
    assert run("denoise a&b.tif -o c.tif --model scope.safetensors --report page.html").status == 0
    page = Path("page.html").read_text("utf-8")
    assert page.count("<img") == page.count('src="data:image/png') >= 4
    for words in ("a&amp;b", "Feng", "Vaksman", "15 steps", pc.__version__):
        assert words in page


@pytest.mark.slow
def test_check_prints_the_summary_and_writes_maps_and_traces(run):
    counts = filmed(still_movie(6, 20, (48, 48)))
    pc.write("a.tif", counts, axes="TYX")
    tifffile.imwrite("labels.tif", np.pad(np.full((8, 8), 3, "u1"), 20))
    status, out, _ = run("check a.tif -o checks --labels labels.tif")
    assert status == 0
    assert "Noise reduced" in out
    assert np.std(pc.read("checks/a_removed.tif")) == pytest.approx(1, abs=0.12)
    assert 4 < np.mean(pc.read("checks/a_pooled.tif")) <= 6
    traces = np.loadtxt("checks/a_traces_channel1.csv", delimiter=",", skiprows=1, encoding="utf-8")
    assert traces[:, 1] == pytest.approx(counts[:, 20:28, 20:28].mean((1, 2)))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_the_demo_saves_a_picture(run, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert run("demo").status == 0
    assert Path("photoncraft-demo.png").stat().st_size > 50_000
    assert "no display" in run("gui").errors[0]
