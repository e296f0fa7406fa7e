"""napari's reader, writer and samples."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tifffile
from napari.utils.notifications import show_warning
from napari_builtins.io import imsave_extensions, napari_get_reader, napari_write_image

from photoncraft import samples
from photoncraft.data.lazy import IndexableArray
from photoncraft.errors import InputError
from photoncraft.files import check_destination, is_zarr
from photoncraft.gui.layer_data import ONLY_THE_VIEW, Arguments, LayerData, layers_of, tag_of
from photoncraft.gui.snapshot import Snapshot, full_resolution
from photoncraft.io import formats
from photoncraft.io.reading import read, read_all
from photoncraft.io.writing import write

Reader = Callable[[str], list[LayerData]]


def get_reader(path: str | list[str]) -> Reader | None:
    """Our reader, or napari's own for what that shows better.

    A user who has told napari to remember us for a pattern gets no other reader for it, so a
    refusal here would be an error there.
    """
    if isinstance(path, list) or "://" in str(path) or not _is_ours(Path(path)):
        return napari_get_reader(path)
    return _read_layers


def _is_ours(path: Path) -> bool:
    """Not so pyramids, label images, plates and folders of photographs."""
    try:
        if is_zarr(path):
            return bool(read(path).record)
        if path.is_dir():
            images = formats.images_in(path)
            is_photographs = images and images[0].suffix.lower() in formats.PICTURE_SUFFIXES
            return not is_photographs and bool(read_all(path))
    except InputError:
        return False
    if path.suffix.lower() in formats.TIFF_SUFFIXES:
        return not _is_pyramid_or_labels(path)
    return path.suffix.lower() not in formats.PICTURE_SUFFIXES


def _is_pyramid_or_labels(path: Path) -> bool:
    try:
        with tifffile.TiffFile(path) as tiff:
            series = tiff.series[0]
            is_wide_integer = series.dtype.kind in "iu" and series.dtype.itemsize > 2
            return series.is_pyramidal or (is_wide_integer and not read(path).record)
    except Exception:  # tifffile fails on a damaged file in every way, and our reader says how
        return False


def _read_layers(path: str) -> list[LayerData]:
    stacks = read_all(path)
    notes = dict.fromkeys(note for stack in stacks for note in stack.notes)
    if notes:
        show_warning(f"{Path(path).name}: {'; '.join(notes)}.")
    *others, last = map(layers_of, stacks)
    hidden = [layer for layers in others for layer in layers]  # or composites would add up
    return [
        (data, {**arguments, "visible": False}, kind) for data, arguments, kind in hidden
    ] + last


def write_image(path: str, data: IndexableArray, state: Arguments) -> list[str]:
    """Save a layer of ours with its axes and calibration, and any other as napari does.

    napari prefers a plugin's writer to its own for every name that both can write.
    """
    state = {**state, "data": data}
    tag = tag_of(state["metadata"])
    is_ours = tag is not None and tag.fits(full_resolution(state).shape)
    is_foreign = not is_ours and ONLY_THE_VIEW not in state["metadata"]
    suffix = Path(path).suffix.lower()
    if suffix in imsave_extensions() and (is_foreign or suffix not in formats.WRITTEN_SUFFIXES):
        _refuse_sources(Path(path), state)
        written = napari_write_image(path, data, state)
        return [written] if written else []
    return _write(path, [state])


def write_channels(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Save layers of one shape as the channels of one file."""
    states = [{**state, "data": data} for data, state, _ in layers]
    shapes = {(full_resolution(state).shape, state["rgb"]) for state in states}
    if len(shapes) > 1:
        raise InputError("Only layers of one shape can be saved as the channels of one file.")
    tags = [tag_of(state["metadata"]) for state in states]
    if len({tag.image if tag else None for tag in tags}) == 1:
        numbers = [(tag.channel or 0) if tag else 0 for tag in tags]
        states = [states[index] for index in np.argsort(numbers, kind="stable")]
    return _write(path, states)


def _refuse_sources(path: Path, state: Arguments) -> None:
    """What was cut from one of our layers may still be read from the raw file."""
    tag = tag_of(state["metadata"])
    if tag is not None:
        check_destination(path, overwrite=True, inputs=tag.header["sources"])


def _write(path: str, states: list[Arguments]) -> list[str]:
    for state in states:
        if ONLY_THE_VIEW in state["metadata"]:
            raise InputError(
                f"{state['name']} holds only what is in view: click Denoise stack, "
                "and save the layer that it gives."
            )
    stack, layout = Snapshot(states, states[0]["name"]).resolved()
    write(path, stack, axes=layout.axes, overwrite=True)  # napari's dialog has asked
    return [path]


def dim_cells() -> list[LayerData]:
    """The sample for a first try."""
    return layers_of(samples.dim_cells())


def smeared_scan() -> list[LayerData]:
    """The sample that gains from retraining."""
    return layers_of(samples.smeared_scan())


def shaking_cells() -> list[LayerData]:
    """The sample with channels, motion and a camera's pattern."""
    return layers_of(samples.shaking_cells())
