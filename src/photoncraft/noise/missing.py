"""Pixels that are not measurements: NaN, and the zeros that registration or masking leaves.

A zero is also what a photon counter reports in the dark. The two are told apart by their
surroundings: darkness fades into light through scattered photons, and a fill ends at once.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from photoncraft.compiled.compiler import Mask, kernel
from photoncraft.noise.nearest import nearest_measured

SMALLEST_SIDE = 8  # pixels. A narrower plane has too little round a zero to judge it by
SMALLEST_REGION = 16  # pixels, of a filled region
MOST_SCATTERED = 0.05  # the fraction of a plane that may be single pixels set to zero
BY_CHANCE = 1e-12  # an empty line that darkness would leave less often than this is a fill
UNREACHABLE = 5  # standard deviations. Poisson counts this far over zero never give one
SAMPLED_ZEROS = 32
SAMPLED_ROWS = 64  # of the quick look that spares most planes the search for regions
MOSTLY_SHARP = 0.8  # of the ends of runs of zeros


def missing_pixels(plane: np.ndarray) -> np.ndarray | None:
    """A mask of the pixels of a (Y, X) plane that hold no measurement, or None if all do."""
    mask = _zero_fill(plane)
    if plane.dtype.kind != "f":
        return mask
    not_finite = ~np.isfinite(plane)
    if not not_finite.any():
        return mask
    return not_finite if mask is None else mask | not_finite


def fill(plane: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Mirror measured pixels into the gaps, which so get the brightness and noise round them."""
    gaps, nearest = nearest_measured(missing)
    last = np.array(plane.shape)[:, None] - 1
    mirrored = np.clip(2 * nearest - gaps, 0, last)
    source = np.where(missing[tuple(mirrored)], nearest, mirrored)
    filled = plane.copy()
    filled[tuple(gaps)] = plane[tuple(source)]
    return filled


def solid_parts(mask: np.ndarray) -> np.ndarray:
    """What is left of a mask without its specks and thin lines: an opening by 3 x 3."""
    cores = ~_grown(_grown(~mask).T).T
    return _grown(_grown(cores).T).T


def _grown(mask: np.ndarray) -> np.ndarray:
    """By one row up and down. On a mask, shifts are far quicker than SciPy's filters."""
    grown = mask.copy("K")
    grown[1:] |= mask[:-1]
    grown[:-1] |= mask[1:]
    return grown


def _zero_fill(plane: np.ndarray) -> np.ndarray | None:
    is_zero = np.equal(plane, 0, order="C")
    zeros = np.count_nonzero(is_zero)
    if min(plane.shape) < SMALLEST_SIDE or not zeros:
        return None
    if zeros < MOST_SCATTERED * plane.size and _has_offset(plane, is_zero):
        return is_zero
    ends_sharply = _runs_end_sharply(is_zero)
    if not ends_sharply and not _has_empty_edge(is_zero):
        return None
    filled = _straight_borders(is_zero)
    if ends_sharply:
        filled |= _sharp_edged_regions(is_zero)
    return filled if filled.any() else None


def _has_offset(plane: np.ndarray, is_zero: np.ndarray) -> bool:
    """Whether the zeros lie under a camera's offset, where no noise reaches.

    Values then crowd just over the lowest, which whole photons cannot do. Flat-fielded photons
    can, so the zeros must also be far under the pixels round them.
    """
    lowest = float(np.fmin.reduce(plane[~is_zero]))
    just_over = (plane > lowest) & (plane < np.float64(1.25 * lowest))
    if not lowest > 0 or np.count_nonzero(just_over) <= 0.01 * plane.size:
        return False
    places = np.flatnonzero(is_zero)
    rows, columns = np.unravel_index(places[:: len(places) // SAMPLED_ZEROS + 1], plane.shape)
    windows = sliding_window_view(plane, (7, 7))
    patches = windows[
        np.clip(rows - 3, 0, windows.shape[0] - 1), np.clip(columns - 3, 0, windows.shape[1] - 1)
    ].astype("f8")
    left = patches[..., :-1]
    right = patches[..., 1:]
    is_pair = (left > 0) & (right > 0) & np.isfinite(left + right)
    if not is_pair.any():
        return True
    # Two Gaussian values have a median difference of 0.95 standard deviations.
    relative_noise = np.median(2 * abs(left - right)[is_pair] / (left + right)[is_pair]) / 0.95
    return bool(relative_noise < 1 / UNREACHABLE)


def _straight_borders(is_zero: np.ndarray) -> np.ndarray:
    """Empty lines along the edges, as a shift leaves, where the next line is far from empty."""
    border = np.zeros_like(is_zero)
    for lines, border_lines in zip(_from_each_edge(is_zero), _from_each_edge(border), strict=True):
        if not lines[0].all():
            continue
        depth = int(lines.all(1).argmin())
        chance_of_empty_line = lines[depth].mean() ** len(lines[0])
        if chance_of_empty_line < BY_CHANCE:
            border_lines[:depth] = True
    return border


def _from_each_edge(plane: np.ndarray) -> tuple[np.ndarray, ...]:
    return plane, plane[::-1], plane.T, plane.T[::-1]


@kernel
def _has_empty_edge(is_zero: Mask) -> bool:
    has_empty_row = is_zero[0].all() or is_zero[-1].all()
    return bool(has_empty_row or is_zero[:, 0].all() or is_zero[:, -1].all())


@kernel
def _runs_end_sharply(is_zero: Mask) -> bool:
    """Whether, to the left or to the right, runs of zeros mostly end in unbroken light."""
    height, width = is_zero.shape
    right_ends = sharp_right_ends = left_ends = sharp_left_ends = 0
    for y in range(0, height, height // SAMPLED_ROWS + 1):
        row = is_zero[y]
        for x in range(width - 4):
            is_lit = not row[x + 2]
            zeros_before = row[x] + row[x + 1]
            zeros_after = row[x + 3] + row[x + 4]
            right_ends += is_lit & (zeros_before == 2)
            sharp_right_ends += is_lit & (zeros_before == 2) & (zeros_after == 0)
            left_ends += is_lit & (zeros_after == 2)
            sharp_left_ends += is_lit & (zeros_after == 2) & (zeros_before == 0)
    is_sharp_on_right = sharp_right_ends > MOSTLY_SHARP * right_ends
    return is_sharp_on_right or sharp_left_ends > MOSTLY_SHARP * left_ends


def _sharp_edged_regions(is_zero: np.ndarray) -> np.ndarray:
    """A fill of any shape, as rotation, warping or masking leaves."""
    labels, _ = ndimage.label(is_zero)
    labels = labels[is_zero]
    regions = np.zeros_like(is_zero)
    regions[is_zero] = np.bincount(labels)[labels] >= SMALLEST_REGION
    rim = (_grown(regions) | _grown(regions.T).T) & ~regions
    is_sharp = np.count_nonzero(solid_parts(~is_zero) & rim) > 0.9 * np.count_nonzero(rim)
    return regions if is_sharp else np.zeros_like(is_zero)
