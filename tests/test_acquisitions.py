"""Acquisitions that span files, or that hold less than was planned."""

import json

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from instrument_files import (
    OME,
    micro_manager_tag,
    ndtiff_entry,
    numbered,
    ome_block,
    ome_image,
    save_micro_manager,
    save_ome_set,
    save_pages,
    save_time_series,
)

import photoncraft as pc
from photoncraft.io.acquisitions import acquisitions_in, find_acquisition
from photoncraft.io.assembly import Plan, assemble, places_in_order


def read_from_everywhere(folder, raw, axes, name):
    """Every file under a folder, and the folder, must give one and the same stack."""
    paths = [folder, *(path for path in folder.rglob("*") if path.is_file())]
    (acquisition,) = acquisitions_in(folder)
    stacks = []
    for path in paths:
        assert path == folder or acquisition.holds(path)
        if path.parent.name not in ("References", "jpeg"):
            assert find_acquisition(path) == acquisition
            stacks.append(pc.read(path))
    for stack in stacks:
        assert (stack.axes, stack.name, stack.sources) == (axes, name, stacks[0].sources)
    assert np.array_equal(stacks[-1], raw)
    return stacks[-1]


def cut(path):
    path.write_bytes(path.read_bytes()[:-70])


def assembled(axes, planned, places, **options):
    planes = numbered(len(places))
    like = pc.Stack(planes[0], "YX", {"T": 2.0}, channel_names=("a", "b"))
    return assemble(Plan(axes, planned, **options), places, planes.__getitem__, like)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 3), min_size=3, max_size=3), st.integers(2, 5), st.data())
def test_wherever_a_time_lapse_stops_it_gives_its_whole_time_points(inner, planned, drawn):
    each = int(np.prod(inner))
    count = drawn.draw(st.integers(each, planned * each))
    (stack,) = assembled("TRZC", [planned, *inner], places_in_order(count, [planned, *inner]))
    whole = count // each
    assert np.array_equal(stack, numbered(whole, *inner).squeeze())
    told = (f"holds {whole} of the {planned} time points planned",)
    assert stack.notes == (told if whole < planned else ())


def test_positions_filmed_one_after_another_each_keep_their_length():
    first, second = assembled("RT", [3, 6], places_in_order(9, [3, 6]))
    assert (first.name, len(first), second.name, len(second)) == ("position 1", 6, "position 2", 3)
    assert second.notes == (
        "holds 2 of the 3 positions planned",
        "holds 3 of the 6 time points planned",
    )


def test_channels_on_schedules_of_their_own_lose_nothing():
    places = [(t, 0) for t in range(6)] + [(t, 1) for t in range(0, 6, 2)]
    every, sparse = assembled("TC", [6, 2], places)
    assert (len(every), every.scale["T"], every.channel_names) == (6, 2, ("a",))
    assert (len(sparse), sparse.scale["T"], sparse.channel_names) == (3, 4, ("b",))
    without_depth = [(t, z, c) for t, z, c in np.ndindex(2, 3, 2) if c == 0 or z == 1]
    assert [stack.axes for stack in assembled("TZC", [2, 3, 2], without_depth)] == ["TZYX", "TYX"]


def test_an_endless_plan_and_far_indices_cost_nothing():
    (stack,) = assembled("TC", [10**12, 2], [(0, 0), (1, 0), (10**11, 0)])
    assert np.array_equal(stack, numbered(3))


def test_a_dropped_frame_is_named_and_a_lost_file_is_refused():
    places = [place for place in np.ndindex(5, 2) if place != (2, 1)]
    (stack,) = assembled("TC", [5, 2], places)
    assert stack[:, 0, 0, 0].tolist() == [1, 3, 6, 8]
    assert "has a gap at time point 3" in stack.notes[1]
    with pytest.raises(pc.InputError, match="time point 3 is missing"):
        assembled("TC", [5, 2], places, may_skip=False)


@pytest.mark.parametrize("kept_in", ["first", "every", "apart"])
def test_an_ome_set_of_planes_is_one_stack(kept_in, tmp_path):
    save_time_series(tmp_path, raw := numbered(3, 2), kept_in)
    stack = read_from_everywhere(tmp_path, raw, "TCYX", "TSeries-001")
    assert (stack.scale, stack.channel_names) == ({"X": 0.3, "Y": 0.3}, ("Ch1", "Ch2"))


def test_an_ome_set_of_images_gives_each_file_its_own_pixels(tmp_path):
    planes = {f"cycle{n}.ome.tif": plane for n, plane in enumerate(numbered(20))}
    images = "".join(ome_image({}, ome_block(name)) for name in planes)
    files = save_ome_set(tmp_path, planes, images, "every")
    stack = pc.read(files[7])
    assert (stack.axes, stack.name) == ("RYX", "cycle")
    assert np.array_equal(stack, numbered(20))


def test_an_ome_set_that_lacks_files(tmp_path):
    files = save_time_series(tmp_path, raw := numbered(5, 2))
    files[9].unlink()
    assert np.array_equal(stack := pc.read(tmp_path), raw[:4])
    assert stack.notes == ("holds 4 of the 5 time points planned",)
    files[3].unlink()
    with pytest.raises(pc.InputError, match="time point 2 is missing"):
        pc.read(tmp_path)
    for file in files[1::2]:
        file.unlink(missing_ok=True)
    assert np.array_equal(stack := pc.read(tmp_path), raw[:, 0])
    assert (stack.channel_names, stack.notes) == (("Ch1",), ("holds 1 of the 2 channels planned",))
    cut(files[8])
    with pytest.raises(pc.InputError, match=f"{files[8].name} cannot be read: it is cut short"):
        pc.read(files[2])


def test_a_member_without_its_description_has_no_calibration(tmp_path):
    files = save_time_series(tmp_path, numbered(2, 1))
    files[0].unlink()
    stack = pc.read(files[1])
    assert (stack.axes, stack.scale) == ("YX", {})
    assert "no calibration" in stack.notes[0]


def test_a_renamed_ome_tiff_reads_itself_and_no_file_outside_its_folder(tmp_path):
    (tmp_path / "in").mkdir()
    save_pages(tmp_path / "other.tif", numbered(1) + 50)
    image = ome_image({"T": 2}, ome_block("old.ome.tif") + ome_block("../other.tif", T=1))
    xml = f'{OME} UUID="urn:old.ome.tif">{image}</OME>'
    path = save_pages(tmp_path / "in" / "new.ome.tif", numbered(1), description=xml)
    assert np.array_equal(pc.read(path), numbered(1)[0])


@pytest.mark.parametrize(
    "description",
    [
        f"{OME}>{ome_image({'T': 10, 'C': 2}, '<TiffData/>')}</OME>",
        "ImageJ=1.54\nimages=20\nchannels=2\nframes=10\nhyperstack=true\n",
    ],
    ids=["OME", "ImageJ"],
)
def test_one_file_that_was_stopped_is_read_and_one_that_was_cut_is_not(description, tmp_path):
    path = save_pages(tmp_path / "a.tif", numbered(7), description=description)
    assert np.array_equal(stack := pc.read(path), numbered(3, 2))
    assert stack.notes == ("holds 3 of the 10 time points planned",)
    cut(path)
    with pytest.raises(pc.InputError, match="cut short"):
        pc.read(path)


@pytest.mark.parametrize(("stages", "axes"), [((0, 0, 0, 0), "TZYX"), ((0, 90, 0, 90), "RTZYX")])
def test_prairie_cycles_of_volumes_are_time_points(stages, axes, tmp_path):
    raw = numbered(4, 3)
    cycles = ""
    for t, stage in enumerate(stages):
        state = (
            '<PVStateShard><PVStateValue key="positionCurrent"><SubindexedValues index="XAxis">'
            f'<SubindexedValue value="{stage}"/></SubindexedValues></PVStateValue></PVStateShard>'
        )
        cycles += '<Sequence type="TSeries ZSeries Element" bidirectionalZ="True">'
        for step, plane in enumerate(raw[t, ::-1] if t % 2 else raw[t]):
            name = f"fly_Cycle{t + 1:05}_Ch2_{step + 1:06}.ome.tif"
            save_pages(tmp_path / name, [plane])
            file = f'<File channel="2" channelName="Green" filename="{name}"/>'
            cycles += f'<Frame absoluteTime="{1.5 * t + step / 10}">{file}{state}</Frame>'
        cycles += "</Sequence>"
    sizes = "".join(f'<IndexedValue index="{axis}Axis" value="0.5"/>' for axis in "XYZ")
    state = (
        f'<PVStateShard><PVStateValue key="micronsPerPixel">{sizes}</PVStateValue></PVStateShard>'
    )
    (tmp_path / "fly.xml").write_text(f"<PVScan>{state}{cycles}</PVScan>")
    (tmp_path / "fly.env").touch()
    (tmp_path / "References").mkdir()
    save_pages(tmp_path / "References" / "fly-Window1-Ch2-8bit-Reference.tif", numbered(1))
    if "R" in axes:
        raw = np.stack([raw[::2], raw[1::2]])
    stack = read_from_everywhere(tmp_path, raw, axes, "fly")
    assert stack.scale == {"X": 0.5, "Y": 0.5, "Z": 0.5, "T": 3 if "R" in axes else 1.5}
    assert stack.channel_names == ("Green",)


@pytest.mark.parametrize(
    ("cycles", "frames", "axes"), [(1, 4, "TYX"), (4, 1, "TYX"), (2, 2, "RTYX")]
)
def test_prairie_time_series_in_files_of_many_pages(cycles, frames, axes, tmp_path):
    raw = numbered(cycles, frames)
    listing = ""
    for cycle in range(cycles):
        path = save_pages(tmp_path / f"fly_Cycle{cycle + 1:05}_Ch1_000001.ome.tif", raw[cycle])
        listing += '<Sequence type="TSeries Timed Element">'
        for page in range(frames):
            file = f'<File channel="1" page="{page + 1}" filename="{path.name}"/>'
            listing += f'<Frame absoluteTime="{(cycle * frames + page) / 4}">{file}</Frame>'
        listing += "</Sequence>"
    (tmp_path / "fly.xml").write_text(f"<PVScan>{listing}</PVScan>")
    assert read_from_everywhere(tmp_path, raw.squeeze(), axes, "fly").scale == {"T": 0.25}


SUMMARY = {
    "MicroManagerVersion": "2.0.1",
    "Frames": 6,
    "Channels": 2,
    "Positions": 2,
    "ChNames": ["GFP", "RFP"],
    "ChColors": [-16711936, -65536],
    "PixelSize_um": 0.11,
    "Interval_ms": 1,
}


@pytest.mark.parametrize("indexed", [True, False])
def test_micro_manager_stack_files_stopped_between_positions(indexed, tmp_path):
    raw = numbered(4, 2, 2)
    for position, times in enumerate((4, 3)):
        images = []
        for t, c in np.ndindex(times, 2):
            tag = {"FrameIndex": t, "ChannelIndex": c, "PositionIndex": position}
            images.append(
                ((c, 0, t, position), raw[t, position, c], tag | {"ElapsedTime-ms": 80 * t})
            )
        path = tmp_path / f"run_MMStack_Pos{position}.ome.tif"
        save_micro_manager(path, images, SUMMARY, indexed)
    (tmp_path / "run_MMStack_Pos0_metadata.txt").touch()
    stack = read_from_everywhere(tmp_path, raw[:3], "TRCYX", "run")
    assert stack.scale == {"X": 0.11, "Y": 0.11, "T": 80}
    assert stack.channel_colours == ("#00FF00", "#FF0000")
    assert stack.notes == ("holds 3 of the 6 time points planned",)

    pc.write(result := tmp_path / "run_MMStack_denoised.ome.tif", stack)
    assert find_acquisition(result) is None
    assert pc.read(path).sources == stack.sources
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(pc.InputError, match="cut short"):
        pc.read(tmp_path / "run_MMStack_Pos0.ome.tif")


@pytest.mark.parametrize("inside", ["", "Full resolution", "no index"])
def test_ndtiff_split_in_the_middle_of_a_time_point(inside, tmp_path):
    folder = tmp_path / inside.replace("no index", "")
    folder.mkdir(exist_ok=True)
    raw = numbered(3, 2, 2)
    images = [
        ((), raw[t, z, c], {"Axes": {"time": t, "z": z - 1, "channel": ["RFP", "GFP"][c]}})
        for t, z, c in np.ndindex(3, 2, 2)
    ]
    index = b""
    for name, part in (("a_NDTiffStack.tif", images[:5]), ("a_NDTiffStack_1.tif", images[5:11])):
        offsets = save_micro_manager(folder / name, part, {"PixelSize_um": 2})
        for (_, _, tag), offset in zip(part, offsets, strict=True):
            index += ndtiff_entry(tag["Axes"], name, offset)
    if inside != "no index":
        (folder / "NDTiff.index").write_bytes(index)
    stack = read_from_everywhere(tmp_path, raw[:2], "TZCYX", "a")
    assert (stack.channel_names, stack.scale) == (("RFP", "GFP"), {"X": 2, "Y": 2})
    assert stack.notes == ("holds 2 of the 3 time points planned",)


@pytest.mark.parametrize(
    "pattern", ["img_channel{c:03}_position{p:03}_time{t:09}_z000.tif", "img_{t:09}_{name}_000.tif"]
)
def test_micro_manager_separate_files_in_a_folder_for_each_position(pattern, tmp_path):
    raw = numbered(3, 2, 2)
    root = tmp_path / "run"
    for t, p, c in np.ndindex(3, 2, 2):
        folder = root / ("Pos2", "Pos10")[p]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "metadata.txt").write_text(f'{{"Summary": {json.dumps(SUMMARY)}, "Frame')
        name = pattern.format(c=c, p=p, t=t, name=SUMMARY["ChNames"][c])
        save_pages(folder / name, [raw[t, p, c]], extratags=micro_manager_tag(Camera="Left"))
    stack = read_from_everywhere(root, raw, "TRCYX", "run")
    assert (stack.channel_names, stack.scale["X"]) == (("GFP", "RFP"), 0.11)


def save_experiment(folder, streaming):
    folder.mkdir()
    (folder / "Experiment.xml").write_text(
        '<ThorImageExperiment><Wavelengths><Wavelength name="ChanA"/><Wavelength name="ChanB"/>'
        '</Wavelengths><ZStage steps="3" stepSizeUM="-2" enable="1"/>'
        '<Timelapse timepoints="4" intervalSec="5"/><LSM pixelX="8" pixelY="8" pixelSizeUM="0.7" '
        f'frameRate="40" averageMode="1" averageNum="2"/>{streaming}</ThorImageExperiment>'
    )
    save_pages(folder / "ChanA_Preview.tif", numbered(1))
    (folder / "jpeg").mkdir()
    (folder / "jpeg" / "ChanA_001_001_001_001.jpg").touch()


def test_thorimage_planes_with_lettered_channels_and_previews(tmp_path):
    save_experiment(folder := tmp_path / "fly", '<Streaming enable="0"/>')
    raw = numbered(2, 3, 2)
    for t, z, c in np.ndindex(2, 3, 2):
        save_pages(folder / f"Chan{'AB'[c]}_001_001_{z + 1:03}_{t + 1:03}.tif", [raw[t, z, c]])
    stack = read_from_everywhere(folder, raw, "TZCYX", "fly")
    assert stack.scale == {"X": 0.7, "Y": 0.7, "Z": 2, "T": 5}
    assert stack.channel_names == ("ChanA", "ChanB")
    assert stack.notes == ("holds 2 of the 4 time points planned",)


def test_thorimage_raw_stream_without_its_flyback(tmp_path):
    streaming = '<Streaming enable="1" frames="20" zFastEnable="1" flybackFrames="1"/>'
    save_experiment(folder := tmp_path / "fly", streaming)
    raw = numbered(5, 4, 2)
    raw.tofile(path := folder / "Image_0001_0001.raw")
    stack = read_from_everywhere(folder, raw[:, :3], "TZCYX", "fly")
    assert stack.scale["T"] == pytest.approx(4 * 2 / 40)
    cut(path)
    with pytest.raises(pc.InputError, match="cut short"):
        pc.read(folder)


def metaseries(seconds):
    properties = [
        ("spatial-calibration-state", "bool", "on"),
        ("spatial-calibration-x", "float", 0.16),
        ("spatial-calibration-y", "float", 0.16),
        ("spatial-calibration-units", "string", "um"),
        ("acquisition-time-local", "time", f"20240816 09:49:{seconds:02}.500"),
    ]
    inside = "".join('<prop id="{}" type="{}" value="{}"/>'.format(*each) for each in properties)
    return f"<MetaData><PlaneInfo>{inside}</PlaneInfo></MetaData>"


def test_metamorph_sets_with_thumbnails_and_names_that_start_with_digits(tmp_path):
    (tmp_path / "my_set.nd").write_text(
        '"NDInfoFile", Version 2.0\r\n"DoTimelapse", TRUE\r\n"NTimePoints", 9\r\n'
        '"DoStage", TRUE\r\n"NStagePositions", 2\r\n"DoWave", TRUE\r\n"NWavelengths", 2\r\n'
        '"WaveName1", "488_CSU"\r\n"WaveName2", "561"\r\n"DoZSeries", TRUE\r\n"NZSteps", 3\r\n'
        '"ZStepSize", 0,50\r\n"EndFile"\r\n'
    )
    raw = numbered(2, 2, 3, 2)
    for s, t, w in np.ndindex(2, 2, 2):
        name = f"my_set_w{w + 1}{['488-CSU', '561'][w]}_s{s + 1}_t{t + 1}.TIF"
        description = metaseries(12 * t)
        save_pages(tmp_path / name, raw[s, t, :, w], software="MetaSeries", description=description)
    save_pages(tmp_path / "my_set_w2561_s1_thumb_t1.tif", numbered(1))
    save_pages(tmp_path / "my_set_w2561_thumb_s1_t2.tif", numbered(1))
    stack = read_from_everywhere(tmp_path, raw, "RTZCYX", "my_set")
    assert stack.scale == pytest.approx({"X": 0.16, "Y": 0.16, "Z": 0.5, "T": 12})
    assert stack.channel_names == ("488_CSU", "561")
    assert stack.notes == ("holds 2 of the 9 time points planned",)


def test_other_images_beside_an_acquisition_are_not_swallowed(tmp_path):
    files = save_time_series(tmp_path, numbered(2, 1))
    tifffile.imwrite(other := tmp_path / "overview.tif", numbered(1))
    assert find_acquisition(other) is None
    assert find_acquisition(tmp_path) is None
    assert acquisitions_in(tmp_path) == [find_acquisition(files[1])]


def test_prairie_line_scans(data):
    files = sorted((data / "reported" / "bruker_linescan_cycles").iterdir())
    own_pages = [tifffile.imread(file, key=0) for file in files]
    for path in (files[0].parent, files[4]):
        assert np.array_equal(stack := pc.read(path), own_pages)
        assert (stack.axes, stack.scale["X"]) == ("RYX", pytest.approx(0.5894, rel=1e-4))
