import warnings

import numpy as np
import pytest
from scipy import fft, ndimage, signal
from simulation import blobs, boxed, counted, filmed, rng, still_movie

import photoncraft as pc
from photoncraft import samples
from photoncraft.noise.block_power import RADIUS, block_power, blocks
from photoncraft.noise.missing import missing_pixels
from photoncraft.noise.model import load_noise

SHAPE = (192, 192)
SMEAR = np.r_[np.zeros(8), 0.6 ** np.arange(9)] / (0.6 ** np.arange(9)).sum()


def detect(kind, light):
    """Noisy counts, with each pixel's true mean and variance."""
    random = rng(1)
    photons = counted(light).astype("f8")
    if kind == "counting":
        return photons.astype("u2"), light, light
    if kind == "scmos":
        return filmed(light, read_noise=3), 2 * light + 100, 4 * light + 9
    if kind == "emccd":
        return (
            random.gamma(photons + 1e-9, 30) + random.normal(500, 15, light.shape),
            30 * light + 500,
            1800 * light + 225,
        )
    if kind == "pmt":
        pulses = random.gamma(4 * photons + 1e-9, 20) + random.normal(-40, 10, light.shape)
        return pulses.round().astype(">i4"), 80 * light - 40, 8000 * light + 100
    if kind == "smeared":
        noisy, mean = (ndimage.convolve1d(x, SMEAR, -1) for x in (photons, light))
        return noisy.astype("f4"), mean, ndimage.convolve1d(light, SMEAR**2, -1)
    # Correlated electronics beside white shot noise.
    return boxed(photons, sigma=3), light, light + 9


def worst_error(noise, mean, variance):
    classes = np.array_split(np.argsort(mean, None), 10)
    return max(
        abs(noise.variance(mean.ravel()[at].mean()) / variance.ravel()[at].mean() - 1)
        for at in (classes[2], classes[9])
    )


@pytest.mark.slow
@pytest.mark.parametrize("frames", [1, 10])
@pytest.mark.parametrize("peak", [3, 30, 1000])
@pytest.mark.parametrize("kind", ["counting", "scmos", "emccd", "pmt"])
def test_one_pixels_variance_on_simulated_detectors(kind, peak, frames):
    noisy, mean, variance = detect(kind, still_movie(frames, peak, SHAPE))
    noise = pc.calibrate(noisy, axes="TYX")
    assert worst_error(noise, mean, variance) < 0.12
    assert (noise.is_correlated, noise.lag, noise.saturation) == (False, 1, None)
    assert noise.spread < 1.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "frames", "tolerance"),
    [("smeared", 10, 0.12), ("smeared", 1, 0.2), ("electronics", 10, 0.25)],
)
def test_one_pixels_variance_under_correlation(kind, frames, tolerance):
    noisy, mean, variance = detect(kind, still_movie(frames, 30, (256, 256)))
    noise = pc.calibrate(noisy, axes="TYX")
    assert worst_error(noise, mean, variance) < tolerance
    assert noise.correlation[0][1] == pytest.approx(0.6 if kind == "smeared" else 0.5, abs=0.1)
    assert noise.spread > 1.5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["scmos", "smeared"])
def test_bright_fast_texture_does_not_pass_for_noise(kind):
    scene = 500 * (0.1 + blobs((256, 256), sigma=2))
    noisy, mean, variance = detect(
        kind, np.array([np.roll(scene, (3 * t, 2 * t), (0, 1)) for t in range(10)])
    )
    noise = pc.calibrate(noisy)
    assert worst_error(noise, mean, variance) < 0.12
    assert (noise.is_correlated, noise.lag) == (kind == "smeared", 1)


@pytest.mark.slow
def test_the_smeared_samples_noise():
    noisy = samples.smeared_scan().data
    truth = samples.GAIN * samples.smeared_scan_light() + samples.OFFSET
    assert worst_error(pc.calibrate(noisy), truth, (noisy - truth) ** 2) < 0.15


def test_stripes_are_correlation_that_does_not_fade():
    light = np.full((12, *SHAPE), 4.0)
    noise = pc.calibrate(counted(light) + rng(1).normal(0, 1, (12, SHAPE[0], 1)))
    assert noise.correlation_at(np.array([0, 0, 1]), np.array([1, 40, 0])) == pytest.approx(
        [0.2, 0.2, 0], abs=0.04
    )


def test_sparse_counts_are_exact_and_their_maximum_is_not_saturation():
    noise = pc.calibrate(counted(still_movie(10, 0.05, SHAPE)))
    assert (noise.gain, noise.zero, noise.saturation) == (1, 0, None)


def test_noise_that_ignores_brightness_is_called_so():
    noise = pc.calibrate(still_movie(8, 100, SHAPE) + rng().normal(0, 5, (8, *SHAPE)))
    assert noise.variance([5, 80]) == pytest.approx(25, rel=0.08)
    assert str(noise) == "noise does not depend on brightness, uncorrelated"


@pytest.mark.parametrize("fault", ["blank frames", "NaN", "border", "clipped", "one repeat"])
def test_faults_in_the_data_do_not_move_the_estimate(fault):
    light = still_movie(12, 40, SHAPE)
    noisy = filmed(light).astype("f4")
    if fault == "blank frames":
        noisy[[0, 4, 5, 11]] = 0
    elif fault == "NaN":
        noisy[rng().random(noisy.shape) < 0.002] = noisy[3] = np.nan
    elif fault == "border":
        for time, frame in enumerate(noisy):
            frame[: 3 + time] = frame[:, -5 - time :] = 0
    elif fault == "clipped":
        noisy = noisy.clip(104, 160)
    else:
        noisy[6] = noisy[5]
    noise = pc.calibrate(noisy, axes="TYX")
    assert noise.variance(130) == pytest.approx(4 * 15 + 2.6, rel=0.12)
    assert (noise.saturation, noise.lag) == (160 if fault == "clipped" else None, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "lags"), [("doubled", [2]), ("tripled", [3]), ("averaged", [3, 4, 6])]
)
def test_noise_shared_between_frames_is_measured_at_a_longer_lag(kind, lags):
    light = still_movie(48, 20, (128, 128))
    noisy = counted(light).astype("f4")
    share = 1
    if kind == "averaged":
        noisy = signal.lfilter([0.5], [1, -0.5], noisy, axis=0)[12:]
        share = 1 / 3
    else:
        noisy = noisy.repeat(lags[0], 0)[:48]
    noise = pc.calibrate(noisy)
    assert noise.lag in lags
    assert noise.variance(10) == pytest.approx(10 * share, rel=0.12)


@pytest.mark.parametrize("shape", [(300, 1, 1), (60, 5, 6), (1, 20, 24), (1, 1, 900)])
def test_tiny_images_give_about_the_right_variance(shape):
    assert pc.calibrate(filmed(np.full(shape, 25.0)), axes="TYX").variance(150) == pytest.approx(
        103, rel=0.25
    )


def test_only_a_filled_border_is_missing():
    frame = counted(np.full((64, 64), 20))
    turned = ndimage.rotate(frame, 8, reshape=False, order=0)
    assert np.array_equal(missing_pixels(turned), turned == 0)
    assert all(
        missing_pixels(counted(peak * blobs(seed=seed) ** 3, seed)) is None
        for seed in range(5)
        for peak in (0.1, 3, 30)
    )


def test_known_cameras_and_json(tmp_path):
    assert pc.NoiseModel(gain=2.0, offset=100, read_noise=1.6).variance(110) == pytest.approx(22.56)
    assert pc.NoiseModel.from_datasheet(0.5, 100, 0.8) == pc.NoiseModel(2, 100, 1.6)
    noise = pc.calibrate(boxed(still_movie()))
    path = tmp_path / "noise.json"
    noise.save(path)
    text = path.read_text()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_text(text + "\r\n", encoding)
        assert load_noise(path) == [noise]
    path.write_text('{"gain": 2, "lag": 3.0}')
    assert repr(load_noise(path)[0].lag) == "3"
    for bad in (
        "",
        "[1]",
        '{"gain": "2"}',
        '{"gain": -1}',
        '{"gian": 2}',
        '{"gain": NaN}',
        '{"gain": 1, "correlation": []}',
        '{"gain": 1, "correlation": [[1, 0], [0]]}',
    ):
        path.write_text(bad)
        with pytest.raises(pc.InputError, match="not a noise model"):
            load_noise(path)


def test_several_channels_are_refused():
    with pytest.raises(pc.InputError, match="2 channels"):
        pc.calibrate(counted(still_movie(2)), axes="CYX")


def test_a_guess_about_axes_is_told():
    noisy = counted(still_movie(6))
    with pytest.warns(pc.GuessedAxesWarning, match="the axis of 6 is time"):
        guessed = pc.calibrate(noisy)
    with warnings.catch_warnings(action="error"):
        assert pc.calibrate(noisy, axes="TYX") == guessed


@pytest.mark.parametrize("seed", range(4))
def test_block_power_is_the_squared_dct_and_a_flat_block_has_no_detail(seed):
    random = rng(seed)
    images = random.normal(100, 5, (2, *random.integers(16, 60, 2)))
    images[0, :8, :8] = 100.3
    images[1, 9, 9] = np.nan
    power = block_power(images)
    expected = fft.dctn(blocks(images), axes=(-2, -1), norm="ortho") ** 2
    assert np.allclose(power, expected, equal_nan=True)
    assert not power[0, 0, 0, RADIUS > 0].any()
