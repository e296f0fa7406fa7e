"""How each shipped model is trained: its network, its batches and its learning rate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.models.catalogue import DEFAULT, PAPER
from photoncraft.models.cnn import DnCNN, UNet
from photoncraft.models.kernels.threads import parallel
from photoncraft.models.network import Network
from photoncraft.models.trdpd import Trdpd
from photoncraft.pretraining.chance import Chance, generator_on, sent
from photoncraft.pretraining.detector import expose, window_of
from photoncraft.pretraining.images import Bank
from photoncraft.pretraining.scenes import SIDE, clip

MOST_CLIPS, USES = 6000, 40  # a clip is kept, at 0.24 MB, and exposed anew about this many times or more
STILLS, FRESH_STILLS = 0.55, 0.4  # shares of a batch: with no neighbours, and of those cut straight from the images
CROP = 64

# Noisy, clean, the squared error below which a crop has nothing more to teach, and any rings' means and counts.
Batches = Callable[[Generator], tuple[Tensor, ...]]


class Material(NamedTuple):
    folders: list[list[Tensor]]
    batch: int
    steps: int
    device: torch.device


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], Network]
    batches: Callable[[Material], Batches]
    steps: int
    batch: int
    rate: float


def _poisson_stills(peak: int, material: Material) -> Batches:
    bank = Bank(material.folders, material.device)

    def draw(random: Generator) -> tuple[Tensor, ...]:
        clean = peak * bank.crops(material.batch, CROP, random)
        return torch.poisson(clean, generator_on(clean.device, random)), clean, sent(2e-3 * peak**2, clean)

    return draw


def _gaussian_stills(material: Material) -> Batches:
    bank = Bank(material.folders, material.device)

    def draw(random: Generator) -> tuple[Tensor, ...]:
        clean = bank.crops(material.batch, CROP, random)
        sigma = sent(random.uniform(1, 55, (len(clean), 1, 1, 1)) / 255, clean)
        noise = torch.randn(clean.shape, generator=generator_on(clean.device, random), device=clean.device)
        return clean + sigma * noise, clean, sent(4e-4, clean)

    return draw


def _time_lapses(material: Material) -> Batches:
    def window(number: int) -> Tensor:
        """40% made-up scenes. The folders share the rest equally."""
        chance = Chance(np.random.default_rng(number))
        folder = material.folders[chance.random.integers(len(material.folders))]
        image = None if chance.sometimes(0.4) else folder[chance.random.integers(len(folder))][0].numpy()
        return torch.from_numpy(window_of(clip(chance, image))).half()

    count = min(MOST_CLIPS, material.batch * material.steps // USES + 8)
    clips, stills = Bank([parallel(window, range(count))], material.device), Bank(material.folders, material.device)

    def draw(random: Generator) -> tuple[Tensor, ...]:
        windows, lot = clips.crops(material.batch, SIDE, random), random.random(material.batch)
        chance = Chance(random, (material.batch, 1, 1, 1))
        background, is_fresh = chance.sometimes(0.35) * chance.decades(0.005, 1), lot < FRESH_STILLS
        fresh = (stills.crops(material.batch, SIDE, random) + sent(background, windows)) / sent(1 + background, windows)
        windows = fresh.where(sent(is_fresh, windows).view(-1, 1, 1, 1) > 0, windows)
        noisy, counts, clean = expose(windows, lot < STILLS, random)
        return noisy[:, :1], clean, 0.002 * clean.mean((1, 2, 3)) + 1e-6, noisy[:, 1:], counts[:, 1:]

    return draw


_default = partial(Trdpd, 5, 24, stages=8, scales=3, level=None, pooling=True)
RECIPES = {DEFAULT: Recipe(_default, _time_lapses, steps=5000, batch=4, rate=5e-3)}
for _name, (_size, _peak) in PAPER.items():
    _network = partial(Trdpd, _size, _size**2 - 1, stages=8, scales=1, level=_peak / 2, pooling=False)
    RECIPES[_name] = Recipe(_network, partial(_poisson_stills, _peak), steps=2500, batch=8, rate=8e-3)
for _suffix, _channels in (("", 1), ("-rgb", 3)):
    RECIPES[f"unet{_suffix}"] = Recipe(partial(UNet, _channels), _gaussian_stills, steps=8000, batch=4, rate=2e-3)
    RECIPES[f"dncnn{_suffix}"] = Recipe(partial(DnCNN, _channels), _gaussian_stills, steps=6000, batch=2, rate=6e-4)
