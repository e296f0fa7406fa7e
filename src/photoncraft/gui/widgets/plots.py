"""Plots that follow napari's theme."""

import pyqtgraph as pg
from napari.utils.theme import get_theme
from qtpy.QtCore import QSize
from qtpy.QtGui import QWheelEvent

# Each can be read on both the dark and the light theme.
BLUE = "#3b8eea"
GREY = "#8a9099"
RED = "#ef4b5f"
AMBER = "#e3a008"
GREEN = "#2fb380"


def theme_colours(theme: str) -> tuple[str, str]:
    """The colours of a napari theme's background and text."""
    colours = get_theme(theme)
    return colours.background.as_hex(), colours.text.as_hex()


class Plot(pg.PlotWidget):
    """A plot that is at least `height` pixels high, and takes what room its dock has to spare."""

    def __init__(self, x_title: str, y_title: str, height: int, tooltip: str) -> None:
        super().__init__(enableMenu=False)
        self.titles = {"bottom": x_title, "left": y_title}
        self.setMinimumHeight(height)
        self.setToolTip(tooltip)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        for side in self.titles:
            self.getAxis(side).setStyle(maxTickLevel=0)  # minor ticks clutter a small plot
        self.getPlotItem().setContentsMargins(0, 8, 6, 3)

    def use_theme(self, theme: str) -> None:
        """Take a napari theme's colours."""
        background, ink = theme_colours(theme)
        self.setBackground(background)
        for side, title in self.titles.items():
            axis = self.getAxis(side)
            axis.setPen(ink)
            axis.setTextPen(ink)
            axis.setLabel(title, color=ink, siPrefixEnableRanges=())

    def sizeHint(self) -> QSize:
        """pyqtgraph asks for 600 x 480, which would make a dock scroll."""
        return self.minimumSize()

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Leave the wheel to the dock, which scrolls."""
        event.ignore()
