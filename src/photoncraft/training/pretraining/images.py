"""Folders of clean training images, and crops of them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import tifffile
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from photoncraft.errors import InputError
from photoncraft.planes import mirrored
from photoncraft.progress import Progress, Task
from photoncraft.transfers import upload

TIFF_SUFFIXES = {".tif", ".tiff"}
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", *TIFF_SUFFIXES}
SMALLEST_SIDE = 64  # pixels
FEWEST_MOVIE_FRAMES = 16  # a shorter stack may well be channels, and is taken only as stills


class TrainingImage(NamedTuple):
    """One plane of a file."""

    pixels: Tensor  # (channels, Y, X), whose brightest value is 1
    stack: np.ndarray | None  # (plane, Y, X): the grey movie or Z stack that it is part of
    plane: int  # its place in that stack


Folder = list[TrainingImage]


def reading_images(folders: list[Path], channels: int) -> Task[list[Folder]]:
    """Read each folder's images into memory. Every plane of a stack is an image."""
    free_bytes = psutil.virtual_memory().available // 3
    found = []
    for folder in folders:
        paths = sorted(path for path in folder.rglob("*") if _is_image(path))
        images: Folder = []
        for number, path in enumerate(paths):
            yield Progress(f"Reading {folder.name}", number, len(paths))
            planes = _read_planes(path, channels)
            images += _usable_images(planes)
            free_bytes -= planes.nbytes
            if free_bytes < 0:
                raise InputError(
                    f"The images up to {path} fill a third of the free memory, so train on fewer."
                )
        if not images:
            kind = "colour images" if channels == 3 else "images"
            raise InputError(
                f"{folder} holds no PNG, JPEG or TIFF {kind} "
                f"of at least {SMALLEST_SIDE} pixels a side."
            )
        found.append(images)
    return found


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def _read_pixels(path: Path) -> np.ndarray:
    try:
        if path.suffix.lower() in TIFF_SUFFIXES:
            return tifffile.imread(path)
        with Image.open(path) as picture:
            is_grey_or_rgb = picture.mode not in ("P", "LA", "CMYK")
            return np.asarray(picture if is_grey_or_rgb else picture.convert("RGB"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} could not be read as an image: {error}") from error


def _read_planes(path: Path, channels: int) -> np.ndarray:
    """(plane, channels, Y, X). A grey file has no planes for a colour network."""
    pixels = _read_pixels(path).astype("f4")
    if pixels.ndim > 2 and pixels.shape[-1] in (3, 4):
        rgb = pixels.reshape(-1, *pixels.shape[-3:])[..., :3]
        colours = np.moveaxis(rgb, -1, 1)
        return colours if channels == 3 else colours.mean(1, keepdims=True)
    grey = pixels.reshape(-1, 1, *pixels.shape[-2:])
    return grey if channels == 1 else grey[:0]


def _usable_images(planes: np.ndarray) -> Folder:
    if min(planes.shape[2:]) < SMALLEST_SIDE:
        return []
    is_movie = len(planes) >= FEWEST_MOVIE_FRAMES and np.isfinite(planes).all()
    stack = planes[:, 0] if is_movie else None
    return [
        TrainingImage(torch.from_numpy(np.maximum(plane, 0) / plane.max()), stack, index)
        for index, plane in enumerate(planes)
        if 0 < plane.max() < np.inf
    ]


class CropSampler:
    """Images of any sizes, on a device, from which a batch of crops is cut at once."""

    def __init__(self, groups: list[list[Tensor]], device: torch.device) -> None:
        """Each group of (channels, Y, X) images gets an equal share of the crops."""
        images = [image for group in groups for image in group]
        self.pixels = torch.cat([image.flatten(1) for image in images], 1).to(device)
        self.shapes = np.array([image.shape[1:] for image in images])
        sizes = self.shapes.prod(1)
        self.starts = sizes.cumsum() - sizes
        self.probabilities = np.concatenate(
            [np.full(len(group), 1 / len(group) / len(groups)) for group in groups]
        )

    def crops(self, count: int, side: int, random: Generator) -> Tensor:
        """(count, channels, side, side), randomly flipped and turned. Small images are mirrored."""
        chosen = random.choice(len(self.shapes), count, p=self.probabilities)
        shapes = self.shapes[chosen][..., None]
        corners = random.integers((shapes - side).clip(0) + 1)
        places = torch.from_numpy(corners + np.arange(side))
        # A pixel's place in `pixels` is the sum of an offset for its row and one for its column.
        offsets = mirrored(places, torch.from_numpy(shapes)).numpy()  # (count, 2, side)
        offsets[:, 0] = offsets[:, 0] * shapes[:, 1] + self.starts[chosen, None]
        flipped = np.where(random.random((count, 2, 1)) < 0.5, offsets, offsets[..., ::-1])
        transposed = np.where(random.random((count, 1, 1)) < 0.5, flipped, flipped[:, ::-1])
        rows, columns = upload(torch.from_numpy(transposed), self.pixels.device).unbind(1)
        crops = self.pixels[:, rows[:, :, None] + columns[:, None]]
        return crops.transpose(0, 1).float().contiguous()
