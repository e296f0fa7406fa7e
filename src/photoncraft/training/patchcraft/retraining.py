"""Retraining a model on the user's own noisy stack."""

import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from photoncraft.device_thread import on_device, stepped_on
from photoncraft.devices import choose_device, free_memory, refusing_what_does_not_fit
from photoncraft.errors import InputError
from photoncraft.files import PathLike
from photoncraft.networks.card import RetrainingCard
from photoncraft.networks.catalogue import load_model
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.model import Model
from photoncraft.networks.trdpd import Trdpd
from photoncraft.progress import Progress, Task, finish
from photoncraft.settings import DEFAULT_MODEL, Noise
from photoncraft.temporal.rings import Rings
from photoncraft.training.loop import Budget, Trainer, halving, trapezoid
from photoncraft.training.optimiser import Optimiser
from photoncraft.training.patchcraft.adaptation import adapted
from photoncraft.training.patchcraft.events import with_events
from photoncraft.training.patchcraft.pairs import Pairs, crafting
from photoncraft.training.patchcraft.sampler import PairSampler
from photoncraft.training.patchcraft.settings import DEFAULT_SECONDS, Axes, Recipe, RetrainSettings
from photoncraft.training.patchcraft.validation import Validator
from photoncraft.training.patchcraft.verdict import Criteria, Verdict

VALIDATIONS = 6  # in a run
FEWEST_STEPS_BETWEEN_VALIDATIONS = 15
RISING_GAIN = 0.05  # dB over the second half of a run that make training on worth while
HISTOGRAM_BINS = 80

PAPER_RATE = 1e-3  # with Adam, halved five times, as in the patch-craft paper
PAPER_HALVINGS = 5
BLIND_RATE = 1e-3  # with SOAP, for the convolutional networks
TRDPD_RATE = 6e-3
WARM_UP_STEPS = 10
SMALL_BATCH = 8
LARGE_BATCH = 32  # the paper's. On CUDA it costs no more time than the small one
# Bytes. Without Triton a step holds up to 16 kB for each pixel, and its graph as much again.
LARGE_BATCH_MEMORY = 5e9


def retrain(
    array: ArrayLike | list[ArrayLike] | Pairs,
    *,
    model: PathLike | Model = DEFAULT_MODEL,
    s_min: float | None = None,
    seconds: float = DEFAULT_SECONDS,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    axes: Axes = None,
    recipe: Recipe | None = None,
    noise: Noise = None,
    dark: ArrayLike | None = None,
    count: int | None = None,
    patch: int | None = None,
    box: int | None = None,
    burst: int | None = None,
    neighbours: int | None = None,
) -> Model:
    """Fit a model to a microscope's noise, from noisy time-lapses alone.

    The options from `axes` on say how pairs are made, so they are refused with `Pairs`.

    Parameters
    ----------
    array : numpy.ndarray, dask.array.Array, Stack, list of them, or Pairs
        Raw data from one microscope, or the pairs that `craft_pairs` made of it.
    model : str, path or Model
        The model to start from. It is not changed.
    s_min : float, optional
        Pairs that score lower are dropped. By default `Pairs.s_min`.
    seconds : float
        How long to train.
    steps : int, optional
        Train this many steps instead, which is exactly repeatable on a CPU.
    seed : int
        Of all random draws.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps". With `Pairs`, "auto" is where they were made.
    axes : str or list of str, optional
        A letter for each axis, for all stacks or for each. By default from the metadata, else
        guessed, with a `GuessedAxesWarning`.
    recipe : {"photons", "paper"}, optional
        By default "photons". "paper" is the literal method, in matching and in training.
    noise : NoiseModel or list of NoiseModel, optional
        One for all channels, or one for each. By default measured from the data.
    dark : array or Stack, optional
        Frames taken without light, whose fixed pattern is taken off first.
    count : int, optional
        The number of pairs. By default 2,000.
    patch : int, optional
        n, the side of a patch in pixels. By default from the noise's correlation.
    box : int, optional
        B, the side of the square in which a patch is sought. By default from the motion.
    burst : int, optional
        The frames in a burst, the input included. By default 7, or fewer in a short stack.
    neighbours : int, optional
        k: one of the k nearest patches is taken at random. By default 1.

    Returns
    -------
    Model
        The retrained weights if they are better on held-out pixels, else the starting ones.
        Its `verdict` says which, and what was gained.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> noisy = np.random.default_rng(0).poisson(4, (4, 32, 32))
    >>> pc.retrain(noisy, axes="TYX", count=40, steps=1).name
    'trdpd-retrained'
    """
    for_pairs = {
        "axes": axes,
        "recipe": recipe,
        "noise": noise,
        "dark": dark,
        "count": count,
        "patch": patch,
        "box": box,
        "burst": burst,
        "neighbours": neighbours,
    }
    given: dict = {name: value for name, value in for_pairs.items() if value is not None}
    settings = RetrainSettings(
        model=model, s_min=s_min, seconds=seconds, steps=steps, seed=seed, device=device, **given
    )
    if isinstance(array, Pairs):
        if given:
            raise InputError(
                f"These pairs are already made, so {', '.join(given)} can have no effect."
            )
        pairs = array
    else:
        pairs = finish(crafting(array, settings))
        for warning in pairs.cautions():
            warnings.warn(warning, stacklevel=2)
    return finish(Retraining(pairs, settings).run())


class Status(NamedTuple):
    """What a live display shows. Images are one held-out crop (channels, Y, X), in photons."""

    curve: list[tuple[int, float]]  # step, and dB gained on held-out pixels
    noisy: np.ndarray
    before: np.ndarray
    after: np.ndarray


class Selection:
    """Validates candidates against the starting network, and keeps the best."""

    def __init__(self, sampler: PairSampler, start: Estimator, guards_events: bool) -> None:
        self._validator = Validator(sampler)
        measured = self._validator.measure(start)
        is_correlated = any(noise.is_correlated for noise in sampler.pairs.noise)
        self._criteria = Criteria(measured, is_correlated, guards_events)
        self._example = measured.example
        self.estimator = start.copy()
        self.verdict: Verdict = self._criteria.verdict(measured)
        self.curve = [(0, 0.0)]

    @property
    def status(self) -> Status:
        """The curve so far, and the best candidate's example."""
        noisy = self._validator.noisy_example
        return Status(self.curve, noisy, self._criteria.start.example, self._example)

    def consider(self, candidate: Estimator, step: int) -> None:
        """Validate the weights after this many steps."""
        measured = self._validator.measure(candidate)
        verdict = self._criteria.verdict(measured)
        earlier = [point for point in self.curve if point[0] < step]
        self.curve = [*earlier, (step, verdict.gain)]
        if (verdict.is_better, verdict.gain) > (self.verdict.is_better, self.verdict.gain):
            self.verdict = verdict
            self.estimator = candidate.copy()
            self._example = measured.example

    def rose_since(self, step: float) -> bool:
        """Whether the last gain is clearly above all up to this step, and more would count."""
        best_before = max(gain for at, gain in self.curve if at <= step)
        has_risen = self.curve[-1][1] > max(best_before, 0) + RISING_GAIN
        may_help = self.verdict.is_better or (self.verdict.is_correlated and not self.verdict.harm)
        return has_risen and may_help


class Retraining:
    """Training on some pairs. Each `run` goes on from where the last one ended."""

    def __init__(self, pairs: Pairs, settings: RetrainSettings) -> None:
        self._start = load_model(settings.model)
        has_rings = pairs.settings["pools_time"] or not self._start.pools_time
        if pairs.settings["channels"] != self._start.channels or not has_rings:
            raise InputError(
                "These pairs were made for another kind of model: "
                f"find matches again for {self._start.name}."
            )
        self._pairs = pairs
        self._settings = settings
        self._is_paper = pairs.settings["recipe"] == "paper"
        s_min = pairs.s_min
        if settings.s_min is not None:
            s_min = float(max(settings.s_min, pairs.scores.min()))  # a card cannot hold infinity
        device = pairs.device if settings.device == "auto" else choose_device(settings.device).torch
        random = np.random.default_rng([settings.seed, 1])
        self._sampler = on_device(
            device, PairSampler, pairs, s_min, self._start.pools_time, random, device
        )
        self._estimator = on_device(device, lambda: self._start.estimator.copy().to(device))
        has_room = (
            device.type == "cuda" and on_device(device, free_memory, device) > LARGE_BATCH_MEMORY
        )
        self._batch_size = LARGE_BATCH if self._is_paper or has_room else SMALL_BATCH
        self._selection: Selection | None = None
        self._steps = 0
        self._seconds = 0.0

    def run(
        self, should_stop: Callable[[], bool] = lambda: False, seconds: float | None = None
    ) -> Task[Model]:
        """Train for as long as the settings say, or for `seconds`, and give the best model so far.

        Progress carries a `Status` after each validation. Stopping early loses nothing.
        """
        if seconds is None:
            budget = Budget(self._settings.steps, self._settings.seconds)
        else:
            budget = Budget(seconds=seconds)
        with refusing_what_does_not_fit("retraining"):
            return (
                yield from stepped_on(self._sampler.device, self._training(budget, should_stop))
            )

    def _training(self, budget: Budget, should_stop: Callable[[], bool]) -> Task[Model]:
        selection = self._selection or (yield from self._preparing())
        self._selection = selection
        first_step = self._steps
        earlier_seconds = self._seconds
        trainer = self._trainer()
        validations = 0
        for step in trainer.run(self._draw, budget):
            self._steps = first_step + step.number
            self._seconds = earlier_seconds + trainer.seconds
            is_last = should_stop() or step.spent == 1
            is_due = int(step.spent * VALIDATIONS) > validations
            since_last = self._steps - selection.curve[-1][0]
            status = None
            if is_last or (is_due and since_last >= FEWEST_STEPS_BETWEEN_VALIDATIONS):
                validations = int(step.spent * VALIDATIONS)
                selection.consider(self._estimator, self._steps)
                status = selection.status
            yield Progress("Training", step.spent, 1, status)
            if is_last:
                break
        return self._model(selection, selection.rose_since((first_step + self._steps) / 2))

    def _preparing(self) -> Task[Selection]:
        """Validate the start, and begin from filters adapted to the noise if they are better."""
        yield Progress("Training", 0, 1)
        selection = Selection(self._sampler, self._estimator, guards_events=not self._is_paper)
        yield Progress("Training", 0, 1, selection.status)
        noise = self._pairs.noise[0]
        is_trdpd = isinstance(self._estimator.network, Trdpd)
        if is_trdpd and noise.is_correlated and not self._is_paper:
            selection.consider(adapted(self._estimator, noise).to(self._sampler.device), 0)
            selection.curve = [(0, selection.verdict.gain)]  # of the weights that training takes
            self._estimator = selection.estimator.copy().to(self._sampler.device)
            yield Progress("Training", 0, 1, selection.status)
        return selection

    def _trainer(self) -> Trainer:
        estimator = self._estimator
        if self._is_paper:
            schedule = halving(PAPER_RATE, times=PAPER_HALVINGS)
            return Trainer(estimator, Optimiser(estimator, "adam"), schedule, self._loss)
        rate = BLIND_RATE if self._start.is_blind else TRDPD_RATE
        schedule = trapezoid(rate, warm_up=WARM_UP_STEPS)
        return Trainer(estimator, Optimiser(estimator, "soap"), schedule, self._loss)

    def _draw(self, _step: int) -> tuple[Tensor, ...]:
        sampler = self._sampler
        batch = sampler.draw(self._batch_size)
        if not self._is_paper:
            batch = with_events(batch, sampler.random)
        weights = batch.weights(sampler.usual_variance)
        return batch.inputs, batch.targets, weights, *(batch.rings or ())

    def _loss(self, inputs: Tensor, targets: Tensor, weights: Tensor, *rings: Tensor) -> Tensor:
        estimate = self._estimator(inputs, Rings(*rings) if rings else None)
        return (weights * (estimate.photons - targets).square()).mean()

    def _model(self, selection: Selection, is_rising: bool) -> Model:
        """The best weights, with a card that records the run."""
        pairs = self._pairs
        start = self._start
        verdict = selection.verdict
        if verdict.is_better:
            estimator = selection.estimator
            learned_noise = [asdict(noise) for noise in pairs.noise]
        else:
            estimator = start.estimator
            earlier = start.card.get("retraining")
            learned_noise = earlier["noise"] if earlier else []
        span = pairs.plot_range
        counts, edges = np.histogram(pairs.scores.clip(*span), HISTOGRAM_BINS, span)
        kept = int(np.count_nonzero(pairs.scores >= self._sampler.s_min))
        training = {
            "s_min": self._sampler.s_min,
            "steps": self._steps,
            "seconds": round(self._seconds, 1),
            "seed": self._settings.seed,
        }
        card: RetrainingCard = {
            "verdict": verdict.sentence(start.name, is_rising, kept / len(pairs)),
            "improved": verdict.is_better,
            "gain_db": verdict.gain,
            "rising": is_rising,
            "start": {"name": start.name, "sha256": start.weights_hash},
            "settings": {**pairs.settings, **training},
            "noise": learned_noise,
            "pairs": {"kept": kept, "total": len(pairs), "peak": pairs.peak},
            "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
            "curve": selection.curve,
        }
        name = start.name.removesuffix("-retrained") + "-retrained"
        return Model(estimator.copy(), name, {**start.card, "retraining": card})
