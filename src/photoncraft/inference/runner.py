"""A pipeline on a device, and how much work fits there at once."""

import numpy as np
import torch

from photoncraft.devices import Device, fall_back
from photoncraft.inference.pipeline import Pipeline
from photoncraft.networks.estimator import Estimator

PIXELS_FOR_EACH_CORE = 512**2
PIXELS_ON_A_GPU = 2048**2
LARGEST_BATCH = 32  # frames
SMALLEST_TILE_SIDE = 128  # under this the halo is most of the work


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

    def recover(self, error: RuntimeError, frame_pixels: int) -> None:
        """Go on with a smaller batch, else a smaller tile, else the CPU."""
        is_memory = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
        batch_size = self.batch_size(frame_pixels)
        if is_memory and batch_size > 1:
            self._batch_pixels = batch_size // 2 * frame_pixels
        elif is_memory and self.pipeline.tile_side > SMALLEST_TILE_SIDE:
            self.pipeline.tile_side //= 2
        elif self.device.torch.type != "cpu":
            self._move_to(fall_back(self.device.torch, error))
        else:
            raise error

    def _move_to(self, device: Device) -> None:
        self.device = device
        if device.torch.type == "cpu":
            self.pipeline = Pipeline(self._estimator)
            self._batch_pixels = torch.get_num_threads() * PIXELS_FOR_EACH_CORE
        else:
            self.pipeline = Pipeline(self._estimator.copy().to(device.torch))
            self._batch_pixels = PIXELS_ON_A_GPU
