"""The histogram of s_{y,r}, with a line to drag."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import Qt, Signal

from photoncraft.gui.widgets.plots import AMBER, BLUE, GREEN, GREY, RED, Plot

BINS = 70


class Histogram(Plot):
    dragged = Signal(float)
    bin_clicked = Signal(float, float)

    def __init__(self) -> None:
        tooltip = "Pairs to the left match badly. Drag the red line to drop them, or click a bar to see its pairs."
        super().__init__("s<sub>y,r</sub> (noise variances)", "Pairs", 170, tooltip)
        self.edges, self.counts, self.span = np.zeros(0), np.zeros(0), (0.0, 1.0)
        self.bars = pg.BarGraphItem(x0=[], x1=[], height=[], pen=pg.mkPen(None))
        self.addItem(self.bars)
        self.peak = self._mark("peak", AMBER, 0.95, Qt.PenStyle.SolidLine, is_left=False)
        self.kept_mean = self._mark("mean kept", GREEN, 0.83, Qt.PenStyle.DashLine, is_left=False)
        self.mean = self._mark("mean of all", GREY, 0.7, Qt.PenStyle.DashLine, is_left=True)
        self.line = self._mark("s_min", RED, 0.95, Qt.PenStyle.SolidLine, is_left=True)
        self.line.setMovable(True)
        self.line.setPen(RED, width=3)
        self.line.setHoverPen(RED, width=5)
        self.line.setCursor(Qt.CursorShape.SizeHorCursor)
        self.line.sigDragged.connect(lambda line: self.dragged.emit(line.value()))
        self.scene().sigMouseClicked.connect(self._clicked)
        self._brushes = pg.mkBrush(GREY + "80"), pg.mkBrush(BLUE)

    def _mark(
        self, name: str, colour: str, height: float, style: Qt.PenStyle, is_left: bool
    ) -> pg.InfiniteLine:
        label = {"color": colour, "position": height, "anchors": [(float(is_left), 0.5)] * 2}
        line = pg.InfiniteLine(
            pen=pg.mkPen(colour, width=1.5, style=style), label=name, labelOpts=label
        )
        line.hide()
        self.addItem(line, ignoreBounds=True)
        return line

    def show_scores(self, scores: np.ndarray, span: tuple[float, float]) -> None:
        """Scores outside the span pile up in the end bins."""
        self.span, (self.counts, self.edges) = span, np.histogram(scores.clip(*span), BINS, span)
        self.bars.setOpts(
            x0=self.edges[:-1],
            x1=self.edges[1:],
            height=self.counts,
            brushes=[self._brushes[1]] * BINS,
        )
        margin = 0.04 * (span[1] - span[0])
        self.setRange(
            xRange=(span[0] - margin, span[1] + 3 * margin),
            yRange=(0, 1.55 * max(self.counts.max(), 1)),
            padding=0,
        )
        self.line.setBounds(span)
        for line in (self.peak, self.mean, self.kept_mean, self.line):
            line.hide()

    def show_cut(self, s_min: float, peak: float, mean: float, kept_mean: float) -> None:
        is_kept = self.edges[:-1] + self.edges[1:] >= 2 * s_min
        self.bars.setOpts(brushes=[self._brushes[kept] for kept in is_kept.tolist()])
        for line, value in (
            (self.line, s_min),
            (self.peak, peak),
            (self.mean, mean),
            (self.kept_mean, kept_mean),
        ):
            line.setVisible(bool(np.isfinite(value)))
            line.setValue(float(np.clip(np.nan_to_num(value), *self.span)))

    def _clicked(self, event: Any) -> None:
        if len(self.edges):
            edges = np.r_[-np.inf, self.edges[1:-1], np.inf]
            at = np.searchsorted(edges, self.getViewBox().mapSceneToView(event.scenePos()).x())
            self.bin_clicked.emit(edges[at - 1], edges[at])
