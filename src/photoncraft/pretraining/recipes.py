"""How each shipped model is trained: its network, its batches and its learning rate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.models.catalogue import DEFAULT, PAPER
from photoncraft.models.cnn import DnCNN, UNet
from photoncraft.models.network import Network, Rings
from photoncraft.models.trdpd import Trdpd
from photoncraft.pretraining.chance import Chance
from photoncraft.pretraining.detector import expose, window_of
from photoncraft.pretraining.images import load_images, random_crops, turned
from photoncraft.pretraining.scenes import clip

CLIPS = 6000  # each is made when first drawn and then kept, at 0.1 MB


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


def _time_lapses(folders: list[Path]) -> Batches:
    """40% made-up scenes. The folders share the rest equally."""
    banks = [load_images(folder) for folder in folders]

    @cache
    def window(number: int) -> np.ndarray:
        chance = Chance(np.random.default_rng(number))
        bank = banks[chance.random.integers(len(banks))]
        image = None if chance.sometimes(0.4) else bank[chance.random.integers(len(bank))][0].numpy()
        return window_of(clip(chance, image)).astype("f2")

    def draw(random: Generator) -> Batch:
        windows = [turned(torch.from_numpy(window(int(n))).float(), random) for n in random.integers(CLIPS, size=8)]
        exposures = zip(*(expose(Chance(random), one.numpy()) for one in windows), strict=True)
        noisy, counts, clean = (torch.from_numpy(np.stack(part)) for part in exposures)
        return Batch(noisy[:, :1], clean, 0.002 * clean.mean((1, 2, 3)) + 1e-6, Rings(noisy[:, 1:], counts[:, 1:]))

    return draw


RECIPES = {
    DEFAULT: Recipe(partial(Trdpd, 5, 24, stages=8, scales=3, level=None, pooling=True), _time_lapses, 5000, 5e-3)
}
for _name, (_size, _peak) in PAPER.items():
    _network = partial(Trdpd, _size, _size**2 - 1, stages=8, scales=1, level=_peak / 2, pooling=False)
    RECIPES[_name] = Recipe(_network, partial(_poisson_stills, _peak), steps=2500, rate=8e-3)
for _suffix, _channels in (("", 1), ("-rgb", 3)):
    RECIPES[f"unet{_suffix}"] = Recipe(partial(UNet, _channels), partial(_gaussian_stills, _channels, 8), 8000, 2e-3)
    RECIPES[f"dncnn{_suffix}"] = Recipe(partial(DnCNN, _channels), partial(_gaussian_stills, _channels, 4), 6000, 6e-4)
