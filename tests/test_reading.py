import struct
import sys
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from instrument_files import OME, numbered, ome_image, save_pages
from simulation import counted, still_movie

import photoncraft as pc
from photoncraft.io import looks, tiff_metadata

TIFF_KINDS = [
    {},
    {"imagej": True},
    {"ome": True},
    {"compression": "lzw"},
    {"metadata": None},
    {"bigtiff": True},
    {"imagej": True, "compression": "zlib"},
]


@pytest.mark.parametrize("options", TIFF_KINDS)
def test_a_cut_file_is_refused_at_once_never_shortened(options, tmp_path):
    array = counted(still_movie(8, shape=(32, 32)))
    tifffile.imwrite(path := tmp_path / "a.tif", array, **options)
    assert np.array_equal(pc.read(path), array)
    whole = path.read_bytes()
    for fraction in (0, 0.0005, 0.1, 0.5, 0.85, 0.97):
        path.write_bytes(whole[: int(fraction * len(whole))])
        with pytest.raises(pc.InputError, match=r"a\.tif cannot be read"):
            pc.read(path)


@pytest.mark.parametrize(
    ("compression", "tags", "cause"),
    [(None, 3, "cut short"), ("zlib", 3, "limit"), ("zlib", 1, "cut short")],
)
def test_a_header_that_claims_a_huge_frame_is_refused(compression, tags, cause, tmp_path):
    path = save_pages(tmp_path / "a.tif", numbered(1), compression=compression)
    content = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as tiff:
        for name in ("ImageLength", "ImageWidth", "RowsPerStrip")[:tags]:
            struct.pack_into("<I", content, tiff.pages.first.tags[name].valueoffset, 10**6)
    path.write_bytes(content)
    with pytest.raises(pc.InputError, match=cause):
        pc.read(path)


def claiming(kind, frames, folder):
    descriptions = {
        "ome": f"{OME}>{ome_image({'T': frames}, f'<TiffData PlaneCount={str(frames)!r}/>')}</OME>",
        "imagej": f"ImageJ=1.54\nimages={frames}\nframes={frames}\n",
        "shaped": f'{{"shape": [{frames}, 8, 8]}}',
    }
    if kind in descriptions:
        return save_pages(folder / "a.tif", numbered(2), description=descriptions[kind])
    if kind == "zarr":
        zarr.create_array(folder / "a.zarr", shape=(frames, 8, 8), chunks=(1, 8, 8), dtype="u2")
        return folder / "a.zarr"
    import h5py

    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("data", (frames, 8, 8), "u2", chunks=(1, 8, 8))[:2] = numbered(2)
    return folder / "a.h5"


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["ome", "imagej", "shaped", "zarr", "hdf5"])
def test_a_claim_of_200_million_frames_is_refused_before_it_costs_memory(kind, tmp_path):
    def refused():
        with pytest.raises(pc.InputError, match="200,000,000 planes, and the limit is 10,000,000"):
            pc.read(path)

    path = claiming(kind, 200_000_000, tmp_path)
    refused()  # the first time imports the reader
    assert peak_bytes(refused) < 5e6


@pytest.mark.parametrize("kind", ["ome", "imagej", "hdf5"])
def test_a_claim_within_the_limit_costs_only_what_is_held(kind, tmp_path):
    path = claiming(kind, 9_000_000, tmp_path)
    assert np.array_equal(stack := pc.read(path), numbered(2))
    assert stack.notes[0].startswith("holds 2 of the 9,000,000 ")
    assert peak_bytes(lambda: pc.read(path)) < 5e6


def test_a_picture_is_read_at_full_depth_unless_it_claims_too_much(tmp_path):
    rgb = np.moveaxis(numbered(3) * 1000, 0, -1).copy()
    content = bytearray(imagecodecs.png_encode(rgb))
    (path := tmp_path / "a.png").write_bytes(content)
    assert np.array_equal(pc.read(path), rgb)
    struct.pack_into(">II", content, 16, 60_000, 60_000)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(pc.InputError, match="the limit is"):
        pc.read(path)


@pytest.mark.parametrize("bug", [TypeError, ValueError, KeyError])
def test_our_own_bug_is_not_called_a_damaged_file(bug, tmp_path, monkeypatch):
    def broken(*_):
        raise bug("ours")

    monkeypatch.setattr(tiff_metadata, "describe", broken)
    with pytest.raises(bug, match="ours") as raised:
        pc.read(save_pages(tmp_path / "a.tif", numbered(1)))
    assert not isinstance(raised.value, pc.InputError)


def test_damaged_pixels_are_named_when_they_are_read_and_a_bad_index_is_not(tmp_path):
    path = save_pages(tmp_path / "a.tif", numbered(3), compression="zlib")
    content = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as tiff:
        start = tiff.pages[1].dataoffsets[0]
    content[start : start + 8] = b"\xff" * 8
    path.write_bytes(content)
    stack = pc.read(path)
    with pytest.raises(pc.InputError, match=r"a\.tif cannot be read: it is damaged"):
        stack[1]
    with pytest.raises(IndexError):
        stack[3]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".tif", ".ome.tif"])
def test_garbled_bytes_give_pixels_or_a_refusal_never_a_bug(suffix, tmp_path):
    stack = pc.Stack(numbered(3, 2), "TCYX", {"X": 0.2}, {"X": "µm"}, ("a", "b"))
    pc.write(whole := tmp_path / f"whole{suffix}", stack)
    random = np.random.default_rng(0)
    outcomes = set()
    for trial in range(40):
        content = np.fromfile(whole, "u1")
        content[random.integers(len(content), size=3)] = random.integers(256, size=3)
        content.tofile(path := tmp_path / f"{trial}{suffix}")
        try:
            outcomes.add(type(pc.read_all(path)[0][:]))
        except pc.InputError:
            outcomes.add(pc.InputError)
    assert outcomes == {np.ndarray, pc.InputError}


@pytest.mark.parametrize("suffix", [".tif", ".nd2", ".CZI", ".lif", ".h5", ".mp4", ".avi", ".png"])
def test_a_foreign_file_is_refused_by_name(suffix, tmp_path):
    (path := tmp_path / f"a{suffix}").write_bytes(b"not an image" * 100)
    with pytest.raises(pc.InputError, match=rf"a\{suffix} cannot be read"):
        pc.read(path)


@pytest.mark.parametrize(
    ("suffix", "library", "reader", "extra"),
    [
        (".nd2", "nd2", "instruments.nikon", "vendor"),
        (".czi", "pylibCZIrw", "instruments.zeiss", "vendor"),
        (".lif", "liffile", "instruments.leica", "vendor"),
        (".mp4", "av", "video", "video"),
    ],
)
def test_a_missing_library_names_its_extra(suffix, library, reader, extra, tmp_path, monkeypatch):
    (path := tmp_path / f"a{suffix}").write_bytes(b"any")
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"photoncraft.io.{reader}", raising=False)
    with pytest.raises(pc.InputError, match=f'"{extra}" extra'):
        pc.read(path)


def test_frames_appended_one_by_one_are_one_movie(tmp_path):
    for frame in (array := counted(still_movie(6))):
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    assert np.array_equal(stack := pc.read(tmp_path / "a.tif"), array)
    assert stack.layout().axes == "TYX"


def test_four_frames_that_tifffile_stored_as_colour_are_not_colour(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", numbered(4), photometric="rgb", planarconfig="separate")
    assert np.array_equal(stack := pc.read(tmp_path / "a.tif"), numbered(4))
    assert stack.layout().channels == 4


def test_unlike_series_are_never_cut_to_the_first(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        for name, side in (("small", 8), ("large", 9)):
            tiff.write(np.ones((side, side), "u1"), metadata={"Name": name})
    with pytest.raises(pc.InputError, match="holds 2 series"):
        pc.read(path)
    assert [stack[:].shape for stack in pc.read_all(path)] == [(8, 8), (9, 9)]
    assert pc.read(path, series="large").shape == (9, 9)


@pytest.mark.parametrize("axes", ["CTZYX", "ZTCYX", "THYX"])
def test_ome_orders_and_extra_dimensions_are_as_tifffile_has_them(axes, tmp_path):
    raw = numbered(*(2, 3, 5)[: len(axes) - 2])
    options = {"photometric": "minisblack", "metadata": {"axes": axes, "PhysicalSizeX": 0.2}}
    tifffile.imwrite(path := tmp_path / "a.ome.tif", raw, **options)
    assert np.array_equal(stack := pc.read(path), raw)
    assert (stack.axes, stack.scale) == (axes, {"X": 0.2})


def test_imagej_signed_values_are_those_that_imagej_shows(tmp_path):
    values = numbered(3).astype("i2") - 2
    said = {"axes": "TYX", "cf": 0, "c0": -32768.0, "c1": 1.0, "min": 32760, "max": 32800}
    stored = (values.astype("i4") + 32768).astype("u2")
    tifffile.imwrite(path := tmp_path / "a.tif", stored, imagej=True, metadata=said)
    stack = pc.read(path)
    assert (stack.dtype, stack.display_ranges) == (np.int16, ((-8, 32),))
    assert np.array_equal(stack, values)


def test_a_composite_without_tables_has_imagej_s_own_colours(tmp_path):
    said = {"axes": "CYX", "mode": "composite"}
    tifffile.imwrite(path := tmp_path / "a.tif", numbered(2), imagej=True, metadata=said)
    assert pc.read(path).channel_colours == looks.IMAGEJ_COLOURS[:2] == ("#FF0000", "#00FF00")


def test_numbered_frames_are_in_numeric_order_with_named_axes(tmp_path):
    raw = numbered(2, 11)
    for channel, time in np.ndindex(2, 11):
        tifffile.imwrite(tmp_path / f"cell_c{channel}_t{time}.TIF", raw[channel, time])
    (tmp_path / "._cell_c0_t0.TIF").write_bytes(b"left by macOS")
    assert np.array_equal(stack := pc.read(tmp_path), raw)
    assert (stack.axes, len(stack.sources)) == ("CTYX", 22)
    (tmp_path / "cell_c1_t4.TIF").unlink()
    with pytest.raises(pc.InputError, match="call for 22 frames"):
        pc.read(tmp_path)


@pytest.mark.parametrize("channels", [("ChanA", "ChanB"), ("a_w1GFP", "a_w2Cy5")])
def test_lettered_channels_and_previews_without_any_metadata(channels, tmp_path):
    raw = numbered(2, 3)
    for channel, time in np.ndindex(2, 3):
        tifffile.imwrite(tmp_path / f"{channels[channel]}_t{time}.tif", raw[channel, time])
    tifffile.imwrite(tmp_path / "ChanA_Preview.tif", raw[0, 0])
    assert np.array_equal(stack := pc.read(tmp_path), raw)
    assert stack.axes == "CTYX"


def test_ome_zarr_0_5_is_read_at_full_resolution_with_its_looks(tmp_path):
    group = zarr.create_group(tmp_path / "a.ome.zarr")
    levels = []
    for step in (2, 4):
        group.create_array(f"s{step}", data=np.ones((32 // step, 32 // step)))
        transforms = [{"type": "scale", "scale": [step, step]}]
        levels.append({"path": f"s{step}", "coordinateTransformations": transforms})
    axes = [{"name": name, "unit": "nanometer"} for name in "yx"]
    omero = {"channels": [{"color": "00ff80", "window": {"start": 2, "end": 9}}]}
    group.attrs["ome"] = {"multiscales": [{"axes": axes, "datasets": levels}], "omero": omero}
    stack = pc.read(tmp_path / "a.ome.zarr")
    assert (stack.shape, stack.scale["X"], stack.units["X"]) == ((16, 16), 2, "nm")
    assert (stack.channel_colours, stack.display_ranges) == (("#00FF80",), ((2, 9),))


@pytest.mark.parametrize(("lacking", "kept"), [((3, 1), [0, 1, 2]), ((1, 0), [0, 2, 3])])
def test_missing_czi_frames_do_not_read_as_zeros(lacking, kept, tmp_path):
    from pylibCZIrw import czi

    raw = numbered(4, 2)
    with czi.create_czi(str(path := tmp_path / "a.czi")) as file:
        for time, channel in set(np.ndindex(4, 2)) - {lacking}:
            file.write(raw[time, channel, ..., None], plane={"T": time, "C": channel})
    assert np.array_equal(stack := pc.read(path), raw[kept])
    assert stack.notes[0] == "holds 3 of the 4 time points planned"


def test_a_czi_interval_comes_from_its_time_stamps(tmp_path):
    from pylibCZIrw import czi

    with czi.create_czi(str(path := tmp_path / "a.czi")) as file:
        for time, plane in enumerate(numbered(3)):
            file.write(plane[..., None], plane={"T": time})
    content = bytearray(path.read_bytes())
    attachment = len(content)
    content += b"ZISRAWATTACH".ljust(288, b"\0") + struct.pack("<2i3d", 32, 3, 7, 9.5, 12)
    struct.pack_into("<q", content, 104, len(content))
    content += b"ZISRAWATTDIR".ljust(16, b"\0") + struct.pack("<2qi252x", 384, 384, 1)
    content += struct.pack("<2s10xq20x8s80s", b"A1", attachment, b"CZTIMS", b"TimeStamps")
    path.write_bytes(content)
    assert pc.read(path).scale["T"] == 2.5


def test_a_stopped_lif_gives_its_whole_time_points(data, tmp_path):
    original = data / "formats" / "leica_xzt.lif"
    counts = (f'NumberOfElements="{count}"'.encode("utf-16-le") for count in (20, 30))
    (path := tmp_path / "a.lif").write_bytes(original.read_bytes().replace(*counts))
    assert np.array_equal(stack := pc.read(path, series=0), pc.read(original, series=0))
    assert stack.notes == ("holds 20 of the 30 time points planned",)


def test_an_nd2_that_lacks_its_last_frame_gives_no_zeros(data, tmp_path):
    original = data / "formats" / "nikon.nd2"
    content = original.read_bytes().replace(b"ImageDataSeq|29!", b"UnusedChunks|29!")
    (path := tmp_path / "a.nd2").write_bytes(content)
    assert np.array_equal(stack := pc.read(path), pc.read(original)[:2])
    assert stack.notes == ("holds 2 of the 3 time points planned",)


GREEN, RED, WHITE = "#00FF00", "#FF0000", "#FFFFFF"
REAL_FILES = {
    "181003_multi_pos_time_course_1_MMStack.ome.tif": ("TRYX", 10, 5.2304, 5000, [WHITE]),
    "emccd_convallaria_single_frame.tif": ("YX", 1024, 0, 0, ["#FF8000"]),
    "imagej_CYX_be.tif": ("CYX", 3, 0.13249, 0, ["#00FFFF", "#FF00FF", "#FFFF00"]),
    "imagej_hyperstack_ZCYX_be.tif": ("ZCYX", 17, 0.09413, 0, [GREEN, "#0000FF"]),
    "leica_xzt.lif": ("TCZX", 20, 0.14028, 0.53, [GREEN, RED]),
    "lzw_uint16_operetta.tiff": ("YX", 1080, 6.4504, 0, []),
    "metamorph_stk_single_plane.tif": ("YX", 520, 6.25, 0, []),
    "micromanager_ndtiff.tif": ("TCYX", 4, 1, 25, []),
    "nikon.nd2": ("TZCYX", 3, 0.16781, 10.648, ["#78E90F", "#FE0100"]),
    "packbits.tif": ("YX", 512, 0, 0, []),
    "scanimage3_uint16.tif": ("TYX", 30, 0, 0.12288, []),
    "sequence_unpadded_numbers": ("TYX", 51, 0, 0, []),
    "zeiss.czi": ("RZYX", 2, 0.19564, 0, [WHITE]),
    "zeiss.lsm": ("YX", 512, 0.69189, 0, [RED]),
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files(name, data, tmp_path):
    axes, length, pixel, interval, colours = REAL_FILES[name]
    stack = pc.read_all(path := data / "formats" / name)[0]
    assert (stack.axes, len(stack), list(stack.channel_colours)) == (axes, length, colours)
    steps = [stack.scale.get(letter, 0) for letter in "XT"]
    assert steps == pytest.approx([pixel, interval], rel=1e-3)
    if path.is_file():
        (tmp_path / name).write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.raises(pc.InputError, match="cannot be read"):
            pc.read_all(tmp_path / name)
