"""Where the arithmetic runs. torch is imported only once a device is chosen."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

from photoncraft.errors import InputError

if TYPE_CHECKING:
    import torch

LONGEST_REASON = 120  # characters of torch's own message


@dataclass(frozen=True)
class Device:
    """A device that is known to work."""

    torch: torch.device
    fallback: str = ""  # why this is not the device that was wanted

    @property
    def name(self) -> str:
        """The device as a user knows it."""
        import torch

        if self.torch.type == "cuda":
            return f"GPU ({torch.cuda.get_device_name(self.torch)})"
        if self.torch.type == "mps":
            return "Apple GPU"
        return f"CPU ({torch.get_num_threads()} threads)"

    def __str__(self) -> str:
        return f"{self.name}. {self.fallback}" if self.fallback else self.name


def check_device_name(name: object) -> None:
    """Refuse anything but "auto", "cpu", "cuda", "cuda:N" and "mps"."""
    if not re.fullmatch(r"auto|(cpu|cuda|mps)(:\d+)?", str(name)):
        raise InputError(f"Unknown device {name!r}: use auto, cpu, cuda, cuda:N or mps.")


def choose_device(wanted: str = "auto") -> Device:
    """Find the device of this name. A GPU that does not work gives the CPU and a warning."""
    import torch

    check_device_name(wanted)
    name = _best_available() if wanted == "auto" else str(wanted)
    if name.startswith("cpu"):
        return Device(torch.device("cpu"))
    try:
        ones = torch.ones(1, 1, 3, 3, device=name)
        filtered = torch.nn.functional.conv2d(ones, ones, padding=1)
        torch.fft.rfft2(filtered).abs().sum().item()
    except (RuntimeError, AssertionError) as error:  # torch asserts if built without the backend
        return fall_back(name, error)
    return Device(torch.device(name))


def fall_back(wanted: object, error: Exception) -> Device:
    """Give the CPU, with a warning, in place of a GPU that failed."""
    import torch

    first_line = str(error).partition("\n")[0][:LONGEST_REASON]
    reason = f"The {wanted} device could not be used ({first_line}), so the CPU runs this."
    warnings.warn(reason, RuntimeWarning, stacklevel=2)
    return Device(torch.device("cpu"), reason)


def _best_available() -> str:
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"
