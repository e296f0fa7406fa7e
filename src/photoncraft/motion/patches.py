"""Following motion patch by patch, so that it does not pass for noise in the difference of two frames."""

import numpy as np
from scipy import fft

PATCH, FARTHEST = 32, 12  # pixels


def aligned(frame: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The frame with each patch moved by whole pixels onto the reference, where that helps by more than chance."""
    rows, columns = (length // PATCH for length in frame.shape)
    if not rows or not columns or not np.isfinite(frame + reference).all():
        return frame
    side, shifts, centre = PATCH + 2 * FARTHEST, 2 * FARTHEST + 1, reference.mean()
    padded = np.pad(frame, FARTHEST, "symmetric")
    areas = np.lib.stride_tricks.sliding_window_view(padded, (side, side))[::PATCH, ::PATCH]
    patches = (
        reference[: rows * PATCH, : columns * PATCH]
        .reshape(rows, PATCH, columns, PATCH)
        .swapaxes(1, 2)
    )
    scale = reference.std() or 1
    near, sought = (((x - centre) / scale).astype("f4") for x in (areas, patches))
    box = fft.rfft2(np.ones((PATCH, PATCH), "f4"), (side, side))
    spectrum = (
        fft.rfft2(near**2) * box.conj()
        - 2 * fft.rfft2(near) * fft.rfft2(sought, (side, side)).conj()
    )
    costs = fft.irfft2(spectrum)[..., :shifts, :shifts] + (sought**2).sum((2, 3), keepdims=True)
    # Among sparse photons the emptiest patch is always nearest, so a match must also explain most of the patch.
    bar = np.minimum(0.6 * costs[..., FARTHEST, FARTHEST], 0.7 * sought.var((2, 3)) * PATCH**2)
    out = frame.copy()
    for row, column in np.argwhere(costs.min((2, 3)) < bar):
        dy, dx = divmod(costs[row, column].argmin(), shifts)
        place = np.s_[row * PATCH : (row + 1) * PATCH, column * PATCH : (column + 1) * PATCH]
        out[place] = areas[row, column, dy : dy + PATCH, dx : dx + PATCH]
    return out
