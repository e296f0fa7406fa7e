from pathlib import Path

import napari
import npe2
import numpy as np
import pytest
from napari.settings import get_settings
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QFileDialog
from simulation import counted, filmed, still_movie

import photoncraft as pc


@pytest.fixture(scope="session", autouse=True)
def manifest():
    """An editable install keeps the copy of napari.yaml that it was made with."""
    plugins = npe2.PluginManager.instance()
    plugins.discover()
    ours = npe2.PluginManifest.from_file(Path(__file__).parents[2] / "napari.yaml")
    for manifest in (ours, plugins.get_manifest("napari")):  # so that our writer ranks first
        plugins.unregister(manifest.name)
        plugins.register(manifest)


@pytest.fixture(autouse=True)
def own_profile(tmp_path_factory):
    """Nothing is remembered from test to test, or in the real user's settings."""
    get_settings().config_path = tmp_path_factory.mktemp("profile") / "settings.yaml"


@pytest.fixture
def viewer(qtbot):
    viewer = napari.Viewer()
    viewer.window.resize(1280, 800)
    yield viewer
    viewer.close()
    qtbot.wait(10)


@pytest.fixture
def open_dock(viewer):
    def open_dock(name):
        return viewer.window.add_plugin_dock_widget("napari-photoncraft", name)[1]

    return open_dock


@pytest.fixture
def until(qtbot):
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=40_000)


@pytest.fixture
def raw(viewer):
    noisy = filmed(still_movie(12) * np.linspace(1, 3, 12)[:, None, None])
    looks = {
        "scale": (2, 0.1, 0.1),
        "translate": (4, 1, 3),
        "units": ("s", "µm", "µm"),
        "axis_labels": "TYX",
    }
    return viewer.add_image(
        noisy, name="<i>cells</i> $1", colormap="green", contrast_limits=(95, 170), **looks
    )


@pytest.fixture
def messages():
    notification_manager.records.clear()
    return lambda: [record.message for record in notification_manager.records]


@pytest.fixture
def save_as(monkeypatch):
    return lambda path: monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_: (str(path), "")
    )


@pytest.fixture
def open_as(monkeypatch):
    return lambda path: monkeypatch.setattr(
        QFileDialog, "getOpenFileName", lambda *_: (str(path), "")
    )


@pytest.fixture
def in_view(viewer):
    """The plane of a layer that the sliders stand at, or None if there is no such layer."""

    def in_view(name):
        if name not in viewer.layers:
            return None
        layer = viewer.layers[name]
        index = np.round(layer.world_to_data(viewer.dims.point)).astype(int)
        return np.asarray(layer.data[tuple(index[:-2])])

    return in_view


@pytest.fixture
def shows(in_view):
    def shows(frame, name="Preview"):
        plane = in_view(name)
        return np.shape(plane) == frame.shape and np.allclose(
            plane, frame, atol=2e-3, equal_nan=True
        )

    return shows


@pytest.fixture
def run(viewer, until):
    """Click Denoise stack, and give the new layers."""

    def run(dock):
        until(lambda: dock.run.enabled)
        dock.run.native.click()
        until(lambda: not dock.is_running)
        until(lambda: not any(layer.name.startswith("Preview") for layer in viewer.layers))
        return list(dock.session.results[0].denoised.values())

    return run


@pytest.fixture
def composite_file(tmp_path):
    """Two channels over time, with colours and ranges."""
    stack = pc.Stack(
        np.stack([counted(still_movie(6) * (1 + 2 * seed), seed) for seed in (0, 1)], 1),
        "TCYX",
        scale={"T": 2, "Y": 0.11, "X": 0.11},
        units={"T": "s", "Y": "µm", "X": "µm"},
        channel_names=("GFP", "RFP"),
        channel_colours=("#00FF00", "#FF8000"),
        display_ranges=((0, 12), (1, 30)),
    )
    pc.write(tmp_path / "raw.tif", stack)
    return tmp_path / "raw.tif"
