"""Each frame's template: a weighted mean of the other frames of its scene."""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.motion.smoothing import FAINTEST_WEIGHT

MEMORIES = (1, 3, 10, 40)  # frames over which a template's weights fall by e
DAMPING = 0.08  # limits how far differences between neighbours are extrapolated


class Templates(NamedTuple):
    """Matrices (frame, frame) on the CPU."""

    weights: Tensor  # the diagonal is zero, or noise would be aligned
    # From how far frames lie from their templates, to how far they lie from the mean of their
    # scene. A template moves too, and solving for that makes slow drift converge at once.
    untangling: Tensor
    # Times the frames' likeness, this sums to the squared distance of frames and templates, less
    # the frames' own power.
    error: Tensor


def best_templates(likeness: Tensor, scenes: Tensor) -> Templates:
    """Those of the memory that predicts frames best. `scenes` tells each frame's scene."""
    choices = _for_each_memory(tuple(scenes.tolist()))
    return min(choices, key=lambda templates: float((templates.error * likeness).sum()))


def lags(count: int) -> Tensor:
    """(frame, frame): how much later the first is."""
    return torch.arange(count)[:, None] - torch.arange(count)


@lru_cache(4)  # most blocks have the same length, and no cut
def _for_each_memory(scenes: tuple[int, ...]) -> list[Templates]:
    together = torch.tensor(scenes)[:, None] == torch.tensor(scenes)
    apart = lags(len(scenes)).abs()
    identity = torch.eye(len(scenes))
    centring = identity - together / together.sum(1, keepdim=True)
    choices = []
    for memory in MEMORIES:
        falling = torch.exp(-apart / memory)
        is_allowed = together & (apart > 0) & (falling > FAINTEST_WEIGHT)
        weights = F.normalize(falling.where(is_allowed, 0), p=1, dim=1)
        inverse = torch.linalg.inv(identity - weights / (1 + DAMPING))
        error = weights.T.double() @ (weights - 2 * identity).double()
        choices.append(Templates(weights, centring @ inverse @ centring, error))
    return choices
