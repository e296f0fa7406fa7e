"""What a push costs beside a frame of a whole run, and a stream's memory over many frames."""

import time
from collections.abc import Callable

import numpy as np
import psutil
from common import heading, parser, row
from scipy import ndimage

import photoncraft as pc

CAMERA = pc.NoiseModel(gain=2, offset=100)


def filmed(side: int, count: int, drift: float) -> np.ndarray:
    """Cells at about 3 photons a pixel, which drift by so many pixels a frame."""
    random = np.random.default_rng(0)
    bodies, grain = ndimage.gaussian_filter(random.normal(size=(2, side, side)), (0, 2, 2))
    light = 0.3 + 5 * (ndimage.gaussian_filter(bodies, 6) > 0) * np.exp(grain / grain.std() / 2)
    spectrum = np.fft.fft2(ndimage.gaussian_filter(light, 1, mode="wrap"))
    moved = (np.fft.ifft2(ndimage.fourier_shift(spectrum, drift * t)).real for t in range(count))
    return np.array([100 + 2 * random.poisson(frame.clip(0)) for frame in moved], "u2")


def processor_seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.process_time()
    work(*arguments, **options)
    return time.process_time() - start


def speed(sides: list[int], count: int) -> None:
    """Means include the measuring, which a whole run does once and a stream several times."""
    heading(
        "Frames", "Noise", "Whole run, ms a frame", 'Over that: pool="past"', "Mean push",
        "Median push", "Slowest push",
    )  # fmt: skip
    pc.denoise(filmed(64, 8, 0.3), axes="TYX")
    for side in sides:
        for name, drift, noise in (("still", 0, CAMERA), ("drifting", 0.3, None)):
            frames = filmed(side, count, drift)
            both, past = (
                processor_seconds(pc.denoise, frames, axes="TYX", noise=noise, pool=pool) / count
                for pool in ("both", "past")
            )
            stream = pc.Stream(noise)
            pushes = np.array([processor_seconds(stream.push, frame) for frame in frames]) / both
            label = f"{count} of {side} x {side}, {name}"
            figures = (past / both, pushes.mean(), np.median(pushes), pushes.max())
            row(label, "given" if noise else "measured", 1e3 * both, *map(float, figures))


def memory(count: int, side: int, every: int) -> None:
    heading("Frames", "Resident memory, MB")
    frames = filmed(side, 500, 0)
    stream = pc.Stream(stabilise=True)
    for number in range(1, count + 1):
        take = stream.add if number % every else stream.push
        take(frames[number % len(frames)])
        if number == 1000 or number % max(count // 5, 1) == 0:
            row(f"{number:,}", psutil.Process().memory_info().rss / 1e6)


if __name__ == "__main__":
    options = parser(__doc__, needs_data=False)
    options.add_argument("--sides", type=int, nargs="*", default=[128, 512])
    options.add_argument("--frames", type=int, default=256, help="of each timed movie")
    options.add_argument("--pushes", type=int, default=100_000, help="for the memory")
    options.add_argument("--small-side", type=int, default=32, help="of those frames")
    options.add_argument("--every", type=int, default=1, help="push these, and add the others")
    chosen = options.parse_args()
    if chosen.sides:
        speed(chosen.sides, chosen.frames)
    if chosen.pushes:
        memory(chosen.pushes, chosen.small_side, chosen.every)
