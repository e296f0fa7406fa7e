"""The Denoise dock while a camera fills a layer."""

import numpy as np
import pytest
from motions import moving
from simulation import counted, decibels, filmed, still_movie

import photoncraft as pc
from photoncraft.gui.docks.denoise import follow
from photoncraft.gui.docks.denoise.follow_arrivals import MOST_WAITING
from photoncraft.sensor import detector
from photoncraft.temporal.rings import REACH

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def frames_never_pause(monkeypatch):
    monkeypatch.setattr(follow, "SHORTEST_PAUSE", follow.LONGEST_PAUSE)


@pytest.fixture
def surveyed(monkeypatch):
    """The shape of each stack that has been measured."""
    shapes = []
    survey = detector.survey

    def counting(stack, *arguments, **options):
        shapes.append(stack.shape)
        return survey(stack, *arguments, **options)

    monkeypatch.setattr(detector, "survey", counting)
    return shapes


def last_frames(monkeypatch):
    monkeypatch.setattr(follow, "SHORTEST_PAUSE", 0.05)
    monkeypatch.setattr(follow, "PAUSE_INTERVALS", 0)


def test_all_the_frames_that_can_be_pooled_may_wait():
    assert MOST_WAITING == REACH + 1


def test_a_replaced_frame_is_followed_and_skipped_ones_add_their_photons(
    viewer, open_dock, until, shows, surveyed, monkeypatch, messages
):
    frames = filmed(moving("drift", 3, frames=15, side=48)[0])
    stream = pc.Stream()
    wanted = [None, *map(stream.push, frames[1:])]
    buffer = frames[0].copy()
    layer = viewer.add_image(buffer, name="camera")
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)

    def deliver(*times):
        for time in times:
            buffer[:] = frames[time]
            layer.data = buffer
        until(lambda: shows(wanted[times[-1]]))

    deliver(1, 2)
    surveyed.clear()
    deliver(3)
    deliver(4)
    assert dock.following.text() == "Following the frames as they arrive."
    deliver(*range(5, 14))
    assert "skips to the newest" in dock.following.text()
    assert "photons a pixel" in dock.found.text()
    assert surveyed == [(4, 48, 48)]
    assert not dock.run.enabled
    assert not layer.visible
    assert dock.session.results == []
    last_frames(monkeypatch)
    deliver(14)
    until(lambda: dock.run.enabled)
    assert shows(wanted[14])
    layer.data = frames[0, :30]
    until(lambda: shows(pc.denoise(frames[0, :30])))
    assert not dock.following.isVisible()
    assert messages() == []


def test_a_growing_layer_is_followed_and_its_result_is_a_plain_run(
    viewer, open_dock, until, shows, run, surveyed, monkeypatch, messages
):
    frames = filmed(still_movie(20, shape=(48, 48)) * np.linspace(1, 1.2, 20)[:, None, None])
    layer = viewer.add_image(frames[:10], scale=(2, 1, 1), translate=(5, 0, 0))
    viewer.dims.set_current_step(0, 9)
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    overlay = viewer.layers["Preview"]
    noise = dock.state.denoiser.noise
    past = pc.denoise(frames, axes="TYX", noise=noise, pool="past")
    early = pc.denoise(frames[:15], axes="TYX", noise=noise)
    whole = pc.denoise(frames, axes="TYX", noise=noise)
    plain = pc.denoise(frames)
    surveyed.clear()
    for length in (11, 12, 15):
        layer.data = frames[:length].copy()
        assert viewer.dims.nsteps[0] == length
        until(lambda length=length: shows(past[length - 1]))
        assert viewer.dims.current_step[0] == length - 1
    viewer.dims.set_current_step(0, 12)
    until(lambda: shows(early[12]))
    layer.data = frames[:17]
    until(lambda: "Move to the last" in dock.following.text())
    assert viewer.dims.current_step[0] == 12
    viewer.dims.set_current_step(0, 16)
    until(lambda: shows(past[16]))
    last_frames(monkeypatch)
    layer.data = frames
    until(lambda: dock.preview.is_current and dock.run.enabled and shows(whole[19]))
    assert surveyed == []
    assert viewer.layers["Preview"] is overlay
    assert dock.session.results[0].is_preview
    assert np.allclose(run(dock)[0].data, plain, atol=2e-3)
    assert messages() == []


def test_channels_that_grow_from_one_frame_are_followed_together(
    viewer, open_dock, until, in_view, monkeypatch, messages
):
    light = np.array([still_movie(4, 4, (48, 48), seed) for seed in (0, 1)])
    frames = counted(light)
    layers = [viewer.add_image(frames[n, :1].copy(), name=f"live layer {n}") for n in (0, 1)]
    dock = open_dock("Denoise")
    for length in (2, 3, 4):
        if length == 4:
            until(lambda: dock.follower.picture)
            last_frames(monkeypatch)
        for layer, movie in zip(layers, frames, strict=True):
            layer.data = movie[:length]
    until(lambda: dock.preview.is_current and dock.run.enabled)
    assert dock.state.measured.layout.axes == "CTYX"
    for channel in (0, 1):
        error = in_view(f"Preview: layer {channel}") - light[channel, 3]
        assert decibels(frames[channel, 3] - light[channel, 3], error) > 10
    assert messages() == []


def test_another_longer_movie_is_measured_afresh(viewer, raw, open_dock, until, shows):
    viewer.dims.set_current_step(0, 11)
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    other = counted(still_movie(14, seed=1))
    raw.data = other
    wanted = pc.denoise(other, axes="TYX")
    until(lambda: dock.run.enabled and shows(wanted[viewer.dims.current_step[0]]))
    assert not dock.following.isVisible()


def test_settings_apply_while_following_and_the_preview_can_be_turned_off(
    viewer, open_dock, until, shows
):
    frames = counted(still_movie(5, shape=(48, 48)))
    layer = viewer.add_image(frames[0])
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    for frame in frames[1:4]:
        layer.data = frame
    until(lambda: dock.follower.picture)
    dock.settings.strength.value = 3
    stronger = pc.denoise(frames[3], strength=3)
    until(lambda: shows(stronger))
    viewer.layers.remove("Preview")
    until(lambda: not dock.live.value)
    layer.data = frames[4]
    assert dock.following.text() == "Frames are arriving."
    assert layer.visible
    dock.live.value = True
    until(lambda: "Preview" in viewer.layers)
    viewer.layers.remove(layer)
    until(lambda: not viewer.layers)
