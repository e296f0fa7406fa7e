"""Drawn shapes, painted labels and the cursor, as pixels of a raw image. Needs no Qt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Shapes
from scipy import ndimage
from skimage.draw import polygon

from photoncraft.checks.traces import Pixels
from photoncraft.gui.state import Provenance

# Each can be told from the others, and read on an image and on both themes.
PALETTE = (
    "#3b8eea",
    "#f28522",
    "#2fb380",
    "#ef4b5f",
    "#a974e8",
    "#d4b106",
    "#1fb8cd",
    "#e86bc0",
)
UNCHOSEN_EDGE = "#777777"  # napari gives this to every new shape
ELLIPSE_POINTS = 64
OPEN_SHAPES = ("line", "path")


@dataclass(frozen=True, eq=False)
class Roi:
    """A region of a frame."""

    name: str
    colour: str
    pixels: Pixels
    drawn_at: int  # the frame in which the sample lay under it


def colour_shapes(layer: Shapes) -> None:
    """Give each shape that has napari's grey outline the colour that is least in use."""
    colours = _edge_colours(layer)
    if UNCHOSEN_EDGE in colours:
        for number, colour in enumerate(colours):
            if colour == UNCHOSEN_EDGE:
                colours[number] = min(PALETTE, key=colours.count)
        layer.edge_color = colours


def _edge_colours(layer: Shapes) -> list[str]:
    return [_hex(colour) for colour in layer.edge_color]


def _hex(colour: np.ndarray) -> str:
    return "#" + bytes(np.round(255 * colour[:3]).astype("u1")).hex()


class RoiFinder:
    """Turns what is drawn over a result into ROIs, whatever the drawing's own scale.

    Whatever lies outside the result is left out.
    """

    def __init__(self, viewer: ViewerModel, provenance: Provenance) -> None:
        self._viewer = viewer
        self._raw = provenance.raw
        self._denoiser = provenance.denoiser
        layout = provenance.denoiser.layout
        self._frame_axes = list(layout.image)
        self._frame_shape = tuple(layout.shape[axis] for axis in layout.image)
        self._is_in_result = np.zeros(self._frame_shape, bool)
        self._is_in_result[provenance.selection.region] = True

    def under_cursor(self) -> list[Roi]:
        """The one pixel, if the cursor is on the image."""
        position = self._in_stack(self._viewer.cursor.position)
        pixel = np.round(position[self._frame_axes]).astype(int)
        if (pixel < 0).any() or (pixel >= self._frame_shape).any():
            return []
        row, column = pixel
        return self._rois(f"y {row}, x {column}", PALETTE[0], (pixel[:1], pixel[1:]), position)

    def of_shapes(self, layer: Shapes) -> list[Roi]:
        """Every closed shape, in the colour of its outline."""
        rois = []
        shapes = zip(layer.data, layer.shape_type, _edge_colours(layer), strict=True)
        for number, (vertices, kind, colour) in enumerate(shapes, 1):
            if kind not in OPEN_SHAPES:
                points = np.array([self._in_stack(layer.data_to_world(at)) for at in vertices])
                outline = _outline(points[:, self._frame_axes], kind)
                pixels = polygon(outline[:, 0], outline[:, 1], self._frame_shape)
                rois += self._rois(f"shape {number}", colour, pixels, points[0])
        return rois

    def of_labels(self, layer: Labels) -> list[Roi]:
        """Every label of the plane in view, in its own colour."""
        data = layer.data[0] if layer.multiscale else layer.data
        sliders = np.round(layer.world_to_data(self._viewer.dims.point)[:-2]).astype(int)
        sliders = sliders.clip(0, np.array(data.shape[:-2], int) - 1)
        corners = [layer.data_to_world((*sliders, *step)) for step in ((0, 0), (1, 0), (0, 1))]
        points = np.array([self._in_stack(corner) for corner in corners])
        origin, *neighbours = points[:, self._frame_axes]
        to_labels = np.linalg.pinv(neighbours - origin)
        plane = ndimage.affine_transform(
            np.asarray(data[tuple(sliders)]).astype(np.int64),
            to_labels.T,
            -origin @ to_labels,
            self._frame_shape,
            order=0,
            mode="grid-constant",
        )
        rois = []
        for value, pixels in ndimage.value_indices(plane, ignore_value=0).items():
            rois += self._rois(f"label {value}", _hex(layer.colormap.map(value)), pixels, points[0])
        return rois

    def _in_stack(self, world: Sequence[float]) -> np.ndarray:
        """A point in the stack's coordinates. The sliders give the axes that it lacks."""
        sliders = self._viewer.dims.point[: self._viewer.dims.ndim - len(world)]
        point = np.zeros(len(self._raw.shape))
        point[self._raw.layer_axes] = self._raw.first.world_to_data((*sliders, *world))
        return point

    def _rois(self, name: str, colour: str, pixels: Pixels, point: np.ndarray) -> list[Roi]:
        """The ROI that was drawn at a point of the stack, or none if it misses the result."""
        rows, columns = pixels
        is_inside = self._is_in_result[rows, columns]
        if not is_inside.any():
            return []
        position = point.round().clip(0, np.subtract(self._raw.shape, 1)).astype(int)
        # Every frame of a stabilised result lies as the first.
        time = 0 if self._denoiser.settings.stabilise else self._denoiser.time_at(position.tolist())
        return [Roi(name, colour, (rows[is_inside], columns[is_inside]), time)]


def _outline(vertices: np.ndarray, kind: str) -> np.ndarray:
    """napari keeps an ellipse as the corners of the rectangle round it."""
    if kind != "ellipse":
        return vertices
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_POINTS)[:, None]
    first_radius = (vertices[1] - vertices[0]) / 2
    second_radius = (vertices[2] - vertices[1]) / 2
    return vertices.mean(0) + np.cos(angles) * first_radius + np.sin(angles) * second_radius
