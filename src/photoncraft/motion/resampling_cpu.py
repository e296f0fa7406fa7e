"""`resampling.plain_moved_means` on the CPU."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from photoncraft.compiled.simd import LANES
from photoncraft.compiled.threads import in_bands
from photoncraft.data.regions import Region
from photoncraft.motion import shifting_cpu, warping_cpu
from photoncraft.motion.cubic_cpu import Task
from photoncraft.motion.fields import is_rigid

BAND_ROWS = 16


def moved_means(
    frames: Tensor, groups: Sequence[Sequence[int]], fields: Tensor, region: Region, spacing: int
) -> tuple[Tensor, Tensor]:
    """As `plain_moved_means`. Each core takes a band of rows."""
    rows, columns = region
    task = Task(
        frames=frames.contiguous().flatten().numpy(),
        colours=frames.shape[1],
        height=frames.shape[2],
        width=frames.shape[3],
        members=np.array([member for group in groups for member in group], np.int64),
        ends=np.cumsum([0, *map(len, groups)]),
        fields=fields.contiguous().numpy(),
        spacing=spacing,
        top=rows.start,
        left=columns.start,
        length=columns.stop - columns.start,
    )
    shape = (rows.stop - rows.start, columns.stop - columns.start)
    means = np.empty((len(groups), frames.shape[1], *shape), float32)
    counts = np.empty((len(groups), 1, *shape), float32)
    kernels = shifting_cpu if is_rigid(fields) and task.width >= LANES else warping_cpu
    in_bands(partial(kernels.average_rows, task, means, counts), shape[0], BAND_ROWS)
    return torch.from_numpy(means), torch.from_numpy(counts)
