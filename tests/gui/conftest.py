import napari
import numpy as np
import pytest
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QFileDialog
from simulation import filmed, still_movie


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
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=120_000)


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
