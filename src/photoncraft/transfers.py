"""Copies to and from a device, to be started on the GPU's thread.

On CUDA they are pinned and on streams of their own, so the host does not wait and they overlap
the arithmetic. Elsewhere they block: an Apple GPU would read the host's memory after it is freed.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from photoncraft.device_thread import on_device


@cache
def _stream(device: torch.device, direction: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(values: Tensor, device: torch.device) -> Tensor:
    """Copy from the host, which is free to change or drop its values at once."""
    if device.type != "cuda":
        return values.to(device)
    side = _stream(device, "up")
    main = torch.cuda.current_stream(device)
    with torch.cuda.stream(side):
        arriving = values.pin_memory().to(device, non_blocking=True)
    main.wait_stream(side)
    arriving.record_stream(main)
    return arriving


def download(values: Tensor) -> Callable[[], Tensor]:
    """Start a copy to the host. The result waits for it, and may be called on any thread."""
    if not values.is_cuda:
        return partial(on_device, values.device, values.cpu)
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
