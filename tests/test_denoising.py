import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from simulation import blobs, counted, decibels, filmed, rms, rng, spot, still_movie

import photoncraft as pc
from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import as_stack
from photoncraft.inference import pipeline
from photoncraft.networks.estimator import Estimator

COUNTS, CAMERA = pc.NoiseModel(gain=1), pc.NoiseModel(2, 100, 1.6)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def test_importing_and_listing_plugins_load_neither_torch_nor_numba():
    script = (
        "import sys, npe2, photoncraft;"
        "manager = npe2.PluginManager.instance(); manager.discover();"
        "assert manager.get_manifest('napari-photoncraft').contributions.widgets;"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@quick
@given(st.data())
@pytest.mark.slow
def test_any_real_array_keeps_its_shape_and_its_gaps(draw):
    dtype = draw.draw(st.sampled_from(["?", "u1", ">u2", "i2", "i8", "f2", ">f4", "f8"]))
    shape = draw.draw(arrays.array_shapes(min_dims=2, max_dims=3, max_side=30))
    values = (
        st.floats(-6e4, 6e4, width=16) | st.sampled_from([np.nan, np.inf]) if "f" in dtype else None
    )
    array = draw.draw(arrays.arrays(dtype, shape, elements=values))
    before, clean = array.copy(), pc.denoise(array)
    assert (clean.shape, clean.dtype) == (shape, np.float32)
    assert np.array_equal(np.isfinite(clean), np.isfinite(array))
    assert np.array_equal(array, before, equal_nan=True)


@quick
@given(st.data())
def test_a_lazy_array_indexes_as_numpy_does(draw):
    shape = draw.draw(arrays.array_shapes(min_dims=2, max_dims=4, max_side=4))
    whole = draw.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))
    array, key = (
        np.arange(np.prod(shape)).reshape(shape),
        draw.draw(arrays.basic_indices(shape, allow_newaxis=True)),
    )
    planes = np.moveaxis(array, sorted(whole), range(-len(whole), 0))
    assert np.array_equal(LazyArray(shape, array.dtype, whole, planes.__getitem__)[key], array[key])


@pytest.mark.parametrize("value", [0, 7, 65535, -3.5])
def test_a_constant_image_is_unchanged(value):
    assert np.array_equal(pc.denoise(np.full((6, 20, 20), value)), np.full((6, 20, 20), value))


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1, -5000), (1, 65000), (1e6, 0)])
def test_the_result_follows_the_inputs_units(scale, offset):
    noisy = filmed(still_movie(6)).astype("f8")
    assert rms((pc.denoise(scale * noisy + offset) - offset) / scale - pc.denoise(noisy)) < 0.02


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (np.zeros((0, 4, 4)), {}, "empty"),
        (np.zeros(9), {}, "at least two axes"),
        (np.zeros((4, 4), complex), {}, "real numbers"),
        ("cells.tif", {}, "real numbers"),
        (np.zeros((4, 4)), {"axes": "TYX"}, "3 letters"),
        (np.zeros((2, 2, 4, 4)), {"axes": "TTYX"}, "T twice"),
        (np.zeros((4, 4)), {"axes": "TC"}, "need an X"),
        (np.zeros((4, 4)), {"strength": float("nan")}, "strength"),
        (np.zeros((4, 4)), {"strength": 2, "model": "unet"}, "by itself"),
        (np.zeros((4, 4)), {"pool": "future"}, "pool"),
        (np.zeros((4, 4)), {"device": "tpu"}, "Unknown device"),
        (np.zeros((4, 4)), {"model": "unet-rgb"}, "three colours"),
        (np.zeros((4, 4)), {"noise": [COUNTS, COUNTS]}, "2 noise models for 1"),
        (np.zeros((4, 4)), {"dark": np.zeros((5, 5))}, "must match"),
    ],
)
def test_bad_input_names_the_cause(array, options, cause):
    with pytest.raises(ValueError, match=cause):
        pc.denoise(array, **options)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((20, 48, 48), "TYX"),
        ((4, 48, 48), "CYX"),
        ((48, 48, 3), "YXS"),
        ((2, 9, 48, 48), "CTYX"),
        ((1, 9, 48, 48), "QTYX"),
    ],
)
def test_axes_are_guessed_from_the_shape_and_the_guess_is_shown(shape, axes):
    layout = as_stack(
        counted(np.broadcast_to(10 * blobs((48, 48))[(..., *[None] * (axes[-1] == "S"))], shape))
    ).layout()
    assert layout.axes == axes
    assert "guessed" in str(layout)


def test_wells_are_not_pooled_but_a_very_dim_movie_is():
    shading = spot((96, 96), (48, 48), 40)
    wells = counted(np.array([20 * shading * (0.3 + blobs(seed=seed)) for seed in range(12)]))
    assert as_stack(wells).layout().pooled_axis is None
    assert as_stack(counted(still_movie(12, 0.1))).layout().pooled_axis == 0


def test_channels_never_mix_and_have_their_own_noise():
    first, second = filmed(still_movie(6)), filmed(still_movie(6, seed=1), gain=30, read_noise=20)
    both = pc.denoise(np.stack([first, second], -1), axes="TYXC")
    assert np.array_equal(both, np.stack([pc.denoise(first), pc.denoise(second)], -1))


def test_the_order_of_axes_does_not_matter_and_z_stands_in():
    noisy = counted(still_movie(6))
    clean = pc.denoise(noisy, axes="TYX")
    assert np.array_equal(
        pc.denoise(noisy.transpose(2, 0, 1), axes="XTY"), clean.transpose(2, 0, 1)
    )
    assert all(np.array_equal(pc.denoise(noisy, axes=axes), clean) for axes in ("ZYX", "TZX"))
    assert np.array_equal(
        pc.denoise(noisy, axes="QYX", noise=COUNTS)[2], pc.denoise(noisy[2], noise=COUNTS)
    )


def test_transparency_passes_through():
    rgba = counted(20 * blobs()[..., None].repeat(4, -1))
    assert np.array_equal(pc.denoise(rgba)[..., 3], rgba[..., 3])


def test_a_bead_keeps_its_axial_width():
    light = 2 + 200 * spot((31, 48, 48), (15, 24, 24), 2.0)
    profile, depth = (
        (pc.denoise(counted(light), axes="ZYX") - 2)[8:23, 22:27, 22:27].sum((1, 2)),
        np.arange(-7, 8),
    )
    assert np.sqrt(np.average(depth**2, weights=profile)) == pytest.approx(2, rel=0.05)


@pytest.mark.slow
def test_pooling_helps_and_past_only_ignores_the_future():
    light = still_movie(20, 3)
    noisy = counted(light)
    errors = {pool: rms(pc.denoise(noisy, pool=pool) - light) for pool in ("both", "past", "none")}
    assert errors["both"] < errors["past"] < errors["none"] < rms(noisy - light) / 3
    past = pc.denoise(noisy, pool="past", noise=COUNTS)
    assert np.allclose(pc.denoise(noisy[:10], pool="past", noise=COUNTS), past[:10], atol=1e-4)


def test_repeated_frames_are_not_counted_twice():
    light = still_movie(12, 5)
    once = counted(light)
    assert rms(pc.denoise(once.repeat(2, 0))[::2] - pc.denoise(once)) < 0.01


@pytest.mark.parametrize("gap", [np.nan, 0])
def test_gaps_stay_and_harm_no_neighbour(gap):
    light = still_movie(8, 20)
    noisy, missing = filmed(light).astype("f4"), np.zeros(light.shape, bool)
    missing[:, :6] = missing[3, :, -20:] = missing[5] = missing[2, 40:50, 40:50] = missing[
        1, 70, 70
    ] = True
    usual = pc.denoise(np.where(missing.all((1, 2), keepdims=True), np.nan, noisy))
    clean = pc.denoise(np.where(missing, gap, noisy))
    assert np.array_equal(clean[missing], np.full(missing.sum(), gap), equal_nan=True)
    error, usual = (x - (2 * light + 100) for x in (clean, usual))
    rim = ~missing & (np.roll(missing, 2, 1) | np.roll(missing, -2, 2))
    assert rms(error[~missing]) < 1.15 * rms(usual[~missing])
    assert rms(error[rim]) < 1.5 * rms(usual[rim])


def test_saturated_pixels_stay_saturated():
    noisy = filmed(still_movie(6, 3000)).clip(max=4095)
    clean = pc.denoise(noisy)
    assert (noisy == 4095).mean() > 0.05
    assert (clean[noisy == 4095] == 4095).all()
    assert clean.max() == 4095


def test_a_dark_stack_takes_off_the_fixed_pattern():
    light, pattern = (
        still_movie(12, 5),
        rng().normal(0, 4, 96) + 60 * (rng().random((96, 96)) < 0.002),
    )
    noisy, dark = filmed(light) + pattern, filmed(np.zeros((40, 96, 96)), 1) + pattern
    truth = 2 * light + 100 + np.median(pattern)
    assert decibels(pc.denoise(noisy) - truth, pc.denoise(noisy, dark=dark) - truth) > 10


@pytest.mark.slow
def test_one_frame_or_a_region_is_what_the_full_run_gives():
    denoiser = pc.Denoiser(noisy := counted(still_movie(70, 5, (40, 330))))
    full = pc.denoise(noisy)
    for time in (69, 0, 35, 34):
        assert np.allclose(denoiser.frame((time, 0, 0)).values[0], full[time], atol=1e-4)
    assert (
        abs(
            denoiser.frame((9, 0, 0), np.s_[5:30, 150:181]).values[0] - full[9, 5:30, 150:181]
        ).max()
        < 0.02
    )


@pytest.mark.parametrize("chunks", [(1, 1, 24, 24), (50, 2, 7, 11), -1])
@pytest.mark.slow
def test_dask_in_gives_the_streamed_result_lazily(chunks):
    noisy = np.stack([filmed(still_movie(140, 5, (24, 24)), gain=gain) for gain in (2, 9)], 1)
    lazy = pc.denoise(da.from_array(noisy, chunks), axes="TCYX")
    assert isinstance(lazy, da.Array)
    assert np.allclose(lazy.compute(), pc.denoise(noisy, axes="TCYX"), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("border", [0, 3])
def test_a_stack_gives_a_lazy_stack_that_reads_each_frame_once(border):
    noisy, reads = counted(still_movie(100, 5, (16, 16))).astype("f4"), []
    noisy[:, :border] = np.nan
    stack = pc.Stack(
        LazyArray(noisy.shape, "f4", (1, 2), lambda at: reads.append(at) or noisy[at]), "TYX"
    )
    result = pc.denoise(stack, noise=COUNTS)
    assert len(reads) == 1  # to see that the noise model suits the data
    reads.clear()
    assert np.allclose(
        result, pc.denoise(noisy, axes="TYX", noise=COUNTS), atol=1e-4, equal_nan=True
    )
    assert len(reads) == 100


@pytest.mark.slow
def test_the_torch_path_that_gpus_take_gives_the_same_result(monkeypatch):
    noisy = filmed(still_movie(5, 10, (37, 50)))
    fused = pc.denoise(noisy)
    monkeypatch.setattr(
        Estimator,
        "for_inference",
        lambda estimator: setattr(estimator.network, "fused", False) or estimator,
    )
    assert abs(pc.denoise(noisy) - fused).max() < 5e-3


@pytest.mark.slow
@pytest.mark.parametrize("cores", [1, 2])
def test_running_out_of_memory_shrinks_the_batch_then_the_tile(cores, use_cores, monkeypatch):
    use_cores(cores)
    noisy, inference, sizes = counted(still_movie(6, 5, (40, 500))), Estimator.for_inference, []

    def cramped(network):
        def run(frames, *others):
            sizes.append(frames.numel())
            if frames.numel() > 40 * 400:
                raise torch.OutOfMemoryError
            return inference(network)(frames, *others)

        return run

    whole = pc.denoise(noisy)
    monkeypatch.setattr(Estimator, "for_inference", cramped)
    assert abs(pc.denoise(noisy) - whole).max() < 0.02
    assert sizes[0] == noisy.size // cores


@pytest.mark.parametrize(
    ("model", "frames"),
    [("trdpd", 1), ("trdpd", 12), ("trdpd-7x7-peak4", 1), ("unet", 1), ("dncnn", 1)],
)
@pytest.mark.parametrize("background", [0.1, 20])
@pytest.mark.slow
def test_tiles_equal_the_whole_with_a_bead_on_their_corner(model, frames, background, monkeypatch):
    noisy = counted(np.repeat(background + 50 * spot((200, 200), (100, 100))[None], frames, 0))
    whole = pc.denoise(noisy, axes="TYX", model=model, noise=COUNTS)
    monkeypatch.setattr(pipeline, "TILE_SIDE", 100)
    assert (
        abs(pc.denoise(noisy, axes="TYX", model=model, noise=COUNTS) - whole).max()
        < 0.02 * background**0.5
    )
