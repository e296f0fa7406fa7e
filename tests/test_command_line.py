import errno
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import tifffile
from simulation import counted, filmed, still_movie

import photoncraft as pc
from photoncraft.cli import main
from photoncraft.files import UNFINISHED_PREFIX
from photoncraft.io.tiff_writer import TiffWriter


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status, (out, errors) = main(list(map(str, arguments))), capsys.readouterr()
        return status, out, errors.splitlines()

    return run


def save(path, seed=0, gain=2, frames=6):
    pc.write(
        path,
        pc.Stack(
            filmed(still_movie(frames, 20, (48, 48)), seed, gain),
            "TYX",
            {"X": 0.1, "Y": 0.1},
            {"X": "µm", "Y": "µm"},
        ),
    )


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_flags_are_the_python_options(run, tmp_path):
    save("a.tif")
    (tmp_path / "noise.json").write_text(run("calibrate", "a.tif", "--json")[1])
    assert (
        run(
            "denoise",
            "a.tif",
            "-o",
            "b.tif",
            "--noise",
            "noise.json",
            "--strength",
            2,
            "--pool",
            "past",
        )[0]
        == 0
    )
    assert np.allclose(
        pc.read("b.tif"), pc.denoise(pc.read("a.tif"), strength=2, pool="past"), atol=1e-3
    )
    assert "photons per pixel, uncorrelated" in run("calibrate", "a.tif")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("denoise missing.tif -o c.tif", "no such file"),
        ("denoise a.tif -o b.tif", "already exists"),
        ("denoise a.tif -o a.tif --overwrite", "never overwritten"),
        ("denoise a.tif -o c.png", "must be a folder"),
        ("denoise a.tif b.tif -o c.tif", "name a folder"),
        ("denoise a.tif -o c.tif --axes YX", "2 letters"),
        ("denoise a.tif -o c.tif --dtype wide", "dtype must be"),
        ("denoise a.tif -o b.tif/c.tif", "a.tif"),
        ("denoise a.tif --colour", "No such option"),
        ("retrain a.tif -o a.tif --overwrite", "never overwritten"),
        ("pretrain nothing --data . -o m.safetensors", "no recipe"),
    ],
)
def test_a_failure_is_one_line_and_changes_nothing(arguments, cause, run, tmp_path):
    save("a.tif"), save("b.tif")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, errors = run(*arguments.split())
    assert (status != 0, len(errors)) == (True, 1)
    assert cause in errors[0]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_batch_names_bad_files_keeps_namesakes_apart_and_resumes(run, tmp_path):
    (
        save("night/control/cell.tif", 1),
        save("night/treated/cell.tif", 2),
        save("night/[red] é.ome.tif", 3, gain=8),
    )
    (tmp_path / "night/empty.tif").touch()
    status, out, errors = run("denoise", "night", "-o", "night/out")
    assert (status, len(errors), "empty.tif" in errors[0]) == (1, 1, True)
    assert "3 done" in out
    assert [line.split()[0] for line in out.splitlines() if "gain differs" in line] == [
        os.path.join("night", "[red]")
    ]  # noqa: PTH118
    results = {path: path.stat().st_mtime_ns for path in (tmp_path / "night/out").iterdir()}
    assert sorted(path.name[:9] for path in results) == ["[red] é_d", "cell_cont", "cell_trea"]
    assert "0 done, 3 already finished" in run("denoise", "night", "-o", "night/out")[1]
    assert "1 already finished" in run("denoise", "night/control", "-o", "night/out")[1]
    assert (
        "already exists"
        in run("denoise", "night/control", "-o", "night/out", "--strength", 2)[2][0]
    )
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "night/out").iterdir()} == results


def test_a_later_namesake_never_takes_an_earlier_result(run, tmp_path):
    for seed, day in enumerate(("monday", "tuesday")):
        save(f"{day}/cell.tif", seed)
        assert run("denoise", day, "-o", "out", "--overwrite")[0] == 0
    assert len(names(tmp_path / "out")) == 2


def test_numbered_frames_are_one_input_and_numbered_samples_are_not(run, tmp_path):
    for number in range(6):
        pc.write(f"in/movie/{number}.tif", counted(still_movie(1)[0], number))
        pc.write(f"in/wells/well{number}.tif", counted(still_movie(1, seed=number)[0]))
    assert run("denoise", "in", "-o", "out")[0] == 0
    assert names(tmp_path / "out") == [
        "movie_denoised.tif",
        *(f"well{number}_denoised.tif" for number in range(6)),
    ]


def test_one_noise_model_and_a_dark_frame_can_serve_all_files(run):
    save("a.tif", 1), save("b.tif", 2), pc.write("dark.tif", filmed(np.zeros((9, 48, 48))))
    assert (
        run(
            "denoise",
            "a.tif",
            "b.tif",
            "-o",
            "out",
            "--shared-noise",
            "--dark",
            "dark.tif",
            "--format",
            "ome-zarr",
        )[0]
        == 0
    )
    first, second = (pc.read(f"out/{name}_denoised.ome.zarr").record for name in "ab")
    assert first["noise"] == second["noise"]
    assert first["noise"][0]["gain"] == pytest.approx(2, rel=0.15)
    assert first["dark"]


def test_a_full_disk_leaves_nothing_and_stops_nothing(run, tmp_path, monkeypatch):
    save("a.tif"), save("b.tif", frames=3)
    put = TiffWriter.put

    def fill_up(writer, place, plane):
        if place["T"] == 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        put(writer, place, plane)

    monkeypatch.setattr(TiffWriter, "put", fill_up)
    assert run("denoise", "a.tif", "b.tif", "-o", "out")[2] == [
        "photoncraft: a.tif: No space left on device"
    ]
    assert names(tmp_path / "out") == ["b_denoised.tif"]


def test_a_kill_leaves_nothing_that_looks_finished_and_a_rerun_tidies_up(run, tmp_path):
    save("a.tif", frames=600)
    process = subprocess.Popen(
        [sys.executable, "-m", "photoncraft", "denoise", "a.tif", "-o", "out"]
    )
    while not list(tmp_path.glob("out/*/*/draft")) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert [name.startswith(UNFINISHED_PREFIX) for name in names(tmp_path / "out")] == [True]
    assert run("denoise", "a.tif", "-o", "out")[0] == 0
    assert names(tmp_path / "out") == ["a_denoised.tif"]


def test_retrain_writes_a_model_and_its_histogram_which_the_report_shows(
    run, tmp_path, boxed_movie
):
    pc.write("a&b.tif", boxed_movie[1])
    status, out, _ = run(
        "retrain",
        "a&b.tif",
        "-o",
        "scope.safetensors",
        "--steps",
        15,
        "--count",
        200,
        "--s-min",
        -3,
    )
    assert (status, "Retraining helped" in out) == (0, True)
    assert (tmp_path / "scope_histogram.png").read_bytes().startswith(b"\x89PNG")
    assert (
        run(
            "denoise",
            "a&b.tif",
            "-o",
            "c.tif",
            "--model",
            "scope.safetensors",
            "--report",
            "page.html",
        )[0]
        == 0
    )
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count("<img") == page.count('src="data:image/png') == 4
    assert all(
        words in page
        for words in ("a&amp;b", "Feng", "Vaksman", "15 steps", pc.__version__, "Noise reduced")
    )


def test_check_prints_the_summary_and_writes_maps_and_traces(run, tmp_path):
    save("a.tif")
    tifffile.imwrite("labels.tif", np.pad(np.full((8, 8), 3, "u1"), 20))
    status, out, _ = run("check", "a.tif", "-o", "checks", "--labels", "labels.tif")
    assert (status, "Noise reduced" in out) == (0, True)
    assert np.std(pc.read("checks/a_removed.tif")) == pytest.approx(1, abs=0.12)
    assert 4 < np.mean(pc.read("checks/a_pooled.tif")) <= 6
    raw = np.loadtxt(
        tmp_path / "checks/a_traces_channel1.csv", delimiter=",", skiprows=1, encoding="utf-8"
    )[:, 1]
    assert raw == pytest.approx(pc.read("a.tif")[:, 20:28, 20:28].mean((1, 2)))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_the_demo_saves_a_picture(run, tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert run("demo")[0] == 0
    assert (tmp_path / "photoncraft-demo.png").stat().st_size > 50_000
    assert "no display" in run("gui")[2][0]


def test_one_command_takes_every_real_file_and_a_broken_one(run, data, tmp_path):
    (tmp_path / "broken.tif").write_bytes(
        (data / "timelapse" / "two_photon_pmt.tif").read_bytes()[:99_999]
    )
    status, _, errors = run(
        "denoise", data / "formats", data / "timelapse", "broken.tif", "-o", "out"
    )
    assert (status, len(errors), "broken.tif" in errors[0]) == (1, 1, True)
    inputs = [
        stack
        for folder in ("formats", "timelapse")
        for path in (data / folder).iterdir()
        for stack in pc.read_all(path)
    ]
    results = {
        (stack.record["input"]["name"], stack.shape): stack
        for stack in map(pc.read, (tmp_path / "out").iterdir())
    }
    assert len(results) == len(inputs)
    for stack in inputs:
        result = results[stack.name, stack.shape]
        assert (result.scale, result.units, result.channel_names) == (
            pytest.approx(stack.scale),
            stack.units,
            stack.channel_names,
        )
        assert np.mean(result, dtype="f8") == pytest.approx(np.mean(stack, dtype="f8"), rel=0.02), (
            stack.name
        )
