import numpy as np
import pytest
from commands import command_runner  # noqa: F401
from simulation import counted, filmed, rng, still_movie

import photoncraft as pc
from photoncraft.data.lazy import LazyArray
from photoncraft.inference.selection import Selection, computing, selected_result
from photoncraft.progress import finish

LENGTHS = {"T": 7, "Z": 2, "C": 3, "S": 3, "Y": 40, "X": 36}


def random_span(random, length):
    start, stop = sorted(random.choice(length + 1, 2, replace=False).tolist())
    return slice(start, stop)


@pytest.mark.slow
@pytest.mark.parametrize("axes", ["TCYX", "CTYX", "TZYX", "TYXS", "XYTC", "ZCYX"])
def test_a_part_equals_that_part_of_a_whole_run(axes):
    random = rng(sum(map(ord, axes)))
    shape = [LENGTHS[letter] for letter in axes]
    scene = random.uniform(1, 20, [LENGTHS[letter] if letter != "T" else 1 for letter in axes])
    denoiser = pc.Denoiser(
        counted(np.broadcast_to(scene, shape)), axes=axes, noise=pc.NoiseModel(1)
    )
    whole = finish(denoiser.run())
    time = "T" if "T" in axes else "Z"
    for _ in range(2):
        spans = {letter: random_span(random, LENGTHS[letter]) for letter in (time, "Y", "X")}
        expected = whole[tuple(spans.get(letter, slice(None)) for letter in axes)]
        channels = None
        for letter in set("CS") & set(axes):
            channels = tuple(random.permutation(3)[:2].tolist())
            expected = expected.take(channels, axes.index(letter))
        part = selected_result(denoiser, Selection(spans[time], (spans["Y"], spans["X"]), channels))
        np.testing.assert_allclose(finish(computing(part)), expected, atol=2e-3)
        np.testing.assert_allclose(part[...], expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("stabilise", [False, True])
def test_a_part_of_a_moving_sample_equals_that_part_too(stabilise):
    scene = still_movie(1, 8, (160, 160))[0]
    light = np.array([np.roll(scene, (time, -2 * time), (0, 1)) for time in range(12)])
    denoiser = pc.Denoiser(
        counted(np.stack([light, light / 8], 1)), axes="TCYX", stabilise=stabilise
    )
    selection = Selection(slice(5, 8), (slice(70, 90), slice(100, 130)), (1,))
    part = finish(computing(selected_result(denoiser, selection)))
    np.testing.assert_allclose(part, finish(denoiser.run())[5:8, 1:, 70:90, 100:130], atol=2e-3)


def test_only_the_chosen_channel_and_the_frames_near_the_chosen_ones_are_read():
    counts = counted(np.full((400, 2, 16, 16), 5))
    read = set()

    def fetch(index):
        read.add(index)
        return counts[index]

    stack = pc.Stack(LazyArray(counts.shape, counts.dtype, (2, 3), fetch), "TCYX")
    denoiser = pc.Denoiser(stack, noise=pc.NoiseModel(1), align=False)
    read.clear()
    finish(computing(selected_result(denoiser, Selection(slice(200, 204), channels=(1,)))))
    times, channels = zip(*read, strict=True)
    assert set(channels) == {1}
    assert 130 < min(times) < 200
    assert 203 < max(times) < 270


def test_the_flags_keep_calibration_and_channels_and_are_recorded(run):
    counts = np.stack([filmed(still_movie(6, shape=(40, 40)), gain=gain) for gain in (2, 3, 4)], 1)
    stack = pc.Stack(
        counts,
        "TCYX",
        scale={"T": 0.5, "Y": 0.1, "X": 0.1},
        units={"T": "s", "Y": "µm", "X": "µm"},
        channel_names=("DAPI", "GFP", "RFP"),
        channel_colours=("#0000FF", "#00FF00", "#FF0000"),
    )
    pc.write("a.ome.tif", stack)
    line = "denoise a.ome.tif -o b.ome.tif --frames 2: --region 4:20,:30 --channels 0,2"
    assert run(line).status == 0
    part = pc.read("b.ome.tif")
    np.testing.assert_allclose(part, pc.denoise(stack)[2:, ::2, 4:20, :30], atol=2e-2)
    assert (part.scale, part.units) == (pytest.approx(stack.scale), stack.units)
    assert part.channel_names == ("DAPI", "RFP")
    assert part.record["selection"] == {"frames": "2:", "region": "4:20,:30", "channels": "0,2"}


def test_chosen_channels_and_colours_keep_their_looks():
    counts = counted(np.full((3, 16, 16), 5))
    stack = pc.Stack(counts, "CYX", channel_colours=("#0000FF", "#00FF00", "#FF00FF"))
    part = selected_result(pc.Denoiser(stack), Selection(channels=(2, 0)))
    assert part.channel_colours == ("#FF00FF", "#0000FF")
    green = selected_result(pc.Denoiser(counts, axes="SYX"), Selection(channels=(1,)))
    assert (green.axes, green.channel_colours) == ("CYX", ("#00FF00",))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frames": "5:5"}, "higher stop"),
        ({"frames": "-3:"}, "START:STOP"),
        ({"frames": "0:8:2"}, "START:STOP"),
        ({"frames": "0:1"}, "no time or depth"),
        ({"region": "0:8"}, "Y0:Y1,X0:X1"),
        ({"region": "0:8,16:"}, "columns 16: reach past the 16"),
        ({"channels": "0,0"}, "once"),
        ({"channels": "red"}, "numbers from 0"),
        ({"channels": "2"}, "no channel 2"),
    ],
)
def test_a_part_that_is_not_there_is_refused(options, cause):
    layout = pc.Stack(np.zeros((2, 16, 16)), "CYX").layout()
    with pytest.raises(pc.InputError, match=cause):
        Selection.parse(**options).indices(layout)
