"""Memory does not grow with a stack's length or depth."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from motions import tissue
from simulation import counted, rng

import photoncraft as pc
from photoncraft.data.lazy import LazyArray
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.pooling import Pooling
from photoncraft.networks.trdpd import Trdpd

SIDE = 32
SMALL = pc.Model(Estimator(Trdpd(5, 6, 1, 1, None), Pooling()), "small")
COUNTS = pc.NoiseModel(gain=1)


def shaking(lengths, axes):
    def fetch(index):
        top, left = rng(index).integers(5, size=2)
        return counted(5 * tissue(SIDE)[top : top + SIDE, left : left + SIDE], index)

    return pc.Stack(LazyArray((*lengths, SIDE, SIDE), "u2", (-2, -1), fetch), axes)


def held_by(work):
    """Bytes that `work`'s result keeps alive: Python's and NumPy's, and those of all tensors."""

    def tensor_bytes():
        gc.collect()
        tensors = (item for item in gc.get_objects() if type(item) is torch.Tensor)
        storages = (tensor.untyped_storage() for tensor in tensors)
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    before = tensor_bytes()
    tracemalloc.start()
    result = work()
    sys._clear_type_cache()  # which holds up to 4,096 names that numba has looked up
    held = tensor_bytes() - before + tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del result
    return held


def stopped_at_the_last_frame(stack):
    planes = pc.Denoiser(stack, noise=COUNTS, model=SMALL).planes()
    for _ in range(np.prod(stack.shape[:-2]) - 1):
        next(planes)
    return planes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("axes", "short", "long"), [("TYX", (192,), (448,)), ("TZYX", (12, 8), (12, 32))]
)
def test_denoising_holds_no_more_of_a_larger_stack(axes, short, long):
    stopped_at_the_last_frame(shaking(long, axes))  # compiles the kernels, and sizes their memory
    small, large = (
        held_by(lambda n=n: stopped_at_the_last_frame(shaking(n, axes))) for n in (short, long)
    )
    added_frames = 4 * SIDE**2 * (np.prod(long) - np.prod(short))
    assert large - small < 0.15 * added_frames


@pytest.mark.slow
def test_retraining_holds_no_more_of_a_longer_movie():
    pc.craft_pairs(shaking((8,), "TYX"), noise=COUNTS, count=16)
    small, large = (
        held_by(lambda n=n: pc.craft_pairs(shaking((n,), "TYX"), noise=COUNTS, count=32))
        for n in (500, 5000)
    )
    assert large < 1.2 * small


@pytest.mark.parametrize("axes", ["TCYX", "TZYX"])
def test_a_dropped_denoiser_is_freed_at_once(axes):
    denoiser = pc.Denoiser(shaking((3, 2), axes), noise=COUNTS)
    denoiser.frame((0, 0, 0, 0))
    alive = weakref.ref(denoiser), weakref.ref(denoiser._runner)
    gc.disable()
    del denoiser
    survivors = [reference() for reference in alive]
    gc.enable()
    assert survivors == [None, None]
