"""Which files are images, by their names."""

import re
from pathlib import Path

from photoncraft.files import is_zarr

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk")
VENDOR_SUFFIXES = (".nd2", ".czi", ".lif")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
HDF5_SUFFIXES = (".h5", ".hdf5")
VIDEO_SUFFIXES = (".mp4", ".avi")
SUFFIXES = TIFF_SUFFIXES + VENDOR_SUFFIXES + PICTURE_SUFFIXES + HDF5_SUFFIXES + VIDEO_SUFFIXES
# Their libraries map or hold a file, and cannot read it before its writer has closed it.
UNFOLLOWED_SUFFIXES = VENDOR_SUFFIXES + VIDEO_SUFFIXES

WRITTEN_SUFFIXES = (".tif", ".tiff", ".zarr", *HDF5_SUFFIXES, *VIDEO_SUFFIXES)
# The formats that are written, and the ending that asks for each.
FORMATS = {
    "tiff": ".tif",
    "ome-tiff": ".ome.tif",
    "ome-zarr": ".ome.zarr",
    "hdf5": ".h5",
    "mp4": ".mp4",
    "avi": ".avi",
}


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files of some kinds in a folder, without hidden ones such as macOS's `._` twins."""
    named = (path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    return sorted(path for path in named if not path.name.startswith(".") and path.is_file())


def images_in(folder: Path) -> list[Path]:
    """The image files directly in a folder."""
    return files_in(folder, SUFFIXES)


def stem(path: Path) -> str:
    """The name without `.tif`, `.ome.tif` and the like."""
    is_plain_folder = path.is_dir() and not is_zarr(path)
    name = path.absolute().name if is_plain_folder else path.stem
    return name[: -len(".ome")] if name.lower().endswith(".ome") else name


def natural_order(name: str) -> list[str | int]:
    """A key that sorts 2 before 10."""
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]
