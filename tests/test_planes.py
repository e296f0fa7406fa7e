"""Padding and smoothing, against NumPy and SciPy."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from simulation import rng

from photoncraft.planes import blur, grow_to_multiple, local_mean, mirror

IMAGE = rng().random((3, 5))
TENSOR = torch.from_numpy(IMAGE)


def test_mirror_is_numpys_even_past_the_images_own_size():
    expected = np.pad(IMAGE, ((7, 2), (0, 12)), "symmetric")
    assert np.array_equal(mirror(TENSOR, 7, 2, 0, 12), expected)


def test_growing_mirrors_the_far_edges():
    expected = np.pad(IMAGE, ((0, 1), (0, 3)), "symmetric")
    assert np.array_equal(grow_to_multiple(TENSOR, 4), expected)


@pytest.mark.parametrize("sigma", [0.1, 1.5])
def test_blur_is_scipys(sigma):
    assert np.allclose(blur(TENSOR, sigma), ndimage.gaussian_filter(IMAGE, sigma, truncate=3))


def test_the_local_mean_counts_only_pixels_of_the_image():
    expected = ndimage.generic_filter(IMAGE, np.nanmean, 3, mode="constant", cval=np.nan)
    assert np.allclose(local_mean(TENSOR[None], 3)[0], expected)
