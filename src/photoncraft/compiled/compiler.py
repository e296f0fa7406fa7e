"""Compiling CPU kernels with numba, and the types that they take."""

from collections.abc import Callable
from typing import NewType, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., object])

Floats = NDArray[np.float32]  # contiguous, of the shape that a docstring gives
Doubles = NDArray[np.float64]  # likewise
Flat = NDArray[np.float32]  # one axis: rows end to end, with slack after the last
Mask = NDArray[np.bool_]  # contiguous, (Y, X)
Offsets = NDArray[np.int64]  # places in a flat array, relative to some start

ZERO = np.float32(0)  # a plain 0 would make numba compute in float64

# A count that is a constant in the compiled code, so that loops over it unroll into registers. It
# travels as a tuple's length, for each of which numba compiles anew. Read it with `len`.
StaticCount = NewType("StaticCount", tuple[float, ...])

# An unsigned index spares numba its check for negative ones, which keeps a loop from vectorising.
unsigned = np.uint64

# All of LLVM's liberties but assuming that there is no NaN or infinity, and rough functions.
FAST_MATH = {"contract", "nsz", "arcp", "reassoc"}


def static_count(count: int) -> StaticCount:
    """Wrap a count for a kernel."""
    return StaticCount((0.0,) * count)


def kernel(function: Function) -> Function:
    """Compile to run without the GIL, so that `threads` can spread the work.

    numba's own `parallel=True` can abort the process when two threads use it.
    """
    options = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the installation nor the home folder is writable
        return numba.njit(**options)(function)


def uncounted_kernel(function: Function) -> Function:
    """Compile a part of a kernel that makes no arrays, and so need not count references to any.

    Counting is atomic, and in a loop with branches it can cost more than the arithmetic.
    """
    return numba.njit(fastmath=FAST_MATH, error_model="numpy", _nrt=False)(function)


def inlined(function: Function) -> Function:
    """Compile a helper that melts into its caller, so that its vectors stay in registers."""
    return numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)(function)
