"""The one training loop, shared by pretraining and retraining."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from photoncraft.errors import InputError
from photoncraft.networks._kernels.gpu import Replayed
from photoncraft.training.optimiser import Optimiser
from photoncraft.transfers import upload

DECAY_SHARE = 0.7  # of a run, over which the trapezoid falls to zero
CLIP_FACTOR = 2  # a gradient's norm is clipped to this many times the running norm
NORM_UPDATE = 0.02  # the weight of each step in that running norm

# The learning rate, from the steps taken and the fraction of the budget that is spent.
Schedule = Callable[[int, float], float]


@dataclass(frozen=True)
class Budget:
    """A number of steps, which makes a run exactly repeatable, or else a time."""

    steps: int | None = None
    seconds: float = 60

    def __post_init__(self) -> None:
        if self.steps is not None and self.steps < 1:
            raise InputError(f"steps must be at least 1, not {self.steps}.")
        if not 0 < self.seconds < math.inf:
            raise InputError(f"seconds must be a positive number, not {self.seconds}.")

    def spent(self, steps: int, seconds: float) -> float:
        """The fraction that is used up after so many steps and seconds."""
        return steps / self.steps if self.steps else seconds / self.seconds


class Step(NamedTuple):
    """The report of one training step."""

    number: int  # from 1
    spent: float  # the fraction of the budget
    loss: float


def trapezoid(peak: float, warm_up: int) -> Schedule:
    """Rise over `warm_up` steps, hold, and fall to zero at the end of the run."""

    def rate(step: int, spent: float) -> float:
        rise = min(1, (step + 1) / warm_up)
        fall = min(1, (1 - spent) / DECAY_SHARE)
        return peak * rise * fall

    return rate


def halving(start: float, times: int) -> Schedule:
    """Halve the rate `times` times, evenly over the run."""
    return lambda step, spent: start * 0.5 ** int(spent * (times + 1))


class Trainer:
    """Lowers `loss(*batch)`.

    On CUDA a step is thousands of small launches, so it is replayed as a graph. That is why the
    step's number and learning rate are passed as tensors, and why no step branches on a value.
    """

    def __init__(
        self,
        network: nn.Module,
        optimiser: Optimiser,
        schedule: Schedule,
        loss: Callable[..., Tensor],
    ) -> None:
        self.network = network
        self.optimiser = optimiser
        self.schedule = schedule
        self.loss = loss
        self.steps = 0
        self.seconds = 0.0
        self.device = optimiser.weights[0].device
        self._running_norm = torch.zeros((), device=self.device)

    def run(self, draw: Callable[[int], Sequence[Tensor]], budget: Budget) -> Iterator[Step]:
        """Learn from `draw(step)`, that step's batch, until the budget is spent."""
        started = time.monotonic() - self.seconds
        batch = draw(self.steps)
        learn = Replayed(self._learn) if self.device.type == "cuda" else self._learn
        spent = budget.spent(self.steps, self.seconds)
        while spent < 1:
            number = self.steps + 1
            step_and_rate = torch.tensor([number, self.schedule(self.steps, spent)])
            step_and_rate = upload(step_and_rate, self.device)
            if self.optimiser.updates_preconditioner(number):  # on the host, so not in a graph
                (pending_loss,) = self._learn(step_and_rate, *batch, update_preconditioner=True)
            else:
                (pending_loss,) = learn(step_and_rate, *batch)
            batch = draw(number)  # while the device works
            loss = pending_loss.item()
            self.steps = number
            self.seconds = time.monotonic() - started
            spent = budget.spent(self.steps, self.seconds)
            yield Step(number, min(1, spent), loss)

    def _learn(
        self, step_and_rate: Tensor, *batch: Tensor, update_preconditioner: bool = False
    ) -> tuple[Tensor]:
        with torch.enable_grad():
            loss = self.loss(*batch)
            gradients = torch.autograd.grad(loss, self.optimiser.weights, materialize_grads=True)
        clipped, is_finite = self._clip(gradients)
        step, rate = step_and_rate
        self.optimiser.step(clipped, step, rate * is_finite, update_preconditioner)
        return (loss.detach(),)

    def _clip(self, gradients: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Scale a spike down and zero gradients that are not finite. Also say if they were."""
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        norm = flat.norm().nan_to_num(nan=0, posinf=0)
        is_finite = norm > 0
        running_norm = torch.where(self._running_norm > 0, self._running_norm, norm)
        clipped_norm = norm.minimum(CLIP_FACTOR * running_norm)
        self._running_norm.copy_(running_norm.lerp(clipped_norm, NORM_UPDATE * is_finite))
        flat = torch.where(is_finite, flat * (clipped_norm / norm), 0)
        parts = flat.split([gradient.numel() for gradient in gradients])
        clipped = [part.view(like.shape) for part, like in zip(parts, gradients, strict=True)]
        return clipped, is_finite

    def state(self) -> dict[str, Tensor]:
        """All that resuming needs, as named tensors on the CPU."""
        state = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for index, values in enumerate(self.optimiser.states):
            state |= {f"optimiser.{index}.{name}": value for name, value in values.items()}
        counters = [self.steps, self.seconds, self._running_norm.item()]
        state["counters"] = torch.tensor(counters, dtype=torch.float64)
        return {name: value.detach().cpu().contiguous() for name, value in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Go on from what `state` gave."""
        network: dict[str, Tensor] = {}
        for key, value in state.items():
            owner, _, name = key.partition(".")
            if owner == "network":
                network[name] = value
            elif owner == "optimiser":
                index, _, name = name.partition(".")
                self.optimiser.states[int(index)][name] = value.to(self.device)
        self.network.load_state_dict(network)
        steps, seconds, running_norm = state["counters"].tolist()
        self.steps = int(steps)
        self.seconds = seconds
        self._running_norm.fill_(running_norm)
