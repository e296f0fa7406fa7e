"""Finding each patch's nearest neighbour in other frames, and stitching those into targets. Runs on any device."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.fft import next_fast_len
from torch import Tensor

from photoncraft.planes import blur, mirror

VALUES_AT_ONCE = {"cpu": 2**19, "cuda": 2**26, "mps": 2**24}  # on a CPU, what stays in cache


class Search(NamedTuple):
    patch: int  # n: a patch's side
    box: int  # B: the side of the square of displacements tried, odd
    blur: float = 0  # patches are compared on a copy blurred this much, and copied unblurred
    stay: float = (
        0  # a patch stays in place while its squared distance there is under this times its photons
    )
    neighbours: int = 1  # k: one of this many nearest is taken
    homes: int = 2  # a patch that stays is taken from one of the first this many other frames


class Matches(NamedTuple):
    """For each patch."""

    frame: Tensor
    shift: Tensor  # (patch, 2), in rows and columns
    distance: Tensor
    distance_in_place: Tensor


def _windows(planes: Tensor, side: int) -> Tensor:
    """(..., Y, X) as a view (Y, X, ..., side, side) of the square at each top left corner."""
    return planes.unfold(-2, side, 1).unfold(-2, side, 1).movedim((-4, -3), (0, 1))


def nearest(
    own: Tensor, others: Tensor, corners: Tensor, search: Search, random: Generator
) -> Matches:
    """Match patches of `own` (channels, Y, X) in `others` (frames, channels, Y, X). Every box lies inside them."""
    size, radius, device = search.patch, search.box // 2, own.device
    patches = _windows(own, size)[*corners.T]
    frame = torch.as_tensor(
        random.integers(min(search.homes, len(others)), size=len(corners)), device=device
    )
    in_place = (_windows(others, size)[*corners.T, frame] - patches).square().sum((1, 2, 3))
    shift, distance = torch.zeros_like(corners), in_place.clone()
    restless = (in_place >= search.stay * patches.sum((1, 2, 3)).relu()).nonzero()[:, 0]
    side = size + 2 * radius
    shape = (next_fast_len(side, real=True),) * 2
    rank = torch.as_tensor(random.integers(search.neighbours, size=len(corners)), device=device)
    # Sums along rows and columns as products with a band of ones, which is quicker than running sums.
    band = torch.ones(side, search.box, device=device).tril().triu(1 - size)
    for chosen in restless.split(
        max(1, VALUES_AT_ONCE[device.type] // (others[..., 0, 0].numel() * side**2))
    ):
        if not len(chosen):
            break
        centre = patches[chosen].mean(
            (2, 3), keepdim=True
        )  # taken off, or float32 could not expand the square
        sought, areas = (
            patches[chosen] - centre,
            _windows(others, side)[*(corners[chosen] - radius).T] - centre[:, None],
        )
        spectrum = torch.fft.rfft2(areas, shape) * torch.fft.rfft2(sought, shape).conj()[:, None]
        cross = torch.fft.irfft2(spectrum.sum(2), shape)[..., : search.box, : search.box]
        costs = (band.T @ areas.square().sum(2) @ band - 2 * cross).flatten(1)
        if search.neighbours == 1:
            cost, best = costs.min(1)
        else:
            ranked = costs.topk(min(search.neighbours, costs.shape[1]), largest=False)
            cost, best = (
                values.gather(1, rank[chosen, None] % values.shape[1])[:, 0] for values in ranked
            )
        frame[chosen], distance[chosen] = (
            best // search.box**2,
            cost + sought.square().sum((1, 2, 3)),
        )
        shift[chosen] = (
            torch.stack([best // search.box % search.box, best % search.box], 1) - radius
        )
    return Matches(frame, shift, distance, in_place)


def craft(
    frames: Tensor, corners: np.ndarray, crop: int, search: Search, random: Generator
) -> tuple[Tensor, Matches]:
    """Targets for the crops of frames[0] at `corners`, made of patches of the other frames on a random grid."""
    size, margin = search.patch, search.patch + search.box // 2
    padded = mirror(frames, margin, margin, margin, margin)
    guide = blur(padded, search.blur)
    offsets, cells = random.integers(size, size=corners.shape), -(-(crop + size - 1) // size)
    grid = np.indices((cells, cells)).reshape(2, -1).T * size
    is_used = (grid < (offsets + crop)[:, None]).all(2)
    places = torch.as_tensor(
        ((corners + margin - offsets)[:, None] + grid)[is_used], device=frames.device
    )
    matches = nearest(guide[0], guide[1:], places, search, random)
    patches = frames.new_empty(len(corners), cells * cells, frames.shape[1], size, size)
    patches[torch.as_tensor(is_used)] = _windows(padded[1:], size)[
        *(places + matches.shift).T, matches.frame
    ]
    mosaics = (
        patches.unflatten(1, (cells, cells)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
    )
    return _windows(mosaics, crop)[*torch.as_tensor(offsets.T), torch.arange(len(corners))], matches


def cut(planes: Tensor, corners: np.ndarray, crop: int) -> Tensor:
    """Crops (count, ..., crop, crop) of planes (..., Y, X)."""
    return _windows(planes, crop)[*torch.as_tensor(corners.T)]
