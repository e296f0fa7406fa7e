import threading
from types import SimpleNamespace

import pytest
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QObject, QTimer
from simulation import counted, still_movie

import photoncraft as pc
from photoncraft.data.lazy import LazyArray
from photoncraft.gui.workers import THREAD_NAME, Worker, once

FRAMES = 1000


def workers_ended():
    return not any(thread.name == THREAD_NAME for thread in threading.enumerate())


@pytest.fixture
def worker(qtbot):
    parent = QObject()
    yield Worker(parent)


@pytest.fixture
def gated(viewer):
    """A layer whose reading, on worker threads, can be held up or made to fail."""
    noisy = counted(still_movie(FRAMES, shape=(32, 32)))
    gate = SimpleNamespace(open=threading.Event(), error=None, reads=0)
    gate.open.set()

    def fetch(at):
        if threading.current_thread() is not threading.main_thread():
            gate.open.wait()
            gate.reads += 1
            if gate.error:
                raise gate.error
        return noisy[at]

    gate.layer = viewer.add_image(LazyArray(noisy.shape, "u2", (1, 2), fetch), axis_labels="TYX")
    yield gate
    gate.open.set()


def test_a_stale_result_never_arrives(worker, until):
    release = threading.Event()
    results = []
    worker.start(once(lambda: release.wait() and "old"), results.append)
    worker.start(once(lambda: "new"), results.append)
    release.set()
    until(lambda: workers_ended() and not worker.is_busy)
    assert results == ["new"]


def test_a_mistake_is_one_line_and_a_bug_says_so_with_its_traceback(worker, until, messages):
    worker.start(once(lambda: pc.NoiseModel(-1)))
    until(messages)
    worker.start(once(lambda: int("not a number")))
    until(lambda: len(messages()) == 2)
    mistake, bug = notification_manager.records
    assert "gain" in mistake.message
    assert not hasattr(mistake, "exception")
    assert bug.message.startswith("This is a bug in Photoncraft")
    assert "test_workers.py" in bug.as_text()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["cancel", "remove the layer", "close the dock"])
def test_the_window_stays_alive_and_a_run_can_be_ended(
    ending, viewer, gated, open_dock, until, messages
):
    dock = open_dock("Denoise")
    dock.live.value = False
    until(lambda: dock.state.motion)
    gated.open.clear()
    gated.reads = 0
    dock.run.native.click()
    ticks = []
    timer = QTimer()
    timer.timeout.connect(lambda: ticks.append(1))
    timer.start(1)
    until(lambda: len(ticks) > 20)
    timer.stop()
    assert dock.progress.isVisible()
    if ending == "cancel":
        dock.progress.button.native.click()
        assert dock.run.enabled
    elif ending == "remove the layer":
        viewer.layers.remove(gated.layer)
        until(lambda: not dock.running.is_busy)
    else:
        viewer.window.remove_dock_widget(dock)
    gated.open.set()
    until(workers_ended)
    assert gated.reads < FRAMES
    assert not any("denoised" in layer.name for layer in viewer.layers)
    assert messages() == []


@pytest.mark.slow
def test_after_an_error_the_controls_work_again(viewer, gated, open_dock, until, messages, run):
    dock = open_dock("Denoise")
    dock.live.value = False
    until(lambda: dock.state.motion)
    gated.error = OSError(5, "The drive was unplugged")
    dock.run.native.click()
    until(messages)
    assert messages() == ["The drive was unplugged"]
    assert not dock.progress.isVisible()
    gated.error = None
    dock.part.last.value = 1
    assert len(run(dock)[0].data) == 2


@pytest.mark.slow
def test_a_file_that_changes_during_a_run_fails_it(
    composite_file, viewer, open_dock, until, messages, monkeypatch
):
    viewer.open(composite_file, plugin="napari-photoncraft")
    dock = open_dock("Denoise")
    dock.live.value = False
    until(lambda: dock.run.enabled)
    stream = dock.state.denoiser.stream

    def stream_after_a_change(*arguments):
        with composite_file.open("ab") as file:
            file.write(b"more")
        return stream(*arguments)

    monkeypatch.setattr(dock.state.denoiser, "stream", stream_after_a_change)
    dock.run.native.click()
    until(messages)
    assert "raw.tif" in messages()[0]
    assert "changed" in messages()[0]
    assert len(viewer.layers) == 2
