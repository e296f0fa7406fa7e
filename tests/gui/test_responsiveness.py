import gc
import sys
import weakref

import numpy as np
import pytest
from napari.layers import Image
from qtpy.QtCore import QObject, Qt, QTimer

from photoncraft.gui.overlays import add_overlay, remove_overlay
from photoncraft.gui.widgets.interpreter import SWITCH_SECONDS, keep_responsive

pytestmark = pytest.mark.slow


def test_each_turn_of_qt_adds_or_removes_one_layer_at_most(
    viewer, composite_file, open_dock, until, run
):
    viewer.open(composite_file, plugin="napari-photoncraft")
    dock = open_dock("Denoise")
    turns = [0]
    timer = QTimer(dock)
    timer.timeout.connect(lambda: turns.append(0))
    timer.start(0)

    def count(_):
        turns[-1] += 1

    viewer.layers.events.inserted.connect(count)
    viewer.layers.events.removed.connect(count)
    until(lambda: dock.preview.is_current)
    run(dock)
    assert (sum(turns), max(turns)) == (6, 1)


def test_a_preview_that_is_still_leaving_does_not_rename_the_next(
    viewer, composite_file, open_dock, until
):
    raw = viewer.open(composite_file, plugin="napari-photoncraft")
    dock = open_dock("Denoise")
    until(lambda: dock.preview.is_current)
    dock.live.value = False
    dock.live.value = True
    until(lambda: dock.preview.is_current)
    shown = [layer.name for layer in viewer.layers if layer.visible]
    assert shown == ["Preview: GFP", "Preview: RFP"]
    dock.live.value = False
    viewer.window.remove_dock_widget(dock)
    assert [(layer, layer.visible) for layer in viewer.layers] == [(layer, True) for layer in raw]


@pytest.mark.parametrize("chosen", [[], [1], [0, 1], [0, 2]])
def test_overlays_come_and_go_without_touching_the_selection(viewer, chosen):
    layers = [viewer.add_image(np.eye(4)), viewer.add_image(np.eye(4)), viewer.add_points()]
    wanted = {layers[index] for index in chosen}
    viewer.layers.selection = wanted
    heard = []
    viewer.layers.selection.events.changed.connect(heard.append)
    overlay = Image(np.eye(4))
    for change in (add_overlay, remove_overlay):
        change(viewer, overlay)
        rows = viewer.window._qt_viewer.layers.selectedIndexes()
        assert {row.data(Qt.ItemDataRole.UserRole) for row in rows} == wanted
        assert viewer.layers.selection == wanted
    assert not heard


def test_a_frozen_layer_is_freed_once_it_is_deleted(viewer, until):
    layer = weakref.ref(viewer.add_image(np.eye(4)))
    owner = QObject()
    keep_responsive(viewer, owner)
    assert sys.getswitchinterval() == pytest.approx(SWITCH_SECONDS)
    assert not any(item is layer() for item in gc.get_objects())
    viewer.layers.pop()
    until(lambda: layer() is None)
    del owner
    assert gc.get_freeze_count() == 0
    assert sys.getswitchinterval() > SWITCH_SECONDS
