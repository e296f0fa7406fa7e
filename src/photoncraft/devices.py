"""Where the arithmetic runs."""

import warnings
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Device:
    torch: torch.device
    fallback: str = ""  # why this is not the device that was wanted

    @property
    def name(self) -> str:
        if self.torch.type == "cuda":
            return f"GPU ({torch.cuda.get_device_name(self.torch)})"
        return "Apple GPU" if self.torch.type == "mps" else f"CPU ({torch.get_num_threads()} threads)"

    def __str__(self) -> str:
        return f"{self.name}. {self.fallback}" if self.fallback else self.name


CPU = Device(torch.device("cpu"))


def choose_device(wanted: str | Device = "auto") -> Device:
    """The device for "auto", "cpu", "cuda", "cuda:N" or "mps". A GPU that does not work gives the CPU and a warning."""
    if isinstance(wanted, Device):
        return wanted
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, number = str(wanted).partition(":")
    if kind not in ("cpu", "cuda", "mps") or (number and not number.isdigit()):
        raise ValueError(f"Unknown device {wanted!r}: use auto, cpu, cuda, cuda:N or mps.")
    if kind == "cpu":
        return CPU
    try:
        ones = torch.ones(1, 1, 3, 3, device=wanted)
        torch.fft.rfft2(torch.nn.functional.conv2d(ones, ones, padding=1)).abs().sum().item()
    except (RuntimeError, AssertionError) as error:  # torch asserts when it was built without the backend
        return fall_back(wanted, error)
    return Device(torch.device(wanted))


def fall_back(wanted: object, error: Exception) -> Device:
    """The CPU, announced, in place of a GPU that failed."""
    reason = f"The {wanted} device could not be used ({str(error).partition(chr(10))[0][:120]}), so the CPU runs this."
    warnings.warn(reason, RuntimeWarning, stacklevel=2)
    return Device(CPU.torch, reason)
