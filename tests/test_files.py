import json
import struct
import sys
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pytest
import tensorstore
import tifffile
import zarr
from PIL import Image, ImageSequence
from simulation import counted, filmed, rng, still_movie

import photoncraft as pc
from photoncraft.data.lazy import LazyArray
from photoncraft.io import tiff_writer

SUFFIXES = (".tif", ".ome.tif", ".ome.zarr")
NAMES = ('<b>GFP</b> &amp; "é"', "=1+1 'µ'")


def calibrated(array, axes):
    scale = {
        letter: step
        for letter, step in {"T": 50, "Z": 0.4, "Y": 0.11, "X": 0.13}.items()
        if letter in axes
    }
    units = {letter: "s" if letter == "T" else "µm" for letter in scale}
    return pc.Stack(array, axes, scale, units, NAMES if "C" in axes else ())


def assert_alike(stack, other):
    assert (stack.axes, stack.shape, stack.units, stack.channel_names) == (
        other.axes,
        other.shape,
        other.units,
        other.channel_names,
    )
    assert stack.scale == pytest.approx(other.scale)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "axes", ["YX", "TYX", "CTZYX", "TYXS", "TRYX", "QTMCYX", "TZX", "YCZX", "XYT", "TYXC"]
)
def test_any_arrangement_comes_back_as_it_went(axes, suffix, tmp_path):
    shape = [{"Y": 5, "X": 6, "S": 3, "T": 4, "M": 1}.get(letter, 2) for letter in axes]
    stack = calibrated(
        rng().integers(255, size=shape).astype(rng(len(axes)).choice(["u1", ">u2", "i2", "f4"])),
        axes,
    )
    pc.write(path := tmp_path / f"Cells é 1{suffix.upper()}", stack)
    assert_alike(pc.read(path), stack)
    assert np.array_equal(pc.read(path), stack)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_other_readers_see_the_result_and_how_it_was_made(suffix, tmp_path):
    stack = calibrated(
        np.stack([filmed(still_movie(5, shape=(24, 32)), seed) for seed in (0, 1)], 1), "TCYX"
    )
    pc.write(path := tmp_path / f"clean{suffix}", result := pc.denoise(stack, strength=1.5))
    if suffix == ".ome.zarr":
        pixels = (
            tensorstore.open({"driver": "zarr", "kvstore": f"file://{path}/0"})
            .result()
            .read()
            .result()
        )
        attributes = json.loads((path / ".zattrs").read_text("utf-8"))
        record, pyramid = attributes["photoncraft"], attributes["multiscales"][0]
        assert pyramid["datasets"][0]["coordinateTransformations"][0]["scale"] == [
            50,
            1,
            0.11,
            0.13,
        ]
        assert [axis.get("unit") for axis in pyramid["axes"]] == [
            "second",
            None,
            "micrometer",
            "micrometer",
        ]
    else:
        with Image.open(path) as image:
            description, width = image.tag_v2[270], 1 / image.tag_v2[282]
            pixels, record = (
                np.array([np.array(page) for page in ImageSequence.Iterator(image)]),
                pc.read(path).record,
            )
        if suffix == ".tif":
            assert {"channels=2", "frames=5", "finterval=50.0", "tunit=sec", "unit=micron"} <= set(
                description.split()
            )
        else:
            xml = ElementTree.fromstring(description.encode("latin-1"))
            width = float(xml.find(".//{*}Pixels").get("PhysicalSizeX"))
            assert tuple(channel.get("Name") for channel in xml.iterfind(".//{*}Channel")) == NAMES
        assert float(width) == pytest.approx(0.13)
    assert np.allclose(pixels.reshape(stack.shape), result, atol=1e-3)
    assert (record["version"], record["settings"]["strength"], len(record["noise"])) == (
        pc.__version__,
        1.5,
        2,
    )
    assert record["model"] == {"name": "trdpd", "sha256": pc.load_model("trdpd").weights_hash}


def test_whole_numbers_are_rounded_and_clipped_never_wrapped(tmp_path):
    values = np.array([[-3.2, 0.4, 1.6, 65535.4, 70000, np.nan]], "f4")
    with pytest.warns(UserWarning, match="3 pixels"):
        assert pc.write(tmp_path / "a.tif", values, dtype="uint16") == 3
    assert tifffile.imread(tmp_path / "a.tif").ravel().tolist() == [0, 0, 2, 65535, 65535, 0]
    pc.write(
        tmp_path / "b.tif",
        pc.denoise(pc.Stack(counted(still_movie(2)).astype("u1"), "TYX")),
        dtype="input",
    )
    assert pc.read(tmp_path / "b.tif").dtype == np.uint8


def test_a_large_file_is_a_bigtiff_and_dask_is_written_by_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_writer, "CLASSIC_LIMIT", 1000)
    array = counted(still_movie(7))
    pc.write(tmp_path / "a.tif", da.from_array(array, (3, 50, 50)))
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.is_bigtiff
        assert np.array_equal(tiff.asarray(), array)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_nothing_is_replaced_unasked_and_a_failure_leaves_no_trace(suffix, tmp_path):
    pc.write(path := tmp_path / f"raw{suffix}", array := counted(still_movie(6)))
    broken = pc.Stack(LazyArray(array.shape, "u2", (1, 2), lambda at: array[:3][at]), "TYX")
    with pytest.raises(ValueError, match="already exists"):
        pc.write(path, array + 1)
    with pytest.raises(ValueError, match="never overwritten"):
        pc.write(path, pc.denoise(pc.read(path)), overwrite=True)
    with pytest.raises(IndexError):
        pc.write(path, broken, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert np.array_equal(pc.read(path), array)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"imagej": True},
        {"ome": True},
        {"compression": "lzw"},
        {"metadata": None},
        {"bigtiff": True},
        {"imagej": True, "compression": "zlib"},
    ],
)
def test_a_cut_file_is_refused_at_once_never_shortened(options, tmp_path):
    tifffile.imwrite(
        path := tmp_path / "a.tif", array := counted(still_movie(8, shape=(32, 32))), **options
    )
    assert np.array_equal(pc.read(path), array)
    whole = path.read_bytes()
    for share in (0, 0.0005, 0.1, 0.5, 0.85, 0.97):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(ValueError, match=r"a\.tif cannot be read"):
            pc.read(path)


@pytest.mark.parametrize(("compression", "cause"), [(None, "cut short"), ("zlib", "limit")])
def test_a_header_that_claims_a_huge_frame_is_refused(compression, cause, tmp_path):
    tifffile.imwrite(
        path := tmp_path / "a.tif", np.ones((8, 8), "u2"), metadata=None, compression=compression
    )
    content = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            struct.pack_into("<I", content, tiff.pages.first.tags[name].valueoffset, 10**6)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        pc.read(path)


def test_frames_appended_one_by_one_are_one_movie(tmp_path):
    for frame in (array := counted(still_movie(6))):
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    assert np.array_equal(stack := pc.read(tmp_path / "a.tif"), array)
    assert stack.layout().axes == "TYX"


def test_four_frames_that_tifffile_stored_as_colour_are_all_denoised(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif",
        noisy := counted(still_movie(4)),
        photometric="rgb",
        planarconfig="separate",
    )
    assert (
        np.asarray(pc.denoise(pc.read(tmp_path / "a.tif"))).std((1, 2)) < 0.95 * noisy.std((1, 2))
    ).all()


def test_unlike_series_are_never_cut_to_the_first(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        for name, side in (("small", 8), ("large", 9)):
            tiff.write(np.ones((side, side), "u1"), metadata={"Name": name})
    with pytest.raises(ValueError, match="holds 2 series"):
        pc.read(path)
    assert [stack.shape for stack in (*pc.read_all(path), pc.read(path, series="large"))] == [
        (8, 8),
        (9, 9),
        (9, 9),
    ]


def test_old_scanimage_channels_are_taken_apart(tmp_path):
    pages = np.arange(12, dtype="i2")[:, None, None] + np.zeros((8, 8), "i2")
    header = "state.configPath=''\rstate.acq.numberOfChannelsSave=2\rstate.acq.frameRate=4\r"
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for page in pages:
            tiff.write(page, description=header, metadata=None)
    stack = pc.read(tmp_path / "a.tif")
    assert (stack.axes, stack.scale, stack[:, 1, 0, 0].tolist()) == (
        "TCYX",
        {"T": 0.25},
        [1, 3, 5, 7, 9, 11],
    )


def test_numbered_frames_are_in_numeric_order_with_named_axes(tmp_path):
    for channel, time in np.ndindex(2, 11):
        tifffile.imwrite(
            tmp_path / f"cell_c{channel}_t{time}.TIF", np.full((8, 8), 100 * channel + time, "u1")
        )
    (tmp_path / "._cell_c0_t0.TIF").write_bytes(b"left by macOS")
    stack = pc.read(tmp_path)
    assert (stack.axes, stack[1, :, 0, 0].tolist()) == ("CTYX", list(range(100, 111)))
    (tmp_path / "cell_c1_t4.TIF").unlink()
    with pytest.raises(ValueError, match="call for 22 frames"):
        pc.read(tmp_path)


def test_ome_zarr_0_5_is_read_at_full_resolution(tmp_path):
    group = zarr.create_group(tmp_path / "a.ome.zarr")
    levels = [
        {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [n, n]}]}
        for n in (2, 4)
    ]
    group.attrs["ome"] = {
        "multiscales": [
            {"axes": [{"name": a, "unit": "nanometer"} for a in "yx"], "datasets": levels}
        ]
    }
    for n in (2, 4):
        group.create_array(f"s{n}", data=np.ones((32 // n, 32 // n)))
    assert_alike(
        pc.read(tmp_path / "a.ome.zarr"),
        pc.Stack(np.ones((16, 16)), "YX", {"Y": 2, "X": 2}, {"Y": "nm", "X": "nm"}),
    )


@pytest.mark.parametrize(
    ("suffix", "module"), [(".nd2", "nd2"), (".CZI", "pylibCZIrw"), (".lif", "liffile")]
)
def test_vendor_files_name_the_extra_or_the_damage(suffix, module, tmp_path, monkeypatch):
    (path := tmp_path / f"a{suffix}").write_bytes(b"not an image" * 100)
    with pytest.raises(pc.InputError):
        pc.read(path)
    monkeypatch.setitem(sys.modules, module, None)
    for name in ("nikon", "zeiss", "leica"):
        monkeypatch.delitem(sys.modules, f"photoncraft.io.instruments.{name}", raising=False)
    with pytest.raises(ValueError, match='"vendor" extra'):
        pc.read(path)


@pytest.mark.parametrize(
    ("name", "axes", "shape", "pixel", "interval"),
    [
        ("181003_multi_pos_time_course_1_MMStack.ome.tif", "TRYX", (10, 2, 256, 256), 5.2304, 5000),
        ("imagej_hyperstack_ZCYX_be.tif", "ZCYX", (17, 2, 88, 89), 0.09413, None),
        ("leica_xzt.lif", "TCZX", (20, 2, 128, 128), 0.14028, 0.53),
        ("lzw_uint16_operetta.tiff", "YX", (1080, 1080), 6.4504, None),
        ("metamorph_stk_single_plane.tif", "YX", (520, 696), 6.25, None),
        ("micromanager_ndtiff.tif", "TCYX", (4, 2, 64, 64), 1, 25),
        ("nikon.nd2", "TZCYX", (3, 10, 2, 31, 38), 0.16781, 10.648),
        ("packbits.tif", "YX", (512, 512), None, None),
        ("scanimage3_uint16.tif", "TYX", (30, 64, 64), None, 0.12288),
        ("sequence_unpadded_numbers", "TYX", (51, 196, 171), None, None),
        ("zeiss.czi", "RZYX", (2, 2, 251, 251), 0.19564, None),
        ("zeiss.lsm", "YX", (512, 512), 0.69189, None),
    ],
)
def test_real_files(name, axes, shape, pixel, interval, data, tmp_path):
    stack = pc.read_all(path := data / "formats" / name)[0]
    assert (stack.axes, stack.shape) == (axes, shape)
    assert [stack.scale.get("X", 0), stack.scale.get("T", 0)] == pytest.approx(
        [pixel or 0, interval or 0], rel=1e-3
    )
    if path.is_file():
        (tmp_path / name).write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.raises(ValueError, match="cannot be read"):
            pc.read_all(tmp_path / name)
