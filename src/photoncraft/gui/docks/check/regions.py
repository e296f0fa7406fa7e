"""Drawn shapes and painted labels, as pixels of a raw layer."""

from typing import Any

import numpy as np
from napari.layers import Labels, Shapes
from scipy import ndimage
from skimage.draw import polygon

from photoncraft.checks.traces import Pixels, labelled_regions
from photoncraft.gui.state import Provenance


def drawn_regions(viewer: Any, layer: Shapes | Labels, provenance: Provenance) -> dict[str, Pixels]:
    """In the raw layer's pixels, whatever the drawing's own scale. Of labels, those in the plane in view."""
    raw, image = provenance.raw.first, list(provenance.denoiser.layout.image)
    shape = np.take(provenance.denoiser.layout.shape, image)

    image = [provenance.raw.layer_axes.index(axis) for axis in image]

    def in_raw(point: np.ndarray) -> np.ndarray:
        world = layer.data_to_world(point)
        return raw.world_to_data((*viewer.dims.point[: viewer.dims.ndim - len(world)], *world))[
            image
        ]

    lead = np.round(layer.world_to_data(viewer.dims.point))[:-2].astype(int)
    corner, down, across = (in_raw(np.r_[lead, unit]) for unit in ((0, 0), (1, 0), (0, 1)))
    to_raw = np.array([down - corner, across - corner])
    if isinstance(layer, Shapes):
        outlines = (
            _outline(points[:, -2:], kind) @ to_raw + corner
            for points, kind in zip(layer.data, layer.shape_type, strict=True)
        )
        found = {
            f"shape {number}": polygon(outline[:, 0], outline[:, 1], tuple(shape))
            for number, outline in enumerate(outlines, 1)
        }
        return {name: pixels for name, pixels in found.items() if len(pixels[0])}
    data = layer.data[0] if layer.multiscale else layer.data
    plane, to_labels = (
        np.asarray(data[tuple(lead.clip(0, np.array(data.shape[:-2], int) - 1))]),
        np.linalg.inv(to_raw),
    )
    resampled = ndimage.affine_transform(
        plane, to_labels.T, -corner @ to_labels, tuple(shape), order=0, mode="grid-constant"
    )
    return labelled_regions(resampled, tuple(shape))


def _outline(points: np.ndarray, kind: str) -> np.ndarray:
    if kind != "ellipse":
        return points
    angles = np.linspace(0, 2 * np.pi, 64)[:, None]
    return (
        points.mean(0)
        + (np.cos(angles) * (points[1] - points[0]) + np.sin(angles) * (points[2] - points[1])) / 2
    )
