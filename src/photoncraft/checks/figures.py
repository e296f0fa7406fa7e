"""Pictures for the report and the command line, as PNG bytes."""

from io import BytesIO
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from photoncraft.checks.findings import Example
from photoncraft.checks.residual import removed
from photoncraft.networks.card import RetrainingCard
from photoncraft.noise.model import NoiseModel

BLUE = "#2a7de1"
GREY = "#b4b9c0"
RED = "#d7263d"
AMBER = "#e09f00"
PANEL_WIDTH = 4.6  # inches
PLOT_HEIGHT = 3
IMAGE_HEIGHTS = (1.9, 6.4)  # the least and the most, with a title
DOTS_PER_INCH = 110
CONTRAST_QUANTILES = (0.001, 0.9995)
RESIDUAL_RANGE = 4  # standard deviations


class Margins(NamedTuple):
    """Round each panel, in inches."""

    left: float
    right: float
    bottom: float
    top: float


PLOT_MARGINS = Margins(0.9, 0.15, 0.55, 0.35)
IMAGE_MARGINS = Margins(0.05, 0.15, 0.05, 0.35)


def before_and_after(raw: np.ndarray, denoised: np.ndarray) -> bytes:
    """Two frames (colours, Y, X) at one contrast."""
    figure, panels = _image_panels(raw)
    finite = denoised[np.isfinite(denoised)]
    low, high = np.quantile(finite, CONTRAST_QUANTILES) if finite.size else (0, 1)
    for panel, frame, title in zip(panels, (raw, denoised), ("Raw", "Denoised"), strict=True):
        scaled = np.nan_to_num((frame - low) / (high - low or 1)).clip(0, 1)
        picture = np.moveaxis(scaled, 0, -1) if len(frame) == 3 else scaled[0]
        panel.imshow(picture, cmap="gray", vmin=0, vmax=1)
        panel.set_title(title, y=1)
    return _png(figure)


def removed_and_pooled(example: Example, noise: NoiseModel) -> bytes:
    """Both maps of a frame's first colour plane."""
    figure, (left, right) = _image_panels(example.raw)
    residual = removed(example.raw[0], example.denoised[0], noise)
    shown = left.imshow(residual, cmap="RdBu_r", vmin=-RESIDUAL_RANGE, vmax=RESIDUAL_RANGE)
    figure.colorbar(shown, shrink=0.8)
    left.set_title("Removed (standard deviations)", y=1)
    shown = right.imshow(example.pooled[0], cmap="viridis", vmin=1)
    figure.colorbar(shown, shrink=0.8)
    right.set_title("Frames pooled", y=1)
    return _png(figure)


def noise_fit(noise: NoiseModel) -> bytes:
    """The photon transfer curve: measured points, and the model's line."""
    figure, (panel,) = _panels(1, PLOT_HEIGHT, PLOT_MARGINS)
    levels, variances = np.transpose(sorted(noise.measured))
    panel.plot(levels, variances, "o", color=BLUE, markersize=4, label="measured")
    panel.plot(levels, noise.variance(levels), color=RED, label="fit")
    panel.set(xlabel="Mean (counts)", ylabel="Variance", ylim=(0, None))
    panel.legend(frameon=False)
    return _png(figure)


def retraining(card: RetrainingCard) -> bytes:
    """The histogram of s_{y,r}, and the training curve."""
    figure, (left, right) = _panels(2, PLOT_HEIGHT, PLOT_MARGINS)
    edges = np.array(card["histogram"]["edges"])
    s_min = card["settings"]["s_min"]
    pairs = card["pairs"]
    colours = [BLUE if edge > s_min else GREY for edge in edges[1:]]
    left.bar(edges[:-1], card["histogram"]["counts"], np.diff(edges), align="edge", color=colours)
    left.axvline(pairs["peak"], color=AMBER, label="peak")
    left.axvline(np.clip(s_min, edges[0], edges[-1]), color=RED, label=f"$s_{{min}}$ = {s_min:.3g}")
    title = f"{pairs['kept']:,} of {pairs['total']:,} pairs kept"
    left.set(xlabel="$s_{y,r}$ (noise variances)", ylabel="Pairs", title=title)
    left.legend(frameon=False)
    right.plot(*np.transpose(card["curve"]), "o-", color=BLUE)
    right.set(xlabel="Step", ylabel="Gain (dB)", title="On held-out crops")
    return _png(figure)


def _panels(count: int, height: float, margins: Margins) -> tuple[Figure, list[Axes]]:
    """The margins are fixed, as a layout engine would draw everything twice more."""
    width = PANEL_WIDTH * count
    figure = Figure((width, height))
    grid = {
        "left": margins.left / width,
        "right": 1 - margins.right / width,
        "bottom": margins.bottom / height,
        "top": 1 - margins.top / height,
        "wspace": (margins.left + margins.right) / (PANEL_WIDTH - margins.left - margins.right),
    }
    return figure, list(figure.subplots(1, count, squeeze=False, gridspec_kw=grid)[0])


def _image_panels(frame: np.ndarray) -> tuple[Figure, list[Axes]]:
    rows, columns = frame.shape[-2:]
    height = float(np.clip(PANEL_WIDTH * rows / columns, *IMAGE_HEIGHTS))
    figure, panels = _panels(2, height, IMAGE_MARGINS)
    for panel in panels:
        panel.set_axis_off()
    return figure, panels


def _png(figure: Figure) -> bytes:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=DOTS_PER_INCH)
    return file.getvalue()
