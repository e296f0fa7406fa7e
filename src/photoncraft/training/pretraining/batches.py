"""Noisy and clean training crops, for each kind of model."""

import copy
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.compiled.threads import parallel
from photoncraft.progress import Progress, Task
from photoncraft.training.pretraining.clips import active_clip, random_clip
from photoncraft.training.pretraining.detector import expose, window_of
from photoncraft.training.pretraining.draws import (
    BatchDraws,
    RandomDraws,
    generator_on,
    tensor_like,
)
from photoncraft.training.pretraining.images import CropSampler, Folder, reading_images
from photoncraft.training.pretraining.scenes import faint_objects

POISSON_CROP = 64  # pixels a side
GAUSSIAN_CROP = 40
GAUSSIAN_SIGMAS = (1, 55)  # of 255: the usual range for a blind DnCNN
FEWEST_CLIPS = 8
MOST_CLIPS = 6000  # each is kept in memory, at 0.17 MB
USES_OF_A_CLIP = 20  # at the least, each time with another crop, light level and detector
CLIPS_PER_REPORT = 64
BLURRED_EVENTS = 0.6  # events are mostly imaged by scanning, which smears along the rows
FRESH_STILLS = 0.7  # the share of stills that are cut straight from the images, not from clips

BatchSource = Callable[[Generator], tuple[Tensor, ...]]  # gives the arguments of a recipe's loss


class DataConfig(NamedTuple):
    """What batches are made from, and where."""

    folders: list[Path]
    channels: int
    batch: int
    steps: int  # about how many batches will be drawn
    device: torch.device
    seed: int


def poisson_stills(peak: int, data: DataConfig) -> Task[BatchSource]:
    """Batches as in the TRDPD paper: photon counts at one peak."""
    folders = yield from reading_images(data.folders, data.channels)
    stills = _still_sampler(folders, data.device)

    def draw_batch(random: Generator) -> tuple[Tensor, ...]:
        clean = peak * stills.crops(data.batch, POISSON_CROP, random)
        return torch.poisson(clean, generator_on(clean.device, random)), clean

    return draw_batch


def gaussian_stills(data: DataConfig) -> Task[BatchSource]:
    """Batches for the blind networks: white Gaussian noise of any strength."""
    folders = yield from reading_images(data.folders, data.channels)
    stills = _still_sampler(folders, data.device)

    def draw_batch(random: Generator) -> tuple[Tensor, ...]:
        clean = stills.crops(data.batch, GAUSSIAN_CROP, random)
        if data.channels > 1:
            clean = _with_composites(clean, random)
        sigma = BatchDraws(random, len(clean)).uniform(*GAUSSIAN_SIGMAS) / 255
        generator = generator_on(clean.device, random)
        noise = torch.randn(clean.shape, generator=generator, device=clean.device)
        return clean + tensor_like(sigma, clean) * noise, clean

    return draw_batch


def time_lapses(data: DataConfig) -> Task[BatchSource]:
    """Batches for a model that pools: an `Exposure` of windows, then noisy and clean stills."""
    folders = yield from reading_images(data.folders, data.channels)
    return (yield from _mixed_batches(folders, data))


def time_lapses_with_events(data: DataConfig) -> Task[BatchSource]:
    """Batches for the refit: those of `time_lapses`, then windows of events and of faint objects.

    Each of these two is an `Exposure` whose second half repeats its first with other noise.
    """
    folders = yield from reading_images(data.folders, data.channels)
    draw_mixed = yield from _mixed_batches(folders, data)
    events = yield from _simulating_clips(active_clip, folders, data)
    fewer = data._replace(steps=data.steps // 4)
    objects = yield from _simulating_clips(lambda draw, _: faint_objects(draw), folders, fewer)

    def exposed_twice(clips: CropSampler, count: int, random: Generator) -> Iterator[Tensor]:
        windows = clips.crops(count, POISSON_CROP, random)
        noise = generator_on(data.device, random)
        first = expose(windows, copy.deepcopy(random), noise, BLURRED_EVENTS)
        second = expose(windows, random, noise, BLURRED_EVENTS)
        return map(torch.cat, zip(first, second, strict=True))

    def draw_batch(random: Generator) -> tuple[Tensor, ...]:
        return (
            *draw_mixed(random),
            *exposed_twice(events, data.batch // 2, random),
            *exposed_twice(objects, math.ceil(data.batch / 4), random),
        )

    return draw_batch


def _mixed_batches(folders: list[Folder], data: DataConfig) -> Task[BatchSource]:
    clips = yield from _simulating_clips(random_clip, folders, data)
    stills = _still_sampler(folders, data.device)
    still_count = data.batch // 2

    def draw_batch(random: Generator) -> tuple[Tensor, ...]:
        draw = BatchDraws(random, still_count)
        crops = clips.crops(data.batch, POISSON_CROP, random)
        background = tensor_like(draw.sometimes(0.35) * draw.log_uniform(0.005, 1), crops)
        fresh = (stills.crops(still_count, POISSON_CROP, random) + background) / (1 + background)
        is_fresh = tensor_like(draw.sometimes(FRESH_STILLS), crops) > 0
        noise = generator_on(data.device, random)
        still = expose(torch.where(is_fresh, fresh, crops[:still_count, :1]), random, noise)
        movie = expose(crops[still_count:], random, noise)
        return *movie, still.noisy, still.clean

    return draw_batch


def _still_sampler(folders: list[Folder], device: torch.device) -> CropSampler:
    return CropSampler([[image.pixels for image in folder] for folder in folders], device)


def _simulating_clips(
    kind: Callable[[RandomDraws, list[Folder]], np.ndarray], folders: list[Folder], data: DataConfig
) -> Task[CropSampler]:
    """Make enough clips for the run, and keep the window of each."""

    def simulate(number: int) -> Tensor:
        stream = np.random.SeedSequence(data.seed, spawn_key=[number])
        clip = kind(RandomDraws(np.random.default_rng(stream)), folders)
        return torch.from_numpy(window_of(clip)).half()

    count = min(MOST_CLIPS, data.batch * data.steps // USES_OF_A_CLIP + FEWEST_CLIPS)
    windows: list[Tensor] = []
    for first in range(0, count, CLIPS_PER_REPORT):
        yield Progress("Simulating clips", first, count)
        windows += parallel(simulate, range(first, min(first + CLIPS_PER_REPORT, count)))
    return CropSampler([windows], data.device)


def _with_composites(crops: Tensor, random: Generator) -> Tensor:
    """Give some crops unrelated colours: a photograph's share their detail, but stains need not."""
    draw = BatchDraws(random, len(crops))
    colours = [colour.roll(shift, 0) for shift, colour in enumerate(crops.unbind(1))]
    brightness = tensor_like(random.random((*crops.shape[:2], 1, 1)) ** 0.5, crops)
    unrelatedness = draw.sometimes(0.5) * draw.uniform(0, 2).clip(max=1)
    return crops.lerp(torch.stack(colours, 1) * brightness, tensor_like(unrelatedness, crops))
