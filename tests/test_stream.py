"""Frames that are pushed one at a time."""

import gc
import re
from numbers import Number
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np
import pytest
import torch
from motions import moving
from scipy import ndimage
from sensors import CAMERA, counts_of, scmos
from simulation import blobs, counted, decibels, filmed, rms, rng, still_movie

import photoncraft as pc

COUNTS = pc.NoiseModel(gain=1)


def pushed(frames, stream):
    return np.array([stream.push(frame) for frame in frames])


def last_of(frames, stream):
    for frame in frames[:-1]:
        stream.add(frame)
    return stream.push(frames[-1])


def assert_equals_past_only(frames, axes="TYX", noise=COUNTS, **options):
    whole = pc.denoise(frames, axes=axes, noise=noise, pool="past", **options)
    streamed = pushed(frames, pc.Stream(noise, axes=axes[1:], **options))
    assert streamed.dtype == np.float32
    np.testing.assert_allclose(streamed, whole, rtol=1e-5, atol=2e-3)


def test_it_equals_past_only_on_a_drifting_sample():
    assert_equals_past_only(counted(moving("drift", 5, frames=10, side=48)[0]))


@pytest.mark.slow
def test_it_equals_past_only_beyond_the_first_block():
    light, _ = moving("drift", 5, frames=75, side=32)
    assert_equals_past_only(counted(light), stabilise=True, strength=2)


def with_gaps(light):
    frames = filmed(light).astype("f4")
    frames[[0, 1, 7]] = 0
    frames[3, 10:20, 5:30] = np.nan
    frames[4, :3] = np.inf
    frames[9] = np.nan
    frames[5, 20, 20] = 9000
    return frames, "TYX"


def in_colour(light):
    colours = filmed(light[..., None] * [1, 0.5, 0.2])
    return np.concatenate([colours, np.full_like(colours[..., :1], 255)], -1), "TYXS"


def under_a_mosaic(light):
    filters = np.tile([[0.1, 1], [1, 0.4]], (48, 48))
    return filmed(4 * filters * ndimage.gaussian_filter(still_movie(4) + 5, (0, 4, 4))), "TYX"


KINDS = {
    "gaps": with_gaps,
    "saturated": lambda light: (filmed(12 * light).clip(0, 255).astype("u1"), "TYX"),
    "colour": in_colour,
    "channels": lambda light: (filmed(np.stack([light, light / 10], 1)), "TCYX"),
    "volumes": lambda light: (filmed(np.stack([light, light / 2, light / 3], 1)), "TZYX"),
    "transposed": lambda light: (filmed(light[..., :35]), "TXY"),
    "a camera's pattern": lambda light: (scmos(still_movie(40, 2, (64, 64))), "TYX"),
    "mosaic": under_a_mosaic,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_it_equals_past_only_on_any_kind_of_frame(kind):
    frames, axes = KINDS[kind](moving("jitter", 5, frames=12, side=40)[0])
    assert_equals_past_only(frames, axes, CAMERA)


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_past_only_at_any_size_and_type(seed):
    random = rng(seed)
    shape = (4, *random.integers(1, 20, 2))
    frames = random.poisson(6, shape).astype(["u1", ">u2", "i4", "f8"][seed])
    assert_equals_past_only(frames, dark=random.normal(0, 0.2, shape[1:]))


def test_with_no_pooling_each_frame_is_on_its_own_and_can_still_be_stabilised():
    light, _ = moving("jitter", 30, frames=5, side=48)
    frames = counted(light)
    alone = pc.denoise(frames[-1], noise=COUNTS)
    assert np.allclose(last_of(frames, pc.Stream(COUNTS, pool="none")), alone, atol=2e-3)
    steady = last_of(frames, pc.Stream(COUNTS, pool="none", stabilise=True))
    inner = np.s_[8:-8, 8:-8]
    assert rms((steady - light[0])[inner]) < rms((alone - light[0])[inner]) / 2


@pytest.mark.slow
def test_frames_that_are_only_added_count_as_if_pushed():
    frames = counted(moving("jitter", 5, frames=192, side=32)[0])
    noise = pc.NoiseModel(gain=1, lag=2)
    whole = pc.Denoiser(frames, axes="TYX", noise=noise, pool="past")
    stream = pc.Stream(noise)
    for stop in (3, 40, 66, 192):
        clean = last_of(frames[stream.count : stop], stream)
        assert np.allclose(clean, whole.frame((stop - 1, 0, 0)).values[0], atol=2e-3)


def test_the_caller_may_reuse_its_buffer_and_change_the_result():
    frames = counted(still_movie(5, shape=(24, 24)))
    stream = pc.Stream()
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[:] = frame
        result = stream.push(buffer)
        kept = result.copy()
        result[:] = buffer[:] = 0
    assert np.array_equal(kept, last_of(frames, pc.Stream()))


BAD_FRAMES = {
    "shape is": np.ones((24, 25), "u2"),
    "holds float32": np.ones((24, 24), "f4"),
    "holds complex": np.ones((24, 24), complex),
    r"shape is \(\)": None,
    "rows of one length": [[1, 2], [3]],
}


def test_a_bad_frame_is_refused_and_leaves_no_trace():
    frames = counted(still_movie(3, shape=(24, 24)))
    stream = pc.Stream()
    first = {"real numbers": "text", "two axes": [1, 2], "one at a time": np.ones((20, 8, 8))}
    for words, frame in first.items():
        with pytest.raises(pc.InputError, match=words):
            stream.push(frame)
    stream.push(frames[0])
    for words, frame in BAD_FRAMES.items():
        with pytest.raises(pc.InputError, match=words):
            stream.push(frame)
    assert stream.count == 1
    assert np.array_equal(last_of(frames[1:], stream), last_of(frames, pc.Stream()))


def test_options_that_cannot_work_are_named():
    with pytest.raises(pc.InputError, match="no later frames"):
        pc.Stream(pool="both")
    with pytest.raises(pc.InputError, match="one at a time"):
        pc.Stream(axes="TYX").push(np.ones((3, 8, 8)))
    with pytest.raises(pc.InputError, match="2 noise models for 1 channels"):
        pc.Stream([COUNTS, COUNTS]).push(counted(blobs((8, 8))))
    with pytest.raises(pc.InputError, match="offset of 100"):
        pc.Stream(CAMERA).push(counted(10 * blobs((24, 24))))


def test_a_frame_may_keep_a_time_axis_of_one():
    frames = counted(still_movie(2, shape=(16, 16)))
    kept = pushed(frames[:, None], pc.Stream(axes="TYX"))
    assert np.array_equal(kept[:, 0], pushed(frames, pc.Stream()))


def test_a_guess_at_the_axes_is_told_once():
    frames = counted(still_movie(8, shape=(16, 16))).reshape(4, 2, 16, 16)
    with pytest.warns(pc.GuessedAxesWarning, match="to be CYX") as told:
        pushed(frames, pc.Stream())
    assert len(told) == 1


@pytest.mark.slow
def test_the_noise_and_the_pattern_are_measured_as_frames_come():
    light = still_movie(70, peak=3)
    frames = np.concatenate([np.zeros((2, 96, 96), "u2"), scmos(light)])
    stream = pc.Stream()
    assert stream.noise == []
    clean = last_of(frames, stream)
    assert stream.noise[0].gain == pytest.approx(2, rel=0.1)
    assert stream.detector.corrections() == ["Camera pattern removed."]
    assert stream.changed_at is None
    truth = counts_of(light[0])
    whole = pc.Denoiser(frames, axes="TYX", pool="past").frame((71, 0, 0)).values[0]
    assert decibels(clean - truth, whole - truth) < 0.3
    assert decibels(last_of(frames, pc.Stream(CAMERA)) - truth, clean - truth) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exposure", "gain", "offset"),
    [(1, 6, 100), (1, 1, 100), (1, 2, 300), (0.25, 8, 100), (0.2, 2, 100), (4, 2, 100)],
)
def test_a_change_of_exposure_or_gain_is_noticed(exposure, gain, offset):
    light = still_movie(20, peak=20, shape=(64, 64))
    after = filmed(exposure * light, 1, gain, offset)
    stream = pc.Stream()
    last_of(filmed(light), stream)
    clean = last_of(after, stream)
    assert stream.changed_at == 20
    assert stream.noise[0].gain == pytest.approx(gain, rel=0.15)
    assert stream.noise[0].typical_level == pytest.approx(after.mean(), rel=0.01)
    truth = offset + gain * exposure * light[0]
    assert decibels(clean - truth, last_of(after, pc.Stream()) - truth) < 0.5


@pytest.mark.slow
def test_a_flash_a_blank_frame_and_motion_are_no_change():
    light, _ = moving("jitter", 5, frames=40, side=64)
    light[10:12] *= 5
    frames = filmed(light)
    frames[20:25] = 0
    stream = pc.Stream()
    last_of(frames, stream)
    assert stream.changed_at is None


@pytest.mark.slow
def test_a_stabilised_stream_holds_its_place_through_a_change_of_gain():
    light, _ = moving("drift", 20, frames=30, side=64)
    frames = np.concatenate([filmed(light[:20]), filmed(light[20:], gain=5)])
    clean = (last_of(frames, pc.Stream(stabilise=True)) - 100) / 5
    inner = np.s_[2:-14, 16:-2]
    assert rms((clean - light[0])[inner]) < rms((light[1] - light[0])[inner])


def held_by(root):
    """The number of objects that can be reached, and the bytes in their arrays."""
    seen = {}
    waiting = [root]
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType | Number):
            seen[id(item)] = item
            waiting += gc.get_referents(item)
    arrays = [item for item in seen.values() if isinstance(item, np.ndarray | torch.Tensor)]
    return len(seen), sum(array.nbytes for array in arrays)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("side", "noise", "blocks"), [(16, None, 12), (32, COUNTS, 5)], ids=["measuring", "tracking"]
)
def test_memory_does_not_grow(side, noise, blocks):
    frames = counted(still_movie(64, shape=(side, side)))
    stream = pc.Stream(noise, stabilise=True)
    held = []
    for _ in range(blocks):
        last_of(frames, stream)
        held.append(held_by(stream))
    assert held[-1] == held[-2] == held[-3]


@pytest.mark.slow
def test_the_manuals_loop_runs_on_pymmcore_plus():
    unicore = pytest.importorskip("pymmcore_plus.experimental.unicore")
    light = still_movie(1, shape=(64, 64))[0]
    random = rng()

    class Camera(unicore.SimpleCameraDevice):
        def get_exposure(self):
            return 5.0

        def set_exposure(self, exposure):
            pass

        def sensor_shape(self):
            return light.shape

        def dtype(self):
            return np.uint16

        def snap(self, buffer):
            buffer[:] = random.poisson(light)
            return {}

    core = unicore.UniMMCore()
    core.loadPyDevice("Camera", Camera())
    core.initializeDevice("Camera")
    core.setCameraDevice("Camera")
    page = (Path(__file__).parents[1] / "docs/live.md").read_text("utf-8")
    names = {"pc": pc}
    exec(re.search(r"```python\n(import time\n.*?)```", page, re.S)[1], names)
    *_, clean = names["denoised_frames"](core, 40)
    assert decibels(counted(light) - light, clean - light) > 17
