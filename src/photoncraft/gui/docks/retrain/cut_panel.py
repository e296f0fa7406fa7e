"""Choosing s_min: the histogram, its controls, and the pairs on both sides of the cut."""

import numpy as np
from magicgui import widgets
from qtpy.QtWidgets import QWidget

from photoncraft.gui.docks.retrain.histogram import NO_SPAN, Histogram, legend
from photoncraft.gui.docks.retrain.panes import Panes, headings
from photoncraft.gui.docks.retrain.ranking import Ranking
from photoncraft.gui.docks.retrain.state import RetrainState
from photoncraft.gui.widgets.controls import button, column, row, set_quietly, text
from photoncraft.progress import Progress

SLIDER_STEPS = 1000
SCORE_LIMIT = 1e6
CONTRAST_QUANTILES = (0.005, 0.998)
DIFFERENCE_RANGE = 4  # standard deviations of the noise, each way


class PairRow:
    """One pair's input, target and difference, over a caption."""

    def __init__(self) -> None:
        self.index: int | None = None  # among the pairs
        tooltip = "A good target shows its input's scene, so that their difference is even grain."
        self.panes = Panes(3, tooltip)
        self.caption = text()
        self.caption.setWordWrap(False)

    def show(self, ranking: Ranking, rank: int, name: str) -> None:
        """Show the pair of a rank, or say that there is none."""
        self.index = ranking.index_at(rank)
        if self.index is None:
            self.clear(f"{name}: there is none")
            return
        noisy, target = ranking.pairs.pair(self.index)
        low, high = np.quantile(noisy, CONTRAST_QUANTILES)
        frames = [noisy, target, ranking.pairs.difference(self.index)]
        levels = [(low, high), (low, high), (-DIFFERENCE_RANGE, DIFFERENCE_RANGE)]
        self.panes.show_frames(frames, levels)
        self.caption.setText(f"{name}: score {ranking.scores[rank]:.3f}")

    def clear(self, caption: str = "") -> None:
        """Show no pair."""
        self.index = None
        self.panes.show_frames([], [])
        self.caption.setText(caption)


class CutPanel(QWidget):
    """A view of the state's matches and s_min."""

    def __init__(self, state: RetrainState) -> None:
        super().__init__()
        self._state = state
        self.histogram = Histogram()
        self.slider = widgets.Slider(
            max=SLIDER_STEPS,
            readout=False,
            tooltip="Further right drops more pairs. Far left keeps all.",
        )
        self.field = widgets.FloatSpinBox(
            min=-SCORE_LIMIT,
            max=SCORE_LIMIT,
            step=0.001,
            tooltip="s_min: pairs that score lower are not trained on.",
        )
        self.field.native.setKeyboardTracking(False)
        self.field.max_width = 105
        self.auto = button(
            "Auto",
            "Drop just enough that the mean of the rest meets the peak.",
            state.use_automatic_cut,
        )
        self.count = text(bold=True)
        self.overlay = widgets.CheckBox(
            value=True,
            text="Mark failures on the image",
            tooltip="Red where a dropped pair's target differs from its input beyond the noise.",
        )
        self._headings = headings("Input", "Target", f"Difference (±{DIFFERENCE_RANGE} sd)")
        self.upper_row = PairRow()
        self.lower_row = PairRow()
        column(
            legend(),
            self.histogram,
            row(self.slider, self.field, self.auto),
            row(self.count, self.overlay),
            self._headings,
            self.upper_row.panes,
            self.upper_row.caption,
            self.lower_row.panes,
            self.lower_row.caption,
            holder=self,
        )
        self.histogram.dragged.connect(self._slide_to)
        self.histogram.bin_clicked.connect(self._show_bin)
        self.slider.changed.connect(self._slider_moved)
        self.field.changed.connect(state.set_cut)
        state.matches_changed.connect(self._show_matches)
        state.cut_changed.connect(self._show_cut)
        self._show_matches()

    def show_progress(self, progress: Progress) -> None:
        """Let the histogram grow while matches are found."""
        if progress.detail is not None:
            self.histogram.show_scores(*progress.detail)

    def _show_matches(self) -> None:
        matches = self._state.matches
        for control in (self.slider, self.field, self.auto, self.overlay):
            control.enabled = matches is not None
        for shown in (self._headings, self.upper_row.panes, self.lower_row.panes):
            shown.setVisible(matches is not None)
        if matches is not None:
            self.histogram.show_scores(matches.pairs.scores, matches.pairs.plot_range)
            return
        self.histogram.show_scores(np.zeros(0), NO_SPAN)
        self.count.setText("")
        self.upper_row.clear()
        self.lower_row.clear()

    def _slider_moved(self, step: int) -> None:
        self._slide_to(float(np.interp(step, (0, SLIDER_STEPS), self.histogram.span)))

    def _slide_to(self, score: float) -> None:
        """The left end stands for the whole tail beyond it."""
        matches = self._state.matches
        if matches is not None and score <= self.histogram.span[0]:
            score = min(score, matches.ranking.scores[0])
        self._state.set_cut(score)

    def _show_cut(self) -> None:
        matches = self._state.matches
        if matches is None:
            return
        ranking = matches.ranking
        s_min = self._state.s_min
        dropped = ranking.count_below(s_min)
        kept_mean = ranking.mean_from(dropped)
        self.histogram.show_cut(s_min, matches.pairs.peak, ranking.mean_from(0), kept_mean)
        set_quietly(self.slider, round(np.interp(s_min, self.histogram.span, (0, SLIDER_STEPS))))
        set_quietly(self.field, float(np.clip(s_min, -SCORE_LIMIT, SCORE_LIMIT)))
        self.count.setText(f"{len(ranking) - dropped:,} of {len(ranking):,} pairs kept")
        self.upper_row.show(ranking, dropped, "The worst pair kept")
        self.lower_row.show(ranking, dropped - 1, "The best pair dropped")

    def _show_bin(self, low: float, high: float) -> None:
        if self._state.matches is None:
            return
        ranking = self._state.matches.ranking
        ranks = range(ranking.count_below(low), ranking.count_below(high))
        if ranks:
            self.upper_row.show(ranking, ranks[-1], "The best pair in that bar")
            self.lower_row.show(ranking, ranks[0], "The worst pair in that bar")
