"""The score s_{y,r} of a training pair, and the rule that cuts the histogram's left tail."""

import numpy as np
from scipy import signal
from torch import Tensor

INDEPENDENT = -1.0  # the score, in units of the noise variance, of a target whose errors are independent of the input
FEWEST_KEPT = 8


def covariance(inputs: Tensor, targets: Tensor) -> Tensor:
    """For each (channels, Y, X) pair, that of the input y with r = target - y, averaged over channels."""
    centred = inputs - inputs.mean((2, 3), keepdim=True)
    return (centred * (targets - inputs)).mean((1, 2, 3))


def histogram_peak(scores: np.ndarray) -> float:
    """The mode. Of several, the one that independent noise explains best."""
    ranked, quarter = np.sort(scores).astype("f8"), max(1, len(scores) // 4)
    if len(scores) < 4 or not (densest := (ranked[quarter:] - ranked[:-quarter]).min()):
        return float(np.median(scores))
    width = (
        2.5 * densest * len(scores) ** -0.2
    )  # from the densest quarter, so that a long tail does not widen it
    grid = np.unique(np.quantile(ranked, np.linspace(0, 1, 400)))
    density = np.array([np.exp(-0.5 * ((ranked - at) / width) ** 2).sum() for at in grid])
    modes = signal.find_peaks(np.r_[0, density, 0], prominence=0.3 * density.max())[0] - 1
    return float(grid[modes][abs(grid[modes] - INDEPENDENT).argmin()])


def automatic_cut(scores: np.ndarray, peak: float) -> float:
    """The lowest s_min at which the mean of what is kept reaches the peak."""
    best_first = np.sort(scores)[::-1]
    means = np.cumsum(best_first, dtype="f8") / np.arange(1, len(scores) + 1)
    return float(best_first[max(1, int((means >= peak).sum())) - 1])


def plot_range(scores: np.ndarray, peak: float) -> tuple[float, float]:
    """The part of the axis that shows the peak and the start of the tail. The rest piles up in the end bins."""
    right = scores[scores >= peak]
    width = max(float(np.quantile(right, 0.68) - peak) if len(right) else 0, 1e-3)
    return float(
        np.clip(np.quantile(scores, 0.03), peak - 25 * width, peak - 5 * width)
    ), peak + 4 * width
