"""How each shipped model is trained: its network, its batches and its learning rate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.models.catalogue import PAPER
from photoncraft.models.cnn import DnCNN, UNet
from photoncraft.models.network import Network, Rings
from photoncraft.models.trdpd import Trdpd
from photoncraft.pretraining.images import load_images, random_crops


class Batch(NamedTuple):
    noisy: Tensor
    clean: Tensor
    floor: Tensor  # the squared error below which a crop has nothing more to teach
    rings: Rings | None = None


Batches = Callable[[Generator], Batch]


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], Network]
    batches: Callable[[list[Path]], Batches]
    steps: int
    rate: float


def _pooled(folders: list[Path], channels: int = 1) -> list[Tensor]:
    return [image for folder in folders for image in load_images(folder, channels)]


def _poisson_stills(peak: int, folders: list[Path]) -> Batches:
    images = _pooled(folders)

    def draw(random: Generator) -> Batch:
        clean = peak * random_crops(images, 8, 64, random)
        return Batch(torch.from_numpy(random.poisson(clean.numpy())).float(), clean, torch.tensor(2e-3 * peak**2))

    return draw


def _gaussian_stills(channels: int, count: int, folders: list[Path]) -> Batches:
    images = _pooled(folders, channels)

    def draw(random: Generator) -> Batch:
        clean = random_crops(images, count, 40, random)
        noise = random.uniform(1, 55, (count, 1, 1, 1)) / 255 * random.standard_normal(clean.shape)
        return Batch(clean + torch.from_numpy(noise).float(), clean, torch.tensor(4e-4))

    return draw


RECIPES: dict[str, Recipe] = {}
for _name, (_size, _peak) in PAPER.items():
    _network = partial(Trdpd, _size, _size**2 - 1, stages=8, scales=1, level=_peak / 2, pooling=False)
    RECIPES[_name] = Recipe(_network, partial(_poisson_stills, _peak), steps=2500, rate=8e-3)
for _suffix, _channels in (("", 1), ("-rgb", 3)):
    RECIPES[f"unet{_suffix}"] = Recipe(partial(UNet, _channels), partial(_gaussian_stills, _channels, 8), 8000, 2e-3)
    RECIPES[f"dncnn{_suffix}"] = Recipe(partial(DnCNN, _channels), partial(_gaussian_stills, _channels, 4), 6000, 6e-4)
