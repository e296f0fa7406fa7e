import numpy as np
import pytest
import recorders
from simulation import filmed, rms, still_movie

import photoncraft as pc
from photoncraft.gui.docks.denoise import batch_dialog


@pytest.mark.slow
def test_a_watched_folder_shows_its_newest_frame_and_ends_in_a_plain_result(
    viewer, open_dock, until, tmp_path, monkeypatch, messages
):
    monkeypatch.setattr(batch_dialog, "SETTLE_SECONDS", 0.5)
    light = still_movie(10, 30, (48, 48))
    frames = filmed(light)
    (tmp_path / "in").mkdir()
    dock = open_dock("Denoise")
    dock.settings.pool.value = "past"
    dock.folder.native.click()
    dialog = dock.batch
    dialog.source.value = tmp_path / "in"
    dialog.target.value = tmp_path / "in" / "out"
    dialog.watch.native.click()
    assert not dialog.start.native.isEnabled()

    def shows(step):
        files = list(dialog.target.value.glob(f"cell_live-*/t{step:06}_denoised.tif"))
        return files and viewer.layers and np.array_equal(viewer.layers[0].data, pc.read(files[0]))

    for count in recorders.header_first(tmp_path / "in", frames):
        if count in (5, 8):
            until(lambda step=count - 1: shows(step))
    (layer,) = viewer.layers
    truth = 100 + 2 * light[0]
    assert layer.name == "cell (live)"
    assert rms(layer.data - truth) < 0.6 * rms(frames[7] - truth)

    until(lambda: dialog.summary.text() == "1 done, 0 already finished, 0 failed.")
    dialog.progress.button.native.click()
    dialog.close()
    assert dialog.start.native.isEnabled()
    result = pc.read(tmp_path / "in" / "out" / "cell_denoised.tif")
    assert np.array_equal(result, pc.denoise(frames, axes="TYX", pool="past"))
    assert messages() == []
