"""Plots and image panes that follow napari's theme."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from napari.utils.theme import get_theme

BLUE, GREY, RED, AMBER, GREEN = "#3b8eea", "#8a9099", "#ef4b5f", "#e3a008", "#2fb380"


def _colours(theme: str) -> tuple[str, str]:
    colours = get_theme(theme)
    return colours.background.as_hex(), colours.text.as_hex()


class Plot(pg.PlotWidget):
    def __init__(self, across: str, up: str, height: int, tooltip: str) -> None:
        super().__init__(enableMenu=False)
        self.titles = {"bottom": across, "left": up}
        self.setFixedHeight(height)
        self.setToolTip(tooltip)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.getPlotItem().setContentsMargins(0, 8, 6, 3)

    def use_theme(self, theme: str) -> None:
        background, ink = _colours(theme)
        self.setBackground(background)
        for side, title in self.titles.items():
            axis = self.getAxis(side)
            axis.setPen(ink)
            axis.setTextPen(ink)
            axis.setLabel(title, color=ink, siPrefixEnableRanges=())

    def wheelEvent(self, event: Any) -> None:
        event.ignore()  # so that the dock scrolls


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
        background, ink = _colours(theme)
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
