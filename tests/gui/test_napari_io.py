import npe2
import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from napari.layers import Image, Labels
from napari.layers._layer_actions import _convert_to_labels
from napari_builtins.io import napari_write_image

import photoncraft as pc
from photoncraft.gui import napari_io
from photoncraft.gui.napari_io import write_channels, write_image
from photoncraft.io import formats

PLUGIN = "napari-photoncraft"


@pytest.mark.slow
def test_calibration_that_naparis_reader_drops_comes_back(
    composite_file, viewer, open_dock, run, tmp_path
):
    (raw,) = viewer.open(composite_file, plugin="napari")
    (result,) = run(open_dock("Denoise"))
    assert list(result.scale) == list(raw.scale) == pytest.approx([2, 1, 0.11, 0.11])
    result.save(str(tmp_path / "clean.ome.tif"))
    saved = pc.read(tmp_path / "clean.ome.tif")
    opened = pc.read(composite_file)
    assert (saved.axes, saved.units, saved.channel_names) == ("TCYX", opened.units, ("GFP", "RFP"))
    assert saved.scale == pytest.approx(opened.scale)
    with pytest.raises(pc.InputError, match="never overwritten"):
        write_image(str(composite_file), *result.as_layer_data_tuple()[:2])


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("plugin", [None, "napari"])
def test_a_foreign_layer_is_saved_exactly_as_napari_would(name, plugin, tmp_path):
    layer = Image(np.random.default_rng(0).integers(0, 99, (7, 8, 9, 10, 11), "u2"))
    layer.save(str(tmp_path / name), plugin=plugin)
    with tifffile.TiffFile(tmp_path / name) as tiff:
        ours = tiff.asarray(), tiff.series[0].axes, tiff.pages[0].compression
    napari_write_image(str(tmp_path / name), layer.data, {})
    with tifffile.TiffFile(tmp_path / name) as tiff:
        assert ours[1:] == (tiff.series[0].axes, tiff.pages[0].compression)
    assert np.array_equal(ours[0], layer.data)


def test_layers_of_two_shapes_are_not_saved_as_channels(tmp_path):
    layers = [Image(np.zeros((side, 8))).as_layer_data_tuple() for side in (8, 9)]
    with pytest.raises(pc.InputError, match="one shape"):
        write_channels(str(tmp_path / "a.tif"), layers)


def test_label_images_and_pyramids_open_when_our_reader_is_chosen(tmp_path):
    tifffile.imwrite(tmp_path / "labels.tif", np.ones((8, 8), "i4"))
    with tifffile.TiffWriter(tmp_path / "pyramid.ome.tif") as tiff:
        tiff.write(np.ones((64, 64), "u1"), subifds=1)
        tiff.write(np.ones((32, 32), "u1"), subfiletype=1)
    viewer = ViewerModel()
    assert isinstance(viewer.open(tmp_path / "labels.tif", plugin=PLUGIN)[0], Labels)
    assert viewer.open(tmp_path / "pyramid.ome.tif", plugin=PLUGIN)[0].data.shape == (64, 64)


def test_a_lazy_layer_serves_as_an_array(tmp_path):
    values = np.arange(5 * 8 * 8, dtype="u2").reshape(5, 8, 8)
    pc.write(tmp_path / "a.TIF", values, axes="TYX")
    viewer = ViewerModel()
    (layer,) = viewer.open(tmp_path / "a.TIF", plugin=PLUGIN)
    assert np.array_equal(layer.data * 2, values * 2)
    assert float(layer.data.mean()) == values.mean()
    _convert_to_labels(viewer.layers)
    assert np.array_equal(viewer.layers[0].data, values)
    viewer.layers[0].paint((2, 4, 4), 7)
    assert viewer.layers[0].data[2, 4, 4] == 7


@pytest.mark.slow
def test_the_samples_say_that_they_are_simulated_and_denoise_is_a_filter():
    contributions = npe2.PluginManager.instance().get_manifest(PLUGIN).contributions
    for sample in contributions.sample_data:
        assert "simulated" in ViewerModel().open_sample(PLUGIN, sample.key)[0].name
    assert contributions.menus["napari/layers/filter"][0].command == f"{PLUGIN}.denoise"


def test_what_the_reader_noticed_is_shown(monkeypatch, messages):
    stack = pc.Stack(np.zeros((7, 8, 8)), "TYX", notes=("it holds 7 of 10 time points",))
    monkeypatch.setattr(napari_io, "read_all", lambda path: [stack])
    napari_io.get_reader("stopped.nd2")("stopped.nd2")
    assert messages() == ["stopped.nd2: it holds 7 of 10 time points."]


def test_the_manifest_names_every_kind_of_file():
    contributions = npe2.PluginManager.instance().get_manifest(PLUGIN).contributions
    patterns = {pattern[1:] for pattern in contributions.readers[0].filename_patterns}
    assert patterns >= set(formats.SUFFIXES) - set(formats.PICTURE_SUFFIXES)
    for writer in contributions.writers:
        assert set(writer.filename_extensions) >= set(formats.WRITTEN_SUFFIXES)
