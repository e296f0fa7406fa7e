"""Plots over time: stacked traces, and the sample's motion."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from matplotlib.ticker import MaxNLocator
from pyqtgraph.GraphicsScene.mouseEvents import MouseClickEvent
from qtpy.QtCore import Qt, Signal

from photoncraft.checks.traces import Traces
from photoncraft.gui.widgets.plots import AMBER, BLUE, GREY, Plot, theme_colours

AXIS_WIDTH = 56  # pixels, the same in both plots so that their times line up
RAW_COLOUR = GREY + "90"
MOST_ROWS = 20
LEAST_HEIGHT = 150  # pixels
LEAST_ROW_HEIGHT = 38
FILLED = 0.7  # of a row, which keeps its ticks clear of the next row's
FILLED_ALONE = 0.97
RAW_QUANTILES = (0.005, 0.995)  # a few spikes of noise must not flatten a row
MOTION_HEIGHT = 125
LEAST_MOTION = 2  # pixels that the motion's axis spans, so that a still sample looks still


class TimePlot(Plot):
    """Has a marker at the frame in view, which a click or a drag moves."""

    frame_picked = Signal(int)

    def __init__(self, y_title: str, height: int, tooltip: str) -> None:
        super().__init__("Frame", y_title, height, tooltip)
        self._theme = "dark"
        self._interval = 1.0
        self.is_time_named = True  # of plots over each other, only in the lowest
        self.getAxis("left").setWidth(AXIS_WIDTH)
        self.marker = pg.InfiniteLine(movable=True)
        self.marker.setCursor(Qt.CursorShape.SizeHorCursor)
        self.marker.sigDragged.connect(lambda line: self._pick(line.value()))
        self.scene().sigMouseClicked.connect(self._clicked)

    def use_theme(self, theme: str) -> None:
        """Take a napari theme's colours."""
        self._theme = theme
        super().use_theme(theme)
        self.getAxis("bottom").showLabel(self.is_time_named)
        _, ink = theme_colours(theme)
        self.marker.setPen(ink, style=Qt.PenStyle.DashLine)

    def mark(self, frame: int) -> None:
        """Move the marker."""
        self.marker.setValue(frame * self._interval)

    def _start(self, frames: range, seconds_per_frame: float | None, y_title: str) -> np.ndarray:
        """Empty the plot, and give these frames' times."""
        self.clear()
        self.addItem(self.marker, ignoreBounds=True)
        self._interval = seconds_per_frame or 1
        self.titles = {"bottom": "Time (s)" if seconds_per_frame else "Frame", "left": y_title}
        self.use_theme(self._theme)
        times = np.array(frames) * self._interval
        self.setXRange(times[0], max(times[-1], times[0] + self._interval), padding=0.01)
        return times

    def _clicked(self, event: MouseClickEvent) -> None:
        self._pick(self.getViewBox().mapSceneToView(event.scenePos()).x())

    def _pick(self, time: float) -> None:
        self.frame_picked.emit(round(time / self._interval))


class TracePlot(TimePlot):
    """One row for each ROI, from the top down. Each has its own scale."""

    def __init__(self) -> None:
        tooltip = "Grey is raw, and colour is denoised. Click to go to a frame."
        super().__init__("Counts", LEAST_HEIGHT, tooltip)
        self.curves: list[pg.PlotDataItem] = []  # the denoised one of each row
        self.show_nothing(range(1), None)

    def show_nothing(self, frames: range, seconds_per_frame: float | None) -> None:
        """Show only the axis of time."""
        self._start(frames, seconds_per_frame, "")
        self.curves = []
        self.getAxis("left").setTicks([[]])
        self.setMinimumHeight(LEAST_HEIGHT)

    def show_traces(self, traces: Traces, colours: Sequence[str]) -> None:
        """Show the first `MOST_ROWS` of them."""
        seconds_per_frame = traces.interval if traces.unit == "s" else None
        title = "dF/F" if traces.is_relative else "Counts"
        times = self._start(traces.frames, seconds_per_frame, title)
        count = min(len(traces.names), MOST_ROWS)
        filled = FILLED if count > 1 else FILLED_ALONE
        self.curves = []
        ticks = []
        for row in range(count):
            raw = traces.raw[:, row]
            denoised = traces.denoised[:, row]
            span = _span(raw, denoised)
            band = (-row, filled - row)
            self._plot_row(times, np.interp(raw, span, band), RAW_COLOUR)
            self.curves.append(self._plot_row(times, np.interp(denoised, span, band), colours[row]))
            name = pg.TextItem(traces.names[row], colours[row], anchor=(0, 0.75))
            name.setPos(times[0], filled - row)
            self.addItem(name, ignoreBounds=True)
            ticks += [(np.interp(tick, span, band), f"{tick:g}") for tick in _ticks(span, count)]
        self.getAxis("left").setTicks([ticks])
        self.setYRange(1 - count, 1, padding=0.02)
        self.setMinimumHeight(max(LEAST_HEIGHT, LEAST_ROW_HEIGHT * (count + 1)))

    def _plot_row(self, times: np.ndarray, heights: np.ndarray, colour: str) -> pg.PlotDataItem:
        # Qt takes many times longer over a line that is wider than a pixel.
        curve = self.plot(times, heights, pen=colour, connect="finite", antialias=True)
        curve.setDownsampling(auto=True, method="peak")
        return curve


def _span(raw: np.ndarray, denoised: np.ndarray) -> tuple[float, float]:
    """The values that a row shows: all the denoised ones, and nearly all the raw."""
    values = denoised[np.isfinite(denoised)]
    if np.isfinite(raw).any():
        values = np.append(values, np.quantile(raw[np.isfinite(raw)], RAW_QUANTILES))
    if not len(values):
        return 0, 0.1
    low = float(values.min())
    high = float(values.max())
    return (low, high) if high > low else (low, low + 1)


def _ticks(span: tuple[float, float], rows: int) -> list[float]:
    """Round values within a row: two, or more if it has the plot to itself."""
    low, high = span
    values = MaxNLocator(6 if rows == 1 else 3, steps=[1, 2, 5, 10]).tick_values(low, high)
    inside = [round(value, 10) + 0.0 for value in values if low <= value <= high]
    return inside if rows == 1 else inside[:1] + inside[1:][-1:]


class MotionPlot(TimePlot):
    """How far the sample lies from where the first frame shows it."""

    def __init__(self) -> None:
        tooltip = "The whole-frame motion that ROIs follow: pixels down (Y) and to the right (X)."
        super().__init__("Motion (px)", MOTION_HEIGHT, tooltip)
        self.curves: list[pg.PlotDataItem] = []  # Y and X

    def show_shifts(
        self, shifts: np.ndarray, frames: range, seconds_per_frame: float | None
    ) -> None:
        """Show these frames of shifts (frame, 2)."""
        names = f'<span style="color: {BLUE}">Y</span> <span style="color: {AMBER}">X</span>'
        times = self._start(frames, seconds_per_frame, f"Shift {names} (px)")
        shown = shifts[frames.start : frames.stop]
        self.curves = [
            self.plot(times, along, pen=colour, antialias=True)
            for along, colour in zip(shown.T, (BLUE, AMBER), strict=True)
        ]
        spare = max(LEAST_MOTION - np.ptp(shown), 0) / 2
        self.setYRange(shown.min() - spare, shown.max() + spare, padding=0.15)
