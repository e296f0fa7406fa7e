"""Training a shipped model's recipe on folders of clean images, with checkpoints."""

import dataclasses
import math
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from photoncraft.devices import choose_device
from photoncraft.errors import InputError
from photoncraft.networks.card import ModelCard, PretrainingCard
from photoncraft.networks.catalogue import load_model
from photoncraft.networks.cnn import BiasFree
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.model import Model
from photoncraft.progress import Progress, Task
from photoncraft.training.loop import Budget, Trainer, trapezoid
from photoncraft.training.optimiser import Optimiser
from photoncraft.training.pretraining.batches import DataConfig
from photoncraft.training.pretraining.checkpoints import read_checkpoint, write_checkpoint
from photoncraft.training.pretraining.recipes import RECIPES, REFIT, PretrainingRecipe

CHECKPOINT_SECONDS = 60
LARGEST_BATCH = 1024
WARM_UP_STEPS = 50
STEPS_PER_MINUTE = 200  # roughly, on one core: it only sizes the supply of clips for a timed run
COLOUR_NOISE = 0.3  # of the grey weights' spread, added so that colours can come to differ


def pretraining(
    recipe: str,
    folders: list[Path],
    *,
    steps: int | None = None,
    minutes: float | None = None,
    batch: int | None = None,
    rate: float | None = None,
    start: str | Model | None = None,
    checkpoint: Path | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Task[Model]:
    """Train a model on clean images.

    Parameters
    ----------
    recipe : str
        A shipped model's name, or "refit".
    folders : list of Path
        Folders of images. Each gets an equal share of the crops.
    steps, batch, rate : number, optional
        The steps, the crops in each, and the peak learning rate. By default the recipe's.
    minutes : float, optional
        Fit the schedule to this time, in place of a number of steps.
    start : str or Model, optional
        The model whose weights it starts from. By default it starts from scratch.
    checkpoint : Path, optional
        Saved every minute. A run that finds it goes on from there, to the same end.
    seed : int
        For the first weights, the scenes, the crops and the noise.
    device : str
        Where to train.
    """
    plan = _adjusted_recipe(recipe, steps, batch, rate)
    if seed < 0:
        raise InputError(f"seed must be 0 or more, not {seed}.")
    budget = Budget(plan.steps) if minutes is None else _timed_budget(minutes, steps)
    training_device = choose_device(device).torch
    origin = load_model(start) if start else None
    settings: PretrainingCard = {
        "recipe": recipe,
        "data": [folder.resolve().name for folder in folders],
        "steps": plan.steps,
        "batch": plan.batch,
        "rate": plan.rate,
        "seed": seed,
        "start": origin.name if origin else None,
    }
    if minutes is not None:
        settings["minutes"] = minutes
    estimator = _first_estimator(plan, origin, seed).to(training_device)
    schedule = trapezoid(plan.rate, WARM_UP_STEPS)
    is_refit = recipe == REFIT
    optimiser = Optimiser(estimator.get_submodule("refit") if is_refit else estimator, "soap")
    trainer = Trainer(estimator, optimiser, schedule, partial(plan.loss, estimator))
    if checkpoint and checkpoint.exists():
        trainer.restore(read_checkpoint(checkpoint, settings))

    # Apple GPUs cannot draw Poisson noise.
    data_device = training_device if training_device.type == "cuda" else torch.device("cpu")
    expected_steps = plan.steps if minutes is None else int(minutes * STEPS_PER_MINUTE)
    data = DataConfig(folders, estimator.channels, plan.batch, expected_steps, data_device, seed)
    batch_source = yield from plan.batches(data)

    def draw_batch(step: int) -> list[Tensor]:
        random = np.random.default_rng([seed, step])
        return [part.to(training_device) for part in batch_source(random)]

    saved_at = time.monotonic()
    for step in trainer.run(draw_batch, budget):
        if checkpoint and time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            write_checkpoint(checkpoint, trainer.state(), settings)
            saved_at = time.monotonic()
        yield Progress(f"Training {recipe}", step.spent, 1, step)
    settings["steps"] = trainer.steps
    return Model(estimator.cpu().copy(), recipe, _card(settings, origin))


def _card(settings: PretrainingCard, origin: Model | None) -> ModelCard:
    """What the start's card says of the stages that were not trained still holds."""
    if origin and settings["recipe"] == REFIT:
        return {**origin.card, "refit": settings}
    card: ModelCard = {"pretraining": settings}
    if origin and "refit" in origin.card:
        card["refit"] = origin.card["refit"]
    return card


def _adjusted_recipe(
    name: str, steps: int | None, batch: int | None, rate: float | None
) -> PretrainingRecipe:
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}: choose from {', '.join(RECIPES)}.")
    usual = RECIPES[name]
    plan = dataclasses.replace(
        usual,
        steps=usual.steps if steps is None else steps,
        batch=usual.batch if batch is None else batch,
        rate=usual.rate if rate is None else rate,
    )
    if not 2 <= plan.batch <= LARGEST_BATCH:
        raise InputError(f"batch must be from 2 to {LARGEST_BATCH}, not {plan.batch}.")
    if not 0 < plan.rate <= 1:
        raise InputError(f"rate must be above 0 and at most 1, not {plan.rate}.")
    return plan


def _timed_budget(minutes: float, steps: int | None) -> Budget:
    if steps is not None:
        raise InputError("Give either steps or minutes, not both.")
    if not 0 < minutes < math.inf:
        raise InputError(f"minutes must be a positive number, not {minutes}.")
    return Budget(seconds=60 * minutes)


def _first_estimator(plan: PretrainingRecipe, origin: Model | None, seed: int) -> Estimator:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        estimator = plan.build(origin.estimator if origin else None)
    if origin:
        _copy_weights(origin, estimator)
    if isinstance(estimator.network, BiasFree):
        estimator.network.stabilises = False  # its training noise is already of even variance
    return estimator


def _copy_weights(origin: Model, estimator: Estimator) -> None:
    weights = estimator.weights()
    given = origin.estimator.weights()
    adds_colour = estimator.channels == 3 and origin.channels == 1
    for name, untrained in weights.items():
        if name in given and given[name].shape == untrained.shape:
            weights[name] = given[name]
        elif name in given and adds_colour:
            weights[name] = _colour_weights(given[name], untrained)
        elif not name.startswith(("texture.", "refit.")):  # these can be added to a model
            raise InputError(
                f"{origin.name} has another architecture than this recipe, so cannot be its start."
            )
    estimator.load_weights(weights)


def _colour_weights(grey: Tensor, untrained: Tensor) -> Tensor:
    """A first or last layer that treats the mean of three colours as the grey one did."""
    is_first_layer = untrained.shape[1] == 3
    colour_axis = 1 if is_first_layer else 0
    differences = untrained - untrained.mean(colour_axis, keepdim=True)
    shared = grey / 3 if is_first_layer else grey
    return shared + COLOUR_NOISE * grey.std() * differences / differences.std()
