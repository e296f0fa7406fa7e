"""Choosing the flux for a GPU, and replaying launch-bound work as CUDA graphs."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from photoncraft.devices import brief
from photoncraft.networks import diffusion

SELF_CHECK_TOLERANCE = 0.01  # relative; rounding stays far below it, and a wrong index far above
WARM_UP_CALLS = 2  # they compile kernels, and make the handles and plans that a capture cannot

TensorFunction = Callable[..., tuple[Tensor, ...]]

_capturing = threading.RLock()  # torch allows one capture at a time in a process


@contextmanager
def _own_symbols_first() -> Iterator[None]:
    """On Linux, Triton's LLVM would bind to the one that Mesa's OpenGL has loaded, and crash."""
    if sys.platform != "linux":
        yield
        return
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        yield
    finally:
        sys.setdlopenflags(flags)


def triton_flux() -> diffusion.Flux:
    """Import Triton, in the one way that is safe beside napari."""
    with _own_symbols_first():
        from photoncraft.networks._kernels.flux_triton import flux
    return flux


@cache
def flux_for(device: torch.device) -> diffusion.Flux:
    """Triton's, where it is installed and agrees with the definition. Otherwise torch's."""
    if device.type != "cuda" or not find_spec("triton"):
        return diffusion.flux
    try:
        flux = triton_flux()
        self_check(flux, device)
    except Exception as error:  # a missing C compiler, an old GPU, a new Triton
        _warn("The fused GPU kernel failed", error, "plain torch runs on the GPU")
        return diffusion.flux
    return flux


def self_check(flux: diffusion.Flux, device: torch.device) -> None:
    """Raise ArithmeticError unless a flux and its gradients match the definition's."""
    random = torch.Generator().manual_seed(0)
    padded = torch.randn(2, 1, 17, 19, generator=random)
    sigma = torch.randn(2, 1, 13, 15, generator=random).abs() + 1
    kernels = torch.randn(24, 5, 5, generator=random) / 5
    tables = torch.randn(24, diffusion.KNOTS, generator=random).cumsum(1)
    operands = [padded, sigma, kernels, tables]
    expected = _value_and_gradients(diffusion.flux, operands)
    found = _value_and_gradients(flux, [operand.to(device) for operand in operands])
    for wanted, got in zip(expected, found, strict=True):
        is_close = (wanted - got.cpu()).norm() < SELF_CHECK_TOLERANCE * wanted.norm()
        if not is_close:
            raise ArithmeticError("its results are wrong")


@torch.enable_grad()
def _value_and_gradients(flux: diffusion.Flux, operands: list[Tensor]) -> list[Tensor]:
    leaves = [operand.clone().requires_grad_() for operand in operands]
    value = flux(*leaves)
    return [value, *torch.autograd.grad(value.square().sum(), leaves)]


class _Recording(NamedTuple):
    """A CUDA graph, and the buffers that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]

    def replay(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        with torch.cuda.device_of(tensors[0]):
            for buffer, tensor in zip(self.inputs, tensors, strict=True):
                buffer.copy_(tensor)
            self.graph.replay()
            return tuple(output.clone() for output in self.outputs)


def _record(function: TensorFunction, tensors: Sequence[Tensor]) -> _Recording:
    with torch.cuda.device_of(tensors[0]):
        graph = torch.cuda.CUDAGraph()
        inputs = [tensor.clone() for tensor in tensors]
        # torch's own capture stream stays on whichever device was the first to capture.
        stream = torch.cuda.Stream()
        capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
        # A capture that fails leaves its stream current, so the outer context puts ours back.
        with _capturing, torch.cuda.stream(torch.cuda.current_stream()), capture:
            outputs = function(*inputs)
    return _Recording(graph, inputs, outputs)


class _WarmUp(threading.local):
    """Counted for each thread, as cuDNN's handles and plans belong to one."""

    calls = 0


class Replayed:
    """A function of CUDA tensors that becomes a graph once it is called again with one shape.

    The function must never wait for the device. If it cannot be captured it is called as it is.
    """

    def __init__(self, function: TensorFunction) -> None:
        self._function = function
        self._shapes: list[torch.Size] = []
        self._warm_up = _WarmUp()
        self._recording: _Recording | None = None
        self._can_record = True

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        shapes = [tensor.shape for tensor in tensors]
        if shapes != self._shapes:
            self._shapes = shapes
            self._warm_up = _WarmUp()
            self._recording = None
        is_warm = self._warm_up.calls >= WARM_UP_CALLS
        if self._recording is None and self._can_record and is_warm:
            self._try_to_record(tensors)
        if self._recording is not None:
            return self._recording.replay(tensors)
        outputs = self._function(*tensors)
        self._warm_up.calls += 1
        return outputs

    def __del__(self) -> None:
        with _capturing:  # any thread may drop a denoiser, and freeing a graph spoils a capture
            self._recording = None

    def _try_to_record(self, tensors: Sequence[Tensor]) -> None:
        try:
            self._recording = _record(self._function, tensors)
        except RuntimeError as error:  # a fault of the function's own shows in the plain call
            self._can_record = False
            _warn("A CUDA graph could not be captured", error, "the GPU runs without one")


def _warn(failure: str, error: Exception, consequence: str) -> None:
    warnings.warn(f"{failure} ({brief(error)}), so {consequence}.", RuntimeWarning, stacklevel=3)
