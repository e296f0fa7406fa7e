"""Patch size, search box and blur, chosen from the data."""

import numpy as np
import torch
from numpy.random import Generator

from photoncraft.motion.matching import Search, craft
from photoncraft.noise.model import NoiseModel
from photoncraft.training.patchcraft.bursts import Burst
from photoncraft.training.patchcraft.settings import Recipe

# Patch sides in pixels, from white noise to the most correlated of the patch-craft paper.
WHITE_PATCH = 21
LARGEST_PATCH = 45
PATCH_GROWTH = 0.2  # the exponent of the correlation area that spans that range

PAPER_BOX = 75  # pixels. The trial that chooses a smaller box also searches this far
SMALLEST_BOX = 11
LARGEST_BOX = 41
TRIAL_BURSTS = 4
TRIAL_PATCHES = 24  # in each of them
CLEAR_MOVE = 0.6  # a match is a move if its distance is under this fraction of that in place
MOVES_COVERED = 0.8
BOX_MARGIN = 5  # pixels

# The blur's sigma in pixels falls from the first to the second as log10(photons) rises.
BLUR_SIGMAS = (1.5, 0.5)
BLUR_LOG_PHOTONS = (1.3, 2)

_DISPLACEMENTS = np.indices((17, 17)) - 8


def patch_size(noise: NoiseModel) -> int:
    """Correlated noise has fewer independent values, so a patch must be larger to match on."""
    correlation_area = (noise.correlation_at(*_DISPLACEMENTS) ** 2).sum()
    return odd(min(WHITE_PATCH * correlation_area**PATCH_GROWTH, LARGEST_PATCH))


def burst_length(frames: int, pools_time: bool) -> int:
    """A burst's frames cannot be pooled, so a short stack gives up no more than a quarter."""
    if frames >= 28 or not pools_time:
        return 7
    return 5 if frames >= 20 else 3


def search_for(burst: Burst, recipe: Recipe, patch: int, neighbours: int) -> Search:
    """How this burst's patches are matched, but for the box."""
    if recipe == "paper":
        return Search(patch, box=1, neighbours=neighbours)
    blur = _guide_blur(burst)
    stay = _stay_limit(burst.noise, patch, blur)
    return Search(patch, box=1, blur=blur, stay=stay, neighbours=neighbours)


def search_box(bursts: list[Burst], searches: list[Search], random: Generator) -> int:
    """Wide enough for most of the moves that a small trial in a very wide box finds."""
    moves = [torch.zeros(1, dtype=torch.long)]
    for index in np.linspace(0, len(bursts) - 1, TRIAL_BURSTS).astype(int):
        frames = torch.stack(bursts[index].frames)
        search = searches[index]._replace(box=PAPER_BOX, neighbours=1)
        corners = random.integers(np.array(frames.shape[2:]), size=(TRIAL_PATCHES, 2))
        _, matches = craft(frames, corners, 1, search, random)
        has_moved = matches.distance < CLEAR_MOVE * matches.distance_in_place
        moves.append(matches.shift[has_moved].abs().amax(1).cpu())
    reach = np.quantile(torch.cat(moves), MOVES_COVERED)
    return odd(np.clip(2 * reach + BOX_MARGIN, SMALLEST_BOX, LARGEST_BOX))


def odd(side: float) -> int:
    """The whole part of a side, or one more if that is even."""
    return int(side) // 2 * 2 + 1


def _guide_blur(burst: Burst) -> float:
    """Among noisy patches the darkest is nearest. Blur removes that pull, strongest when dim."""
    photons = float(burst.frames[0].mean()) * burst.noise.spread
    return float(np.interp(np.log10(max(photons, 1)), BLUR_LOG_PHOTONS, BLUR_SIGMAS))


def _stay_limit(noise: NoiseModel, patch: int, blur: float) -> float:
    """Three standard deviations above the distance, per photon, that noise alone gives."""
    twice_blurred = np.exp(-(_DISPLACEMENTS**2).sum(0) / (4 * blur**2))
    blur_power = _spectrum(twice_blurred / twice_blurred.sum())
    power = _spectrum(noise.correlation_at(*_DISPLACEMENTS)).clip(0) * blur_power
    mean_distance = 2 * power.mean() / noise.spread
    degrees_of_freedom = patch**2 * power.mean() ** 2 / (power**2).mean()
    return float(mean_distance * (1 + 3 * np.sqrt(2 / degrees_of_freedom)))


def _spectrum(centred: np.ndarray) -> np.ndarray:
    return np.fft.fft2(np.fft.ifftshift(centred)).real
