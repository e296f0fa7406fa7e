import json
from dataclasses import replace

import av
import dask.array as da
import h5py
import numpy as np
import pytest
from instrument_files import numbered
from simulation import rng

import photoncraft as pc


def test_movies_are_found_among_tables_and_mean_images(tmp_path):
    with h5py.File(path := tmp_path / "a.hdf5", "w") as file:
        file["acquisition/mov"] = numbered(9).astype(">i2")
        file["acquisition/mov"].attrs["fr"] = 20
        file["mean"] = numbered(1)[0]
        file["shifts"] = np.zeros((9, 2, 1))
        file["note"] = "text"
        file["elsewhere"] = h5py.ExternalLink("absent.h5", "/data")
    stack = pc.read(path)
    assert (stack.axes, stack.scale, stack.dtype) == ("TYX", {"T": 0.05}, np.int16)
    assert np.array_equal(stack[::-2, [3, 1]], numbered(9)[::-2, [3, 1]])


def test_axes_and_voxels_as_ilastik_and_fiji_store_them(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["plain"] = numbered(9)
        file["labelled"] = numbered(9)
        file["labelled"].attrs["DIMENSION_LABELS"] = np.array([b"z", b"y", b"x"])
        file["tagged"] = numbered(2, 3)
        file["tagged"].attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "tzyx"]})
        file["tagged"].attrs["element_size_um"] = [2, 0.5, 0.25]
    assert pc.read(path, series="plain").axes == "???"
    assert pc.read(path, series="labelled").axes == "ZYX"
    stack = pc.read(path, series="tagged")
    assert (stack.axes, stack.scale) == ("TZYX", {"Z": 2, "Y": 0.5, "X": 0.25})


def test_frames_that_were_never_recorded_do_not_read_as_zeros(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (20, 8, 8), "u2", chunks=(4, 8, 8))[:6] = numbered(6)
    assert np.array_equal(stack := pc.read(path), numbered(6))
    assert stack.notes == ("holds 6 of the 20 frames planned",)


def steps_of_grey(count, shape=(32, 48)):
    return (np.arange(count, dtype="u1") * 6 + 20)[:, None, None] + np.zeros(shape, "u1")


def encode(path, frames, codec, pixels, **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options=options)
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = pixels
        for frame in frames:
            given = "rgb24" if frame.ndim == 3 else f"gray{'16le' if frame.itemsize > 1 else ''}"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, given)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "options"),
    [
        ("a.mp4", "libx264", "yuv420p", {"g": "8", "bf": "3", "crf": "5", "sc_threshold": "0"}),
        ("a.mp4", "mpeg4", "yuv420p", {"g": "8", "bf": "2", "qmin": "1", "qmax": "1"}),
        ("a.avi", "libx264", "yuv420p", {"g": "8", "bf": "3", "crf": "5", "sc_threshold": "0"}),
        ("a.avi", "mpeg4", "yuv420p", {"g": "8"}),
        ("a.avi", "mjpeg", "yuvj420p", {}),
        ("a.avi", "rawvideo", "gray", {}),
    ],
)
def test_any_frame_in_any_order_is_the_right_one(name, codec, pixels, options, tmp_path):
    frames = steps_of_grey(30)
    stack = pc.read(path := encode(tmp_path / name, frames, codec, pixels, **options))
    assert (stack.axes, stack.shape, stack.scale) == ("TYX", frames.shape, {"T": 0.04})
    for time in [*rng().permutation(30), *range(30)]:
        assert stack[time].mean() == pytest.approx(frames[time].mean(), abs=2.5)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10 - 500])
    with pytest.raises(pc.InputError, match="cannot be read"):
        pc.read(path)


def test_deep_grey_and_colour_video_keep_their_values(tmp_path):
    deep = rng().integers(65535, size=(3, 16, 16), dtype="u2")
    assert np.array_equal(pc.read(encode(tmp_path / "a.avi", deep, "ffv1", "gray16le")), deep)
    rgb = rng().integers(255, size=(3, 16, 16, 3), dtype="u1")
    rgb[0] = 0
    assert np.array_equal(pc.read(encode(tmp_path / "b.avi", rgb, "rawvideo", "bgr24")), rgb)


@pytest.mark.parametrize(("suffix", "error"), [(".avi", 0), (".mp4", 2)])
def test_a_video_of_odd_size_comes_back_with_its_record(suffix, error, tmp_path):
    frames = steps_of_grey(7, (21, 33))
    stack = pc.Stack(
        da.from_array(frames, (3, 9, 9)), "TYX", {"T": 90}, {"T": "s"}, record={"a": 1}
    )
    pc.write(path := tmp_path / f"a{suffix}", stack)
    found = pc.read(path)
    assert (found.shape, found.scale, found.record["a"]) == (frames.shape, {"T": 90}, 1)
    assert np.abs(found[:].astype(int) - frames).max() <= error


def test_channels_are_blended_in_their_colours_and_ranges(tmp_path):
    stack = pc.Stack(
        np.moveaxis(numbered(3, 2), 1, 0).astype("f4"),
        "CTYX",
        channel_colours=("#00FF00", "#FF00FF"),
        display_ranges=((0, 5), (2, 4)),
    )
    pc.write(tmp_path / "a.avi", stack)
    shown = [[0, 51, 0], [255, 153, 255], [255, 255, 255]]
    assert pc.read(tmp_path / "a.avi")[:, 0, 0].tolist() == shown
    pc.write(tmp_path / "b.avi", replace(stack, display_ranges=()))
    assert pc.read(tmp_path / "b.avi")[:, 0, 0, 1].tolist() == [0, 128, 255]


@pytest.mark.parametrize(
    ("axes", "dtype", "cause"), [("TZYX", None, "axis Z"), ("TCYX", "i4", "8 bits")]
)
def test_what_a_video_cannot_hold_is_refused(axes, dtype, cause, tmp_path):
    with pytest.raises(pc.InputError, match=cause):
        pc.write(tmp_path / "a.mp4", numbered(3, 2), axes=axes, dtype=dtype)
    assert not list(tmp_path.iterdir())
