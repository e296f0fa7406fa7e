"""The one training loop, shared by pretraining and retraining."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from photoncraft.training.optimiser import Optimiser

Schedule = Callable[[int, float], float]  # the learning rate, from the step and the fraction of the budget spent


@dataclass(frozen=True)
class Budget:
    """A number of steps, which makes a run exactly repeatable, or else a time."""

    steps: int | None = None
    seconds: float = 60

    def __post_init__(self) -> None:
        if self.steps is not None and self.steps < 1:
            raise ValueError(f"steps must be at least 1, not {self.steps}.")
        if not 0 < self.seconds < math.inf:
            raise ValueError(f"seconds must be a positive number, not {self.seconds}.")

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
    def __init__(self, network: nn.Module, optimiser: Optimiser, schedule: Schedule) -> None:
        self.network, self.optimiser, self.schedule = network, optimiser, schedule
        self.steps, self.seconds, self.usual_norm = 0, 0.0, math.inf

    def run(self, loss: Callable[[int], Tensor], budget: Budget) -> Iterator[Step]:
        """Lower `loss(step)`, the loss of that step's batch, until the budget is spent."""
        started = time.monotonic() - self.seconds
        while (spent := budget.spent(self.steps, self.seconds)) < 1:
            self.network.zero_grad()
            with torch.enable_grad():
                value = loss(self.steps)
                value.backward()
            # A spike is clipped to twice the running norm, and a step that is not finite is skipped.
            norm = float(nn.utils.clip_grad_norm_(self.network.parameters(), 2 * self.usual_norm))
            if 0 < norm < math.inf:
                usual = norm if math.isinf(self.usual_norm) else self.usual_norm
                self.usual_norm = usual + 0.02 * (min(norm, 2 * usual) - usual)
                self.optimiser.step(self.steps + 1, self.schedule(self.steps, spent))
            self.steps, self.seconds = self.steps + 1, time.monotonic() - started
            yield Step(self.steps, min(1, budget.spent(self.steps, self.seconds)), value.item())

    def state(self) -> dict[str, Tensor]:
        """All that resuming needs, as flat tensors."""
        state = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for index, values in enumerate(self.optimiser.states):
            state |= {f"optimiser.{index}.{name}": value for name, value in values.items()}
        state["counters"] = torch.tensor([self.steps, self.seconds, self.usual_norm], dtype=torch.float64)
        return {name: value.detach().cpu().contiguous() for name, value in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        network: dict[str, Tensor] = {}
        for key, value in state.items():
            owner, _, name = key.partition(".")
            if owner == "network":
                network[name] = value
            elif owner == "optimiser":
                index, _, name = name.partition(".")
                self.optimiser.states[int(index)][name] = value.to(self.optimiser.weights[0].device)
        self.network.load_state_dict(network)
        steps, self.seconds, self.usual_norm = state["counters"].tolist()
        self.steps = int(steps)
