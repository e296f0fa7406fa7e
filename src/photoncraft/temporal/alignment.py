"""Rings along the sample's motion. The frame at their centre is never resampled."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from photoncraft.data.regions import Region
from photoncraft.motion.smoothing import window_means, window_sums
from photoncraft.motion.tracker import BlockMotion
from photoncraft.planes import binned, enlarged, grow_to_multiple
from photoncraft.temporal import blending_cpu
from photoncraft.temporal.buffer import FrameBuffer
from photoncraft.temporal.rings import LEAST_COUNT, RingOffsets, Rings

# Where a scene also changes, aligned and plain rings are judged on binned frames.
BINNING = 4
BRIGHTNESS_WINDOW = 1.5  # sigmas, in binned pixels
EVIDENCE_WINDOW = 3.5
DARK_PHOTONS = 0.03  # so that darkness has some variance
DOUBT = 1.4  # log odds against the aligned ring, whose motion was fitted to this frame's noise too
CONFIDENCE = 0.2  # tempers the odds, or the ring that shares the frame's noise would be chosen

SHARPNESS_WINDOW = 2.5  # sigma, in cells of 2 x 2 pixels
MOST_FROM_NOISE = 2.0  # the power in the finest band, in units of the noise's variance
INTERPOLATION_ERROR = 1.0  # its variance, as a multiple of that power


def aligned_rings(
    buffer: FrameBuffer,
    times: Sequence[int],
    offsets: RingOffsets,
    motions: Mapping[int, BlockMotion],
    region: Region,
) -> Rings | None:
    """As `FrameBuffer.rings`, along the motion round each frame. With no motions, in place."""
    if not motions:
        return buffer.rings(times, offsets, region)
    moved = [_along_motion(buffer, time, offsets, motions[time], region) for time in times]
    if not any(moved):
        return buffer.rings(times, offsets, region)
    if len(moved) == 1:
        return moved[0]
    example = next(filter(None, moved))
    nothing = Rings(torch.zeros_like(example.means), torch.zeros_like(example.means))
    each = [
        rings or buffer.rings([time], offsets, region) or nothing
        for time, rings in zip(times, moved, strict=True)
    ]
    return Rings(
        means=torch.cat([rings.means for rings in each]),
        counts=torch.cat([rings.counts.expand_as(rings.means) for rings in each]),
    )


def _along_motion(
    buffer: FrameBuffer, time: int, offsets: RingOffsets, motion: BlockMotion, region: Region
) -> Rings | None:
    """One frame's rings. None if nothing has moved."""
    if motion.is_still:
        return None
    members = [
        [other for other in ring if other in motion.times] for ring in buffer.members(time, offsets)
    ]
    fields = motion.seen_from(time, [other for ring in members for other in ring])
    if fields is None:
        return None
    means, counts = buffer.moved_means(members, fields, region)
    aligned = Rings(means.transpose(0, 1), counts.expand_as(means).transpose(0, 1))
    frame = buffer.photons([time])[0, :, None, *region]
    aligned = _discounted(frame, aligned)
    if motion.is_steady(time):
        return aligned
    plain = buffer.rings([time], offsets, region)
    assert plain is not None
    return _whichever_fits(frame, aligned, plain)


def _discounted(frame: Tensor, aligned: Rings) -> Rings:
    """Count a ring for less where interpolating it errs by more than its noise.

    That takes detail as fine as a pixel, far above the noise. The gates cannot see the error,
    since they work on binned frames.
    """
    height, width = frame.shape[2:]
    even = grow_to_multiple(frame, 2)
    across = even[..., ::2] - even[..., 1::2]
    finest_power = (across[..., ::2, :] - across[..., 1::2, :]).square() / 4
    variance = window_means(binned(frame, 2), SHARPNESS_WINDOW).relu() + 1
    excess = (window_means(finest_power, SHARPNESS_WINDOW) / variance - MOST_FROM_NOISE).relu()
    if excess.is_cpu and not excess.any():  # a GPU would have to be waited for
        return aligned
    error = enlarged(INTERPOLATION_ERROR * excess, 2)[..., :height, :width]
    discount = (aligned.counts * error).add_(1)
    return aligned._replace(counts=torch.div(aligned.counts, discount, out=discount))


def _whichever_fits(frame: Tensor, aligned: Rings, plain: Rings) -> Rings:
    """Place by place, the ring that is more like the frame (colour, 1, Y, X).

    One motion cannot suit both a moving cell and a still one beside it.
    """
    height, width = frame.shape[2:]
    frame = binned(frame, BINNING)
    variance = (window_means(frame, BRIGHTNESS_WINDOW).relu() + DARK_PHOTONS) / BINNING**2

    def excess_misfit(rings: Rings) -> Tensor:
        """Zero where noise explains the difference, or the ring has no data."""
        means, counts = rings.binned(BINNING)
        expected = variance * (1 + 1 / counts.clamp(min=LEAST_COUNT))
        return ((means - frame).square() / expected - 1) * counts.clamp(max=1)

    log_odds = (excess_misfit(plain) - excess_misfit(aligned)).sum(0, keepdim=True) / 2
    trust = (CONFIDENCE * window_sums(log_odds, EVIDENCE_WINDOW) - DOUBT).sigmoid()
    trust = enlarged(trust, BINNING)[..., :height, :width]
    blended = blending_cpu.blended if frame.is_cpu else plain_blended
    return blended(plain, aligned, trust)


def plain_blended(plain: Rings, aligned: Rings, trust: Tensor) -> Rings:
    """Mix uniform plain rings with aligned ones, by the `trust` (1, 12, Y, X) in the latter."""
    counts = plain.counts.lerp(aligned.counts, trust)
    aligned_part = (trust * aligned.counts).div_(counts.clamp(min=LEAST_COUNT))
    return Rings(plain.means.lerp_(aligned.means, aligned_part), counts)
