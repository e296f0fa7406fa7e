"""Rows of small images that follow napari's theme."""

from typing import Any

import numpy as np
import pyqtgraph as pg

from photoncraft.gui.widgets.plots import theme_colours


class Panes(pg.GraphicsLayoutWidget):
    """Rows of small images under one row of headings."""

    def __init__(self, headings: tuple[str, ...], rows: int, side: int, tooltip: str) -> None:
        super().__init__()
        self.ci.setContentsMargins(0, 0, 0, 0)
        self.ci.setSpacing(2)
        self.labels = [
            self.ci.addLabel(heading, 0, at, size="9pt") for at, heading in enumerate(headings)
        ]
        self.images: list[list[pg.ImageItem]] = [[] for _ in range(rows)]
        for number, images in enumerate(self.images):
            for at in range(len(headings)):
                view = self.ci.addViewBox(
                    number + 1,
                    at,
                    lockAspect=True,
                    invertY=True,
                    enableMouse=False,
                    enableMenu=False,
                    defaultPadding=0,
                )
                view.addItem(image := pg.ImageItem(axisOrder="row-major"))
                images.append(image)
                self.ci.layout.setColumnPreferredWidth(at, side)
        self.setFixedHeight(rows * side + 24)
        self.setToolTip(tooltip)

    def use_theme(self, theme: str) -> None:
        background, ink = theme_colours(theme)
        self.setBackground(background)
        for label in self.labels:
            label.setText(label.text, color=ink)

    def show_row(
        self, number: int, frames: list[np.ndarray], levels: list[tuple[float, float]]
    ) -> None:
        """Frames are (colours, Y, X). With none, the row is emptied."""
        for image in self.images[number][len(frames) :]:
            image.clear()
        for image, frame, (low, high) in zip(self.images[number], frames, levels, strict=False):
            image.setImage(
                np.moveaxis(frame, 0, -1) if len(frame) == 3 else frame[0],
                levels=(low, max(high, low + 1e-6)),
            )

    def wheelEvent(self, event: Any) -> None:
        event.ignore()
