"""Which files a batch takes, and what it calls their results."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from photoncraft.data.lazy import plane_keys
from photoncraft.data.stack import Stack
from photoncraft.files import is_zarr
from photoncraft.io import formats
from photoncraft.io.reading import read

SUFFIXES = {"tiff": ".tif", "ome-tiff": ".ome.tif", "ome-zarr": ".ome.zarr"}
MARK = "_denoised"


def expand(paths: Iterable[Path], output: Path) -> list[Path]:
    """Folders give their images, at any depth, except earlier results. A folder of numbered frames is one input."""
    found = (image for path in paths for image in _images(path, output.resolve()))
    return list({image.resolve(): image for image in found}.values())


def _images(path: Path, output: Path) -> Iterator[Path]:
    if not path.is_dir() or is_zarr(path) or _is_one_movie(path):
        yield path
        return
    yield from (file for file in formats.images_in(path) if not formats.stem(file).endswith(MARK))
    for folder in sorted(path.iterdir()):
        is_ours = folder.resolve() == output or (
            is_zarr(folder) and formats.stem(folder).endswith(MARK)
        )
        is_loop = path.resolve().is_relative_to(folder.resolve())
        if folder.is_dir() and folder.name[0] != "." and not is_ours and not is_loop:
            yield from _images(folder, output)


def _is_one_movie(folder: Path) -> bool:
    """Numbered files are frames if their names or their pictures say so. Otherwise they are separate samples."""
    files = formats.images_in(folder)
    try:
        if len(files) < 2:
            return False
        stack, one = read(folder), read(files[0])
        is_plane = set(one.axes) <= set("YXSC")
        return bool(
            set(stack.layout().axes[: stack.ndim - one.ndim])
            & set("TZ" if is_plane else "T" * ("T" in stack.axes))
        )
    except ValueError:
        return False


def fingerprint(stack: Stack) -> str:
    """Tells inputs apart by their shape and a few of their planes, wherever the file has been moved to."""
    keys = list(plane_keys(stack.shape, getattr(stack.data, "whole", range(stack.ndim)[-2:])))
    digest = hashlib.sha256(f"{stack.name} {stack.shape}".encode(errors="replace"))
    for key in (keys[0], keys[len(keys) // 2], keys[-1]):
        digest.update(stack[key].tobytes())
    return digest.hexdigest()[:16]


def result_name(path: Path, stack: Stack, format: str, tag: str = "") -> str:
    if format == "auto":
        is_ome = ".ome." in path.name.lower() or path.suffix.lower() in formats.VENDOR_SUFFIXES
        format = "ome-zarr" if is_zarr(path) else "ome-tiff" if is_ome else "tiff"
    series = re.sub(r"[^\w.-]+", "_", stack.name.removeprefix(formats.stem(path))).rstrip("_")[:60]
    return f"{formats.stem(path)}{series}{f'_{tag}' if tag else ''}{MARK}{SUFFIXES[format]}"
