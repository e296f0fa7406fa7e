"""Choosing s_min: the histogram, its controls, and the pairs on both sides of the cut."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from magicgui import widgets
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from photoncraft.gui.docks.retrain.histogram import Histogram
from photoncraft.gui.docks.retrain.panes import Panes
from photoncraft.gui.widgets.controls import button, column, row, text

if TYPE_CHECKING:
    from photoncraft.training.patchcraft.pairs import Pairs

STEPS = 1000


class CutPanel(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.pairs: Pairs | None = None
        self.s_min = 0.0
        self.shown: list[int | None] = [None, None]  # the pair in each row of panes
        self.histogram, self.count, self.captions = Histogram(), text(), text()
        self.slider = widgets.Slider(
            min=0,
            max=STEPS,
            readout=False,
            tooltip="Further right drops more pairs. Far left keeps all.",
        )
        self.field = widgets.FloatSpinBox(
            min=-1e6,
            max=1e6,
            step=0.001,
            tooltip="s_min: pairs that score lower are not trained on.",
        )
        self.field.native.setKeyboardTracking(False)
        self.field.max_width = 105
        self.auto = button(
            "Auto",
            "Drop just enough that the mean of the rest meets the peak.",
            self._use_automatic,
        )
        tooltip = "A good target shows the same scene as its input, so that their difference is only noise."
        self.panes = Panes(("Input", "Target", "Difference"), rows=2, side=92, tooltip=tooltip)
        column(
            self.histogram,
            row(self.slider, self.field, self.auto),
            self.count,
            self.panes,
            self.captions,
            holder=self,
        )
        self.histogram.dragged.connect(self._slide_to)
        self.histogram.bin_clicked.connect(self._show_bin)
        self.slider.changed.connect(
            lambda step: self._slide_to(np.interp(step, (0, STEPS), self.histogram.span))
        )
        self.field.changed.connect(self.set_cut)
        self.show_pairs(None)

    def show_pairs(self, pairs: Pairs | None) -> None:
        self.pairs = pairs
        self.setEnabled(pairs is not None)
        self.panes.setVisible(pairs is not None)
        if pairs is None:
            self.histogram.show_scores(np.zeros(0), (-2, 0))
            self.count.setText("")
            self.captions.setText("")
            return
        self.order = np.argsort(pairs.scores)
        self.ranked = pairs.scores[self.order].astype("f8")
        self.sums_from = np.r_[self.ranked[::-1].cumsum()[::-1], np.nan]
        self.histogram.show_scores(pairs.scores, pairs.plot_range)
        self._use_automatic()

    def _use_automatic(self) -> None:
        assert self.pairs
        self.set_cut(self.pairs.s_min)

    def _slide_to(self, value: float) -> None:
        """The left end stands for the whole tail beyond it."""
        self.set_cut(min(value, self.ranked[0]) if value <= self.histogram.span[0] else value)

    def set_cut(self, s_min: float) -> None:
        if not self.pairs:
            return
        self.s_min, total = float(np.float32(s_min)), len(self.ranked)
        dropped = int(np.searchsorted(self.ranked, self.s_min))
        kept_mean = self.sums_from[dropped] / max(total - dropped, 1)
        self.histogram.show_cut(self.s_min, self.pairs.peak, self.sums_from[0] / total, kept_mean)
        with self.slider.changed.blocked(), self.field.changed.blocked():
            self.slider.value, self.field.value = (
                round(np.interp(s_min, self.histogram.span, (0, STEPS))),
                s_min,
            )
        self.count.setText(f"{total - dropped:,} of {total:,} pairs kept")
        self._show_ranks(dropped, dropped - 1, "the last pair kept", "the first pair dropped")
        self.changed.emit()

    def _show_bin(self, low: float, high: float) -> None:
        first, end = np.searchsorted(self.ranked, (low, high)) if self.pairs else (0, 0)
        if end > first:
            self._show_ranks(end - 1, first, "the best pair in that bar", "its worst")

    def _show_ranks(self, upper: int, lower: int, *names: str) -> None:
        assert self.pairs
        captions = []
        for number, (rank, place, name) in enumerate(
            zip((upper, lower), ("Top", "Bottom"), names, strict=True)
        ):
            self.shown[number] = index = (
                int(self.order[rank]) if 0 <= rank < len(self.order) else None
            )
            if index is None:
                self.panes.show_row(number, [], [])
                continue
            noisy, target = self.pairs.pair(index)
            low, high = np.quantile(noisy, [0.005, 0.998])
            self.panes.show_row(
                number,
                [noisy, target, target - noisy],
                [(low, high), (low, high), (low - high, high - low)],
            )
            captions.append(f"{place}: {name} ({self.ranked[rank]:.3f}).")
        self.captions.setText(" ".join(captions))
