"""Adam, and SOAP (Vyas et al. 2024): Adam in the eigenbasis of a matrix's gradient covariance.

`torch.optim` is not used. It imports Triton, which crashes a process in which napari has loaded
Mesa's OpenGL.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

BETA1 = 0.9  # the decay of the gradient's running mean
BETA2 = 0.99  # and of its running square and covariances
EPSILON = 1e-9
EARLY_UPDATES = (1, 4, 10)  # steps that update the preconditioner before the regular intervals

State = dict[str, Tensor]  # of one weight


class _BiasCorrection(NamedTuple):
    """The share of each running mean that has been filled since it started at zero."""

    mean: Tensor
    power: Tensor


class Optimiser:
    """Updates all of a network's parameters.

    On these small networks SOAP reaches a given loss in far fewer steps than Adam, at little cost
    a step. It sees a 4-D weight (a convolution) as one matrix and a 3-D one as a stack of
    matrices. The rest get plain Adam. The state changes only in place, so that a CUDA graph can
    replay a step.
    """

    def __init__(self, network: nn.Module, kind: Literal["soap", "adam"]) -> None:
        self.weights = list(network.parameters())
        self.kind = kind
        self.states: list[State] = [{} for _ in self.weights]

    def updates_preconditioner(self, step: int) -> bool:
        """Whether this step finds new eigenbases. That is costly, and they settle as time goes."""
        if self.kind != "soap":
            return False
        if step < 200:
            return step in EARLY_UPDATES or step % 20 == 0
        interval = 80 if step < 1600 else 400
        return step % interval == 0

    @torch.no_grad()
    def step(
        self, gradients: Sequence[Tensor], step: Tensor, rate: Tensor, update_preconditioner: bool
    ) -> None:
        """Move each weight against its gradient. `step` counts from 1."""
        correction = _BiasCorrection(1 - BETA1**step, 1 - BETA2**step)
        for weight, gradient, state in zip(self.weights, gradients, self.states, strict=True):
            if self.kind == "adam":
                gradient = gradient.flatten()
            elif gradient.ndim == 4:
                gradient = gradient.flatten(1)[None]
            direction = _direction(state, gradient, correction, update_preconditioner)
            weight.addcmul_(direction.view(weight.shape), rate, value=-1)


def _direction(
    state: State, gradient: Tensor, correction: _BiasCorrection, update_preconditioner: bool
) -> Tensor:
    if not state:
        state["mean"] = torch.zeros_like(gradient)
        state["power"] = torch.zeros_like(gradient)
    mean = state["mean"].lerp_(gradient, 1 - BETA1) / correction.mean
    if gradient.ndim != 3:
        return _adam_direction(state, gradient, mean, correction)
    rows = _eigenbasis(state, "rows", gradient @ gradient.mT, update_preconditioner)
    columns = _eigenbasis(state, "columns", gradient.mT @ gradient, update_preconditioner)
    rotated_gradient, rotated_mean = rows.mT @ torch.stack([gradient, mean]) @ columns
    return rows @ _adam_direction(state, rotated_gradient, rotated_mean, correction) @ columns.mT


def _adam_direction(
    state: State, gradient: Tensor, mean: Tensor, correction: _BiasCorrection
) -> Tensor:
    power = state["power"].lerp_(gradient.square(), 1 - BETA2) / correction.power
    # Just after a change of basis, momentum can fall on an axis that has seen little gradient.
    return (mean / (power.sqrt() + EPSILON)).clamp(-1, 1)


def _eigenbasis(state: State, side: str, covariance: Tensor, update: bool) -> Tensor:
    """Add to one side's running covariance, and give its latest eigenvectors."""
    if side not in state:
        state[side] = torch.zeros_like(covariance)
        state[f"{side}_covariance"] = torch.zeros_like(covariance)
    running = state[f"{side}_covariance"].lerp_(covariance, 1 - BETA2)
    if update:
        scaled = running / (running.amax((1, 2), keepdim=True) + 1e-30)
        # Apple GPUs lack eigh, and in single precision it can fail to converge.
        state[side].copy_(torch.linalg.eigh(scaled.cpu().double()).eigenvectors.float())
    return state[side]
