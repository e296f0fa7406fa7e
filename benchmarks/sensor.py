"""What measuring the camera costs at 512 x 512, beside the calibration of its noise."""

import time

import numpy as np
from scipy import ndimage

import photoncraft as pc
from photoncraft.sensor.detector import characterise
from photoncraft.settings import DenoiseSettings

FRAMES = 128
SIDE = 512
NOISE = pc.NoiseModel(gain=2, offset=100)


def movies() -> dict[str, np.ndarray]:
    """One scene, with nothing to find and with each thing that is taken off."""
    random = np.random.default_rng(0)
    light = 2 + 100 * ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), 4).clip(0)
    ideal = 100 + 2 * random.poisson(light, (FRAMES, SIDE, SIDE)).astype("f4")
    offsets = random.normal(0, 1, (SIDE, SIDE)) + random.normal(0, 0.3, SIDE)
    grating = 4 * np.sin(0.5 * np.arange(SIDE) + random.uniform(0, 7, (FRAMES, 1, 1)))
    return {
        "a still": ideal[:1],
        "nothing to find": ideal,
        "fixed pattern": ideal + offsets.astype("f4"),
        "interference": ideal + grating.astype("f4"),
    }


def main() -> None:
    """Print processor seconds, and their ratio to the calibration's."""
    pc.denoise(np.full((64, 64), 100) + np.eye(64), noise=NOISE)  # loads the kernels
    for name, movie in movies().items():
        stack = pc.Stack(movie, "TYX")
        start = time.process_time()
        pc.calibrate(stack)
        calibrated = time.process_time()
        detector = characterise(stack, stack.layout(), DenoiseSettings(noise=NOISE))
        seconds = time.process_time() - calibrated
        ratio = seconds / (calibrated - start)
        print(f"{name:16} {seconds:5.2f} s, {ratio:4.2f} of calibration", *detector.corrections())


if __name__ == "__main__":
    main()
