"""The histogram of s_{y,r}, with a line to drag."""

import numpy as np
import pyqtgraph as pg
from pyqtgraph.GraphicsScene.mouseEvents import MouseClickEvent
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QLabel

from photoncraft.gui.widgets.plots import AMBER, BLUE, GREEN, GREY, RED, Plot

BINS = 70
LEAST_HEIGHT = 120  # pixels
MARGIN = 0.03  # of the span, on each side
HEADROOM = 1.08  # over the highest bar
NO_SPAN = (-2.0, 0.0)  # round the score of a good pair


def legend() -> QLabel:
    """The lines' names. They stand outside the plot, where no line can run through them."""
    entries = [(RED, "┃ s_min"), (AMBER, "┃ peak"), (GREEN, "┇ mean kept"), (GREY, "┇ mean of all")]
    words = [f'<span style="color: {colour}">{name}</span>' for colour, name in entries]
    label = QLabel("&emsp;".join(words))
    label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return label


class Histogram(Plot):
    """The bars of the pairs that are kept are blue."""

    dragged = Signal(float)
    bin_clicked = Signal(float, float)

    def __init__(self) -> None:
        tooltip = (
            "Pairs to the left match badly. Drag the red line to drop them, "
            "or click a bar to see its pairs."
        )
        super().__init__("Score s<sub>y,r</sub> (noise variances)", "Pairs", LEAST_HEIGHT, tooltip)
        self._dropped_bars = self._add_bars(GREY)
        self._kept_bars = self._add_bars(BLUE)
        self.peak = self._add_line(AMBER, Qt.PenStyle.SolidLine)
        self.kept_mean = self._add_line(GREEN, Qt.PenStyle.DashLine)
        self.mean = self._add_line(GREY, Qt.PenStyle.DashLine)
        self.line = self._add_line(RED, Qt.PenStyle.SolidLine)
        self.line.setMovable(True)
        self.line.setPen(RED, width=3)
        self.line.setHoverPen(RED, width=5)
        self.line.setCursor(Qt.CursorShape.SizeHorCursor)
        self.line.sigDragged.connect(lambda line: self.dragged.emit(line.value()))
        self.scene().sigMouseClicked.connect(self._clicked)
        self.show_scores(np.zeros(0), NO_SPAN)

    def _add_bars(self, colour: str) -> pg.PlotCurveItem:
        bars = pg.PlotCurveItem([0, 1], [0], pen=None, brush=colour, fillLevel=0, stepMode="center")
        self.addItem(bars, ignoreBounds=True)
        return bars

    def _add_line(self, colour: str, style: Qt.PenStyle) -> pg.InfiniteLine:
        line = pg.InfiniteLine(pen=pg.mkPen(colour, width=2, style=style))
        self.addItem(line, ignoreBounds=True)
        return line

    def show_scores(self, scores: np.ndarray, span: tuple[float, float]) -> None:
        """Show scores with no cut. Those outside the span pile up in the end bins."""
        self.span = span
        self.counts, self.edges = np.histogram(scores.clip(*span), BINS, span)
        for bars in (self._dropped_bars, self._kept_bars):
            bars.setData(self.edges, self.counts)
        self.setXRange(*span, padding=MARGIN)
        self.setYRange(0, HEADROOM * max(self.counts.max(), 1), padding=0)
        self.line.setBounds(span)
        for line in (self.peak, self.mean, self.kept_mean, self.line):
            line.hide()

    def show_cut(self, s_min: float, peak: float, mean: float, kept_mean: float) -> None:
        """Place the lines. One beyond the span stands at its end, and one at NaN is hidden."""
        centres = (self.edges[:-1] + self.edges[1:]) / 2
        self._kept_bars.setData(self.edges, np.where(centres >= s_min, self.counts, 0))
        places = {self.line: s_min, self.peak: peak, self.mean: mean, self.kept_mean: kept_mean}
        for line, value in places.items():
            line.setVisible(bool(np.isfinite(value)))
            line.setValue(float(np.clip(np.nan_to_num(value), *self.span)))

    def _clicked(self, event: MouseClickEvent) -> None:
        edges = np.r_[-np.inf, self.edges[1:-1], np.inf]
        score = self.getViewBox().mapSceneToView(event.scenePos()).x()
        upper = np.searchsorted(edges, score)
        self.bin_clicked.emit(edges[upper - 1], edges[upper])
