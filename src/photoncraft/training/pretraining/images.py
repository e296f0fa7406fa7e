"""Folders of clean training images."""

from pathlib import Path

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

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"}
SMALLEST_SIDE = 64


def reading_images(folders: list[Path], channels: int) -> Task[list[list[Tensor]]]:
    """Each folder's images as (channels, Y, X), their brightest value 1. Each plane of a stack is an image."""
    room, found = psutil.virtual_memory().available // 3, []
    for folder in folders:
        paths = sorted(
            path
            for path in folder.rglob("*")
            if path.suffix.lower() in SUFFIXES and path.name[0] != "."
        )
        images: list[Tensor] = []
        for number, path in enumerate(paths):
            yield Progress(f"Reading {folder.name}", number, len(paths))
            for image in _planes(path, channels):
                if min(image.shape[1:]) >= SMALLEST_SIDE and 0 < image.max() < np.inf:
                    images.append(torch.from_numpy(np.maximum(image, 0) / image.max()))
                    room -= image.nbytes
            if room < 0:
                raise InputError(
                    f"The images up to {path} fill a third of the free memory. Train on fewer."
                )
        if not images:
            kind = "colour images" if channels == 3 else "images"
            raise InputError(
                f"{folder} holds no PNG, JPEG or TIFF {kind} of at least {SMALLEST_SIDE} pixels a side."
            )
        found.append(images)
    return found


def _planes(path: Path, channels: int) -> list[np.ndarray]:
    try:
        if path.suffix.lower() in (".tif", ".tiff"):
            pixels = tifffile.imread(path)
        else:
            with Image.open(path) as picture:
                pixels = np.asarray(
                    picture.convert("RGB") if picture.mode in ("P", "LA", "CMYK") else picture
                )
    except (OSError, ValueError) as error:
        raise InputError(f"{path} could not be read as an image: {error}") from error
    pixels = pixels.astype("f4")
    if pixels.ndim > 2 and pixels.shape[-1] in (3, 4):
        colour = np.moveaxis(pixels.reshape(-1, *pixels.shape[-3:])[..., :3], -1, 1)
        return list(colour if channels == 3 else colour.mean(1, keepdims=True))
    return list(pixels.reshape(-1, 1, *pixels.shape[-2:])) if channels == 1 else []


class Bank:
    """Images of any sizes, on a device, from which a batch of crops is cut at once."""

    def __init__(self, folders: list[list[Tensor]], device: torch.device) -> None:
        """Each folder gets an equal share of the crops."""
        images = [image for folder in folders for image in folder]
        self.pixels = torch.cat([image.flatten(1) for image in images], 1).to(device)
        self.shapes = np.array([image.shape[1:] for image in images])
        self.starts = self.shapes.prod(1).cumsum() - self.shapes.prod(1)
        self.shares = np.concatenate(
            [np.full(len(folder), 1 / len(folder) / len(folders)) for folder in folders]
        )

    def crops(self, count: int, size: int, random: Generator) -> Tensor:
        """(count, channels, size, size), each in one of the eight flips and turns. A small image is mirrored."""
        chosen = random.choice(len(self.shapes), count, p=self.shares)
        shapes = self.shapes[chosen][..., None]
        places = random.integers((shapes - size).clip(0) + 1) + np.arange(size)
        lines = mirrored(torch.from_numpy(places), torch.from_numpy(shapes)).numpy()
        lines[:, 0] = lines[:, 0] * shapes[:, 1] + self.starts[chosen, None]
        lines = np.where(random.random((count, 2, 1)) < 0.5, lines, lines[..., ::-1])
        lines = np.where(random.random((count, 1, 1)) < 0.5, lines, lines[:, ::-1])
        rows, columns = torch.from_numpy(lines).to(self.pixels.device, non_blocking=True).unbind(1)
        return (
            self.pixels[:, rows[:, :, None] + columns[:, None]].transpose(0, 1).float().contiguous()
        )
