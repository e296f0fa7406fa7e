"""Moving a few frames onto one another by whole pixels, so that motion does not pass for noise."""

import math

import numpy as np
import torch
from scipy import fft

from photoncraft.compiled.compiler import Doubles, kernel
from photoncraft.motion.patches import PATCH, aligned
from photoncraft.noise.block_power import BLOCK
from photoncraft.planes import binned, local_mean

SEARCH_SIDE = 128  # pixels: a larger frame is binned
FINEST_DETAIL = 3  # binned pixels: anything finer is mostly noise
SHADING = 15  # binned pixels: anything broader may belong to the optics, and stay in place
PLAIN_MATCH = 0.5  # the most of the difference that a shift may leave
CHANGE = 1.4  # a patch's power over its finest detail's. `aligned` moves none under 1.6


def steady(frames: np.ndarray) -> None:
    """In place, at each site of (frame, site, Y, X), move the other frames onto the second."""
    outer = frames[::2]
    references = frames[1]
    shifts = _whole_frame_shifts(outer, references)
    for frame, site in np.ndindex(shifts.shape[:2]):
        image = outer[frame, site]
        shift = shifts[frame, site]
        if shift.any():
            image[:] = np.roll(image, shift, axis=(0, 1))
        if _shows_change(image, references[site]):
            image[:] = aligned(image, references[site])
        if shift.any():
            has_wrapped = np.ones(image.shape, bool)
            has_wrapped[_overlap(shift)] = False
            image[has_wrapped] = np.nan


@kernel
def _shows_change(frame: Doubles, reference: Doubles) -> bool:
    """Whether any whole patch of the difference holds more than white noise."""
    height, width = frame.shape
    excess = np.empty(width)
    for top in range(0, height - PATCH + 1, PATCH):
        excess.fill(0)
        for y in range(top, top + PATCH - 1):
            for x in range(width - 1):
                here = frame[y, x] - reference[y, x]
                right = frame[y, x + 1] - reference[y, x + 1]
                below = frame[y + 1, x] - reference[y + 1, x]
                diagonal = frame[y + 1, x + 1] - reference[y + 1, x + 1]
                finest = (here - right - below + diagonal) / 2
                excess[x] += here**2 - CHANGE * finest**2
        for left in range(0, width - PATCH + 1, PATCH):
            if excess[left : left + PATCH].sum() > 0:
                return True
    return False


def _whole_frame_shifts(frames: np.ndarray, references: np.ndarray) -> np.ndarray:
    """What brings (frame, site, Y, X) onto each site's reference, in whole pixels, if plain."""
    shifts = np.zeros((*frames.shape[:2], 2), int)
    if min(frames.shape[2:]) < 2 * BLOCK:
        return shifts
    binning = math.ceil(min(frames.shape[2:]) / SEARCH_SIDE)
    details = _detail(np.array([_whole_cells(images, binning) for images in (references, *frames)]))
    fixed = details[0]
    moving = details[1:]
    best = _peak(moving, fixed)
    for frame, site in np.argwhere(best.any(-1)):
        if _is_plain(best[frame, site], moving[frame, site], fixed[site]):
            rough = binning * best[frame, site]
            shifts[frame, site] = _refined(rough, frames[frame, site], references[site], binning)
    return shifts


def _refined(
    rough: np.ndarray, frame: np.ndarray, reference: np.ndarray, binning: int
) -> np.ndarray:
    if binning == 1:
        return rough
    top, left = (np.array(frame.shape) - SEARCH_SIDE) // 2
    middle = np.s_[top : top + SEARCH_SIDE, left : left + SEARCH_SIDE]
    moved = np.roll(frame, rough, axis=(0, 1))
    rest = _peak(*_detail(np.array([moved[middle], reference[middle]])))
    return rough + rest if abs(rest).max() < binning else rough


def _peak(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """The shift (..., 2) at which images (..., Y, X) correlate best."""
    shape = fixed.shape[-2:]
    correlation = fft.irfft2(fft.rfft2(fixed) * fft.rfft2(moving).conj(), shape)
    best = np.unravel_index(correlation.reshape(*moving.shape[:-2], -1).argmax(-1), shape)
    half = np.array(shape) // 2
    return (np.stack(best, -1) + half) % shape - half


def _is_plain(shift: np.ndarray, moving: np.ndarray, fixed: np.ndarray) -> bool:
    """Whether a shift is far better than both staying and chance."""
    overlap = _overlap(shift)
    left_over = (np.roll(moving, shift, axis=(0, 1)) - fixed)[overlap].var()
    staying = (moving - fixed)[overlap].var()
    unrelated = 2 * fixed[overlap].var()
    return bool(left_over < PLAIN_MATCH * min(staying, unrelated))


def _whole_cells(images: np.ndarray, binning: int) -> np.ndarray:
    """The means of the whole cells of (site, Y, X)."""
    height, width = np.array(images.shape[1:]) // binning * binning
    return binned(torch.from_numpy(images[:, :height, :width]), binning).numpy()


def _detail(frames: np.ndarray) -> np.ndarray:
    """Frames (frame, ..., Y, X) without their shading or their finest noise. Gaps are zero.

    They are float32, for speed, and so each site's are in units of its largest value.
    """
    known = np.isfinite(frames)
    if not known.all():
        total = np.sum(frames, (-2, -1), keepdims=True, where=known)
        frames = np.where(known, frames, total / known.sum((-2, -1), keepdims=True).clip(1))
    centred = frames - frames.mean((-2, -1), keepdims=True)
    largest = abs(centred).max((0, -2, -1), keepdims=True)
    scaled = torch.from_numpy(centred / np.where(largest, largest, 1)).float()
    return (local_mean(scaled, FINEST_DETAIL) - local_mean(scaled, SHADING)).numpy()


def _overlap(shift: np.ndarray) -> tuple[slice, ...]:
    """The part of an image, rolled by this shift, that has not wrapped round."""
    return tuple(slice(step, None) if step >= 0 else slice(step) for step in shift)
