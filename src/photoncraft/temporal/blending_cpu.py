"""`alignment.plain_blended` on the CPU, in one pass over the rings."""

from functools import partial

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from photoncraft.compiled.compiler import Flat, Floats, kernel
from photoncraft.compiled.threads import in_bands
from photoncraft.temporal.rings import LEAST_COUNT, Rings


@kernel
def _blend(
    means: Floats,
    plain_counts: Flat,
    aligned_means: Floats,
    aligned_counts: Floats,
    trust: Floats,
    counts: Floats,
    start: int,
    stop: int,
) -> None:
    """For planes start..stop of (plane, pixel), turn plain `means` into blended ones."""
    for plane in range(start, stop):
        plain_count = plain_counts[plane]
        ring = plane % len(trust)
        for at in range(means.shape[1]):
            aligned_count = trust[ring, at] * aligned_counts[plane, at]
            count = aligned_count + (float32(1) - trust[ring, at]) * plain_count
            aligned_part = aligned_count / max(count, float32(LEAST_COUNT))
            means[plane, at] += aligned_part * (aligned_means[plane, at] - means[plane, at])
            counts[plane, at] = count


def blended(plain: Rings, aligned: Rings, trust: Tensor) -> Rings:
    """As `plain_blended`, which also reuses the plain means."""
    shape = plain.means.shape
    means, aligned_means, aligned_counts, shares = (
        planes.contiguous().view(-1, shape[2] * shape[3]).numpy()
        for planes in (plain.means, aligned.means, aligned.counts, trust)
    )
    counts = np.empty_like(means)
    plain_counts = plain.counts.flatten().numpy()
    blend = partial(_blend, means, plain_counts, aligned_means, aligned_counts, shares, counts)
    in_bands(blend, len(means), 1)
    return Rings(torch.from_numpy(means).view(shape), torch.from_numpy(counts).view(shape))
