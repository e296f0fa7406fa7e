"""The score s_{y,r} of a training pair, and the rule that cuts the histogram's left tail."""

import numpy as np
from scipy import signal
from torch import Tensor

INDEPENDENT = -1.0  # noise variances: the score of a target whose errors ignore the input's
GRID_POINTS = 400  # at which the scores' density is evaluated
LEAST_PROMINENCE = 0.3  # of a mode, as a fraction of the highest density
BANDWIDTH_FACTOR = 2.5  # times the densest quarter's width, about 1.6 sigma of a Gaussian


def covariance(inputs: Tensor, targets: Tensor) -> Tensor:
    """For each (channels, Y, X) pair, that of the input y with the residual r = target - y."""
    centred = inputs - inputs.mean((2, 3), keepdim=True)
    return (centred * (targets - inputs)).mean((1, 2, 3))


def histogram_peak(scores: np.ndarray) -> float:
    """The mode, by a kernel density estimate. Of several, the one nearest to independence."""
    ranked = np.sort(scores).astype("f8")
    quarter = len(scores) // 4
    # Unlike a standard deviation, the densest quarter's width is not stretched by a long tail.
    densest = (ranked[quarter:] - ranked[:-quarter]).min() if quarter else 0
    if not densest:
        return float(np.median(scores))
    bandwidth = BANDWIDTH_FACTOR * densest * len(scores) ** -0.2
    grid = np.unique(np.quantile(ranked, np.linspace(0, 1, GRID_POINTS)))
    density = np.array([np.exp(-0.5 * ((ranked - at) / bandwidth) ** 2).sum() for at in grid])
    peaks, _ = signal.find_peaks(np.pad(density, 1), prominence=LEAST_PROMINENCE * density.max())
    modes = grid[peaks - 1]
    return float(modes[abs(modes - INDEPENDENT).argmin()])


def automatic_cut(scores: np.ndarray, peak: float) -> float:
    """The lowest s_min at which the mean of what is kept reaches the peak."""
    best_first = np.sort(scores)[::-1]
    running_means = np.cumsum(best_first, dtype="f8") / np.arange(1, len(scores) + 1)
    kept = max(1, int(np.count_nonzero(running_means >= peak)))
    return float(best_first[kept - 1])


def plot_range(scores: np.ndarray, peak: float) -> tuple[float, float]:
    """The part of the axis that shows the peak and the start of the tail."""
    right_half = scores[scores >= peak]
    sigma = np.quantile(right_half, 0.68) - peak if len(right_half) else 0
    sigma = max(float(sigma), 1e-3)
    left = np.clip(np.quantile(scores, 0.03), peak - 25 * sigma, peak - 5 * sigma)
    return float(left), peak + 4 * sigma
