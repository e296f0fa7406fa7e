"""Choosing the flux for a GPU, and replaying launch-bound work as CUDA graphs."""

import os
import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from photoncraft.networks import diffusion

_recording = threading.Lock()  # torch records every graph on one stream


def triton_flux() -> diffusion.Flux:
    """Triton's LLVM must bind to itself. Bound to the one that Mesa's OpenGL has loaded, it crashes the process."""
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        from photoncraft.networks._kernels.flux_triton import flux
    finally:
        sys.setdlopenflags(flags)
    return flux


def exact_flux(padded: Tensor, s: Tensor, kernels: Tensor, tables: Tensor) -> Tensor:
    """cuDNN convolves in TF32 by default, whose ten bits would lose the noise under a large offset."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return diffusion.flux(padded, s, kernels, tables)


@cache
def flux_for(device: torch.device) -> diffusion.Flux:
    """Triton's, where it is installed and agrees with the definition on a small case. Otherwise torch's."""
    if device.type != "cuda" or sys.platform != "linux" or not find_spec("triton"):
        return exact_flux
    try:
        self_check(flux := triton_flux(), device)
    except Exception as error:  # a missing C compiler, an old GPU, a new Triton
        warnings.warn(
            f"The fused GPU kernel failed ({str(error)[:100]}), so plain torch runs on the GPU.",
            stacklevel=2,
        )
        return exact_flux
    return flux


@torch.enable_grad()
def self_check(flux: diffusion.Flux, device: torch.device) -> None:
    random, results = torch.Generator().manual_seed(0), []
    shapes = (2, 1, 17, 19), (2, 1, 13, 15), (24, 5, 5), (24, diffusion.KNOTS)
    padded, s, kernels, tables = (torch.randn(shape, generator=random) for shape in shapes)
    for candidate, where in ((diffusion.flux, torch.device("cpu")), (flux, device)):
        operands = [
            x.clone().to(where).requires_grad_()
            for x in (padded, s.abs() + 1, kernels / 5, tables.cumsum(1))
        ]
        out = candidate(*operands)
        results.append([out, *torch.autograd.grad(out.square().sum(), operands)])
    if not all(
        (wanted - got.cpu()).norm() < 0.01 * wanted.norm()
        for wanted, got in zip(*results, strict=True)
    ):
        raise ArithmeticError("its results are wrong")


class Replayed:
    """A function of tensors that never waits for the device. When called thrice with one shape, it becomes a graph."""

    def __init__(self, function: Callable[..., tuple[Tensor, ...]]) -> None:
        self.function, self.calls = function, 0
        self.shapes: list[torch.Size] = []
        self.recording: tuple[torch.cuda.CUDAGraph, list[Tensor], tuple[Tensor, ...]] | None = None

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        shapes = [tensor.shape for tensor in tensors]
        if shapes != self.shapes:
            self.shapes, self.calls, self.recording = shapes, 0, None
        self.calls += 1
        if self.calls < 3:
            return self.function(*tensors)
        with torch.cuda.device_of(tensors[0]):
            if not self.recording:
                graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
                with _recording, torch.cuda.graph(graph, capture_error_mode="thread_local"):
                    self.recording = graph, inputs, self.function(*inputs)
            graph, inputs, outputs = self.recording
            for target, tensor in zip(inputs, tensors, strict=True):
                target.copy_(tensor)
            graph.replay()
            return tuple(output.clone() for output in outputs)
