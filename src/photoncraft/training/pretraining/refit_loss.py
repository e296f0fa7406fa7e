"""The refit's loss: the squared error, plus the squared bias of events and objects.

A bias cannot be seen in one noisy example. But two exposures of one scene have independent noise,
so the product of their errors has the squared bias as its mean.

The weights were chosen on the trade between the height that faint events keep and the PSNR of
moving cells, which look much like events.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.networks.estimator import Estimator
from photoncraft.networks.refit import BIN, DARK_LEVEL, smoothed
from photoncraft.planes import binned
from photoncraft.temporal.rings import Rings
from photoncraft.training.pretraining.detector import Exposure
from photoncraft.training.pretraining.losses import PIXELS, error_floor

EVENT_WEIGHT = 600
LASTING_OBJECT_WEIGHT = 0.2  # of objects in a time-lapse
STILL_OBJECT_WEIGHT = 2
OTHER_ERROR_WEIGHT = 1.4  # of the squared error in ordinary crops, relative to that in events
STILL_ERROR_WEIGHT = 0.35  # of the squared error in stills, relative to that in windows
EARLY_FACTOR = 5  # the frame before an onset has only a little bias, so it counts for more
NEAR_RINGS = 4  # a change counts as an event within two frames of it

# Squared sizes, in standard deviations of a bin.
FAINTEST_EVENT = 10  # gets half the weight
CLEAR_EVENT = 25  # above it, the bias counts as a share of the size
FAINTEST_OBJECT = 4


def refit_loss(
    estimator: Estimator,
    noisy: Tensor,
    clean: Tensor,
    counts: Tensor,
    noisy_stills: Tensor,
    clean_stills: Tensor,
    *events: Tensor,
) -> Tensor:
    """The loss of a batch from `time_lapses_with_events`. Only the refit gets a gradient."""
    twice = Exposure(*events)
    scenes = len(twice.noisy) // 2
    windows = Exposure(*map(torch.cat, zip(twice, (noisy, clean, counts), strict=True)))
    rings = Rings(windows.noisy[:, 1:].contiguous(), windows.counts[:, 1:].contiguous())
    window_cost, errors, relative_variance = _errors(estimator, windows.noisy, windows.clean, rings)
    # The frames of the events also serve as stills of small objects.
    still_cost, still_errors, _ = _errors(
        estimator,
        torch.cat([twice.noisy[:, :1], noisy_stills]),
        torch.cat([twice.clean[:, :1], clean_stills]),
        None,
    )

    truth = binned(twice.clean[:scenes], BIN)
    light = truth[:, :1]
    variance = (light + DARK_LEVEL) / BIN**2
    pooled_variance = variance * binned(relative_variance[:scenes], BIN)
    bias = _squared_bias(binned(errors, BIN), scenes)
    edge_bias = binned(_squared_bias(smoothed(binned(errors, 2)), scenes), BIN // 2)
    still_bias = _squared_bias(binned(still_errors, BIN), scenes)
    event_weights = _event_weights(truth, twice.counts[:scenes], variance)
    bias_cost = (
        EVENT_WEIGHT * event_weights * (bias + edge_bias) / (2 * variance)
        + LASTING_OBJECT_WEIGHT * _object_weights(light, pooled_variance) * bias / pooled_variance
        + STILL_OBJECT_WEIGHT * _object_weights(light, variance) * still_bias / variance
    )
    event_cost = window_cost[: 2 * scenes].mean()
    other_cost = window_cost[2 * scenes :].mean() + STILL_ERROR_WEIGHT * still_cost.mean()
    return event_cost + OTHER_ERROR_WEIGHT * other_cost + bias_cost.mean()


def _errors(
    estimator: Estimator, noisy: Tensor, clean: Tensor, rings: Rings | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each crop's squared error relative to that without a refit, its error, and its variance."""
    assert estimator.refit is not None
    frames = noisy[:, :1].contiguous()
    truth = clean[:, :1]
    with torch.no_grad():
        shrunk = estimator.for_inference()(frames, rings, None)
    errors = estimator.refit(frames, *shrunk, rings) - truth
    before = (shrunk.photons - truth).square().mean(PIXELS) + error_floor(truth)
    after = errors.square().mean(PIXELS) + error_floor(truth)
    return after / before, errors, shrunk.relative_variance


def _squared_bias(errors: Tensor, scenes: int) -> Tensor:
    return errors[:scenes] * errors[scenes : 2 * scenes]


def _event_weights(truth: Tensor, counts: Tensor, variance: Tensor) -> Tensor:
    """About 1 in the bins where the truth changes within the near rings."""
    near = slice(1, 1 + NEAR_RINGS)
    changes = (truth[:, near] - truth[:, :1]) * (counts[:, near] > 0)
    # Smoothing halves the noise, so a wide change stands out twice as far.
    sizes = torch.maximum(changes.square(), 4 * smoothed(changes).square()) / variance
    found = sizes.square() / (sizes.square() + FAINTEST_EVENT**2)
    is_before_onset = changes[:, 1:2].abs() > 2 * changes[:, :1].abs()
    emphasis = 1 + (EARLY_FACTOR - 1) * found[:, 1:2] * is_before_onset
    largest_near = F.max_pool2d(sizes.amax(1, keepdim=True), 3, stride=1, padding=1)
    return found.amax(1, keepdim=True) * emphasis / (1 + largest_near / CLEAR_EVENT)


def _object_weights(light: Tensor, variance: Tensor) -> Tensor:
    """About 1 in the bins that stand above their surroundings."""
    sizes = (light - smoothed(smoothed(light))).relu().square() / variance
    return sizes / (sizes + FAINTEST_OBJECT)
