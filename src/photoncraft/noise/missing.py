"""Pixels that are not measurements: NaN, and the zeros that registration leaves round a frame."""

import numpy as np
from scipy import ndimage

SMALLEST_BORDER = 16  # pixels


def missing_pixels(plane: np.ndarray) -> np.ndarray | None:
    """A mask, or None where there are none."""
    mask = _zero_border(plane)
    if plane.dtype.kind == "f" and not (finite := np.isfinite(plane)).all():
        mask = ~finite if mask is None else mask | ~finite
    return mask


def _zero_border(plane: np.ndarray) -> np.ndarray | None:
    """Darkness fades into light through scattered photons. A fill ends at once."""
    if min(plane.shape) < 8 or not (zero := plane == 0).any():
        return None
    if (
        zero.mean() < 0.05
        and (lowest := float(np.fmin.reduce(plane[~zero]))) > 0
        and ((plane > lowest) & (plane < 1.25 * lowest)).mean() > 0.01
    ):
        return zero  # far under a camera's offset
    border = np.zeros_like(zero)
    for turns in range(4):
        lines = np.rot90(zero, turns)
        if lines[0].all():
            depth = int(lines.all(1).argmin())
            if lines[depth].mean() ** len(lines[0]) < 1e-12:
                np.rot90(border, turns)[:depth] = True
    sampled = zero[:: len(zero) // 64 + 1]
    for lines in (sampled, sampled[:, ::-1]):
        starts = lines[:, :-4] & lines[:, 1:-3] & ~lines[:, 2:-2]
        if (starts & ~lines[:, 3:-1] & ~lines[:, 4:]).sum() > 0.8 * starts.sum():
            border |= _sharp_edged_regions(zero)
            break
    return border if border.any() else None


def _sharp_edged_regions(zero: np.ndarray) -> np.ndarray:
    """A border of any shape, as rotation, warping or masking leaves."""
    labels, _ = ndimage.label(zero)
    region = (np.bincount(labels.ravel()) >= SMALLEST_BORDER)[labels] & zero
    rim = ndimage.binary_dilation(region) & ~region
    solid = ndimage.maximum_filter(ndimage.minimum_filter(~zero, 3), 3)
    return region if solid[rim].sum() > 0.9 * rim.sum() else np.zeros_like(zero)


def fill(plane: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Mirror measured pixels into the gaps, which then have the brightness and the noise of their surroundings."""
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)[
        :, missing
    ]
    places = np.array(np.nonzero(missing))
    opposite = np.clip(2 * nearest - places, 0, np.array(plane.shape)[:, None] - 1)
    filled = plane.copy()
    filled[missing] = plane[tuple(np.where(missing[tuple(opposite)], nearest, opposite))]
    return filled
