"""Arrays of a stack's shape whose frames are computed when they are indexed."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from photoncraft.data.lazy import Key, LazyArray, full_key
from photoncraft.inference.prefetch import prefetched

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser


class FrameArray(LazyArray):
    """Each frame comes from `compute(position)`, as (colours, Y, X)."""

    def __init__(
        self, denoiser: Denoiser, compute: Callable[[tuple[int, ...]], np.ndarray]
    ) -> None:
        def fetch(index: tuple[int, ...]) -> np.ndarray:
            position = full_key(index, denoiser.frame_axes, 0)
            return denoiser.movie_at(position).in_stack_order(compute(position))

        super().__init__(denoiser.layout.shape, "f4", denoiser.frame_axes, fetch)
        self.denoiser = denoiser

    def _order(self, shape: tuple[int, ...]) -> Iterator[Key]:
        """Time runs fastest, so that each frame finds its neighbours in the buffer."""
        fast = (self.denoiser.layout.pooled_axis, *self.whole)
        slow = [axis for axis in range(self.ndim) if axis not in fast]
        return iter(sorted(super()._order(shape), key=lambda key: [key[axis] for axis in slow]))


class DenoisedArray(FrameArray):
    """A denoiser's result."""

    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__(denoiser, lambda position: denoiser.frame(position).values)

    def planes(self) -> Generator[tuple[Key, np.ndarray]]:
        """The next frames are computed while the caller writes these."""
        with closing(self.denoiser.planes()) as planes:
            yield from prefetched(planes, depth=2)
