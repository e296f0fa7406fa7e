"""Copies to and from a device. On CUDA they are pinned and on streams of their own, so they overlap the arithmetic."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


@cache
def _stream(device: torch.device, direction: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(values: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda":
        return values.to(device)
    side, main = _stream(device, "up"), torch.cuda.current_stream(device)
    with torch.cuda.stream(side):
        arriving = values.pin_memory().to(device, non_blocking=True)
    main.wait_stream(side)
    arriving.record_stream(main)
    return arriving


def download(values: Tensor) -> Callable[[], Tensor]:
    """Start the copy. The result waits for it."""
    if not values.is_cuda:
        return values.cpu
    side = _stream(values.device, "down")
    side.wait_stream(torch.cuda.current_stream(values.device))
    with torch.cuda.stream(side):
        arriving = values.to("cpu", non_blocking=True)
    values.record_stream(side)
    arrived = side.record_event()

    def wait() -> Tensor:
        arrived.synchronize()
        return arriving

    return wait
