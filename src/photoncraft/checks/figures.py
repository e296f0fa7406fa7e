"""Pictures for the report and the command line, as PNG bytes."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from photoncraft.checks.residual import removed
from photoncraft.checks.summary import Example
from photoncraft.noise.model import NoiseModel

BLUE, GREY, RED, AMBER = "#2a7de1", "#b4b9c0", "#d7263d", "#e09f00"


def _png(figure: Figure) -> bytes:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()


def _panels(count: int, height: float, width: float = 4.6) -> tuple[Figure, Any]:
    figure = Figure((width * count, height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _image_panels(plane: np.ndarray) -> tuple[Figure, Any]:
    figure, panels = _panels(
        2, float(np.clip(4.4 * plane.shape[-2] / plane.shape[-1], 1.5, 6)) + 0.4
    )
    for panel in panels:
        panel.set_axis_off()
    return figure, panels


def before_and_after(raw: np.ndarray, denoised: np.ndarray) -> bytes:
    """Frames (colours, Y, X) at one contrast."""
    figure, panels = _image_panels(raw)
    finite = denoised[np.isfinite(denoised)]
    low, high = np.quantile(finite, [0.001, 0.9995]) if finite.size else (0, 1)
    for panel, frame, title in zip(panels, (raw, denoised), ("Raw", "Denoised"), strict=True):
        scaled = np.nan_to_num((frame - low) / (high - low or 1)).clip(0, 1)
        panel.imshow(
            np.moveaxis(scaled, 0, -1) if len(frame) == 3 else scaled[0],
            cmap="gray",
            vmin=0,
            vmax=1,
        )
        panel.set_title(title)
    return _png(figure)


def removed_and_pooled(example: Example, noise: NoiseModel) -> bytes:
    figure, (left, right) = _image_panels(example.raw)
    residual = removed(example.raw[0], example.denoised[0], noise)
    figure.colorbar(left.imshow(residual, cmap="RdBu_r", vmin=-4, vmax=4), shrink=0.8)
    figure.colorbar(right.imshow(example.pooled[0], cmap="viridis", vmin=1), shrink=0.8)
    left.set_title("Removed (standard deviations)")
    right.set_title("Frames pooled")
    return _png(figure)


def noise_fit(noise: NoiseModel) -> bytes:
    figure, (panel,) = _panels(1, 3)
    levels, variances = np.transpose(noise.measured)
    panel.plot(levels, variances, "o", color=BLUE, markersize=4, label="measured")
    panel.plot(np.sort(levels), noise.variance(np.sort(levels)), color=RED, label="fit")
    panel.set(xlabel="Mean (counts)", ylabel="Variance", ylim=(0, None))
    panel.legend(frameon=False)
    return _png(figure)


def retraining(card: dict[str, Any]) -> bytes:
    """The histogram of s_{y,r} and the training curve, from a model's card."""
    figure, (left, right) = _panels(2, 3)
    edges, s_min, pairs = (
        np.array(card["histogram"]["edges"]),
        card["settings"]["s_min"],
        card["pairs"],
    )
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
