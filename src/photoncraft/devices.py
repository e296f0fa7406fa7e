"""Where the arithmetic runs. torch is imported only once a device is chosen."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from photoncraft.device_thread import on_device
from photoncraft.errors import InputError

if TYPE_CHECKING:
    import torch

LONGEST_REASON = 120  # characters of torch's own message


@dataclass(frozen=True)
class Device:
    """A device that is known to work."""

    torch: torch.device
    fallback: str = ""  # why "auto" gave the CPU, although there is a GPU
    is_named: bool = False  # by the user, so that no other may stand in for it

    @property
    def name(self) -> str:
        """The device as a user knows it."""
        import torch

        if self.torch.type == "cuda":
            return f"GPU ({torch.cuda.get_device_name(self.torch)})"
        if self.torch.type == "mps":
            return "Apple GPU"
        threads = torch.get_num_threads()
        return "CPU (1 thread)" if threads == 1 else f"CPU ({threads} threads)"

    def __str__(self) -> str:
        return f"{self.name}. {self.fallback}" if self.fallback else self.name


def check_device_name(name: object) -> None:
    """Refuse anything but "auto", "cpu", "cuda", "cuda:N" and "mps"."""
    if not re.fullmatch(r"auto|(cpu|cuda|mps)(:\d+)?", str(name)):
        raise InputError(f"Unknown device {name!r}: use auto, cpu, cuda, cuda:N or mps.")


def choose_device(wanted: str = "auto") -> Device:
    """Find the device of this name. If it does not work, see `fall_back`."""
    import torch

    check_device_name(wanted)
    is_named = wanted != "auto"
    name = str(wanted) if is_named else _best_available()
    if name.startswith("cpu"):
        return Device(torch.device("cpu"), is_named=is_named)
    if name == "cuda" and torch.cuda.is_available():
        name = f"cuda:{torch.cuda.current_device()}"  # each thread has its own current one
    device = Device(torch.device(name), is_named=is_named)
    try:
        on_device(device.torch, _try_out, device.torch)
    except (RuntimeError, AssertionError) as error:  # torch asserts if built without the backend
        return fall_back(device, error)
    return device


def fall_back(failed: Device, error: Exception) -> Device:
    """Give the CPU, with a warning, in place of a GPU. If the user named it, refuse instead."""
    import torch

    failure = f"The {failed.torch} device could not be used ({brief(error)})"
    if failed.is_named:
        raise InputError(f"{failure}: `photoncraft doctor` says what can run here.") from error
    reason = f"{failure}, so the CPU runs this."
    warnings.warn(reason, RuntimeWarning, stacklevel=2)
    return Device(torch.device("cpu"), reason)


def brief(error: Exception) -> str:
    """The start of a library's own message, to go inside one of ours."""
    return str(error).partition("\n")[0][:LONGEST_REASON]


def is_out_of_memory(error: RuntimeError) -> bool:
    """Whether less work at a time might succeed."""
    import torch

    # Apple's GPU, the CUDA driver, cuBLAS and cuFFT say so only in words.
    says_so = re.search("out of memory|ALLOC_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(says_so)


@contextmanager
def refusing_what_does_not_fit(work: str) -> Iterator[None]:
    """Put a GPU's lack of memory into words, for work that cannot go on in smaller parts."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"The GPU has too little free memory for {work}: "
            "close other programs that use it, or choose the device cpu."
        ) from error


def free_memory(gpu: torch.device) -> int:
    """The bytes that torch could still use, with those that it holds for reuse."""
    import torch

    if gpu.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    free, _total = torch.cuda.mem_get_info(gpu)
    return free + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)


def _try_out(device: torch.device) -> None:
    """Run the operations that an old card, driver or macOS is likeliest to lack."""
    import torch
    import torch.nn.functional as F

    ones = torch.ones(1, 1, 2, 2, device=device)
    filtered = F.conv2d(ones, ones, padding=1)
    moved = F.grid_sample(filtered, ones, "bicubic", padding_mode="border", align_corners=False)
    torch.fft.rfft2(moved).abs().sum().item()


def _best_available() -> str:
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"
