"""napari's reader, writer and samples."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tifffile

from photoncraft import samples
from photoncraft.data.stack import Stack
from photoncraft.files import is_zarr
from photoncraft.gui.layer_data import layer_arguments, stack_from, with_calibration
from photoncraft.io import formats
from photoncraft.io.reading import read, read_all
from photoncraft.io.writing import write

LayerData = list[tuple[Any, dict[str, Any], str]]


def _layers(stacks: list[Stack]) -> LayerData:
    return [(stack.data, layer_arguments(stack), "image") for stack in stacks]


def get_reader(path: str | list[str]) -> Callable[[str], LayerData] | None:
    if isinstance(path, list) or "://" in str(path) or not _is_ours(Path(path)):
        return None
    return lambda path: _layers(read_all(path))


def _is_ours(path: Path) -> bool:
    """Pyramids, label images, plates and photographs are left to readers that show them better."""
    try:
        if is_zarr(path):
            return bool(read(path).record)
        if path.is_dir():
            return (
                bool(read(path).shape)
                and formats.images_in(path)[0].suffix.lower() in formats.TIFF_SUFFIXES
            )
        if path.suffix.lower() not in formats.TIFF_SUFFIXES:
            return path.suffix.lower() in formats.VENDOR_SUFFIXES
        with tifffile.TiffFile(path) as tiff:
            series = tiff.series[0]
            return not series.is_pyramidal and not (
                series.dtype.kind in "iu" and series.dtype.itemsize > 2
            )
    except Exception:
        return path.is_file()  # so that the reader can say what is wrong with it


def write_image(path: str, data: Any, state: dict[str, Any]) -> list[str]:
    stack = stack_from(data, state)
    axes = stack.layout().axes
    write(
        path, with_calibration(stack, axes, state), axes=axes, overwrite=True
    )  # napari's dialog has asked
    return [path]


def dim_cells() -> LayerData:
    return _layers([samples.dim_cells()])


def smeared_scan() -> LayerData:
    return _layers([samples.smeared_scan()])
