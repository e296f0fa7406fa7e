"""The refit's loss: the squared error, plus the squared bias of events and objects.

A bias cannot be seen in one noisy example. But two exposures of one scene have independent noise,
so the product of their errors has the squared bias as its mean.

The weights were chosen on the trade between the height that faint events keep and the PSNR of
quiet and of moving cells.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.networks.estimator import Estimator
from photoncraft.networks.refit import returned_light
from photoncraft.networks.refit_evidence import BIN, DARK_LEVEL, gather_evidence, smoothed
from photoncraft.planes import binned, enlarged
from photoncraft.temporal.rings import Rings
from photoncraft.training.pretraining.detector import Exposure
from photoncraft.training.pretraining.losses import PIXELS, error_floor

# Of the squared error, relative to that in scenes with events.
OBJECT_ERROR_WEIGHT = 0.15
OTHER_WINDOW_WEIGHT = 1.6
OTHER_STILL_WEIGHT = 0.9

# Of the squared bias.
EVENT_WEIGHT = 5
LASTING_OBJECT_WEIGHT = 18
STILL_OBJECT_WEIGHT = 18

# What some events count for, relative to others. They are rare, or their bias is small.
RING_FACTORS = (0.8, 1, 0.6, 0.5, 0.5, 0.5, *[0.15] * 6)  # by the ring in which the light differs
EARLY_FACTOR = 60  # the frame before an onset
SPIKE_FACTOR = 8  # one frame that differs from both sides
LASTING_FACTOR = 200  # a step that stays, and so is easy to be sure of
SHARP_FACTOR = 3  # an outline that is sharp to the pixel
CORRELATED_FACTOR = 9  # and that under correlated noise, where it is cheap to keep
SHARPNESS = (0.05, 0.15)  # the share of an event that smoothing removes: from soft to sharp
CORRELATED_GRAIN = 0.35  # of the variance: the most that such noise has at the finest scale

# Squared sizes, in standard deviations.
FAINTEST_EVENT = 20  # gets half the weight
CLEAR_EVENT = 8  # above it, the weight grows with the size
LARGEST_EVENT = 400
FAINTEST_OBJECT = 4
CLEAR_OBJECT = 25  # above it, the bias counts as a share of the size

LONG_AFTER = 9  # the ring of 9 to 16 frames after
EVENT_SMOOTHINGS = 4  # of bins: the window under which an event is sized
EVENT_AREA = 212  # pixels under that window, with its peak at 1
FREE_LOGIT = 3  # beyond it a gate is drawn back, or it would shut for good early in training
LOGIT_WEIGHT = 1e-3
TINY = 1e-3


class _Trial(NamedTuple):
    """The refit on some crops. All but the last are (crop, 1, Y, X)."""

    errors: Tensor
    residuals: Tensor  # before the refit
    relative_variance: Tensor
    costs: Tensor  # (crop,): the squared error, relative to that without a refit

    def part(self, crops: slice) -> "_Trial":
        """Some of the crops."""
        return _Trial(*(values[crops] for values in self))


def refit_loss(estimator: Estimator, *batch: Tensor) -> Tensor:
    """The loss of a batch from `time_lapses_with_events`. Only the refit gets a gradient."""
    others = Exposure(*batch[:3])
    noisy_stills, clean_stills = batch[3:5]
    events = Exposure(*batch[5:8])
    objects = Exposure(*batch[8:])

    windows = Exposure(*map(torch.cat, zip(events, objects, others, strict=True)))
    rings = Rings(windows.noisy[:, 1:].contiguous(), windows.counts[:, 1:].contiguous())
    in_windows = _try(estimator, windows.noisy, windows.clean, rings)
    # The objects' frames also serve as stills.
    in_stills = _try(
        estimator,
        torch.cat([objects.noisy[:, :1], noisy_stills]),
        torch.cat([objects.clean[:, :1], clean_stills]),
        None,
    )

    object_light = objects.clean[:, :1]
    first_object = len(events.clean)
    first_other = first_object + len(object_light)
    of_events = in_windows.part(slice(first_object))
    of_lasting_objects = in_windows.part(slice(first_object, first_other))
    of_still_objects = in_stills.part(slice(len(object_light)))
    error = (
        of_events.costs.mean()
        + OBJECT_ERROR_WEIGHT * torch.cat([of_lasting_objects.costs, of_still_objects.costs]).mean()
        + OTHER_WINDOW_WEIGHT * in_windows.costs[first_other:].mean()
        + OTHER_STILL_WEIGHT * in_stills.costs[len(object_light) :].mean()
    )
    bias = (
        EVENT_WEIGHT * _event_bias(of_events, events)
        + LASTING_OBJECT_WEIGHT * _object_bias(of_lasting_objects, object_light)
        + STILL_OBJECT_WEIGHT * _object_bias(of_still_objects, object_light)
    )
    return error + bias


def _try(estimator: Estimator, noisy: Tensor, clean: Tensor, rings: Rings | None) -> _Trial:
    assert estimator.refit is not None
    frames = noisy[:, :1].contiguous()
    truth = clean[:, :1]
    with torch.no_grad():
        shrunk = estimator.for_inference()(frames, rings, None)
    evidence = gather_evidence(frames, *shrunk, rings)
    logits = estimator.refit.judge(evidence.features)
    errors = shrunk.photons + returned_light(evidence, logits) - truth
    before = (shrunk.photons - truth).square().mean(PIXELS) + error_floor(truth)
    after = errors.square().mean(PIXELS) + error_floor(truth)
    saturation = (logits.abs() - FREE_LOGIT).relu().square().mean(PIXELS)
    costs = after / before + LOGIT_WEIGHT * saturation
    return _Trial(errors, evidence.residual, shrunk.relative_variance, costs)


def _event_bias(trial: _Trial, events: Exposure) -> Tensor:
    """The squared share of each ring's true difference that has leaked into the frame."""
    clean, counts = (values.chunk(2)[0] for values in (events.clean, events.counts))
    variance = clean[:, :1] + DARK_LEVEL
    changes = (clean[:, 1:] - clean[:, :1]) * (counts[:, 1:] > 0)
    sizes = _event_sums(changes.square() / variance) + TINY
    first, second = (
        _event_sums(errors * changes / variance) / sizes for errors in trial.errors.chunk(2)
    )
    found = sizes.square() / (sizes.square() + FAINTEST_EVENT**2)
    weights = found * (1 + sizes.clamp(max=LARGEST_EVENT) / CLEAR_EVENT)
    emphasis = _emphasis(changes, sizes, counts[:, 1:], variance, trial.residuals.chunk(2)[0])
    return (weights * emphasis * first * second).sum(1).mean()


def _emphasis(
    changes: Tensor, sizes: Tensor, counts: Tensor, variance: Tensor, residuals: Tensor
) -> Tensor:
    """How much each ring's leak counts, by the kind of event."""
    before, after = sizes[:, :2].split(1, 1)
    is_early = after / (after + 4 * before)
    long_after = sizes[:, LONG_AFTER, None]
    is_lasting = sizes / (sizes + 200 * long_after) * (counts[:, LONG_AFTER, None] > 0)
    both_sides = _event_sums(changes[:, :1] * changes[:, 1:2] / variance)
    is_spike = (both_sides.relu() / torch.maximum(before, after)) ** 3
    sharpness = _event_sums((changes - smoothed(changes)) * changes / variance) / sizes
    soft, sharp = SHARPNESS
    is_sharp = ((sharpness - soft) / (sharp - soft)).clamp(0, 1)
    grain = (residuals - enlarged(binned(residuals, 2), 2)).square().mean(PIXELS, keepdim=True)
    is_correlated = grain < CORRELATED_GRAIN * variance.mean(PIXELS, keepdim=True)
    outline = SHARP_FACTOR * is_sharp * (1 + (CORRELATED_FACTOR - 1) * is_correlated)
    shape = 1 + outline + LASTING_FACTOR * is_lasting

    factors = [torch.full_like(before, factor) for factor in RING_FACTORS]
    factors[1] = factors[1] * (1 + (EARLY_FACTOR - 1) * is_early)
    for ring in range(0, len(factors), 2):  # those before the frame, which an onset differs from
        factors[ring] = factors[ring] * shape[:, ring, None]
    return torch.cat(factors, 1) * (1 + SPIKE_FACTOR * is_spike)


def _event_sums(planes: Tensor) -> Tensor:
    """Sums of pixels under the window of an event, round each bin."""
    means = binned(planes, BIN)
    for _ in range(EVENT_SMOOTHINGS):
        means = smoothed(means)
    return EVENT_AREA * means


def _object_bias(trial: _Trial, clean: Tensor) -> Tensor:
    """The squared bias, in standard deviations, in and round bins that stand out."""
    light = binned(clean.chunk(2)[0], BIN)
    relative_variance = binned(trial.relative_variance.chunk(2)[0], BIN)
    variance = (light + DARK_LEVEL) / BIN**2 * relative_variance
    sizes = (light - smoothed(smoothed(light))).relu().square() / variance
    sizes = torch.maximum(sizes, F.max_pool2d(sizes, 3, stride=1, padding=1) / 2)
    weights = sizes / (sizes + FAINTEST_OBJECT) / (1 + sizes / CLEAR_OBJECT)
    first, second = binned(trial.errors, BIN).chunk(2)
    return (weights * first * second / variance).mean()
