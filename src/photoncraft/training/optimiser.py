"""Adam, and SOAP (Vyas et al. 2024), which is Adam in the eigenbasis of each weight matrix's gradient covariance.

`torch.optim` is not used: it imports Triton, which crashes a process in which napari has loaded Mesa's OpenGL.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

MOMENTUM, MEMORY = 0.9, 0.99


class Optimiser:
    """On these small networks SOAP reaches a given loss in far fewer steps, at little cost a step.

    It sees a 4-D weight (a convolution) as one matrix and a 3-D one as a stack of matrices. The rest get plain Adam.
    Its state changes only in place, so that a CUDA graph can replay a step.
    """

    def __init__(self, network: nn.Module, kind: Literal["soap", "adam"]) -> None:
        self.weights, self.kind = list(network.parameters()), kind
        self.states: list[dict[str, Tensor]] = [{} for _ in self.weights]

    def turns_at(self, number: int) -> bool:
        """Whether this step renews the bases, which takes the host. They settle, and renewing is dear."""
        interval = 20 if number < 200 else 80 if number < 1600 else 400
        return self.kind == "soap" and (number in (1, 4, 10) or number % interval == 0)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], number: Tensor, rate: Tensor, turns: bool) -> None:
        """`number` counts from 1."""
        warmth = 1 - MOMENTUM**number, 1 - MEMORY**number
        for weight, gradient, state in zip(self.weights, gradients, self.states, strict=True):
            if self.kind == "adam":
                gradient = gradient.flatten()
            elif gradient.ndim == 4:
                gradient = gradient.flatten(1)[None]
            weight.addcmul_(
                _direction(state, gradient, warmth, turns).view(weight.shape), rate, value=-1
            )


def _direction(
    state: dict[str, Tensor], gradient: Tensor, warmth: tuple[Tensor, Tensor], turns: bool
) -> Tensor:
    if not state:
        state.update(mean=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
    mean = state["mean"].lerp_(gradient, 1 - MOMENTUM) / warmth[0]
    if gradient.ndim == 3:
        _track_basis(state, "rows", gradient @ gradient.mT, turns)
        _track_basis(state, "columns", gradient.mT @ gradient, turns)
        gradient, mean = state["rows"].mT @ torch.stack([gradient, mean]) @ state["columns"]
    power = state["power"].lerp_(gradient.square(), 1 - MEMORY) / warmth[1]
    # The clamp matters just after a change of basis, when momentum can fall on an axis that has seen little.
    direction = (mean / (power.sqrt() + 1e-9)).clamp(-1, 1)
    return state["rows"] @ direction @ state["columns"].mT if gradient.ndim == 3 else direction


def _track_basis(state: dict[str, Tensor], side: str, covariance: Tensor, turns: bool) -> None:
    if side not in state:
        state.update(
            {side: torch.zeros_like(covariance), f"{side}_covariance": torch.zeros_like(covariance)}
        )
    covariance = state[f"{side}_covariance"].lerp_(covariance, 1 - MEMORY)
    if turns:
        scaled = covariance / (covariance.amax((1, 2), keepdim=True) + 1e-30)
        # On the CPU in double precision: Apple GPUs lack eigh, and single precision can fail to converge.
        state[side].copy_(torch.linalg.eigh(scaled.cpu().double()).eigenvectors.float())
