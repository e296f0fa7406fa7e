import numpy as np
import pytest
import tifffile
from simulation import counted, still_movie

import photoncraft as pc
from photoncraft.gui.napari_io import get_reader, write_image

PLUGIN = "napari-photoncraft"


@pytest.mark.parametrize("reader", [PLUGIN, "napari"])
def test_calibration_survives_file_layer_result_file(reader, viewer, open_dock, until, tmp_path):
    noisy = np.stack([counted(still_movie(6), seed) for seed in (0, 1)], 1)
    stack = pc.Stack(
        noisy,
        "TCYX",
        {"T": 50, "Y": 0.11, "X": 0.11},
        {"T": "ms", "Y": "µm", "X": "µm"},
        ("GFP", "RFP"),
    )
    pc.write(path := tmp_path / ("raw.TIF" if reader == PLUGIN else "raw.tif"), stack)
    viewer.open(path, plugin=reader)
    dock = open_dock("Denoise")
    until(lambda: dock.run.enabled)
    assert dock.noise.line.text().startswith("GFP: about")
    dock.run.native.click()
    until(lambda: "raw denoised" in viewer.layers)
    assert (
        list(viewer.layers["raw denoised"].scale)
        == list(viewer.layers["raw"].scale)
        == pytest.approx([50, 1, 0.11, 0.11])
    )
    viewer.layers["raw denoised"].save(str(tmp_path / "clean.ome.tif"), plugin=PLUGIN)
    saved = pc.read(tmp_path / "clean.ome.tif")
    assert (saved.axes, saved.scale, saved.units, saved.channel_names) == (
        "TCYX",
        pytest.approx(stack.scale),
        stack.units,
        ("GFP", "RFP"),
    )
    assert saved.record["model"]["name"] == "trdpd"
    with pytest.raises(ValueError, match="never overwritten"):
        write_image(str(path), *viewer.layers["raw denoised"].as_layer_data_tuple()[:2])


def test_files_that_other_readers_show_better_are_left_to_them(tmp_path):
    tifffile.imwrite(tmp_path / "labels.tif", np.ones((8, 8), "i4"))
    with tifffile.TiffWriter(tmp_path / "pyramid.ome.tif") as tiff:
        tiff.write(np.ones((64, 64), "u1"), subifds=1)
        tiff.write(np.ones((32, 32), "u1"), subfiletype=1)
    tifffile.imwrite(tmp_path / "plain.TIF", np.ones((8, 8), "u2"))
    claimed = [
        name
        for name in ("labels.tif", "pyramid.ome.tif", "plain.TIF", "a.png", ".")
        if get_reader(str(tmp_path / name))
    ]
    assert claimed == ["plain.TIF"]


def test_the_samples_say_that_they_are_simulated_and_denoise_is_a_filter(viewer):
    import npe2

    for key in ("dim_cells", "smeared_scan"):
        assert "simulated" in viewer.open_sample(PLUGIN, key)[0].name
    assert (
        npe2.PluginManager.instance()
        .get_manifest(PLUGIN)
        .contributions.menus["napari/layers/filter"][0]
        .command
        == f"{PLUGIN}.denoise"
    )
