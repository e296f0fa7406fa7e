"""Folders of clean training images."""

from pathlib import Path

import numpy as np
import tifffile
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"}
SMALLEST_SIDE = 64


def load_images(folder: Path, channels: int = 1) -> list[Tensor]:
    """Every image under a folder as (channels, Y, X), its brightest value 1. Each plane of a stack is an image."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.name[0] != ".")
    images = [image for path in paths for image in _planes(path, channels)]
    usable = [image for image in images if min(image.shape[1:]) >= SMALLEST_SIDE and 0 < image.max() < np.inf]
    if not usable:
        kind = "colour images" if channels == 3 else "images"
        raise ValueError(f"{folder} holds no PNG, JPEG or TIFF {kind} of at least {SMALLEST_SIDE} pixels a side.")
    return [torch.from_numpy(np.maximum(image, 0) / image.max()) for image in usable]


def _planes(path: Path, channels: int) -> list[np.ndarray]:
    try:
        if path.suffix.lower() in (".tif", ".tiff"):
            pixels = tifffile.imread(path)
        else:
            with Image.open(path) as picture:
                pixels = np.asarray(picture.convert("RGB") if picture.mode in ("P", "LA", "CMYK") else picture)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} could not be read as an image: {error}") from error
    pixels = pixels.astype("f4")
    if pixels.ndim > 2 and pixels.shape[-1] in (3, 4):
        colour = np.moveaxis(pixels.reshape(-1, *pixels.shape[-3:])[..., :3], -1, 1)
        return list(colour if channels == 3 else colour.mean(1, keepdims=True))
    return list(pixels.reshape(-1, 1, *pixels.shape[-2:])) if channels == 1 else []


def turned(planes: Tensor, random: Generator) -> Tensor:
    """One of the eight flips and quarter turns."""
    planes = planes.rot90(int(random.integers(4)), (-2, -1))
    return planes.flip(-1) if random.integers(2) else planes


def random_crops(images: list[Tensor], count: int, size: int, random: Generator) -> Tensor:
    crops = []
    for index in random.integers(len(images), size=count):
        top, left = (random.integers(length - size + 1) for length in images[index].shape[1:])
        crops.append(turned(images[index][:, top : top + size, left : left + size], random))
    return torch.stack(crops)
