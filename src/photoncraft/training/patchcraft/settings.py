"""Patch size, search box and blur, chosen from the data."""

import numpy as np
import torch
from numpy.random import Generator

from photoncraft.motion.matching import Search, craft
from photoncraft.noise.model import NoiseModel
from photoncraft.training.patchcraft.bursts import Burst

WHITE_PATCH, LARGEST_PATCH = 21, 45
TRIAL_BOX, SMALLEST_BOX, LARGEST_BOX = 75, 11, 41
_APART = np.indices((17, 17)) - 8


def patch_size(noise: NoiseModel) -> int:
    """Correlated noise has fewer independent values in a patch, so patches must be larger to match on the scene."""
    area = (noise.correlation_at(*_APART) ** 2).sum()
    return int(min(WHITE_PATCH * area**0.2, LARGEST_PATCH)) | 1


def burst_length(frames: int, pools_time: bool) -> int:
    """A burst's frames cannot be pooled. In a short stack that would train for far less pooling than there will be."""
    return 7 if frames >= 28 or not pools_time else 5 if frames >= 20 else 3


def guide_blur(burst: Burst) -> float:
    """Among noisy patches the darkest is nearest. Blur removes that pull, which fades as photons grow many."""
    photons = float(burst.frames[0].mean()) * burst.noise.spread
    return float(np.interp(np.log10(max(photons, 1)), [1.3, 2], [1.5, 0.5]))


def stay_limit(noise: NoiseModel, patch: int, blur: float) -> float:
    """Three standard deviations above the distance, per photon, that noise alone puts between blurred patches."""
    twice_blurred = np.exp(-(_APART**2).sum(0) / (4 * blur**2 + 1e-9))
    spectrum = np.fft.fft2(np.fft.ifftshift(noise.correlation_at(*_APART))).real.clip(0)
    spectrum *= np.fft.fft2(np.fft.ifftshift(twice_blurred / twice_blurred.sum())).real
    freedom = patch**2 * spectrum.mean() ** 2 / (spectrum**2).mean()
    return float(2 * spectrum.mean() / noise.spread * (1 + 3 * np.sqrt(2 / freedom)))


def search_box(bursts: list[Burst], searches: list[Search], random: Generator) -> int:
    """Wide enough for most of the moves that a small trial in a very wide box finds."""
    moves = [torch.zeros(1, dtype=torch.long)]
    for at in np.linspace(0, len(bursts) - 1, 4).astype(int):
        frames, search = (
            torch.stack(bursts[at].frames),
            searches[at]._replace(box=TRIAL_BOX, neighbours=1),
        )
        corners = random.integers(np.array(frames.shape[2:]), size=(24, 2))
        matches = craft(frames, corners, 1, search, random)[1]
        moves.append(
            matches.shift[matches.distance < 0.6 * matches.distance_in_place].abs().amax(1).cpu()
        )
    return int(np.clip(2 * np.quantile(torch.cat(moves), 0.8) + 5, SMALLEST_BOX, LARGEST_BOX)) | 1
