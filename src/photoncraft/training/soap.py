"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient covariance."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.99


class Soap(torch.optim.Optimizer):
    """Reaches a given loss in far fewer steps than Adam on these small networks, at little cost a step.

    A 4-D weight is a convolution, seen as one matrix. A 3-D one is a stack of matrices. The rest get plain Adam.
    """

    def __init__(self, weights: Iterable[Tensor], rate: float) -> None:
        super().__init__(weights, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.sub_(_direction(self.state[weight], weight.grad).view(weight.shape), alpha=group["lr"])


def _direction(state: dict[str, Tensor], gradient: Tensor) -> Tensor:
    gradient = gradient.flatten(1)[None] if gradient.ndim == 4 else gradient
    if not state:
        state.update(step=torch.zeros(()), mean=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
    step = int(state["step"].add_(1))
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
    if step in (1, 4, 10) or step % (20 if step < 200 else 80) == 0:  # the basis settles, and eigh is dear
        scaled = covariance / (covariance.amax((1, 2), keepdim=True) + 1e-30)
        # On the CPU in double precision: Apple GPUs lack eigh, and single precision can fail to converge.
        state[side] = torch.linalg.eigh(scaled.cpu().double()).eigenvectors.float().to(covariance.device)
