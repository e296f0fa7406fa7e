"""Data and noise models that cannot be right, and their neighbours that can."""

import numpy as np
import pytest
from scipy import ndimage
from simulation import blobs, counted, decibels, filmed, rng, still_movie

import photoncraft as pc
from photoncraft.data.lazy import LazyArray
from photoncraft.noise.calibration import noise_for

LIGHT = still_movie(8, 5, (64, 64)) + 1


def quotient(kind):
    top, bottom = (filmed(LIGHT, seed) - 100.0 for seed in (1, 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "zeros replaced": top / np.where(bottom == 0, 0.5, bottom),
            "infinities left": top / bottom,
            "a tiny guard": top / (bottom + 1e-6),
            "clipped": top.clip(0) / bottom.clip(1),
            "measured background": (top - 0.37) / (bottom - 0.21),
        }[kind].astype("f4")


@pytest.mark.parametrize("frames", [1, 8])
@pytest.mark.parametrize(
    "kind", ["zeros replaced", "infinities left", "a tiny guard", "clipped", "measured background"]
)
def test_a_ratio_of_dim_images_is_refused(kind, frames):
    with pytest.raises(pc.InputError, match=r"ratio.*denoise the raw channels first"):
        pc.denoise(quotient(kind)[:frames], axes="TYX")


def test_a_ratio_of_bright_images_is_denoised_and_keeps_its_median():
    ratio = counted(60 * LIGHT, 1) / counted(40 * LIGHT, 2)
    clean = pc.denoise(ratio, axes="TYX")
    assert np.median(clean) == pytest.approx(1.5, rel=0.03)
    assert decibels(ratio - 1.5, clean - 1.5) > 10


def processed(kind):
    """Skewed data with fractions in it, as honest processing leaves."""
    random = rng(3)
    sparse = counted(LIGHT / 10)
    if kind.startswith("mean of"):
        return counted(LIGHT / 5) / int(kind.split()[-1])
    if kind == "columns averaged unequally":
        samples = random.integers(1, 7, LIGHT.shape[-1])
        return counted(samples * LIGHT / 10) / samples
    if kind == "flat-fielded":
        return sparse / random.uniform(0.8, 1.2, LIGHT.shape[1:])
    if kind == "EMCCD less its offset":
        return random.gamma(sparse + 1e-9, 50) + random.normal(0, 3, LIGHT.shape)
    if kind == "hot and cold pixels":
        bad = random.choice([-80, 0, 200], LIGHT.shape[1:], p=[0.01, 0.98, 0.01])
        return filmed(LIGHT / 5) - 100.3 + bad
    return ndimage.laplace(1000 * (blobs((64, 64), sigma=2) + 0 * LIGHT)) + random.random(64)


@pytest.mark.parametrize(
    "kind",
    [
        "mean of 2",
        "mean of 3",
        "mean of 16",
        "mean of 50",
        "columns averaged unequally",
        "flat-fielded",
        "EMCCD less its offset",
        "hot and cold pixels",
        "bright and dark rims",
    ],
)
def test_other_fractions_and_long_tails_are_not_ratios(kind):
    data = processed(kind)
    assert pc.calibrate(data, axes="TYX").typical_level == pytest.approx(data.mean(), abs=0.3)


@pytest.mark.parametrize(
    ("data", "offset"),
    [
        (filmed(LIGHT), 1000),
        (filmed(LIGHT), 140),
        (filmed(LIGHT) - 100.0, 100),
        (filmed(LIGHT).astype("i2") - 400, 0),
        (filmed(np.where(LIGHT > 5.5, 2000, LIGHT)), 1000),
    ],
    ids=["tenfold", "another camera's", "already subtracted", "signed", "with bright spots"],
)
def test_an_offset_far_above_the_data_is_refused(data, offset):
    with pytest.raises(pc.InputError, match=f"offset of {offset} cannot be right"):
        pc.denoise(data, axes="TYX", noise=pc.NoiseModel(2, offset))


def test_each_channel_is_held_against_its_own_offset():
    data = np.stack([filmed(LIGHT), filmed(LIGHT, offset=1000)], 1)
    right = [pc.NoiseModel(2, 100), pc.NoiseModel(2, 1000)]
    assert pc.Denoiser(data, axes="TCYX", noise=right).noise == right
    with pytest.raises(pc.InputError, match="offset of 1000"):
        pc.Denoiser(data, axes="TCYX", noise=right[::-1])


@pytest.mark.parametrize(
    ("data", "offset"),
    [
        (filmed(0 * LIGHT), 106),
        (filmed(0 * LIGHT, read_noise=20) - 103.0, 0),
        (filmed(LIGHT) * (LIGHT > 3), 100),
        (filmed(LIGHT) * (np.arange(8) != 4)[:, None, None], 100),
        (np.where(LIGHT > 3, filmed(LIGHT), np.nan), 100),
        (0 * LIGHT, 100),
    ],
    ids=["a little high", "dark-subtracted", "masked", "a blank frame", "NaN", "all blank"],
)
def test_an_offset_that_may_be_right_is_kept(data, offset):
    noise = pc.NoiseModel(2, offset)
    assert pc.Denoiser(data, axes="TYX", noise=noise).noise == [noise]


def test_a_model_from_bright_data_serves_a_dim_file_though_its_zero_is_too_high():
    shared = pc.NoiseModel(2.05, offset=160, typical_level=3000)
    noisy = filmed(LIGHT)
    truth = 100 + 2 * LIGHT
    assert decibels(noisy - truth, pc.denoise(noisy, axes="TYX", noise=shared) - truth) > 8


def test_checking_an_offset_reads_one_frame():
    noisy = filmed(LIGHT)
    reads = []
    lazy = LazyArray(noisy.shape, noisy.dtype, (1, 2), lambda at: reads.append(at) or noisy[at])
    stack = pc.Stack(lazy, "TYX")
    noise_for(stack, stack.layout(), pc.NoiseModel(2, 100))
    assert len(reads) == 1
