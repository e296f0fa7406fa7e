import numpy as np
import pytest
from instrument_files import numbered, save_pages, save_scanimage

import photoncraft as pc

FAST = {
    "hStackManager.enable": "true",
    "hStackManager.stackMode": "'fast'",
    "hStackManager.actualNumSlices": 3,
    "hStackManager.actualNumVolumes": 4,
    "hStackManager.actualStackZStepSize": 2.5,
    "hStackManager.framesPerSlice": 1,
    "hStackManager.numFramesPerVolume": 3,
    "hStackManager.numFramesPerVolumeWithFlyback": 5,
}
FAST_2016 = {
    "hFastZ.enable": "true",
    "hFastZ.discardFlybackFrames": "true",
    "hFastZ.numDiscardFlybackFrames": 2,
    "hFastZ.numVolumes": 4,
    "hStackManager.framesPerSlice": 100,
    "hStackManager.numSlices": 3,
    "hStackManager.stackZStepSize": 2.5,
}
SLOW = FAST | {"hStackManager.stackMode": "'slow'", "hStackManager.actualNumVolumes": 1}


@pytest.mark.parametrize("settings", [FAST, FAST_2016])
def test_volumes_over_time_lose_their_flyback_and_nothing_else(settings, tmp_path):
    raw = numbered(4, 5, 2)
    stack = pc.read(save_scanimage(tmp_path / "a_00001.tif", raw, settings, channels=2))
    assert stack.axes == "TZCYX"
    assert np.array_equal(stack, raw[:, :3])
    assert stack.scale == pytest.approx({"T": 5 / 30, "Z": 2.5})


@pytest.mark.parametrize(("frames", "whole"), [(12, 2), (13, 3), (14, 3)])
def test_a_volume_is_whole_without_its_flyback(frames, whole, tmp_path):
    stack = pc.read(save_scanimage(tmp_path / "a.tif", numbered(frames), FAST))
    assert np.array_equal(stack, numbered(whole, 5)[:, :3])
    assert f"holds {whole} of the 4 time points planned" in stack.notes


def test_averaged_slices_are_all_there(tmp_path):
    settings = SLOW | {"hStackManager.framesPerSlice": 10, "hScan2D.logAverageFactor": 10}
    settings["hStackManager.actualNumSlices"] = 25
    stack = pc.read(save_scanimage(tmp_path / "a.tif", numbered(25), settings))
    assert (stack.axes, stack.notes) == ("ZYX", ())
    assert np.array_equal(stack, numbered(25))


def test_a_movie_at_each_depth_stops_at_a_whole_depth(tmp_path):
    settings = SLOW | {"hStackManager.framesPerSlice": 8, "hScan2D.logAverageFactor": 2}
    stack = pc.read(save_scanimage(tmp_path / "a.tif", numbered(10), settings))
    assert (stack.axes, stack.notes) == ("ZTYX", ("holds 2 of the 3 planes planned",))
    assert np.array_equal(stack, numbered(2, 4))
    assert stack.scale["T"] == pytest.approx(2 / 30)


def test_slow_volumes_take_their_interval_from_time_stamps(tmp_path):
    settings = SLOW | {"hStackManager.actualNumVolumes": 4, "hStackManager.framesPerSlice": 2}
    stack = pc.read(save_scanimage(tmp_path / "a.tif", numbered(4, 3, 2), settings))
    assert (stack.axes, stack.scale["T"]) == ("TZQYX", 6 / 4)
    assert np.array_equal(stack, numbered(4, 3, 2))


def test_frames_averaged_across_depths_are_never_pooled(tmp_path):
    settings = FAST | {"hScan2D.logAverageFactor": 2}
    stack = pc.read(save_scanimage(tmp_path / "a.tif", numbered(10), settings))
    assert (stack.axes, len(stack), stack.layout().pooled_axis) == ("QYX", 10, None)


@pytest.mark.parametrize(("planned", "notes"), [("Inf", 0), (18, 0), (30, 1)])
def test_one_plane_whatever_the_idle_stack_settings_say(planned, notes, tmp_path):
    settings = FAST | {
        "hStackManager.enable": "false",
        "hStackManager.framesPerSlice": planned,
        "hScan2D.logAverageFactor": 3,
        "hChannels.channelSave": "[1;3]",
        "hChannels.channelName": "{'Green' 'Unused' 'Red 2'}",
        "hChannels.channelMergeColor": "{'green' 'gray' 'red'}",
        "hChannels.channelLUT": "{[0 100] [0 1] [-20 4e+02]}",
        "hRoiManager.imagingFovUm": "[-4 -2;4 -2;4 2;-4 2]",
        "hRoiManager.pixelsPerLine": 8,
        "hRoiManager.linesPerFrame": 8,
    }
    stack = pc.read(save_scanimage(tmp_path / "a.tif", numbered(6, 2), settings, channels=2))
    assert (stack.axes, len(stack), len(stack.notes)) == ("TCYX", 6, notes)
    assert stack.scale == pytest.approx({"T": 0.1, "X": 1, "Y": 0.5})
    assert stack.channel_names == ("Green", "Red 2")
    assert stack.channel_colours == ("#00FF00", "#FF0000")
    assert stack.display_ranges == ((0, 100), (-20, 400))


def test_files_split_in_the_middle_of_a_volume_are_one_acquisition(tmp_path):
    settings = FAST | {"hScan2D.logFramesPerFile": 7}
    frames = numbered(20)
    files = [tmp_path / f"fly_00003_{part:05}.tif" for part in (1, 2, 3)]
    for path, start in zip(files, (0, 7, 14), strict=True):
        save_scanimage(path, frames[start : start + 7], settings, first_frame=start + 1)
    volumes = numbered(4, 5)[:, :3]
    for path in (tmp_path, *files):
        assert np.array_equal(stack := pc.read(path), volumes)
        assert stack.name == "fly_00003"
    files[1].rename(alone := tmp_path / "alone.tif")
    assert np.array_equal(pc.read(alone), volumes[2])
    with pytest.raises(pc.InputError, match=r"after fly_00003_00001\.tif is missing"):
        pc.read(files[2])


def test_separate_grabs_stay_separate(tmp_path):
    for grab in (1, 2):
        path = save_scanimage(tmp_path / f"fly_0816_{grab:05}.tif", numbered(4, 5), FAST)
    assert pc.read(path).sources == (path,)


def test_a_cut_file_is_refused(tmp_path):
    path = save_scanimage(tmp_path / "a.tif", numbered(4, 5), FAST)
    whole = path.read_bytes()
    for length in range(len(whole) // 2, len(whole), 997):
        path.write_bytes(whole[:length])
        with pytest.raises(pc.InputError, match="cannot be read"):
            pc.read(path)


def test_version_3_channels_are_taken_apart(tmp_path):
    header = "state.configPath=''\rstate.acq.numberOfChannelsSave=2\rstate.acq.frameRate=4\r"
    stack = pc.read(save_pages(tmp_path / "a.tif", numbered(12), description=header))
    assert (stack.axes, stack.scale) == ("TCYX", {"T": 0.25})
    assert np.array_equal(stack, numbered(6, 2))
