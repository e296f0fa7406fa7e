"""Block matching: each patch's nearest neighbour in other frames. Runs on any device."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.fft import next_fast_len
from torch import Tensor

from photoncraft.planes import blur, mirror

VALUES_AT_ONCE = {"cpu": 2**19, "cuda": 2**26, "mps": 2**24}  # on a CPU, what stays in cache


class Search(NamedTuple):
    """How patches are matched."""

    patch: int  # n: a patch's side
    box: int  # B: the side of the square of displacements tried, odd
    blur: float = 0  # patches are compared on a copy blurred this much, and copied unblurred
    stay: float = 0  # a patch stays while its squared distance is under this times its photons
    neighbours: int = 1  # k: one of this many nearest is taken
    homes: int = 2  # a patch that stays is taken from one of the first this many other frames


class Matches(NamedTuple):
    """For each patch."""

    frame: Tensor
    shift: Tensor  # (patch, 2), in rows and columns
    distance: Tensor  # squared
    distance_in_place: Tensor


def patches_at(planes: Tensor, corners: Tensor, side: int) -> Tensor:
    """The squares (patch, ..., side, side) of planes (..., Y, X) at these top left corners."""
    return _windows(planes, side)[*corners.T]


def cut(planes: Tensor, corners: np.ndarray, crop: int) -> Tensor:
    """As `patches_at`, for corners on the host."""
    return patches_at(planes, torch.as_tensor(corners), crop)


def nearest(
    own: Tensor, others: Tensor, corners: Tensor, search: Search, random: Generator
) -> Matches:
    """Match patches of `own` (channels, Y, X) in `others` (frames, channels, Y, X).

    Every search box must lie inside the frames.
    """
    device = own.device
    radius = search.box // 2
    patches = patches_at(own, corners, search.patch)
    homes = random.integers(min(search.homes, len(others)), size=len(corners))
    frame = torch.as_tensor(homes, device=device)
    ranks = torch.as_tensor(random.integers(search.neighbours, size=len(corners)), device=device)
    at_home = _windows(others, search.patch)[*corners.T, frame]
    in_place = (at_home - patches).square().sum((1, 2, 3))
    matches = Matches(frame, torch.zeros_like(corners), in_place.clone(), in_place)

    must_move = in_place >= search.stay * patches.sum((1, 2, 3)).relu()
    if not must_move.any():
        return matches
    side = search.patch + 2 * radius
    at_once = max(1, VALUES_AT_ONCE[device.type] // (math.prod(others.shape[:2]) * side**2))
    for chosen in must_move.nonzero()[:, 0].split(at_once):
        areas = patches_at(others, corners[chosen] - radius, side)
        distances = _distances(patches[chosen], areas).flatten(1)
        distance, best = _ranked(distances, ranks[chosen], search.neighbours)
        place = torch.stack([best // search.box % search.box, best % search.box], dim=1)
        matches.frame[chosen] = best // search.box**2
        matches.shift[chosen] = place - radius
        matches.distance[chosen] = distance
    return matches


def craft(
    frames: Tensor, corners: np.ndarray, crop: int, search: Search, random: Generator
) -> tuple[Tensor, Matches]:
    """Stitch targets for crops of frames[0] from patches of the others, each on a random grid."""
    size = search.patch
    margin = size + search.box // 2
    padded = mirror(frames, margin, margin, margin, margin)
    guide = blur(padded, search.blur)

    grid_offsets = random.integers(size, size=corners.shape)
    cells = math.ceil((crop + size - 1) / size)  # along a side, at the worst offset
    grid = np.indices((cells, cells)).reshape(2, -1).T * size
    is_used = (grid < (grid_offsets + crop)[:, None]).all(2)
    all_places = (corners + margin - grid_offsets)[:, None] + grid
    places = torch.as_tensor(all_places[is_used], device=frames.device)
    matches = nearest(guide[0], guide[1:], places, search, random)

    found = _windows(padded[1:], size)[*(places + matches.shift).T, matches.frame]
    patches = frames.new_empty(len(corners), cells * cells, frames.shape[1], size, size)
    patches[torch.as_tensor(is_used)] = found
    by_row_and_column = patches.unflatten(1, (cells, cells)).permute(0, 3, 1, 4, 2, 5)
    stitched = by_row_and_column.flatten(4).flatten(2, 3)
    own = torch.arange(len(corners))
    return _windows(stitched, crop)[*torch.as_tensor(grid_offsets.T), own], matches


def _windows(planes: Tensor, side: int) -> Tensor:
    """(..., Y, X) as a view (Y, X, ..., side, side) of the square at each top left corner."""
    return planes.unfold(-2, side, 1).unfold(-2, side, 1).movedim((-4, -3), (0, 1))


def _distances(patches: Tensor, areas: Tensor) -> Tensor:
    """Squared distances (patch, frame, B, B) of patches from each place in their areas."""
    size = patches.shape[-1]
    side = areas.shape[-1]
    box = side - size + 1
    level = patches.mean((2, 3), keepdim=True)  # taken off, or float32 could not expand the square
    patches = patches - level
    areas = areas - level[:, None]
    shape = (next_fast_len(side, real=True),) * 2
    spectrum = torch.fft.rfft2(areas, shape) * torch.fft.rfft2(patches, shape).conj()[:, None]
    products = torch.fft.irfft2(spectrum.sum(2), shape)[..., :box, :box]
    # Sums along rows and columns as products with a band of ones: quicker than running sums.
    band = torch.ones(side, box, device=areas.device).tril().triu(1 - size)
    area_power = band.T @ areas.square().sum(2) @ band
    return area_power - 2 * products + patches.square().sum((1, 2, 3)).view(-1, 1, 1, 1)


def _ranked(distances: Tensor, ranks: Tensor, neighbours: int) -> tuple[Tensor, Tensor]:
    """In each row, the distance of this rank and its index."""
    if neighbours == 1:
        return distances.min(1)
    smallest, indices = distances.topk(min(neighbours, distances.shape[1]), largest=False)
    chosen = ranks[:, None] % smallest.shape[1]
    return smallest.gather(1, chosen)[:, 0], indices.gather(1, chosen)[:, 0]
