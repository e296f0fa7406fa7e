import dataclasses
import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from commands import command_runner, contents, names, save  # noqa: F401
from scipy import ndimage
from simulation import counted, filmed, rms, rng, spot, still_movie

import photoncraft as pc
from photoncraft.batch.inputs import find_inputs
from photoncraft.batch.provenance import chosen, digest
from photoncraft.batch.run import FileBatch
from photoncraft.data.units import in_microns_or_seconds
from photoncraft.files import UNFINISHED_PREFIX
from photoncraft.io.formats import FORMATS
from photoncraft.io.writing import PlaneOutput
from photoncraft.progress import finish
from photoncraft.settings import DenoiseSettings


def found(*paths, axes=None):
    return sorted(source.name for source in find_inputs(map(Path, paths), Path("out"), axes))


def save_numbered(pattern, planes):
    Path(pattern).parent.mkdir(parents=True, exist_ok=True)
    for number, plane in enumerate(planes):
        tifffile.imwrite(pattern.format(number), plane)


def dim_spots(seed):
    light = np.zeros((128, 128))
    light[*rng(seed).integers(4, 124, (2, 20))] = 42
    return ndimage.gaussian_filter(light, 1.5) + 2


# What is taken as one input


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("camera", ["plain", "vignetted", "striped", "hot pixels", "blank"])
def test_unrelated_dim_stills_are_not_one_movie(camera, seed, run):
    light = np.array([dim_spots(8 * seed + number) for number in range(8)])
    if camera == "blank":
        light[:] = 2
    if camera == "vignetted":
        light *= 1 + spot((128, 128), (64, 64), 60)
    planes = counted(light, seed).astype("f4")
    if camera == "striped":
        planes += rng(seed).normal(0, 2, 128)
    if camera == "hot pixels":
        planes[:, *rng(seed).integers(0, 128, (2, 12))] += 100
    save_numbered("in/embryo{}.tif", planes)
    assert len(found("in")) == 8


@pytest.mark.parametrize("peak", [1, 30])
def test_frames_that_show_one_scene_are_one_movie(peak, run):
    drifting = [np.roll(still_movie(1, peak, (128, 128))[0], step, 1) for step in range(8)]
    save_numbered("in/img{}.tif", counted(np.array(drifting)))
    assert found("in") == ["in"]


def test_names_or_the_user_can_say_that_featureless_files_are_one_movie(run):
    planes = counted(np.full((6, 32, 32), 3))
    save_numbered("named/cell_t{}.tif", planes)
    save_numbered("night/plain/{}.tif", planes)
    assert found("named") == ["named"]
    assert len(found("named", axes="YX")) == 6
    assert found("night/plain", axes="TYX") == ["plain"]
    assert len(found("night", axes="TYX")) == 6  # those axes may be meant for other files
    assert run("denoise night/plain -o movie.tif --axes TYX").status == 0
    assert pc.read("movie.tif").shape == planes.shape


def test_numbered_samples_with_numbered_depths_are_not_pooled_over_samples(run):
    for sample in range(6):
        save_numbered(f"in/embryo{sample}_z{{}}.tif", counted(np.full((2, 32, 32), 3), sample))
    (source,) = find_inputs([Path("in")], Path("out"))
    assert source.open()[0].axes == "QZYX"


def test_nothing_beside_numbered_frames_is_passed_over(run):
    save_numbered("in/cell_t{}.tif", counted(still_movie(4, shape=(32, 32))))
    save("in/treated/deep/other.tif")
    assert run("denoise in -o in/out").status == 0
    assert names("in/out") == ["in_denoised.tif", "other_denoised.tif"]
    shutil.rmtree("in/out")
    save("in/overview.tif")
    assert found("in") == ["cell_t", "other", "overview"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges there")
def test_links_in_a_circle_give_each_file_once(run):
    save("in/a/first.tif")
    save("in/b/second.tif")
    Path("in/a/link").symlink_to("../b")
    Path("in/b/link").symlink_to("../a")
    Path("in/b/up").symlink_to("..")
    assert found("in", "in/a/first.tif") == ["first", "second"]


def test_a_folder_that_cannot_be_listed_is_named_and_stops_nothing(run, monkeypatch):
    save("in/a/first.tif")
    save("in/b/second.tif")
    iterdir = Path.iterdir

    def guarded(folder):
        if folder.name == "a":
            raise PermissionError(errno.EACCES, "Permission denied", str(folder))
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)
    status, _, errors = run("denoise in -o out")
    assert status == 1
    assert "Permission denied" in errors[0]
    assert names("out") == ["second_denoised.tif"]


def test_an_acquisition_has_one_result_whichever_member_is_given(run):
    members = [f"series/run_Ch1_{time:06}.ome.tif" for time in range(3)]
    planes = "".join(
        f'<TiffData FirstT="{time}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{Path(member).name}">urn:uuid:{time}</UUID></TiffData>'
        for time, member in enumerate(members)
    )
    Path("series").mkdir()
    for number, member in enumerate(members):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{number}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint16" '
            'DimensionOrder="XYCZT" SizeX="32" SizeY="32" SizeC="1" SizeZ="1" SizeT="3">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        plane = counted(still_movie(1, shape=(32, 32))[0], number)
        tifffile.imwrite(member, plane, description=description, metadata=None)
    _, out, errors = run("denoise -o out", *members[1:])
    assert "1 done" in out, errors[0]
    for given in ("series", *members):
        assert "0 done, 1 already finished" in run("denoise -o out", given).out
    (result,) = Path("out").iterdir()
    assert pc.read(result).shape == (3, 32, 32)


# What is finished, and whose result is whose


def test_a_batch_names_bad_files_keeps_namesakes_apart_and_resumes(run):
    save("night/control/cell.tif", 1, frames=20)
    save("night/treated/cell.tif", 2, frames=20)
    save("night/[red] é.ome.tif", 3, gain=8, frames=20)
    Path("night/empty.tif").touch()
    status, out, errors = run("denoise night -o night/out")
    assert (status, len(errors)) == (1, 1)
    assert "empty.tif" in errors[0]
    assert "3 done" in out
    (odd_one,) = (line for line in out.splitlines() if "gain differs" in line)
    assert "[red]" in odd_one
    assert [name[:9] for name in names("night/out")] == ["[red] é_d", "cell_cont", "cell_trea"]

    results = contents("night/out")
    assert "0 done, 3 already finished" in run("denoise night -o night/out").out
    assert "1 already finished" in run("denoise night/control -o night/out").out
    for other in ("--strength 2", "--frames 1:3", "--dtype input"):
        assert "other settings" in run(f"denoise night/control -o night/out {other}").errors[0]
    assert contents("night/out") == results


def test_a_later_namesake_never_takes_an_earlier_result(run):
    for seed, day in enumerate(("monday", "tuesday")):
        save(f"{day}/cell.tif", seed)
        assert run(f"denoise {day} -o out --overwrite").status == 0
    assert len(names("out")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in/x.tif", "in/x.ome.zarr", "in/x/t{}.tif"])
def test_one_changed_pixel_is_noticed_and_the_stale_result_replaced(name, run):
    def put(counts):
        if "{}" in name:
            save_numbered(name, counts)
        else:
            pc.write(name, counts, axes="TYX", overwrite=True)

    counts = counted(still_movie(5, shape=(32, 32)))
    put(counts)
    assert run("denoise in -o out").status == 0
    times = {file: file.stat() for file in contents("in")}
    counts[1, 5, 5] += 1
    put(counts)
    for file, status in times.items():
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "input has changed" in run("denoise in -o out").errors[0]

    put(np.tile(counts, (2, 1, 1)))
    assert run("denoise in -o out --overwrite").status == 0
    (result,) = Path("out").iterdir()
    assert result.name.startswith("x_denoised")
    assert len(pc.read(result)) == 10


def test_grown_namesakes_keep_their_own_results_even_on_a_moved_drive(run):
    save("drive/in/a/cell.tif", 1)
    save("drive/in/b/cell.tif", 2)
    run("denoise drive/in -o drive/out")
    before = names("drive/out")
    Path("drive").rename("moved")
    save("moved/in/b/cell.tif", 2, frames=6)
    assert run("denoise moved/in -o moved/out --overwrite").status == 0
    assert names("moved/out") == before
    assert [len(pc.read(f"moved/out/{name}")) for name in before] == [4, 6]


def test_a_moved_input_is_still_finished_and_a_copy_beside_it_is_not(run):
    save("in/a/cell.tif")
    run("denoise in -o out")
    shutil.copytree("in", "archive")
    assert "1 already finished" in run("denoise archive -o out").out
    shutil.copytree("in/a", "in/0")
    assert "1 done, 1 already finished" in run("denoise in -o out").out


def test_a_rerun_reads_no_input_that_is_untouched(run, monkeypatch):
    save("a.tif")
    run("denoise a.tif -o out")
    monkeypatch.delattr("photoncraft.batch.batch_pass.hashing")
    assert "1 already finished" in run("denoise a.tif -o out").out


def test_the_digest_follows_every_setting_but_the_device():
    @dataclasses.dataclass(frozen=True, eq=False)
    class Later(DenoiseSettings):
        sharpen: bool = False

    others = [{"axes": "ZYX"}, {"noise": pc.NoiseModel(2)}, {"noise": pc.NoiseModel(3)}]
    others += [{"dark": np.eye(2)}, {"dark": 2 * np.eye(2)}, {"pool": "past"}, {"sharpen": True}]
    digests = {digest(chosen(Later(**other))) for other in [{}, *others]}
    assert len(digests) == 1 + len(others)
    assert digest(chosen(Later(device="cpu"))) == digest(chosen(DenoiseSettings()))


@pytest.mark.parametrize(
    ("options", "settings"),
    [("", "04f4f3492ee56a21"), ("--strength 2 --noise noise.json", "9beb3f1868f6ad59")],
)
def test_a_rerun_keeps_what_the_first_release_finished(options, settings, run):
    counts = (np.arange(3 * 32 * 32).reshape(3, 32, 32) ** 2 % 13).astype("u2")
    pc.write("a.tif", counts, axes="TYX")
    Path("noise.json").write_text('{"gain": 2}')
    noise_fields = "gain offset read_noise spread correlation lag saturation typical_level measured"
    record = {  # the digests are those that it wrote for this input
        "model": {
            "name": "trdpd",
            "sha256": "3a4165a4c02e7415fc3ab5eabeb95cc7a6b46c5010db06699c7bffc4f4fb59a6",
        },
        "noise": [dict.fromkeys(noise_fields.split())],
        "settings": {"axes": "TYX"},
        "batch": {"fingerprint": "5d341495d30fd244", "settings": settings, "gains": [2.0]},
    }
    pc.write("out/a_denoised.tif", pc.Stack(counts.astype("f4"), "TYX", record=record))
    before = contents("out")
    line = f"denoise a.tif -o out {options}"
    assert "1 already finished" in run(line).out
    assert "other settings" in run(f"{line} --pool past").errors[0]
    assert "other settings" in run(f"{line} --frames 0:2").errors[0]
    os.utime("out/a_denoised.tif", (0, 0))
    assert "input has changed" in run(line).errors[0]
    save("other/a.tif")
    assert run("denoise other -o out --overwrite").status == 0
    assert contents("out").items() > before.items()
    assert run(f"{line} --overwrite").status == 0
    assert len(names("out")) == 2
    assert not contents("out").items() > before.items()


# Mishaps in mid-run


@pytest.mark.parametrize("change", ["rewritten", "cut short", "frame added"])
@pytest.mark.parametrize("moment", ["reading", "writing"])
def test_an_input_that_changes_in_mid_run_fails_and_stops_nothing(change, moment, run):
    counts = counted(still_movie(6, shape=(32, 32)))
    save_numbered("in/a/t{}.tif", counts)
    save("in/b/steady.tif")
    changes = [change]

    def meddle(progress):
        seen.append(progress.fraction)
        is_due = progress.fraction > 0 if moment == "writing" else len(seen) > 2
        if is_due and changes:
            changes.clear()
            if change == "cut short":
                os.truncate("in/a/t5.tif", 300)
            else:
                tifffile.imwrite(f"in/a/t{6 if change == 'frame added' else 0}.tif", counts[1])

    seen = []
    changed, steady = finish(FileBatch([Path("in")], Path("out")).run(), meddle)
    assert (changed.status, steady.status) == ("failed", "done")
    assert "changed while it was being read" in changed.note
    assert names("out") == ["steady_denoised.tif"]


def test_a_full_disk_leaves_nothing_and_stops_nothing(run, monkeypatch):
    save("a.tif")
    save("b.tif", frames=3)
    put = PlaneOutput.put

    def fill_up(output, block):
        if block[0][0] == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return put(output, block)

    monkeypatch.setattr(PlaneOutput, "put", fill_up)
    assert run("denoise a.tif b.tif -o out").errors == [
        "photoncraft: a.tif: No space left on device"
    ]
    assert names("out") == ["b_denoised.tif"]


@pytest.mark.slow
def test_a_kill_leaves_nothing_that_looks_finished_and_a_rerun_tidies_up(run):
    save("a.tif", frames=600)
    command = [sys.executable, "-m", "photoncraft", "denoise", "a.tif", "-o", "out"]
    with subprocess.Popen(command) as process:
        while not list(Path("out").glob("*/new")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert [name.startswith(UNFINISHED_PREFIX) for name in names("out")] == [True]
    assert run("denoise a.tif -o out").status == 0
    assert names("out") == ["a_denoised.tif"]


# What is made


def test_one_noise_model_and_a_dark_frame_can_serve_all_files(run):
    pattern = rng().integers(0, 40, (48, 48), "u2")
    for seed, name in enumerate("ab"):
        pc.write(f"{name}.tif", filmed(still_movie(6, 20, (48, 48)), seed) + pattern, axes="TYX")
    pc.write("dark.tif", filmed(np.zeros((30, 48, 48)), 9) + pattern, axes="TYX")
    line = "denoise a.tif b.tif -o out --shared-noise --dark dark.tif"
    assert run(line).status == 0
    first, second = (pc.read(f"out/{name}_denoised.tif").record for name in "ab")
    assert first["noise"] == second["noise"]
    assert first["noise"][0]["gain"] == pytest.approx(2, rel=0.15)
    assert first["dark"]
    assert "2 already finished" in run(line).out


@pytest.mark.slow
@pytest.mark.parametrize(("format", "suffix"), FORMATS.items())
def test_each_format_is_named_written_and_known_again(format, suffix, run):
    counts = save("a.tif")
    line = f"denoise a.tif -o out --format {format}"
    assert run(line).status == 0
    assert names("out") == [f"a_denoised{suffix}"]
    assert pc.read(f"out/a_denoised{suffix}").shape == counts.shape
    assert "1 already finished" in run(line).out

    Path(f"out/a_denoised{suffix}").rename(f"b{suffix}")
    assert run(f"denoise b{suffix} -o again").status == 0
    assert names("again") == ["b_denoised" + (".tif" if format in ("mp4", "avi") else suffix)]


def test_a_reader_s_notes_are_in_the_summary(run, monkeypatch):
    save("a.tif")
    note = "holds 4 of 9 time points"
    monkeypatch.setattr(
        "photoncraft.batch.inputs.read_all", lambda path: [pc.read(path).noting(note)]
    )
    for status in ("done", "skipped"):
        row = run("denoise a.tif -o out").out.splitlines()[1]
        assert status in row
        assert row.count(note) == 1


def test_a_half_copied_store_is_named_and_not_passed_over(run):
    save("in/a.ome.zarr")
    save("in/b.tif")
    for name in (".zgroup", ".zattrs"):
        Path("in/a.ome.zarr", name).unlink()
    status, _, errors = run("denoise in -o out")
    assert (status, names("out")) == (1, ["b_denoised.tif"])
    assert "a.ome.zarr" in errors[0]


@pytest.mark.slow
def test_motion_can_be_saved_taken_out_or_ignored(run):
    scene = still_movie(1, 30, (96, 96))[0]
    steps = [(1, 0), (0, -1)]  # of each position, down and right
    light = [
        [[scene[16 - down * time :, 16 - right * time :][:64, :64]] * 2 for time in range(8)]
        for down, right in steps
    ]
    pc.write("a.ome.tif", counted(np.array(light)), axes="RTCYX")
    assert run("denoise a.ome.tif -o b.ome.tif --stabilise --shifts b.csv --frames 2:").status == 0
    table = np.genfromtxt("b.csv", delimiter=",", names=True)
    assert table.dtype.names == ("position", "frame", "y", "x")
    expected = [
        (place, time, down * time, right * time)
        for place, (down, right) in enumerate(steps)
        for time in range(2, 8)
    ]
    np.testing.assert_allclose(table.tolist(), expected, atol=0.5)
    measured = pc.Denoiser(pc.read("a.ome.tif")).shifts()
    np.testing.assert_allclose(table["y"][:6], measured[2:, 0], atol=1e-3)
    stabilised = pc.read("b.ome.tif")[:, -1, :, 10:-10, 10:-10]
    assert rms(stabilised - scene[26:70, 26:70]) < rms(light[0][7][0] - light[0][0][0]) / 4

    save("in/movie.tif")
    pc.write("in/still.tif", counted(scene), axes="YX")
    assert run("denoise in -o out --no-align").status == 0
    assert pc.read("out/movie_denoised.tif").record["settings"]["align"] is False
    assert "2 already finished" in run("denoise in -o out --no-align --shifts motion").out
    rows = {name: Path("motion", name).read_text().splitlines() for name in names("motion")}
    assert len(rows["movie_denoised_shifts.csv"]) == 1 + 4
    assert rows["still_denoised_shifts.csv"] == ["frame,y,x", "0,0.000,0.000"]


@pytest.mark.slow
def test_a_report_is_added_to_a_result_that_is_finished(run):
    save("a.tif")
    run("denoise a.tif -o out")
    assert "1 already finished" in run("denoise a.tif -o out --report").out
    assert names("out") == ["a_denoised.html", "a_denoised.tif"]


def physical_steps(stack):
    steps = {}
    for letter, step in stack.scale.items():
        size, unit = in_microns_or_seconds(step, stack.units.get(letter, ""))
        steps[letter, unit] = size
    return steps


@pytest.mark.slow
def test_one_command_takes_every_real_file_and_a_broken_one(run, data):
    Path("broken.tif").write_bytes((data / "timelapse/two_photon_pmt.tif").read_bytes()[:99_999])
    folders = [data / name for name in ("formats", "timelapse", "reported")]
    status, _, errors = run("denoise broken.tif -o out", *folders)
    assert (status, len(errors)) == (1, 1)
    assert "broken.tif" in errors[0]
    paths = [path for folder in folders for path in folder.iterdir()]
    inputs = [stack for path in paths for stack in pc.read_all(path)]
    outputs = map(pc.read, Path("out").iterdir())
    results = {(stack.record["input"]["name"], stack.shape): stack for stack in outputs}
    assert len(results) == len(inputs)
    for stack in inputs:
        result = results[stack.name, stack.shape]
        assert physical_steps(result) == pytest.approx(physical_steps(stack)), stack.name
        assert result.channel_names == stack.channel_names
        mean = np.mean(stack, dtype="f8")
        assert np.mean(result, dtype="f8") == pytest.approx(mean, rel=0.02), stack.name
