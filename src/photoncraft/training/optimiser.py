"""Adam, and SOAP (Vyas et al. 2024), which is Adam in the eigenbasis of each weight matrix's gradient covariance.

`torch.optim` is not used: it imports Triton, which crashes a process in which napari has loaded Mesa's OpenGL.
"""

from typing import Literal

import torch
from torch import Tensor, nn

MOMENTUM, MEMORY = 0.9, 0.99


class Optimiser:
    """On these small networks SOAP reaches a given loss in far fewer steps, at little cost a step.

    It sees a 4-D weight (a convolution) as one matrix and a 3-D one as a stack of matrices. The rest get plain Adam.
    """

    def __init__(self, network: nn.Module, kind: Literal["soap", "adam"]) -> None:
        self.weights, self.kind = list(network.parameters()), kind
        self.states: list[dict[str, Tensor]] = [{} for _ in self.weights]

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        """`number` counts from 1."""
        for weight, state in zip(self.weights, self.states, strict=True):
            if (gradient := weight.grad) is not None:
                if self.kind == "adam":
                    gradient = gradient.flatten()
                elif gradient.ndim == 4:
                    gradient = gradient.flatten(1)[None]
                weight.sub_(_direction(state, gradient, number).view(weight.shape), alpha=rate)


def _direction(state: dict[str, Tensor], gradient: Tensor, step: int) -> Tensor:
    if not state:
        state.update(mean=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
    mean = state["mean"].lerp_(gradient, 1 - MOMENTUM) / (1 - MOMENTUM**step)
    if gradient.ndim == 3:
        _track_basis(state, "rows", gradient @ gradient.mT, step)
        _track_basis(state, "columns", gradient.mT @ gradient, step)
        gradient, mean = (state["rows"].mT @ matrix @ state["columns"] for matrix in (gradient, mean))
    power = state["power"].lerp_(gradient.square(), 1 - MEMORY) / (1 - MEMORY**step)
    # The clamp matters just after a change of basis, when momentum can fall on an axis that has seen little.
    direction = (mean / (power.sqrt() + 1e-9)).clamp(-1, 1)
    return state["rows"] @ direction @ state["columns"].mT if gradient.ndim == 3 else direction


def _track_basis(state: dict[str, Tensor], side: str, covariance: Tensor, step: int) -> None:
    covariance = state.setdefault(f"{side}_covariance", torch.zeros_like(covariance)).lerp_(covariance, 1 - MEMORY)
    if (
        side not in state or step in (4, 10) or step % (20 if step < 200 else 80) == 0
    ):  # the basis settles, and eigh is dear
        scaled = covariance / (covariance.amax((1, 2), keepdim=True) + 1e-30)
        # On the CPU in double precision: Apple GPUs lack eigh, and single precision can fail to converge.
        state[side] = torch.linalg.eigh(scaled.cpu().double()).eigenvectors.float().to(covariance.device)
