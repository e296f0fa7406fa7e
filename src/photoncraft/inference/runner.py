"""A pipeline on a device, and how much work fits there at once."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch

from photoncraft.compiled.threads import conducted
from photoncraft.device_thread import on_device
from photoncraft.devices import Device, fall_back, free_memory, is_out_of_memory
from photoncraft.inference.pipeline import Pipeline
from photoncraft.networks.estimator import Estimator

PIXELS_FOR_EACH_CORE = 512**2
MOST_PIXELS_APART = 2**21  # in the frames of all cores: about the memory of one tile
MOST_PIXELS_CONDUCTED = 2**19  # on more, torch's threads gain more than their spinning costs
MOST_PIXELS_ON_A_GPU = 2048**2
# A batch must fit from the start, as Windows' drivers do not refuse one: they spill it and crawl.
BYTES_FOR_EACH_PIXEL = 2200  # at the peak of the hungriest shipped model, without Triton
SHARE_OF_FREE_MEMORY = 0.5  # the rest is for the neighbouring frames, their motion and napari
LARGEST_BATCH = 32  # frames
SMALLEST_TILE_SIDE = 128  # under this the halo is most of the work

Result = TypeVar("Result")


class Runner:
    """Shared by all the movies of a stack, so that one's lack of memory teaches the others."""

    def __init__(self, estimator: Estimator, device: Device) -> None:
        self._estimator = estimator
        self._move_to(device)

    def batch_size(self, frame_pixels: int) -> int:
        """Frames at a time: a multiple of the cores, where there are that many."""
        count = int(np.clip(self._batch_pixels // frame_pixels, 1, LARGEST_BATCH))
        cores = torch.get_num_threads()
        return count - count % cores if count > cores else count

    def cores_apart(self, frame_pixels: int) -> int:
        """The cores that can each take frames of their own. With 1, all must share each batch."""
        cores = torch.get_num_threads()
        has_room = cores * frame_pixels <= max(self._batch_pixels, MOST_PIXELS_APART)
        return cores if has_room and self.device.torch.type == "cpu" else 1

    def share_of_a_core(self, frame_pixels: int) -> int:
        """The frames that one of those cores takes at a time."""
        return int(np.clip(PIXELS_FOR_EACH_CORE // frame_pixels, 1, LARGEST_BATCH))

    def compute(self, work: Callable[[], Result], pixels: int) -> Result:
        """Call work on so many pixels, from the thread that suits it."""
        has_kernels = self.device.torch.type == "cpu" and self._estimator.network.has_kernels
        if has_kernels and pixels <= MOST_PIXELS_CONDUCTED:
            return conducted(work)
        return on_device(self.device.torch, work)

    def recover(self, error: RuntimeError, frame_pixels: int) -> None:
        """Meet a lack of memory with a smaller batch, else a smaller tile, else the CPU.

        Any other error is raised.
        """
        if not is_out_of_memory(error):
            raise error
        batch_size = self.batch_size(frame_pixels)
        if batch_size > 1:
            self._batch_pixels = batch_size // 2 * frame_pixels
        elif self.pipeline.tile_side > SMALLEST_TILE_SIDE:
            self.pipeline.tile_side //= 2
        elif self.device.torch.type != "cpu":
            self._move_to(fall_back(self.device, error))
        else:
            raise error

    def _move_to(self, device: Device) -> None:
        if device.torch.type == "cpu":
            self.pipeline = Pipeline(self._estimator)
            self._batch_pixels = torch.get_num_threads() * PIXELS_FOR_EACH_CORE
        else:
            on_device(device.torch, self._fit_on, device.torch)
        self.device = device

    def _fit_on(self, gpu: torch.device) -> None:
        pipeline = Pipeline(self._estimator.copy().to(gpu))
        room = int(SHARE_OF_FREE_MEMORY * free_memory(gpu) / BYTES_FOR_EACH_PIXEL)
        margins = 2 * self._estimator.halo
        while (
            pipeline.tile_side > SMALLEST_TILE_SIDE and (pipeline.tile_side + margins) ** 2 > room
        ):
            pipeline.tile_side //= 2
        self.pipeline = pipeline
        self._batch_pixels = min(room, MOST_PIXELS_ON_A_GPU)
