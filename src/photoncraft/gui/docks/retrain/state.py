"""The pairs, the cut and the training of the Retrain dock. Needs no Qt.

Each stage rests on the one before: new matches forget the training, and closing an image that
was matched forgets both. Only a better model outlives them, so that it can still be saved.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal

from photoncraft.files import PathLike
from photoncraft.gui.composite import Composite
from photoncraft.gui.docks.denoise.state import TaskRunner
from photoncraft.gui.docks.retrain.failures import FailureMap, mapping_failures
from photoncraft.gui.docks.retrain.ranking import Ranking
from photoncraft.gui.snapshot import Snapshot
from photoncraft.gui.state import Session
from photoncraft.progress import Task
from photoncraft.training.patchcraft.settings import RetrainSettings

if TYPE_CHECKING:
    from photoncraft.networks.model import Model
    from photoncraft.training.patchcraft.pairs import Pairs
    from photoncraft.training.patchcraft.retraining import Retraining


@dataclass(frozen=True)
class Matches:
    """Pairs, and all that is shown of them."""

    settings: RetrainSettings  # as the user gave them
    pairs: Pairs
    ranking: Ranking
    failures: dict[int, FailureMap]  # by the image's number


@dataclass(frozen=True)
class Outcome:
    """A training that has ended, and can be taken up again."""

    retraining: Retraining
    s_min: float
    model: Model

    @property
    def is_better(self) -> bool:
        """Whether the model beats the one that training started from."""
        return self.model.card["retraining"]["improved"]


class RetrainState:
    """Change it through its methods."""

    matches_changed = Signal()
    cut_changed = Signal()
    outcome_changed = Signal()

    def __init__(self, session: Session, matching: TaskRunner, training: TaskRunner) -> None:
        self._session = session
        self._matching = matching
        self._training = training
        self._stopping = threading.Event()
        self.images: list[Composite] = []  # that are matched, or being matched
        self.matches: Matches | None = None
        self.s_min = 0.0
        self.outcome: Outcome | None = None
        self.retrained: Model | None = None  # the last model that was better than its start

    @property
    def can_train_longer(self) -> bool:
        """Whether the gain was still rising, on the pairs that are kept now."""
        if self.outcome is None or self.outcome.s_min != self.s_min:
            return False
        return self.outcome.model.card["retraining"]["rising"]

    def find_matches(self, images: Sequence[Composite], settings: RetrainSettings) -> None:
        """Make pairs from these images, in place of any earlier ones."""
        self.clear()
        self.images = list(images)
        snapshots = [self._session.snapshot(image) for image in images]
        self._matching.start(_matching(snapshots, settings), self._on_matches, self._on_problem)

    def clear(self) -> None:
        """Stop all work, and let go of the images and their pairs."""
        self._matching.cancel()
        self._training.cancel()
        self.images = []
        self.matches = None
        self.outcome = None
        self.matches_changed.emit()
        self.outcome_changed.emit()

    def forget_closed_images(self) -> None:
        """Clear if any layer that was matched has gone."""
        layers = [layer for image in self.images for layer in image.layers]
        if any(layer not in self._session.layers for layer in layers):
            self.clear()

    def set_cut(self, s_min: float) -> None:
        """Drop the pairs that score lower."""
        self.s_min = float(np.float32(s_min))  # as the scores are, so that all agree on a tie
        self.cut_changed.emit()

    def use_automatic_cut(self) -> None:
        """Go back to the pairs' own s_min."""
        if self.matches is not None:
            self.set_cut(self.matches.pairs.s_min)

    def train(self, start: PathLike | Model, seconds: float) -> None:
        """Train afresh on the pairs that are kept."""
        if self.matches is not None:
            settings = RetrainSettings(model=start, s_min=self.s_min, seconds=seconds)
            self._start(_training(self.matches.pairs, settings, self.s_min, self._stopping))

    def train_longer(self, seconds: float) -> None:
        """Go on from where the last training ended."""
        if self.outcome is not None:
            self._start(_continuing(self.outcome, seconds, self._stopping))

    def stop_training(self) -> None:
        """End soon, with the best model so far."""
        self._stopping.set()

    def _start(self, task: Task[Outcome]) -> None:
        self._stopping.clear()
        self.outcome = None
        self.outcome_changed.emit()
        self._training.start(task, self._on_outcome, self._on_problem)

    def _on_matches(self, matches: Matches) -> None:
        self.matches = matches
        self.s_min = matches.pairs.s_min
        self.matches_changed.emit()
        self.cut_changed.emit()

    def _on_outcome(self, outcome: Outcome) -> None:
        self.outcome = outcome
        known = self.retrained.weights_hash if self.retrained else None
        if outcome.is_better and outcome.model.weights_hash != known:
            self.retrained = outcome.model
            self._session.add_model(outcome.model)
        self.outcome_changed.emit()

    def _on_problem(self, _: str) -> None:
        if self.matches is None:
            self.clear()


def _matching(snapshots: list[Snapshot], settings: RetrainSettings) -> Task[Matches]:
    from photoncraft.training.patchcraft.pairs import crafting

    stacks = [snapshot.stack() for snapshot in snapshots]
    axes = [snapshot.axes for snapshot in snapshots]
    pairs = yield from crafting(stacks, replace(settings, axes=axes))
    failures = yield from mapping_failures(pairs)
    return Matches(settings, pairs, Ranking(pairs), failures)


def _training(
    pairs: Pairs, settings: RetrainSettings, s_min: float, stopping: threading.Event
) -> Task[Outcome]:
    from photoncraft.training.patchcraft.retraining import Retraining

    retraining = Retraining(pairs, settings)
    model = yield from retraining.run(stopping.is_set)
    return Outcome(retraining, s_min, model)


def _continuing(outcome: Outcome, seconds: float, stopping: threading.Event) -> Task[Outcome]:
    model = yield from outcome.retraining.run(stopping.is_set, seconds)
    return replace(outcome, model=model)
