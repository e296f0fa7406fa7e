"""Following motion patch by patch, so that it does not pass for noise between two frames."""

import numpy as np
import torch

from photoncraft.motion.matching import Search, nearest, patches_at
from photoncraft.planes import mirror

PATCH = 32  # pixels a side
FARTHEST = 12  # pixels that a patch may move
# A match must leave under this part of the distance in place. Among sparse photons the emptiest
# patch is always nearest, so it must also leave under this part of the patch's own variance.
MOST_OF_DISTANCE = 0.6
MOST_OF_VARIANCE = 0.7


def aligned(frame: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Move each patch by whole pixels onto the reference, where that helps beyond chance."""
    rows, columns = (length // PATCH for length in frame.shape)
    if not rows or not columns or not np.isfinite(frame + reference).all():
        return frame
    padded = mirror(torch.from_numpy(np.stack([reference, frame])), *[FARTHEST] * 4)
    scaled = ((padded - reference.mean()) / (reference.std() or 1)).float()[:, None]
    corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)) * PATCH + FARTHEST
    search = Search(PATCH, box=2 * FARTHEST + 1)
    matches = nearest(scaled[0], scaled[1:], corners, search, np.random.default_rng(0))
    power = patches_at(scaled[0], corners, PATCH).var((1, 2, 3), correction=0) * PATCH**2
    limit = torch.minimum(MOST_OF_DISTANCE * matches.distance_in_place, MOST_OF_VARIANCE * power)
    shifts = matches.shift * (matches.distance < limit)[:, None]
    moved = patches_at(padded[1], corners + shifts, PATCH).view(rows, columns, PATCH, PATCH)
    result = frame.copy()
    result[: rows * PATCH, : columns * PATCH] = moved.transpose(1, 2).reshape(rows * PATCH, -1)
    return result
