"""What counts as an array, and one whose planes are fetched when they are indexed."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from types import EllipsisType
from typing import Any, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

Key = tuple[int | slice, ...]  # a plane's place: slices on its own axes, integers on the others
AxisIndex = int | np.integer | slice | EllipsisType | Sequence[int] | np.ndarray | None
Index = AxisIndex | tuple[AxisIndex, ...]
Filler = TypeVar("Filler")


class IndexableArray(Protocol):
    """Anything that indexes as NumPy does: a NumPy, dask, Zarr or HDF5 array, or a `Stack`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""

    # Each library has a type of its own for an index, and for what that gives.
    def __getitem__(self, key: Any, /) -> Any: ...  # noqa: ANN401


def plane_keys(shape: Sequence[int], whole: Sequence[int]) -> Iterator[Key]:
    """The index of every plane, where a plane spans the axes in `whole`."""
    choices: list[Sequence[int | slice]] = [range(length) for length in shape]
    for axis in whole:
        choices[axis] = [slice(None)]
    return itertools.product(*choices)


@overload
def full_key(outer: Sequence[int], whole: Sequence[int]) -> Key: ...
@overload
def full_key(
    outer: Sequence[int], whole: Sequence[int], filler: Filler
) -> tuple[int | Filler, ...]: ...
def full_key(
    outer: Sequence[int], whole: Sequence[int], filler: object = slice(None)
) -> tuple[object, ...]:
    """Extend the indices that a `fetch` gets to every axis, with `filler` on those in `whole`."""
    indices = iter(outer)
    ndim = len(outer) + len(whole)
    return tuple(filler if axis in whole else next(indices) for axis in range(ndim))


class LazyArray:
    """An array that indexes as NumPy does, and fetches only the planes that an index needs.

    A plane spans the axes in `whole`. `fetch` gets an integer for each of the other axes, and
    returns that plane.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        whole: Sequence[int],
        fetch: Callable[[tuple[int, ...]], np.ndarray],
    ) -> None:
        self.shape = tuple(map(int, shape))
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.whole = sorted(axis % self.ndim for axis in whole)
        self.fetch = fetch

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Index) -> np.ndarray:
        parts: list[Any] = list(key) if isinstance(key, tuple) else [key]
        adds_an_axis = any(part is None for part in parts)
        is_broadcast = sum(np.ndim(part) for part in parts) > 1
        if adds_an_axis or is_broadcast:  # rare, and NumPy knows the rules
            return self[...][tuple(parts)]

        parts = _one_for_each_axis(parts, self.ndim)
        chosen = [np.arange(length)[part] for length, part in zip(self.shape, parts, strict=True)]
        outer_axes = [axis for axis in range(self.ndim) if axis not in self.whole]
        plane_shape = [self.shape[axis] for axis in self.whole]
        crop = tuple(parts[axis] for axis in self.whole)
        result = np.empty([indices.size for indices in chosen], self.dtype)
        for place in self._order(result.shape):
            index = tuple(int(chosen[axis].flat[place[axis]]) for axis in outer_axes)
            plane = self.fetch(index).reshape(plane_shape)
            result[place] = plane[crop].reshape(result[place].shape)
        kept_shape = [indices.size for indices in chosen if indices.ndim]
        return result.reshape(kept_shape)[()]

    def planes(self) -> Generator[tuple[Key, np.ndarray]]:
        """Every plane with its index, in whatever order is quickest."""
        return ((key, self[key]) for key in self._order(self.shape))

    def _order(self, shape: tuple[int, ...]) -> Iterator[Key]:
        """The order in which planes are best fetched."""
        return plane_keys(shape, self.whole)


def _one_for_each_axis(parts: list[Any], ndim: int) -> list[Any]:
    """Spell out an ellipsis, or the axes that an index leaves off its end."""
    given = [part for part in parts if part is not Ellipsis]
    if len(given) > ndim:
        raise IndexError(f"Too many indices for an array of {ndim} axes.")
    gap = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    return [*given[:gap], *[slice(None)] * (ndim - len(given)), *given[gap:]]


def stacked(
    shape: Sequence[int],
    like: IndexableArray,
    part_at: Callable[[tuple[int, ...]], IndexableArray],
) -> LazyArray:
    """A grid of arrays, each with the shape and type of `like`, as one array."""
    ndim = len(like.shape)
    whole: Sequence[int]
    if isinstance(like, LazyArray):
        whole = like.whole
    elif isinstance(like, np.ndarray):
        whole = range(ndim)
    else:  # it is on disk, so a plane at a time
        whole = range(ndim - 2, ndim)
    grid_ndim = len(shape)

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        part = part_at(index[:grid_ndim])
        return part[full_key(index[grid_ndim:], whole)]

    plane_axes = [axis + grid_ndim for axis in whole]
    return LazyArray((*shape, *like.shape), like.dtype, plane_axes, fetch)
