"""The training as it runs, and its verdict."""

import numpy as np
from qtpy.QtWidgets import QWidget

from photoncraft.gui.docks.retrain.panes import Panes, headings
from photoncraft.gui.docks.retrain.state import RetrainState
from photoncraft.gui.widgets.controls import column, show_text, text
from photoncraft.gui.widgets.plots import BLUE, GREY, Plot
from photoncraft.progress import Progress

LEAST_HEIGHT = 120  # pixels
CONTRAST_QUANTILES = (0, 0.999)
LEAST_SPAN = 0.5  # dB, so that a curve which goes nowhere looks flat


class TrainingPanel(QWidget):
    """The gain on held-out crops, one such crop before and after, and what came of it."""

    def __init__(self, state: RetrainState) -> None:
        super().__init__()
        self._state = state
        tooltip = "How much better than the starting model, on crops that are never trained on."
        self.curve = Plot("Step", "Gain over the start (dB)", LEAST_HEIGHT, tooltip)
        self.curve.addLine(y=0, pen=GREY)
        self.curve.setLimits(minYRange=LEAST_SPAN)
        self.gains = self.curve.plot(
            pen={"color": BLUE, "width": 2},
            symbol="o",
            symbolSize=7,
            symbolBrush=BLUE,
            symbolPen=None,
            antialias=True,
        )
        self.example = Panes(3, "A crop that is never trained on, with the best model so far.")
        self.verdict = text(bold=True)
        self.advice = text()
        column(
            self.curve,
            headings("Noisy", "Starting model", "Retrained"),
            self.example,
            self.verdict,
            self.advice,
            holder=self,
        )
        state.matches_changed.connect(self.clear)
        state.outcome_changed.connect(self._show_outcome)
        self.clear()

    def clear(self) -> None:
        """Show no training."""
        self.gains.setData([0], [0])
        self.example.show_frames([], [])
        self.example.setVisible(self._state.matches is not None)

    def show_progress(self, progress: Progress) -> None:
        """Show the latest validation."""
        status = progress.detail
        if status is None:
            return
        self.gains.setData(*np.transpose(status.curve))
        low, high = np.quantile(status.before, CONTRAST_QUANTILES)
        self.example.show_frames([status.noisy, status.before, status.after], [(low, high)] * 3)

    def _show_outcome(self) -> None:
        outcome = self._state.outcome
        verdict = "" if outcome is None else outcome.model.verdict
        headline, stop, reasons = verdict.partition(". ")
        advice = [reasons]
        if outcome is not None and outcome.is_better:
            advice.append("The Denoise dock now uses the new model. Save it to keep it.")
        show_text(self.verdict, headline + stop.strip())
        show_text(self.advice, " ".join(advice).strip())
