"""Training a shipped model's recipe on folders of clean images, with checkpoints."""

import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from photoncraft.devices import choose_device
from photoncraft.errors import InputError
from photoncraft.files import staged
from photoncraft.networks.catalogue import load_model
from photoncraft.networks.cnn import BiasFree
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.model import Model
from photoncraft.progress import Progress, Task
from photoncraft.temporal.rings import Rings
from photoncraft.training.loop import Budget, Trainer, trapezoid
from photoncraft.training.optimiser import Optimiser
from photoncraft.training.pretraining.recipes import RECIPES, Material

CHECKPOINT_SECONDS, LARGEST_BATCH = 60, 1024


def pretraining(
    recipe: str,
    folders: list[Path],
    *,
    steps: int | None = None,
    batch: int | None = None,
    rate: float | None = None,
    start: str | Model | None = None,
    checkpoint: Path | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Task[Model]:
    """Train from scratch or from `start`. A run that finds its `checkpoint` goes on from there, to the same end."""
    if recipe not in RECIPES:
        raise InputError(f"There is no recipe {recipe!r}. Choose from {', '.join(RECIPES)}.")
    plan, where = RECIPES[recipe], choose_device(device).torch
    steps, rate = plan.steps if steps is None else steps, plan.rate if rate is None else rate
    batch = plan.batch if batch is None else batch
    if not 2 <= batch <= LARGEST_BATCH or not 0 < rate <= 1:
        raise InputError(
            f"batch must be from 2 to {LARGEST_BATCH}, and rate above 0 and at most 1."
        )
    budget, origin = Budget(steps), load_model(start) if start else None
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = plan.network()
    settings: dict[str, Any] = {
        "recipe": recipe,
        "data": [folder.resolve().name for folder in folders],
        "steps": steps,
    }
    settings |= {
        "batch": batch,
        "rate": rate,
        "seed": seed,
        "start": origin.name if origin else None,
    }
    if origin:
        _start_from(network, origin)
    if isinstance(network.network, BiasFree):
        network.network.stabilises = False
    trainer = Trainer(
        network.to(where), Optimiser(network, "soap"), trapezoid(rate, 50), partial(_loss, network)
    )
    if checkpoint and checkpoint.exists():
        trainer.restore(_read_checkpoint(checkpoint, settings))
    workshop = (
        where if where.type == "cuda" else torch.device("cpu")
    )  # Apple GPUs cannot draw Poisson noise
    draw = yield from plan.batches(Material(folders, network.channels, batch, steps, workshop))
    saved_at = time.monotonic()
    for step in trainer.run(
        lambda step: [part.to(where) for part in draw(np.random.default_rng([seed, step]))], budget
    ):
        if checkpoint and time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            with staged(checkpoint, overwrite=True) as draft:
                save_file(trainer.state(), draft, {"settings": json.dumps(settings)})
            saved_at = time.monotonic()
        yield Progress(f"Training {recipe}", step.spent, 1, step)
    return Model(network.cpu().copy(), recipe, {"pretraining": settings})


def _loss(
    network: Estimator, noisy: Tensor, clean: Tensor, floor: Tensor, *rings: Tensor
) -> Tensor:
    """The mean error in dB, so that every light level counts alike."""
    with torch.autocast(
        "cuda",
        torch.bfloat16,
        enabled=noisy.is_cuda and network.network.is_blind,
        cache_enabled=False,
    ):
        pooled = len(rings[0]) if rings else 0
        estimate = network(noisy[pooled:]).photons
        if rings:
            estimate = torch.cat([network(noisy[:pooled], Rings(*rings)).photons, estimate])
    return 10 * ((estimate - clean).square().mean((1, 2, 3)) + floor).log10().mean()


def _start_from(network: Estimator, origin: Model) -> None:
    """Copy weights over. A colour network starts as the grey one applied to the mean of its channels."""
    weights, given = network.weights(), origin.estimator.weights()
    for name, own in weights.items():
        if name in given and given[name].shape == own.shape:
            weights[name] = given[name]
        elif name in given and network.channels == 3 and origin.channels == 1:
            is_input = own.shape[1] == 3
            colour = own - own.mean(
                int(is_input), keepdim=True
            )  # random, so that colour has something to learn from
            weights[name] = (
                given[name] / (3 if is_input else 1)
                + 0.3 * given[name].std() * colour / colour.std()
            )
        elif not name.startswith(
            "texture."
        ):  # a start without that network gets one that changes nothing yet
            raise InputError(
                f"{origin.name} has another architecture than this recipe, so cannot be its start."
            )
    network.load_weights(weights)


def _read_checkpoint(path: Path, settings: dict[str, Any]) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            if (file.metadata() or {}).get("settings") != json.dumps(settings):
                raise InputError(
                    f"{path} is from a run with other settings. Repeat them, or delete it to start anew."
                )
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"The checkpoint {path} is damaged. Delete it to start anew.") from error
