"""Data for layers that is read only when it is looked at, and the channels within it."""

from collections.abc import Sequence
from uuid import uuid4
from weakref import WeakValueDictionary

import dask.array as da
import numpy as np

from photoncraft.data.axes import ends_in_rgb
from photoncraft.data.lazy import IndexableArray, LazyArray, full_key

# By the name of the dask array that wraps it, which changes if that is written to.
_wrapped: WeakValueDictionary[str, LazyArray] = WeakValueDictionary()


def for_napari(data: IndexableArray) -> IndexableArray:
    """Data that napari's actions and a user's arithmetic work on: they need more than indexing."""
    if not isinstance(data, LazyArray):
        return data
    chunks = tuple(-1 if axis in data.whole else 1 for axis in range(data.ndim))
    name = f"photoncraft-{uuid4().hex}"
    _wrapped[name] = data
    empty = np.empty((0,) * data.ndim, data.dtype)
    return da.from_array(data, chunks, name=name, meta=empty, fancy=False)


def unwrapped(data: IndexableArray) -> IndexableArray:
    """Undo `for_napari`, since dask takes milliseconds to find each plane."""
    if isinstance(data, da.Array):
        return _wrapped.get(data.name, data)
    return data


def channel_of(data: IndexableArray, axis: int, channel: int) -> IndexableArray:
    """One index along an axis, with nothing read or copied."""
    if isinstance(data, np.ndarray | da.Array):
        return data[(slice(None),) * axis + (channel,)]
    whole = [other - (other > axis) for other in _plane_axes(data) if other != axis]

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        key = full_key(index, whole)
        return np.asarray(data[(*key[:axis], channel, *key[axis:])])

    return LazyArray(np.delete(data.shape, axis).tolist(), data.dtype, whole, fetch)


def joined(channels: Sequence[IndexableArray], axis: int) -> LazyArray:
    """Arrays of one shape along a new axis, with nothing read or copied."""
    first = channels[0]
    whole = [other + (other >= axis) for other in _plane_axes(first)]
    shape = np.insert(first.shape, axis, len(channels)).tolist()

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        key = full_key(index, whole)
        channel = key[axis]
        assert isinstance(channel, int)
        return np.asarray(channels[channel][(*key[:axis], *key[axis + 1 :])])

    dtype = np.result_type(*(channel.dtype for channel in channels))
    return LazyArray(shape, dtype, whole, fetch)


def _plane_axes(data: IndexableArray) -> Sequence[int]:
    """The axes that are best read together."""
    if isinstance(data, LazyArray):
        return data.whole
    ndim = len(data.shape)
    return range(ndim - 3 if ends_in_rgb(data.shape) else ndim - 2, ndim)
