"""The CPU kernels that average, shift and smooth frames, each against its definition."""

import numpy as np
import pytest
import torch
from simulation import rng

from photoncraft import planes
from photoncraft.motion import resampling, smoothing
from photoncraft.motion.fields import SPACING, node_shape
from photoncraft.temporal import alignment, blending_cpu, means_cpu
from photoncraft.temporal.buffer import plain_weighted_means
from photoncraft.temporal.rings import Rings


def random_region(random, shape):
    starts = random.integers(shape)
    return tuple(map(slice, starts.tolist(), (random.integers(starts, shape) + 1).tolist()))


@pytest.mark.parametrize("seed", range(6))
def test_fused_means_equal_the_matrix_product(seed):
    random = rng(seed)
    shape = (300 ** random.random(2)).astype(int)
    frames = torch.from_numpy(random.random((7, 1 + seed % 3, *shape), "f4"))
    weights = torch.from_numpy(random.normal(size=(2, 4, 7)).clip(0)).float()
    region = random_region(random, shape)
    fused = means_cpu.weighted_means(frames, weights, region)
    assert torch.allclose(fused, plain_weighted_means(frames, weights, region), atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_shifted_frames_equal_the_definition_however_far_they_move(seed):
    random = rng(seed)
    shape = random.integers((1, 14), 60)
    frames = torch.from_numpy(random.random((4, 1 + seed % 2, *shape), "f4"))
    shifts = random.normal(0, random.choice([1, 8, 50]), (6, 2, 1, 1)).round(seed % 3)
    fields = torch.from_numpy(shifts).float().expand(-1, -1, *node_shape(shape))
    groups = [[3], [], [0, 2, 1, 1, 3]]
    region = random_region(random, shape)
    fused = resampling.moved_means(frames, groups, fields, region)
    means, counts = resampling.plain_moved_means(frames, groups, fields, region, SPACING)
    assert torch.allclose(fused.counts, counts, atol=1e-3)
    assert torch.allclose(fused.means * fused.counts, means * counts, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_fused_blending_equals_the_definition(seed):
    random = rng(seed)
    shape = (1 + seed % 3, 12, *random.integers(1, 40, 2))
    means, moved, inside, trust = torch.from_numpy(random.random((4, *shape), "f4"))
    counts = torch.from_numpy(random.integers(3, size=(*shape[:2], 1, 1))).float()
    aligned = Rings(moved, counts * inside.round())
    fused = blending_cpu.blended(Rings(means.clone(), counts), aligned, trust[:1])
    plain = alignment.plain_blended(Rings(means, counts), aligned, trust[:1])
    assert torch.allclose(fused.counts, plain.counts, atol=1e-5)
    assert torch.allclose(fused.means, plain.means, atol=1e-4)


@pytest.mark.parametrize("sigmas", [(3, 0.5), (1, np.inf)])
@pytest.mark.parametrize("shape", [(2, 3, 130, 70), (1, 200), (250, 3), (4, 5, 7), (2, 20, 30)])
def test_a_window_of_any_size_equals_the_matrix_products(shape, sigmas):
    values = rng().normal(size=shape)
    rows, columns = (
        np.exp(-0.5 * (np.subtract.outer(range(length), range(length)) / sigma) ** 2)
        for length, sigma in zip(shape[-2:], sigmas, strict=True)
    )
    sums = smoothing.window_sums(torch.from_numpy(values).float(), *sigmas)
    assert np.allclose(sums, rows @ values @ columns, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_fused_resizing_equals_the_definition(seed):
    random = rng(seed)
    factor = 2 << seed % 3
    first, second = torch.from_numpy(random.random((2, 2, 3, *random.integers(1, 50, 2)), "f4"))
    for resize in (planes.binned, planes.enlarged):  # float64 takes the plain path
        assert torch.allclose(resize(first, factor), resize(first.double(), factor).float())
    product = planes.binned(first.double() * second, factor).float()
    assert torch.allclose(planes.binned_product(first, second, factor), product)


@pytest.mark.parametrize("shape", [(2, 3, 40, 70), (1, 1), (90, 3)])
def test_the_fused_blur_equals_the_definition(shape):
    values = torch.from_numpy(rng().random(shape))
    assert torch.allclose(planes.blur(values.float(), 4), planes.blur(values, 4).float())


@pytest.mark.parametrize("shape", [(2, 1, 40, 70), (3, 5, 2), (1, 1, 1, 30)])
@pytest.mark.parametrize("size", [3, 15])
def test_the_fused_local_mean_equals_the_definition(shape, size):
    values = torch.from_numpy(rng().random(shape))
    fused = planes.local_mean(values.float(), size)
    assert torch.allclose(fused, planes.local_mean(values, size).float())
