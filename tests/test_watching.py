import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import imagecodecs
import numpy as np
import psutil
import pytest
import recorders
import tifffile
from commands import command_runner, contents, names, save  # noqa: F401
from simulation import blobs, filmed, rms, rng

import photoncraft as pc
from photoncraft.batch import watch
from photoncraft.batch.run import FileBatch
from photoncraft.inference.selection import Selection
from photoncraft.io.growing import while_growing
from photoncraft.io.writing import PlaneOutput
from photoncraft.progress import finish
from photoncraft.settings import DenoiseSettings

SETTLE = 5
GIVEN_UP = 12 * SETTLE
LIGHT = 30 * blobs((48, 48), sigma=2)
TRUTH = 100 + 2 * LIGHT
IN = Path("in")
OUT = Path("out")


def movie(frames, seed=0):
    return filmed(np.repeat(LIGHT[None], frames, 0), seed)


class Clock:
    """Time passes only while the watch sleeps."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += 0.5


class Watching:
    def __init__(self, clock, output=OUT, **options):
        self.clock = clock
        self.watch = watch.FolderWatch(FileBatch([IN], output, **options), SETTLE)
        self.task = self.watch.run()
        self.told = []

    def wait(self, seconds):
        end = self.clock.now + seconds
        while self.clock.now < end:
            self.step()

    def step(self):
        progress = next(self.task)
        self.told += progress.detail.outcomes if progress.detail else ()
        return progress

    def record(self, recorder, until=None, interval=1):
        for count in recorder:
            self.wait(interval)
            if count == until:
                return

    @property
    def statuses(self):
        return [outcome.status for outcome in self.watch.outcomes]


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IN.mkdir()
    clock = Clock()
    monkeypatch.setattr(watch, "time", clock)
    return lambda **options: Watching(clock, **options)


@pytest.fixture
def written(monkeypatch):
    """Grows by one for each plane that is written."""
    planes = []
    put = PlaneOutput.put
    monkeypatch.setattr(PlaneOutput, "put", lambda *given: planes.append(1) or put(*given))
    return planes


def live_files():
    return sorted(OUT.glob("*_live-*/*.tif"))


def assert_as_plain(output=OUT, **options):
    aside = output.rename("watched")
    outcomes = finish(FileBatch([IN], Path("plain"), **options).run())
    assert {outcome.status for outcome in outcomes} == {"done"}
    assert names(aside) == names("plain")
    for outcome in outcomes:
        ours = pc.read(aside / outcome.output.name)
        plain = pc.read(outcome.output)
        assert (ours.axes, ours.notes) == (plain.axes, plain.notes)
        assert np.array_equal(ours, plain)
    return plain


def open_inputs():
    files = [file.path for file in psutil.Process().open_files()]
    return [file for file in files if Path(file).is_relative_to(IN.resolve())]


@pytest.mark.slow
@pytest.mark.parametrize("recorder", recorders.RECORDERS)
def test_an_acquisition_is_followed_through_a_long_pause_to_a_plain_result(recorder, start):
    frames = movie(14)
    steps = recorder(IN, frames)
    watching = start()
    next(steps)
    own_handles = len(open_inputs())
    watching.record(steps, until=9, interval=0.5)
    watching.wait(2 * SETTLE if recorder is recorders.preallocated else 1)
    newest = live_files()[-1]
    step = int(newest.name[1:7])
    assert step in (7, 8)
    assert rms(pc.read(newest)[...] - TRUTH) < 0.6 * rms(frames[step] - TRUTH)
    assert len(open_inputs()) == own_handles

    before = contents(IN)
    watching.wait(GIVEN_UP)
    assert contents(IN) == before
    assert len(open_inputs()) == own_handles
    watching.record(steps, interval=0)
    watching.wait(GIVEN_UP)
    assert "failed" not in {outcome.status for outcome in watching.told}
    assert watching.statuses == ["done"]
    assert assert_as_plain().shape == frames.shape


def test_finished_files_are_denoised_once_and_results_inside_are_not_fed_back(start, written):
    watching = start(output=IN / "out")
    watching.wait(1)
    for name in ("a.tif", "day/b.tif"):
        save(IN / name)
        written.clear()
        watching.wait(SETTLE - 1)
        assert written == []
        watching.wait(2)
        assert len(written) == 4
    written.clear()
    watching.wait(GIVEN_UP)
    again = start(output=IN / "out")
    again.wait(GIVEN_UP)
    assert (watching.statuses, again.statuses) == (["done"] * 2, ["skipped"] * 2)
    assert written == []
    assert_as_plain(IN / "out")


@pytest.mark.slow
def test_results_may_lie_beside_their_inputs(start):
    watching = start(output=IN)
    watching.record(recorders.appended(IN, movie(6)))
    watching.wait(GIVEN_UP)
    assert names(IN) == ["cell.tif", "cell_denoised.tif"]
    assert watching.statuses == ["done"]


@pytest.mark.slow
@pytest.mark.parametrize("recorder", [recorders.appended, recorders.numbered])
def test_a_slow_time_lapse_is_not_denoised_whole_after_each_frame(recorder, start, written):
    watching = start()
    watching.record(recorder(IN, movie(16)), interval=4 * SETTLE)
    watching.wait(GIVEN_UP)
    live_and_whole = 2 * 16
    assert len(written) <= live_and_whole + 4
    assert_as_plain()


@pytest.mark.slow
def test_a_restart_goes_on_with_the_next_frame(start, written):
    steps = recorders.header_first(IN, movie(12))
    first = start()
    first.record(steps, until=6)
    first.task.close()
    for _ in range(3):
        next(steps)
    second = start()
    second.wait(SETTLE + 2)
    assert [file.name for file in live_files()] == [f"t{at:06}_denoised.tif" for at in range(9)]
    assert len(written) == 9
    assert pc.read(live_files()[0].parent).axes == "TYX"


@pytest.mark.slow
def test_the_result_of_a_stopped_acquisition_is_not_made_again(start, written):
    first = start()
    first.record(recorders.micro_manager_images(IN, movie(9)), until=5)
    first.wait(3 * SETTLE)
    assert first.statuses == ["waiting"]
    first.wait(GIVEN_UP)
    written.clear()
    second = start()
    second.wait(SETTLE + 1)
    assert (second.statuses, written) == (["skipped"], [])
    assert assert_as_plain().notes == ("holds 5 of the 9 time points planned",)


@pytest.mark.slow
def test_channels_are_kept_apart_while_their_last_time_point_is_not_whole(start):
    frames = np.stack([movie(6), movie(6, 1)[:, ::-1]], 1)
    options = {"selection": Selection.parse(region="0:40,:"), "dtype": "input"}
    watching = start(**options)
    for at, channel in list(np.ndindex(6, 2))[:-1]:
        tifffile.imwrite(IN / f"cell_c{channel}_t{at}.tif", frames[at, channel])
        watching.wait(1)
    watching.wait(2 * SETTLE)
    newest = pc.read(live_files()[-1])
    assert (len(live_files()), newest.axes, newest.dtype) == (5, "CYX", np.uint16)
    truth = np.stack([TRUTH, TRUTH[::-1]])[:, :40]
    assert rms(newest[...] - truth) < 0.6 * rms(frames[4, :, :40] - truth)
    tifffile.imwrite(IN / "cell_c1_t5.tif", frames[5, 1])
    watching.wait(GIVEN_UP)
    assert_as_plain(**options)


@pytest.mark.slow
def test_the_watched_folder_may_itself_be_the_frames(start):
    options = {"settings": DenoiseSettings(axes="TYX")}
    watching = start(output=IN / "out", **options)
    for at, frame in enumerate(movie(4)):
        imagecodecs.imwrite(IN / f"{at}.png", frame)
        watching.wait(1)
    assert len(list(IN.glob("out/in_live-*/*.tif"))) == 4
    watching.wait(SETTLE + 1)
    assert assert_as_plain(IN / "out", **options).shape == (4, 48, 48)


@pytest.mark.slow
def test_numbered_stills_of_unlike_samples_are_denoised_as_they_come(start):
    watching = start()
    for seed in range(7):
        tifffile.imwrite(IN / f"well{seed}x.tif", filmed(30 * blobs((64, 64), seed, 2), seed))
        watching.wait(SETTLE + 1)
        assert watching.statuses == ["done"] * (seed + 1)
    assert_as_plain()


@pytest.mark.slow
def test_a_finished_file_does_not_wait_for_the_next_sample(start):
    watching = start()
    save(IN / "sample_1.tif")
    watching.record(
        recorders.kept_open(IN, movie(12), "sample_2.tif", metadata={}), until=SETTLE + 2
    )
    assert watching.statuses == ["growing", "done"]


@pytest.mark.slow
def test_a_file_that_grows_while_it_is_denoised_whole_ends_up_whole(start):
    steps = recorders.appended(IN, movie(8))
    for _ in range(6):
        next(steps)
    watching = start(report=True, shifts=OUT)
    while not watching.step().fraction:
        pass
    next(steps)
    watching.wait(GIVEN_UP)
    next(steps)
    watching.wait(GIVEN_UP)
    assert "failed" not in {outcome.status for outcome in watching.told}
    assert len((OUT / "cell_denoised_shifts.csv").read_text().splitlines()) == 1 + 8
    assert_as_plain(report=True, shifts=Path("plain"))


@pytest.mark.slow
def test_the_result_of_a_file_that_another_replaces_is_kept(start):
    watching = start()
    earlier = save(IN / "a.tif")
    watching.wait(SETTLE + 1)
    later = save(IN / "a.tif", seed=1, frames=6)
    watching.wait(SETTLE + 1)
    assert np.array_equal(pc.read(OUT / "old-a_denoised.tif"), pc.denoise(earlier, axes="TYX"))
    assert np.array_equal(pc.read(OUT / "a_denoised.tif"), pc.denoise(later, axes="TYX"))
    assert "old-a_denoised.tif" in watching.told[-1].note


@pytest.mark.slow
def test_a_writer_that_dies_and_begins_again_leaves_only_the_new_result(start):
    watching = start()
    watching.record(recorders.header_first(IN, movie(9)), until=4)
    watching.wait(GIVEN_UP)
    assert (watching.statuses, len(live_files())) == (["waiting"], 4)
    watching.record(recorders.header_first(IN, movie(6, seed=1)))
    watching.wait(SETTLE + 1)
    assert len(assert_as_plain()) == 6


@pytest.mark.slow
def test_other_settings_ask_for_overwrite_which_redoes_nothing_else(start):
    save(IN / "a.tif")
    start().wait(SETTLE + 1)
    for overwrite, status in ((False, "failed"), (True, "done"), (True, "skipped")):
        watching = start(settings=DenoiseSettings(strength=2), overwrite=overwrite)
        watching.wait(SETTLE + 1)
        assert watching.statuses == [status]


def test_a_drive_that_goes_and_comes_back_is_waited_for(start):
    watching = start()
    watching.wait(1)
    IN.rename("away")
    watching.wait(2)
    assert watching.step().label.startswith("Waiting for a folder")
    save("away/a.tif")
    Path("away").rename(IN)
    (IN / "loop").symlink_to(IN.resolve())
    watching.wait(SETTLE + 1)
    assert watching.statuses == ["done"]


@pytest.mark.parametrize("seed", range(4))
def test_a_file_that_is_cut_anywhere_gives_only_its_own_frames(seed, tmp_path):
    frames = movie(6)
    recorder = [recorders.appended, recorders.contiguous, recorders.header_first]
    list([*recorder, recorders.ome_described_last][seed](tmp_path, frames))
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    for size in rng(seed).integers(3 * frames[0].nbytes, len(content), 12):
        path.write_bytes(content[:size])
        with while_growing():
            stack = pc.read(path)
        assert size // frames[0].nbytes - 1 <= len(stack) <= len(frames)
        assert np.array_equal(stack, frames[: len(stack)])


def test_a_file_that_was_never_closed_gives_all_its_frames(tmp_path):
    frames = movie(6).reshape(3, 2, 48, 48)
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for pair in frames:
            tiff.write(pair, contiguous=True, metadata={"axes": "CYX"})
        tiff.filehandle.flush()
        stack = pc.read(path)
        assert np.array_equal(stack, frames)
        assert stack.axes == "?CYX"
        assert stack.notes == ("was never closed by the program that wrote it",)
        (tmp_path / "b.tif").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(pc.InputError, match="cut short"):
        pc.read(tmp_path / "b.tif")


def test_the_command_ends_when_all_is_quiet_and_names_what_stayed_half_written(run):
    save(IN / "a.tif")
    (IN / "b.tif").write_bytes((IN / "a.tif").read_bytes()[:3000])
    ran = run("watch in -o out --settle 0.1 --until-quiet 0.8")
    assert ran.status == 1
    assert f"done: {IN / 'a.tif'} -> {OUT / 'a_denoised.tif'}" in ran.out
    assert "1 done, 0 already finished, 1 failed." in ran.out
    (error,) = ran.errors
    assert "b.tif cannot be read: it is cut short" in error


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent -o out", "absent is no folder"),
        ("in -o out.tif", "name a folder"),
        ("in -o out --shifts a.csv", "folder for --shifts"),
        ("in -o out --settle 0", "--settle takes"),
        ("in -o out --until-quiet nan", "--until-quiet takes"),
        ("in -o out --dtype text", "dtype must be"),
        ("in -o out --model absent", "absent"),
    ],
)
def test_a_mistake_is_refused_at_once(line, cause, run):
    IN.mkdir()
    ran = run(f"watch {line}")
    (error,) = ran.errors
    assert cause in error
    assert (ran.status, names(".")) == (1, ["in"])


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_processes_that_are_killed_and_started_again_lose_and_repeat_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IN.mkdir()
    frames = movie(24)
    started = []

    def spawn(*words):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        started.append(subprocess.Popen([sys.executable, *words], text=True, bufsize=1, **pipes))
        signal.signal(signal.SIGINT, inherited)
        return started[-1]

    def spawn_watch(*options):
        return spawn("-m", "photoncraft", "watch", "in", "-o", "out", "--settle", "3", *options)

    def spawn_recorder(part):
        np.save("frames.npy", part)
        return spawn(recorders.__file__, "appended", "frames.npy", "in")

    def record(recorder, count):
        for _ in range(count):
            recorder.stdout.readline()
            time.sleep(0.3)
            recorder.stdin.write("\n")

    def live_times():
        return {file.name: file.stat().st_mtime_ns for file in live_files()}

    try:
        watcher = spawn_watch("--settle", "600")
        assert watcher.stdout.readline().startswith("Watching in")
        recorder = spawn_recorder(frames)
        record(recorder, 9)
        until(lambda: len(live_files()) == 10)
        recorder.kill()
        watcher.kill()
        watcher.wait()
        before = live_times()

        watcher = spawn_watch("--settle", "600")
        assert watcher.stdout.readline().startswith("Watching in")
        record(spawn_recorder(frames[10:]), 14)
        until(lambda: len(live_files()) == 24)
        assert live_times().items() >= before.items()
        watcher.send_signal(signal.SIGINT)
        printed, _ = watcher.communicate(timeout=120)
        assert "Stopped: 0 done, 0 already finished, 1 growing" in printed

        watcher = spawn_watch()
        until(lambda: list(OUT.glob(".photoncraft-unfinished-*/new")))
        watcher.kill()
        watcher.wait()
    finally:
        for process in started:
            process.kill()
            process.wait()
    finish(watch.FolderWatch(FileBatch([IN], OUT), SETTLE, until_quiet=0.1).run())
    assert np.array_equal(pc.read(IN / "cell.tif"), frames)
    assert_as_plain()
