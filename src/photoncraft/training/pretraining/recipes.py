"""How each shipped model is trained: its network, its batches and its learning rate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.compiled.threads import parallel
from photoncraft.networks.base import Network
from photoncraft.networks.catalogue import PAPER
from photoncraft.networks.cnn import DnCNN, UNet
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.pooling import Pooling
from photoncraft.networks.trdpd import Trdpd
from photoncraft.progress import Progress, Task
from photoncraft.settings import DEFAULT_MODEL
from photoncraft.training.pretraining.detector import expose, window_of
from photoncraft.training.pretraining.draws import RandomDraws, generator_on, sent
from photoncraft.training.pretraining.images import Bank, reading_images
from photoncraft.training.pretraining.scenes import SIDE, clip

MOST_CLIPS, USES = (
    6000,
    20,
)  # a clip is kept, at 0.24 MB, and exposed anew about this many times or more
FRESH_STILLS = 0.7  # the share of stills that are cut straight from the images, not from clips

# Noisy, clean, the squared error below which a crop has nothing more to teach, and the rings' means and counts
# of as many of the first crops as have any.
Batches = Callable[[Generator], tuple[Tensor, ...]]


class Material(NamedTuple):
    folders: list[Path]
    channels: int
    batch: int
    steps: int
    device: torch.device


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], Estimator]
    batches: Callable[[Material], Task[Batches]]
    steps: int
    batch: int
    rate: float


def _poisson_stills(peak: int, material: Material) -> Task[Batches]:
    bank = Bank((yield from reading_images(material.folders, material.channels)), material.device)

    def draw(random: Generator) -> tuple[Tensor, ...]:
        clean = peak * bank.crops(material.batch, 64, random)
        return (
            torch.poisson(clean, generator_on(clean.device, random)),
            clean,
            sent(2e-3 * peak**2, clean),
        )

    return draw


def _gaussian_stills(material: Material) -> Task[Batches]:
    bank = Bank((yield from reading_images(material.folders, material.channels)), material.device)

    def draw(random: Generator) -> tuple[Tensor, ...]:
        clean = bank.crops(material.batch, 40, random)
        clean = _with_composites(clean, random) if material.channels > 1 else clean
        sigma = sent(random.uniform(1, 55, (len(clean), 1, 1, 1)) / 255, clean)
        noise = torch.randn(
            clean.shape, generator=generator_on(clean.device, random), device=clean.device
        )
        return clean + sigma * noise, clean, sent(4e-4, clean)

    return draw


def _with_composites(crops: Tensor, random: Generator) -> Tensor:
    """A photograph's colours share their detail, and fluorescence channels need not. Some crops get unrelated ones."""
    chance = RandomDraws(random, (len(crops), 1, 1, 1))
    unrelated = torch.stack(
        [plane.roll(shift, 0) for shift, plane in enumerate(crops.unbind(1))], 1
    )
    brightness = sent(random.random((*crops.shape[:2], 1, 1)) ** 0.5, crops)
    return crops.lerp(
        unrelated * brightness,
        sent(chance.sometimes(0.5) * chance.uniform(0, 2).clip(max=1), crops),
    )


def _time_lapses(material: Material) -> Task[Batches]:
    folders = yield from reading_images(material.folders, material.channels)

    def window(number: int) -> Tensor:
        """40% made-up scenes. The folders share the rest equally."""
        chance = RandomDraws(np.random.default_rng(number))
        folder = folders[chance.random.integers(len(folders))]
        image = (
            None
            if chance.sometimes(0.4)
            else folder[chance.random.integers(len(folder))][0].numpy()
        )
        return torch.from_numpy(window_of(clip(chance, image))).half()

    count = min(MOST_CLIPS, material.batch * material.steps // USES + 8)
    made: list[Tensor] = []
    while len(made) < count:
        yield Progress("Simulating clips", len(made), count)
        made += parallel(window, range(len(made), count)[:64])
    clips, stills = Bank([made], material.device), Bank(folders, material.device)

    def draw(random: Generator) -> tuple[Tensor, ...]:
        """Half are frames of time-lapses, and half are stills."""
        frames, alone = -(-material.batch // 2), material.batch // 2
        windows, chance = (
            clips.crops(material.batch, SIDE, random),
            RandomDraws(random, (alone, 1, 1, 1)),
        )
        background = sent(chance.sometimes(0.35) * chance.decades(0.005, 1), windows)
        fresh = (stills.crops(alone, SIDE, random) + background) / (1 + background)
        singles = fresh.where(
            sent(chance.sometimes(FRESH_STILLS), windows) > 0, windows[frames:, :1]
        )
        movie, still = expose(windows[:frames], random), expose(singles, random)
        noisy, clean = (
            torch.cat([movie.noisy[:, :1], still.noisy]),
            torch.cat([movie.clean, still.clean]),
        )
        return (
            noisy,
            clean,
            0.002 * clean.mean((1, 2, 3)) + 1e-6,
            movie.noisy[:, 1:],
            movie.counts[:, 1:],
        )

    return draw


def _default() -> Estimator:
    pooling = Pooling()
    return Estimator(Trdpd(5, 24, stages=8, scales=3, level=None, texture=True), pooling)


def _alone(kind: Callable[..., Network], *arguments: object, **options: object) -> Estimator:
    return Estimator(kind(*arguments, **options))


RECIPES = {DEFAULT_MODEL: Recipe(_default, _time_lapses, steps=14000, batch=6, rate=3e-3)}
for _name, (_size, _peak) in PAPER.items():
    _network = partial(_alone, Trdpd, _size, _size**2 - 1, stages=8, scales=1, level=_peak / 2)
    RECIPES[_name] = Recipe(
        _network, partial(_poisson_stills, _peak), steps=2500, batch=8, rate=8e-3
    )
RECIPES |= {
    "unet": Recipe(partial(_alone, UNet, 1), _gaussian_stills, steps=8000, batch=8, rate=2e-3),
    "unet-rgb": Recipe(partial(_alone, UNet, 3), _gaussian_stills, steps=11000, batch=8, rate=2e-3),
    "dncnn": Recipe(partial(_alone, DnCNN, 1), _gaussian_stills, steps=6000, batch=4, rate=6e-4),
    "dncnn-rgb": Recipe(
        partial(_alone, DnCNN, 3), _gaussian_stills, steps=2500, batch=4, rate=6e-4
    ),
}
