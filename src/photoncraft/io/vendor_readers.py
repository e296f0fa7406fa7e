"""Nikon, Zeiss and Leica files, through their maintained readers."""

import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.errors import InputError
from photoncraft.io.arrangement import joined
from photoncraft.io.tiff_reader import CUT_SHORT


def _lazy(
    sizes: dict[str, int], dtype: Any, whole: str, read: Callable[[dict[str, int]], Any]
) -> LazyArray:
    """`read` gets the index on each axis outside `whole`, from one thread at a time."""
    outer = [letter for letter in sizes if letter not in whole]

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        with _lock:
            return np.array(read(dict(zip(outer, index, strict=True))))

    return LazyArray(
        list(sizes.values()),
        dtype,
        [at for at, letter in enumerate(sizes) if letter in whole],
        fetch,
    )


_lock = threading.Lock()


def read_nd2(path: Path) -> list[Stack]:
    import nd2

    file = nd2.ND2File(path)
    try:
        sizes, loops, voxel = dict(file.sizes), file.experiment, file.voxel_size()
        channels = file.metadata.channels or []
        steps = {axis: (size, "µm") for axis, size in zip("XYZ", voxel, strict=True)}
        if channels and not channels[0].volume.axesCalibrated[0]:
            steps = {}
        for loop in loops:
            periods: Any = getattr(loop.parameters, "periods", [loop.parameters])
            if "Time" in loop.type:
                steps["T"] = (periods[0].periodDiff.avg or periods[0].periodMs) / 1000, "s"
        counts = [length for letter, length in sizes.items() if letter not in "CYXS"]
        if file.attributes.sequenceCount < np.prod(counts):
            raise InputError(CUT_SHORT)
    except BaseException:
        file.close()
        raise

    def read(place: dict[str, int]) -> np.ndarray:
        return file.read_frame(
            int(np.ravel_multi_index(list(place.values()), counts)) if counts else 0
        )

    data, names = (
        _lazy(sizes, file.dtype, "CYXS", read),
        tuple(channel.channel.name for channel in channels),
    )
    weakref.finalize(data, file.close)
    axes = "".join(sizes).replace("P", "R").replace("U", "?")
    return [Stack(data, axes, channel_names=names, **calibration(steps))]


def read_lif(path: Path) -> list[Stack]:
    import liffile

    file = liffile.LifFile(path)
    return [
        _lif_stack(image, path) for image in file.images if not image.is_flim and image.ndim >= 2
    ]


def _lif_stack(image: Any, path: Path) -> Stack:
    if (
        image.memory_block.offset + image.nbytes > path.stat().st_size
        or image.memory_block.size < image.nbytes
    ):
        raise InputError(CUT_SHORT)
    differences = {
        axis: np.diff(at[:2])[0]
        for axis, at in image.coords.items()
        if axis in "TZYX" and len(at) > 1
    }
    steps = {
        axis: (step, "s") if axis == "T" else (step * 1e6, "µm")
        for axis, step in differences.items()
    }
    data = _lazy(
        image.sizes,
        image.dtype,
        "".join(image.frames.frame_sizes),
        lambda place: image.frame(**place),
    )
    axes = "".join(
        letter
        if letter in list("TZCYXSM")
        else "C"
        if letter == "λ" and "C" not in image.sizes
        else "Q"
        for letter in image.sizes
    )
    return Stack(data, axes, name=image.name, **calibration(steps))


def read_czi(path: Path) -> list[Stack]:
    from pylibCZIrw import czi

    file = czi.CziReader(str(path))
    metadata = ElementTree.fromstring(file.raw_metadata)
    distances = metadata.iterfind(".//Scaling/Items/Distance")
    steps = {
        item.get("Id", ""): (float(item.findtext("Value", "0")) * 1e6, "µm") for item in distances
    }
    steps["T"] = (
        metadata.findtext(".//Information/Image/Dimensions/T/Positions/Interval/Increment"),
        "s",
    )  # type: ignore[assignment]
    names = tuple(
        item.get("Name", "")
        for item in metadata.iterfind(".//Information/Image/Dimensions/Channels/Channel")
    )
    scenes = file.scenes_bounding_rectangle_no_pyramid or {
        None: file.total_bounding_rectangle_no_pyramid
    }
    spans = {
        axis: range(*span) for axis, span in file.total_bounding_box.items() if axis not in "XY"
    }
    outer = sorted(
        (axis for axis in spans if len(spans[axis]) > 1), key=lambda axis: "TZC".find(axis)
    )
    kinds = set(file.pixel_types.values())
    dtype = np.result_type(
        *(
            {"8": "u1", "24": "u1", "16": "u2", "48": "u2"}.get(k.lstrip("GrayBg"), "f4")
            for k in kinds
        )
    )
    samples = {"S": 3} if any(kind.startswith("Bgr") for kind in kinds) else {}

    def stack(scene: int | None, box: Any) -> Stack:
        def read(place: dict[str, int]) -> np.ndarray:
            plane = {
                axis: span[place.get(axis, 0)]
                for axis, span in spans.items()
                if axis in "TZC" or axis in place
            }
            return file.read(roi=box, plane=plane, scene=scene)[..., ::-1]

        sizes = {axis: len(spans[axis]) for axis in outer} | {"Y": box.h, "X": box.w} | samples
        axes = "".join(axis if axis in "TZCYXS" else "Q" for axis in sizes)
        return Stack(
            _lazy(sizes, dtype, "YXS", read), axes, channel_names=names, **calibration(steps)
        )

    return joined([stack(scene, box) for scene, box in scenes.items()], "R")
