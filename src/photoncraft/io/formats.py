"""Which files are images, by their names."""

from pathlib import Path

from photoncraft.files import is_zarr

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk")
VENDOR_SUFFIXES = (".nd2", ".czi", ".lif")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
SUFFIXES = TIFF_SUFFIXES + VENDOR_SUFFIXES + PICTURE_SUFFIXES


def images_in(folder: Path) -> list[Path]:
    """The image files directly in a folder. Hidden ones, such as the `._` twins that macOS leaves, are not images."""
    return sorted(
        p
        for p in folder.iterdir()
        if p.suffix.lower() in SUFFIXES and p.name[0] != "." and p.is_file()
    )


def stem(path: Path) -> str:
    """The name without `.tif`, `.ome.tif` and the like."""
    name = path.absolute().name if path.is_dir() and not is_zarr(path) else path.stem
    return name[:-4] if name.lower().endswith(".ome") else name
