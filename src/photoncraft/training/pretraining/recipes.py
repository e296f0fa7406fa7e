"""How each shipped model is trained: its network, its batches, its loss and its learning rate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from photoncraft.errors import InputError
from photoncraft.networks.catalogue import PAPER
from photoncraft.networks.cnn import DnCNN, UNet
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.pooling import Pooling
from photoncraft.networks.refit import Refit
from photoncraft.networks.trdpd import Trdpd
from photoncraft.progress import Task
from photoncraft.settings import DEFAULT_MODEL
from photoncraft.training.pretraining import batches, losses
from photoncraft.training.pretraining.refit_loss import refit_loss

REFIT = "refit"  # the recipe that trains only a refit, behind a finished model


@dataclass(frozen=True)
class PretrainingRecipe:
    """All that makes one shipped model, but for the images."""

    build: Callable[[Estimator | None], Estimator]  # untrained, and shaped to suit a start
    batches: Callable[[batches.DataConfig], Task[batches.BatchSource]]
    loss: Callable[..., Tensor]  # of the estimator and a batch
    steps: int
    batch: int
    rate: float  # the peak learning rate


def _pooling_recipe(
    stages: int, filters: int, steps: int, batch: int, rate: float
) -> PretrainingRecipe:
    def build(start: Estimator | None) -> Estimator:
        config: dict[str, Any] = {
            "size": 5,
            "filters": filters,
            "stages": stages,
            "scales": 3,
            "level": None,
        }
        if start and start.pools_time and isinstance(start.network, Trdpd):
            config = start.network.config()
        refit = Refit() if start and start.refit else None
        return Estimator(Trdpd(**config | {"texture": True}), Pooling(), refit)

    return PretrainingRecipe(build, batches.time_lapses, losses.time_lapse_loss, steps, batch, rate)


def _refit_recipe() -> PretrainingRecipe:
    def build(start: Estimator | None) -> Estimator:
        if start is None or not start.pools_time or start.channels > 1:
            raise InputError("A refit needs a one-channel model that pools over time as its start.")
        estimator = start.copy()
        estimator.refit = Refit()
        return estimator

    return PretrainingRecipe(
        build, batches.time_lapses_with_events, refit_loss, steps=5000, batch=8, rate=6e-3
    )


def _paper_recipe(size: int, peak: int) -> PretrainingRecipe:
    def build(start: Estimator | None) -> Estimator:
        return Estimator(Trdpd(size, filters=size**2 - 1, stages=8, scales=1, level=peak / 2))

    loss = partial(losses.still_loss, 2e-3 * peak**2)  # a floor at 27 dB
    return PretrainingRecipe(
        build, partial(batches.poisson_stills, peak), loss, steps=2500, batch=8, rate=8e-3
    )


def _blind_recipe(
    kind: type[UNet | DnCNN], channels: int, steps: int, batch: int, rate: float
) -> PretrainingRecipe:
    loss = partial(losses.still_loss, 4e-4)  # a floor at 34 dB
    return PretrainingRecipe(
        lambda start: Estimator(kind(channels)), batches.gaussian_stills, loss, steps, batch, rate
    )


RECIPES = {
    DEFAULT_MODEL: _pooling_recipe(stages=5, filters=18, steps=50000, batch=8, rate=3e-3),
    REFIT: _refit_recipe(),
    **{name: _paper_recipe(size, peak) for name, (size, peak) in PAPER.items()},
    "unet": _blind_recipe(UNet, channels=1, steps=8000, batch=8, rate=2e-3),
    "unet-rgb": _blind_recipe(UNet, channels=3, steps=11000, batch=8, rate=2e-3),
    "dncnn": _blind_recipe(DnCNN, channels=1, steps=6000, batch=4, rate=6e-4),
    "dncnn-rgb": _blind_recipe(DnCNN, channels=3, steps=2500, batch=4, rate=6e-4),
}
