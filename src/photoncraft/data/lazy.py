"""An array whose planes are fetched when they are indexed."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

Key = tuple[int | slice, ...]


def plane_keys(shape: Sequence[int], whole: Sequence[int]) -> Iterator[Key]:
    """The index of every plane, where a plane spans the axes in `whole`."""
    return itertools.product(
        *([slice(None)] if axis in whole else range(n) for axis, n in enumerate(shape))
    )


def full_key(
    outer: Sequence[int], whole: Sequence[int], filler: Any = slice(None)
) -> tuple[Any, ...]:
    """From the indices that a `fetch` gets, one for every axis: `filler` on those in `whole`."""
    indices = iter(outer)
    return tuple(
        filler if axis in whole else next(indices) for axis in range(len(outer) + len(whole))
    )


class LazyArray:
    """Indexes as NumPy does. `fetch` gets an integer for each axis outside `whole`, and returns that plane."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        whole: Sequence[int],
        fetch: Callable[[tuple[int, ...]], np.ndarray],
    ) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype).newbyteorder("=")
        self.ndim, self.size, self.fetch = len(self.shape), math.prod(self.shape), fetch
        self.whole = sorted(axis % self.ndim for axis in whole)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        parts = list(key) if isinstance(key, tuple) else [key]
        if (
            any(part is None or np.ndim(part) > 1 for part in parts)
            or sum(np.ndim(part) for part in parts) > 1
        ):
            return self[...][key]
        gap = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (
            self.ndim - sum(part is not Ellipsis for part in parts)
        )
        if len(parts) > self.ndim:
            raise IndexError(f"Too many indices for an array of {self.ndim} axes.")
        chosen = [np.arange(length)[part] for length, part in zip(self.shape, parts, strict=True)]
        outer = [axis for axis in range(self.ndim) if axis not in self.whole]
        out = np.empty([indices.size for indices in chosen], self.dtype)
        crop = tuple(parts[axis] for axis in self.whole)
        for place in self._order(out.shape):
            plane = self.fetch(tuple(int(chosen[axis].flat[place[axis]]) for axis in outer))
            out[place] = plane.reshape([self.shape[axis] for axis in self.whole])[crop].reshape(
                out[place].shape
            )
        return out.reshape([indices.size for indices in chosen if indices.ndim])[()]

    def planes(self) -> Generator[tuple[Key, np.ndarray]]:
        """Every plane with its index, in whatever order is quickest."""
        return ((key, self[key]) for key in self._order(self.shape))

    def _order(self, shape: tuple[int, ...]) -> Iterator[Any]:
        """The order in which planes are best fetched."""
        return plane_keys(shape, self.whole)


def stacked(
    shape: Sequence[int], like: Any, part_at: Callable[[tuple[int, ...]], Any]
) -> LazyArray:
    """A grid of arrays, each with the shape and type of `like`, as one."""
    at_once = range(
        0 if isinstance(like, np.ndarray) else like.ndim - 2, like.ndim
    )  # on disk, a plane at a time
    whole, split = like.whole if isinstance(like, LazyArray) else at_once, len(shape)

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        return part_at(index[:split])[full_key(index[split:], whole)]

    return LazyArray((*shape, *like.shape), like.dtype, [axis + split for axis in whole], fetch)
