"""Retraining a model on the user's own noisy stack."""

import math
from collections.abc import Callable
from dataclasses import asdict
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from photoncraft.errors import InputError
from photoncraft.files import PathLike
from photoncraft.networks.catalogue import load_model
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.model import Model
from photoncraft.networks.trdpd import Trdpd
from photoncraft.progress import Progress, Task, finish
from photoncraft.settings import DEFAULT_MODEL
from photoncraft.temporal.rings import Rings
from photoncraft.training.loop import Budget, Trainer, halving, trapezoid
from photoncraft.training.optimiser import Optimiser
from photoncraft.training.patchcraft.adaptation import adapted
from photoncraft.training.patchcraft.events import with_events
from photoncraft.training.patchcraft.pairs import Pairs, crafting
from photoncraft.training.patchcraft.sampler import PairSampler
from photoncraft.training.patchcraft.verdict import Judgement, Validator

TRIALS = 6  # on held-out pairs, in a run
HISTOGRAM_BINS = 80


class Status(NamedTuple):
    curve: list[tuple[int, float]]  # step, and dB gained on held-out pairs
    noisy: np.ndarray
    before: np.ndarray
    after: np.ndarray


def retrain(
    array: Any,
    *,
    model: PathLike | Model = DEFAULT_MODEL,
    s_min: float | None = None,
    seconds: float = 60,
    steps: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Model:
    """Retrain a model on a noisy time-lapse, a list of them, or `Pairs`, and return the better of it and the result.

    Training lasts `seconds`, or `steps`, which is exactly repeatable on a CPU. Pairs that score under `s_min` are
    dropped; by default it is `pairs.s_min`. Other options (`axes`, `device`, `recipe`...) are those of `craft_pairs`.
    The model's `verdict` says what was gained.
    """
    return finish(
        retraining(
            array, model=model, s_min=s_min, seconds=seconds, steps=steps, seed=seed, **options
        )
    )


def retraining(
    array: Any, *, model: PathLike | Model, s_min: float | None, seconds: float, steps: int | None, seed: int,
    **options: Any,
) -> Task[Model]:  # fmt: skip
    start, budget = load_model(model), Budget(steps, seconds)
    if isinstance(array, Pairs) and (unused := options.keys() - {"axes", "device"}):
        raise InputError(
            f"These pairs are already made, so {', '.join(unused)} can have no effect."
        )
    pairs = (
        array
        if isinstance(array, Pairs)
        else (yield from crafting(array, model=start, seed=seed, **options))
    )
    return (yield from Retraining(pairs, start, s_min, seed).run(budget))


class Retraining:
    def __init__(
        self, pairs: Pairs, start: Model, s_min: float | None = None, seed: int = 0
    ) -> None:
        if s_min is not None and not (isinstance(s_min, Real) and s_min < math.inf):
            raise InputError(f"s_min must be a number, not {s_min!r}.")
        if not suits(pairs, start.estimator):
            raise InputError(
                f"These pairs were made for another kind of model. Find matches again for {start.name}."
            )
        self.pairs, self.start, self.seed = pairs, start, seed
        self.s_min = pairs.s_min if s_min is None else max(float(s_min), float(pairs.scores.min()))
        self.supply = PairSampler(
            pairs, self.s_min, start.pools_time, np.random.default_rng([seed, 1])
        )
        self.curve = [(0, 0.0)]

    def run(self, budget: Budget, should_stop: Callable[[], bool] = lambda: False) -> Task[Model]:
        """Stopping early keeps the best model so far. Progress carries a `Status` after each held-out trial."""
        device, noise = self.pairs.crops[0].targets.device, self.pairs.noise
        is_paper = self.pairs.settings["recipe"] == "paper"
        network = self.start.estimator.copy().to(device)
        yield Progress("Training", 0, 1)
        judge = Validator(self.supply, network, guards_events=not is_paper)
        yield Progress(
            "Training",
            0,
            1,
            Status(self.curve, judge.noisy, judge.start.example, judge.start.example),
        )
        best, best_network, example = (
            judge.judge(judge.start),
            self.start.estimator,
            judge.start.example,
        )

        def try_out(candidate: Estimator, step: int) -> Status:
            nonlocal best, best_network, example
            trial = judge.trial(candidate)
            judgement = judge.judge(trial)
            self.curve = [
                *(point for point in self.curve if point[0] < step),
                (step, judgement.gain),
            ]
            if (judgement.is_better, judgement.gain) > (best.is_better, best.gain):
                best, best_network, example = judgement, candidate.copy(), trial.example
            return Status(self.curve, judge.noisy, judge.start.example, example)

        if isinstance(network.network, Trdpd) and noise[0].is_correlated and not is_paper:
            status = try_out(adapted(network, noise[0]).to(device), 0)
            network = best_network.copy().to(device)
            yield Progress("Training", 0, 1, status)
        trainer, batch_size = _trainer(network, is_paper)

        def draw(step: int) -> tuple[Tensor, ...]:
            batch = self.supply.draw(batch_size)
            batch = batch if is_paper else with_events(batch, self.supply.random)
            return (
                batch.inputs,
                batch.targets,
                batch.weights(self.supply.usual_variance),
                *(batch.rings or ()),
            )

        trials = 0
        for step in trainer.run(draw, budget):
            is_last = should_stop() or step.spent == 1
            is_due = is_last or (
                step.spent * TRIALS >= trials + 1 and step.number >= self.curve[-1][0] + 15
            )
            trials = int(step.spent * TRIALS) if is_due else trials
            yield Progress(
                "Training", step.spent, 1, try_out(network, step.number) if is_due else None
            )
            if is_last:
                break
        return self._model(best_network if best.is_better else self.start.estimator, best, trainer)

    def _model(self, network: Estimator, judgement: Judgement, trainer: Trainer) -> Model:
        pairs, earlier = self.pairs, self.start.card.get("retraining", {})
        span = pairs.plot_range
        counts, edges = np.histogram(pairs.scores.clip(*span), HISTOGRAM_BINS, span)
        settings = {
            "s_min": self.s_min,
            "steps": trainer.steps,
            "seconds": round(trainer.seconds, 1),
            "seed": self.seed,
        }
        card = {
            "verdict": judgement.sentence(self.start.name),
            "improved": judgement.is_better,
            "gain_db": judgement.gain,
            "start": {"name": self.start.name, "sha256": self.start.weights_hash},
            "settings": pairs.settings | settings,
            "noise": [asdict(noise) for noise in pairs.noise]
            if judgement.is_better
            else earlier.get("noise", []),
            "pairs": {
                "kept": int((pairs.scores >= self.s_min).sum()),
                "total": len(pairs),
                "peak": pairs.peak,
            },
            "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
            "curve": self.curve,
        }
        name = self.start.name.removesuffix("-retrained") + "-retrained"
        return Model(network.copy(), name, self.start.card | {"retraining": card})


def suits(pairs: Pairs, network: Estimator) -> bool:
    return (
        pairs.settings["channels"] == network.channels
        and pairs.settings["pools_time"] >= network.pools_time
    )


def _trainer(network: Estimator, is_paper: bool) -> tuple[Trainer, int]:
    """And the number of pairs in a batch."""

    def loss(inputs: Tensor, targets: Tensor, weights: Tensor, *rings: Tensor) -> Tensor:
        return (
            weights * (network(inputs, Rings(*rings) if rings else None).photons - targets).square()
        ).mean()

    if is_paper:
        return Trainer(network, Optimiser(network, "adam"), halving(1e-3, times=5), loss), 32
    on_cuda = next(network.parameters()).is_cuda  # there a larger batch costs no more time
    rate = 1e-3 if network.network.is_blind else 6e-3
    return Trainer(
        network, Optimiser(network, "soap"), trapezoid(rate, warm_up=10), loss
    ), 32 if on_cuda else 8
