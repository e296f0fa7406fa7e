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

Schedule = Callable[
    [int, float], float
]  # the learning rate, from the step and the fraction of the budget spent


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
        return steps / self.steps if self.steps else seconds / self.seconds


class Step(NamedTuple):
    number: int
    spent: float
    loss: float


def trapezoid(peak: float, warm_up: int) -> Schedule:
    """Rise over `warm_up` steps, hold, and fall to zero over the last 70% of the run."""
    return lambda step, spent: peak * min(1, (step + 1) / warm_up) * min(1, (1 - spent) / 0.7)


def halving(start: float, times: int) -> Schedule:
    """Halve the rate `times` times, evenly over the run."""
    return lambda step, spent: start * 0.5 ** int(spent * (times + 1))


class Trainer:
    """Lowers `loss(*batch)`. On CUDA a step is thousands of small launches, so it is replayed as a graph."""

    def __init__(
        self,
        network: nn.Module,
        optimiser: Optimiser,
        schedule: Schedule,
        loss: Callable[..., Tensor],
    ) -> None:
        self.network, self.optimiser, self.schedule, self.loss = network, optimiser, schedule, loss
        self.steps, self.seconds, self.device = 0, 0.0, optimiser.weights[0].device
        self.usual_norm = torch.zeros((), device=self.device)

    def run(self, draw: Callable[[int], Sequence[Tensor]], budget: Budget) -> Iterator[Step]:
        """Learn from `draw(step)`, that step's batch, until the budget is spent."""
        started, batch = time.monotonic() - self.seconds, draw(self.steps)
        replayed = Replayed(self._learn) if self.device.type == "cuda" else self._learn
        while (spent := budget.spent(self.steps, self.seconds)) < 1:
            pace = torch.tensor([self.steps + 1, self.schedule(self.steps, spent)]).to(
                self.device, non_blocking=True
            )
            turns = self.optimiser.turns_at(self.steps + 1)
            (value,) = self._learn(pace, *batch, turns=True) if turns else replayed(pace, *batch)
            batch = draw(self.steps + 1)  # while the device works
            loss = value.item()
            self.steps, self.seconds = self.steps + 1, time.monotonic() - started
            yield Step(self.steps, min(1, budget.spent(self.steps, self.seconds)), loss)

    def _learn(self, pace: Tensor, *batch: Tensor, turns: bool = False) -> tuple[Tensor]:
        """A spike is clipped to twice the running norm, and a step that is not finite changes no weight."""
        with torch.enable_grad():
            value = self.loss(*batch)
            gradients = torch.autograd.grad(value, self.optimiser.weights, materialize_grads=True)
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        norm = flat.norm().nan_to_num(0, 0)
        is_sound, usual = norm > 0, self.usual_norm.where(self.usual_norm > 0, norm)
        clipped = norm.minimum(2 * usual)
        self.usual_norm.copy_(usual.lerp(clipped, 0.02 * is_sound))
        parts = (
            (flat * (clipped / norm))
            .where(is_sound, 0)
            .split([gradient.numel() for gradient in gradients])
        )
        shaped = [
            part.view(gradient.shape) for part, gradient in zip(parts, gradients, strict=True)
        ]
        self.optimiser.step(shaped, pace[0], pace[1] * is_sound, turns)
        return (value.detach(),)

    def state(self) -> dict[str, Tensor]:
        """All that resuming needs, as flat tensors."""
        state = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for index, values in enumerate(self.optimiser.states):
            state |= {f"optimiser.{index}.{name}": value for name, value in values.items()}
        state["counters"] = torch.tensor(
            [self.steps, self.seconds, self.usual_norm.item()], dtype=torch.float64
        )
        return {name: value.detach().cpu().contiguous() for name, value in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        network: dict[str, Tensor] = {}
        for key, value in state.items():
            owner, _, name = key.partition(".")
            if owner == "network":
                network[name] = value
            elif owner == "optimiser":
                index, _, name = name.partition(".")
                self.optimiser.states[int(index)][name] = value.to(self.device)
        self.network.load_state_dict(network)
        steps, self.seconds, usual_norm = state["counters"].tolist()
        self.usual_norm.fill_(usual_norm)
        self.steps = int(steps)
