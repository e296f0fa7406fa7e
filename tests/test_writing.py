import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import dask.array as da
import h5py
import numpy as np
import pytest
import tifffile
from instrument_files import numbered
from PIL import Image, ImageSequence
from simulation import counted, filmed, rng, still_movie

import photoncraft as pc
from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import CHANNEL_FIELDS
from photoncraft.io import tiff_writer
from photoncraft.io.writing import opened_output

SUFFIXES = (".tif", ".ome.tif", ".ome.zarr", ".h5")
NAMES = ('<b>GFP</b> &amp; "é"', "=1+1 'µ'")
STEPS = {"T": 50, "Z": 0.4, "Y": 0.11, "X": 0.13}
FIRE = np.minimum(np.arange(256) * [[3], [2], [1]], 255).astype("u1")
COMPOSITE = pc.Stack(
    numbered(3, 2),
    "TCYX",
    scale={"T": 5000, "Y": 108, "X": 108},
    units={"T": "ms", "Y": "nm", "X": "nm"},
    channel_names=NAMES,
    channel_colours=("#00FF80", "#FF00FF"),
    display_ranges=((-1, 5), (2, 300.5)),
    composite=True,
    notes=("holds 3 of the 9 time points planned",),
)


def calibrated(array, axes):
    scale = {letter: step for letter, step in STEPS.items() if letter in axes}
    units = {letter: "s" if letter == "T" else "µm" for letter in scale}
    return pc.Stack(array, axes, scale, units, NAMES if "C" in axes else ())


def looks_of(stack):
    return {name: getattr(stack, name) for name in (*CHANNEL_FIELDS, "composite", "notes")}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "axes", ["YX", "TYX", "CTZYX", "TYXS", "TRYX", "QTMCYX", "TZX", "YCZX", "XYT", "TYXC"]
)
def test_any_arrangement_comes_back_as_it_went(axes, suffix, tmp_path):
    shape = [{"Y": 5, "X": 6, "S": 3, "T": 4, "M": 1}.get(letter, 2) for letter in axes]
    dtype = rng(len(axes)).choice(["u1", ">u2", "i2", "f4"])
    stack = calibrated(rng().integers(255, size=shape).astype(dtype), axes)
    pc.write(path := tmp_path / f"Cells é 1{suffix.upper()}", stack)
    found = pc.read(path)
    assert (found.axes, found.units, looks_of(found)) == (axes, stack.units, looks_of(stack))
    assert found.scale == pytest.approx(stack.scale)
    assert np.array_equal(found, stack)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("composite", "dtype"), [(True, "f4"), (False, "i2")])
def test_looks_and_notes_survive(suffix, composite, dtype, tmp_path):
    stack = replace(COMPOSITE, composite=composite)
    pc.write(path := tmp_path / f"a{suffix}", stack, dtype=dtype)
    assert looks_of(pc.read(path)) == looks_of(stack)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_table_such_as_fire_comes_back_to_imagej_through_any_format(suffix, tmp_path):
    options = {"colormap": FIRE.astype("u2") * 256, "metadata": {"min": 1, "max": 2}}
    tifffile.imwrite(tmp_path / "raw.tif", numbered(1)[0], imagej=True, **options)
    pc.write(path := tmp_path / f"a{suffix}", pc.read(tmp_path / "raw.tif"), dtype="f4")
    pc.write(tmp_path / "b.tif", pc.read(path))
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        assert np.array_equal(tiff.pages.first.colormap >> 8, FIRE)
        assert (tiff.imagej_metadata["min"], tiff.imagej_metadata["max"]) == (1, 2)


@pytest.mark.slow
def test_a_result_keeps_the_looks_and_says_how_it_was_made(tmp_path):
    movies = [filmed(still_movie(5, shape=(24, 32)), seed) for seed in (0, 1)]
    stack = replace(COMPOSITE, data=np.stack(movies, 1), notes=())
    pc.write(tmp_path / "a.tif", result := pc.denoise(stack, strength=1.5))
    found = pc.read(tmp_path / "a.tif")
    assert np.allclose(found, result, atol=1e-3)
    assert looks_of(found) == looks_of(stack)
    assert (found.record["version"], found.record["settings"]["strength"]) == (pc.__version__, 1.5)
    assert found.record["model"] == {"name": "trdpd", "sha256": pc.load_model("trdpd").weights_hash}
    assert len(found.record["noise"]) == 2


def by_pillow(path):
    with Image.open(path) as image:
        tags = dict(image.tag_v2)
        pages = [np.array(page) for page in ImageSequence.Iterator(image)]
    assert np.array_equal(pages, numbered(6))
    return tags


def test_imagej_tiffs_are_in_microns_and_seconds(tmp_path):
    pc.write(path := tmp_path / "a.tif", COMPOSITE)
    tags = by_pillow(path)
    said = {"channels=2", "frames=3", "finterval=5.0", "unit=micron", "mode=composite"}
    assert said <= set(tags[270].split())
    assert float(1 / tags[282]) == pytest.approx(0.108)
    with tifffile.TiffFile(path) as tiff:
        assert tiff.imagej_metadata["Ranges"] == (-1, 5, 2, 300.5)
        assert tiff.imagej_metadata["LUTs"][0][:, -1].tolist() == [0, 255, 128]


def test_ome_tiff_as_other_readers_see_it(tmp_path):
    pc.write(path := tmp_path / "a.ome.tif", COMPOSITE)
    pixels = ElementTree.fromstring(by_pillow(path)[270].encode("latin-1")).find(".//{*}Pixels")
    assert (float(pixels.get("PhysicalSizeX")), pixels.get("PhysicalSizeXUnit")) == (108, "nm")
    channels = [
        (each.get("Name"), int(each.get("Color"))) for each in pixels.iterfind("{*}Channel")
    ]
    assert channels == [(NAMES[0], 0x00FF80FF), (NAMES[1], 0xFF00FFFF - 2**32)]


@pytest.mark.slow
def test_ome_zarr_as_other_readers_see_it(tmp_path):
    import tensorstore

    pc.write(path := tmp_path / "a.ome.zarr", COMPOSITE)
    array = tensorstore.open({"driver": "zarr", "kvstore": f"file://{path}/0"}).result()
    assert np.array_equal(array.read().result(), COMPOSITE)
    attributes = json.loads((path / ".zattrs").read_text("utf-8"))
    pyramid = attributes["multiscales"][0]
    assert pyramid["datasets"][0]["coordinateTransformations"][0]["scale"] == [5000, 1, 108, 108]
    assert [axis.get("unit") for axis in pyramid["axes"][:3]] == ["millisecond", None, "nanometer"]
    channel = attributes["omero"]["channels"][1]
    assert (channel["color"], channel["window"]["end"]) == ("FF00FF", 300.5)


def test_hdf5_is_one_dataset_where_suite2p_and_caiman_look(tmp_path):
    pc.write(path := tmp_path / "a.h5", COMPOSITE)
    with h5py.File(path) as file:
        assert list(file) == ["data"]
        assert np.array_equal(file["data"], COMPOSITE)
        assert file["data"].attrs["fr"] == 0.2


def test_a_guess_about_axes_is_told(tmp_path):
    with pytest.warns(pc.GuessedAxesWarning, match="TYX"):
        pc.write(tmp_path / "a.tif", counted(still_movie(6)))


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.png", {}, "must end in"),
        ("a.tif", {"dtype": "colour"}, "dtype must be"),
        ("a.tif", {"dtype": "c8"}, "dtype must be"),
        ("a.tif", {"array": replace(COMPOSITE, channel_colours=("red", "green"))}, "#RRGGBB"),
    ],
)
def test_mistakes_are_named(name, options, cause, tmp_path):
    with pytest.raises(pc.InputError, match=cause):
        pc.write(tmp_path / name, **({"array": COMPOSITE} | options))
    assert not list(tmp_path.iterdir())


def test_whole_numbers_are_rounded_and_clipped_never_wrapped(tmp_path):
    values = np.array([[-3.2, 0.4, 1.6, 65535.4, 70000, np.nan]], "f4")
    with pytest.warns(UserWarning, match="3 pixels"):
        assert pc.write(tmp_path / "a.tif", values, dtype="uint16") == 3
    assert tifffile.imread(tmp_path / "a.tif").ravel().tolist() == [0, 0, 2, 65535, 65535, 0]
    result = pc.Stack(values[:, 1:3], "YX", record={"input": {"dtype": "uint8"}})
    pc.write(tmp_path / "b.tif", result, dtype="input")
    assert pc.read(tmp_path / "b.tif").dtype == np.uint8


def test_a_large_file_is_a_bigtiff_and_dask_is_written_by_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_writer, "CLASSIC_LIMIT", 1000)
    pc.write(tmp_path / "a.tif", da.from_array(numbered(7), (3, 5, 5)), axes="TYX")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.is_bigtiff
        assert np.array_equal(tiff.asarray(), numbered(7))


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".avi"])
def test_nothing_is_replaced_unasked_and_a_failure_leaves_no_trace(suffix, tmp_path):
    array = numbered(6).astype("u1")
    pc.write(path := tmp_path / f"raw{suffix}", array, axes="TYX")
    broken = pc.Stack(LazyArray(array.shape, "u1", (1, 2), lambda at: array[:3][at]), "TYX")
    with pytest.raises(pc.InputError, match="already exists"):
        pc.write(path, array + 1)
    with pytest.raises(pc.InputError, match="never overwritten"):
        pc.write(path, pc.read(path), overwrite=True)
    with pytest.raises(IndexError):
        pc.write(path, broken, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert np.array_equal(pc.read(path), array)


@pytest.mark.filterwarnings("ignore:Object at")
def test_a_zarr_store_that_lacks_any_one_file_is_refused_or_still_whole(tmp_path):
    raw = numbered(2, 2) - 1  # the first plane is all zeros
    pc.write(whole := tmp_path / "whole.ome.zarr", raw, axes="RTYX")
    refused = 0
    for count, file in enumerate(file for file in whole.rglob("*") if file.is_file()):
        copy = shutil.copytree(whole, tmp_path / f"{count}.ome.zarr")
        (copy / file.relative_to(whole)).unlink()
        try:
            assert np.array_equal(pc.read(copy), raw)
        except pc.InputError as error:
            refused += "half copied" in str(error)
    assert refused == 1 + 2 * 5  # the root's group; each series' chunks, group, array and metadata


def test_a_worker_s_copy_of_a_zarr_output_writes_empty_chunks_too(tmp_path):
    zeros = pc.Stack(np.zeros((2, 8, 8), "u1"), "TYX")
    with opened_output(path := tmp_path / "a.ome.zarr", zeros, None, None, False) as output:
        pickle.loads(pickle.dumps(output)).put(([0, 0, 0], zeros[:]))
    assert np.array_equal(pc.read(path), zeros)


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_results_of_version_0_1_0_open_whole(suffix):
    """Each was written by that version, with its pixels numbered and one time point all zeros."""
    stack = pc.read(Path(__file__).parent / "data" / "results-0.1.0" / f"clean{suffix}")
    assert stack.axes == ("CTYX" if suffix == ".tif" else "CTRYX")
    expected = np.arange(np.prod(stack.shape)).reshape(stack.shape)
    expected[0, 1] = 0
    assert np.array_equal(stack, expected)
    assert stack.scale == pytest.approx({"T": 50, "Y": 108, "X": 108})
    assert stack.units == {"T": "ms", "Y": "nm", "X": "nm"}
    assert (stack.channel_names, stack.record["model"]["name"]) == (("GFP", "RFP"), "trdpd")
    assert (stack.channel_colours, stack.display_ranges, stack.notes) == ((), (), ())
