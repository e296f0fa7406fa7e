"""Interference is taken off, mosaics and stripes are kept, and a sample's waves are left alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from sensors import CAMERA, corrected, counts_of, detector_of, middle_frame, scmos
from simulation import blobs, counted, filmed, rms, rng, spot, still_movie

import photoncraft as pc
from photoncraft.noise import mosaic
from photoncraft.sensor.calibration import calibrate_together

YY, XX = np.indices((96, 96))
TIME = np.arange(12)[:, None, None]
LIGHT = still_movie(12, 10)
GLOW = 0.3 + spot((96, 96), (48, 48), 18)


def phases(seed, rows=1):
    return rng(seed).uniform(0, 2 * np.pi, (12, rows, 1))


PICK_UP = {
    "grating": 4 * np.sin(0.5 * XX + 0.23 * YY + phases(1)),
    "three gratings": 4 * np.sin(0.31 * XX - 0.8 * YY + phases(1))
    + 2 * np.sin(2.9 * XX + 1.3 * YY + phases(2))
    + 3 * np.sin(0.75 * YY + phases(3)),
    "steady beat": 4 * np.sin(0.9 * XX + 0.4 * YY + 1.3 * TIME),
    "drifting tilt": 4 * np.sin(0.9 * XX + (0.2 + phases(2) / 100) * YY + phases(1)),
    "wandering phase": 4 * np.sin(0.9 * XX + (phases(1, 96) / 10).cumsum(1) + phases(2)),
    "row ripple": 4 * np.sin(0.6 * XX + phases(1, 96)),
    "strong ripple": 30 * np.sin(1.9 * XX + phases(1, 96)),
}


@pytest.mark.parametrize("kind", PICK_UP)
def test_interference_is_taken_off(kind):
    quiet = filmed(LIGHT)
    assert rms(corrected(quiet + PICK_UP[kind]) - quiet) < 0.3 * rms(PICK_UP[kind])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "most"), [("grating", 1.2), ("row ripple", 1.6)])
def test_the_result_is_nearly_as_good_as_without_interference(kind, most):
    """A fit to each row takes some of the scene at that frequency with it."""
    quiet = filmed(LIGHT)
    denoiser = pc.Denoiser(quiet + PICK_UP[kind], axes="TYX")
    assert denoiser.detector.corrections() == ["Electrical interference removed."]
    assert [wave["kind"] for wave in denoiser.record()["sensor"][0]["interference"]] == [kind]
    assert denoiser.noise[0].gain == pytest.approx(2, rel=0.1)
    truth = counts_of(LIGHT[6])
    error = rms(denoiser.frame((6, 0, 0)).values[0] - truth)
    assert error < most * rms(middle_frame(quiet) - truth)


def test_interference_is_fitted_round_gaps_and_beside_a_pattern():
    quiet = scmos(LIGHT).astype("f4")
    quiet[:, 20:50, 60:] = np.nan
    noisy = quiet + PICK_UP["grating"]
    assert len(detector_of(noisy).corrections()) == 2
    assert rms(corrected(noisy) - corrected(quiet)) < 0.5


def test_a_frequency_found_in_the_middle_holds_across_a_wide_frame():
    quiet = filmed(still_movie(6, 10, (48, 1500)))
    grating = 4 * np.sin(0.777 * np.arange(1500) + 0.3 * YY[:48, :1] + phases(1)[:6])
    assert rms(corrected(quiet + grating) - quiet) < 0.2


SHAKE = rng().normal(0, 2, (12, 1, 1))
MOVING_SAMPLES = {
    "travelling wave": 1 + 0.4 * np.cos(0.4 * XX + 0.2 * YY - 0.9 * TIME),
    "fine travelling wave": GLOW + 0.25 * np.cos(1.1 * XX + 0.2 * YY - 0.9 * TIME),
    "standing wave": 1 + 0.4 * np.cos(0.4 * XX) * np.cos(0.9 * TIME),
    "fine standing wave": GLOW * (1 + 0.4 * np.cos(1.2 * XX) * np.cos(1.7 * TIME)),
    "shaken sarcomeres": GLOW * (1 + 0.5 * np.cos(1.05 * (XX + SHAKE) + 0.3 * YY)),
    "shaken ruling": 1 + 0.5 * np.cos(1.05 * (XX + SHAKE)),
    "ruling under line jitter": 1 + 0.5 * np.cos(0.8 * XX + phases(1, 96)),
    "diatom": GLOW * (1 + 0.3 * np.cos(1.5 * XX) + 0.3 * np.cos(0.75 * XX + 1.3 * YY)) + 0 * TIME,
    "alternate lines": GLOW * (1 + 0.2 * (YY % 2)) + 0 * TIME,
}


@pytest.mark.parametrize("photons", [10, 500])
@pytest.mark.parametrize("sample", MOVING_SAMPLES)
def test_nothing_is_found_in_a_samples_own_waves(sample, photons):
    assert detector_of(filmed(photons * MOVING_SAMPLES[sample])).record()["sensor"] == [{}]


def sim_stripes(steps, cycles):
    waves = [
        np.cos(2 * np.pi * ((XX * np.cos(angle) + YY * np.sin(angle)) / 3.7 + step / steps))
        for angle in (0.2, 1.25, 2.3)
        for step in range(steps)
    ]
    return np.array(waves * cycles)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "cycles", "lag"), [(3, 3, 9), (5, 1, 1)])
def test_raw_sim_frames_keep_their_stripes(steps, cycles, lag):
    modulation = 6 * GLOW * sim_stripes(steps, cycles)
    light = 10 * GLOW + modulation
    noisy = filmed(light)
    denoiser = pc.Denoiser(noisy, axes="TYX")
    assert denoiser.detector.corrections() == ["Illumination stripes kept."]
    assert denoiser.detector.conversion(range(1), is_joint=False).lag == lag
    clean = denoiser.frame((7, 0, 0)).values[0]
    kept = np.vdot(clean - counts_of(10 * GLOW), modulation[7]) / (2 * np.sum(modulation[7] ** 2))
    assert kept == pytest.approx(1, abs=0.1)
    assert rms(clean - counts_of(light[7])) < rms(noisy - counts_of(light)) / 4
    part = denoiser.frame((7, 0, 0), np.s_[11:40, 5:62]).values[0]
    assert np.allclose(part, clean[11:40, 5:62], atol=0.05)


def bayer(colours):
    return np.choose(YY % 2 + XX % 2, colours)


ANALYSERS = np.tile([[0, 0.5], [1.5, 1]], (48, 48)) * np.pi
MOSAICS = {
    "one tint": bayer([0.3 * GLOW, GLOW, 0.1 * GLOW]),
    "three colours": bayer([0.1 + ndimage.gaussian_filter(blobs(seed=s), 2) for s in range(3)]),
    "polarisation": GLOW * (1 + 0.5 * np.cos(XX / 15 + ANALYSERS)),
}


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("kind", MOSAICS)
def test_a_mosaic_keeps_its_colours_and_is_still_denoised(kind, frames):
    light = np.repeat(20 * MOSAICS[kind][None], frames, 0)
    noisy = filmed(light)
    denoiser = pc.Denoiser(noisy, axes="TYX")
    assert denoiser.detector.corrections() == ["Mosaic of filters kept."]
    clean = denoiser.frame((0, 0, 0)).values
    colours = mosaic.split((clean - 100) / 2, 2).mean((1, 2))
    assert colours == pytest.approx(mosaic.split(light[:1], 2).mean((1, 2)), rel=0.05)
    assert rms(clean - counts_of(light[0])) < rms(noisy - counts_of(light)) / 2.8


def test_a_region_of_an_odd_mosaic_is_what_the_whole_gives():
    noisy = filmed(np.repeat(20 * MOSAICS["one tint"][None, :91, :77], 3, 0)).astype("f4")
    noisy[1, 20, 21] = np.nan
    denoiser = pc.Denoiser(noisy, axes="TYX", noise=CAMERA)
    whole = denoiser.frame((1, 0, 0))
    part = denoiser.frame((1, 0, 0), np.s_[13:91, 6:41])
    assert np.array_equal(np.isnan(whole.values[0]), np.isnan(noisy[1]))
    assert np.allclose(part.values, whole.values[:, 13:, 6:41], atol=0.05, equal_nan=True)
    assert part.pooled.shape == part.values.shape


def test_a_mosaic_on_an_scmos_loses_only_the_pattern():
    light = np.repeat(10 * MOSAICS["one tint"][None], 24, 0)
    assert len(detector_of(scmos(light)).corrections()) == 2
    assert rms((corrected(scmos(light)) - counts_of(light)).mean(0)) < 1.25 * rms(
        (filmed(light, read_noise=2.2) - counts_of(light)).mean(0)
    )


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 9), st.integers(2, 9), st.data())
def test_any_region_of_a_split_frame_can_be_put_together(height, width, draw):
    frame = rng().random((2, height, width))
    starts = [draw.draw(st.integers(0, length - 1)) for length in (height, width)]
    region = tuple(slice(start, start + draw.draw(st.integers(1, 9))) for start in starts)
    cells = mosaic.split(frame, 2)[..., *mosaic.cells_under(region, (height, width), 2)]
    assert np.array_equal(mosaic.interleave(cells, region, (height, width), 2), frame[..., *region])


@pytest.mark.slow
def test_calibrating_alone_or_together_sees_the_noise_behind_interference():
    light = still_movie(12, 10)
    rows, columns = np.indices(light.shape[1:])
    hum = 3 * np.sin(0.3 * rows + 0.7 * columns + rng().uniform(0, 7, (12, 1, 1)))
    stacks = [pc.Stack(counted(light, seed) + hum, "TYX") for seed in (0, 1)]
    assert pc.calibrate(stacks[0]) == pc.Denoiser(stacks[0]).noise[0]
    (together,) = calibrate_together(stacks, None)
    assert together.variance(5) * together.spread == pytest.approx(5, rel=0.15)
