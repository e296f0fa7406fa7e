"""Recognising the 2 x 2 filters of a colour or polarisation camera, saved as one grey plane."""

import numpy as np
from scipy import fft

PERIOD = 2
BLOCK = 16  # pixels, over which a colour is about constant
PROMINENCE = 1.3  # a carrier's power over that of the frequencies round it
FAINTEST = 0.02  # the mosaic's variance over that of the noise
FAINTEST_EVEN = 0.3  # likewise, where it does not follow the light and so may be offsets

# In the DFT of a block: alternate rows, alternate columns, and the checkerboard.
_CARRIERS = ([BLOCK // 2, 0, BLOCK // 2], [0, BLOCK // 2, BLOCK // 2])


def is_mosaic(planes: np.ndarray) -> bool:
    """Whether some (plane, Y, X) without gaps alternate from pixel to pixel in two dimensions.

    No lens gives that. Alternate rows alone come from scanning in both directions, and alternate
    columns alone from two amplifiers.
    """
    rows, columns = (length // BLOCK for length in planes.shape[1:])
    cut = planes[:, : rows * BLOCK, : columns * BLOCK]
    blocks = cut.reshape(-1, rows, BLOCK, columns, BLOCK).swapaxes(2, 3).reshape(-1, BLOCK, BLOCK)
    window = np.sin(np.pi * (np.arange(BLOCK) + 0.5) / BLOCK).astype("f4") ** 2
    spectra = fft.fft2((blocks - blocks.mean((1, 2), keepdims=True)) * np.outer(window, window))
    power = np.square(abs(spectra), dtype="f8").mean(0)
    # What white noise of variance 1, and a mosaic of variance 1, give at one frequency.
    noise = np.median(power) / np.sum(window**2) ** 2
    strength = power[_CARRIERS] / np.sum(window) ** 4
    chance = 1 + 10 / np.sqrt(len(blocks))
    is_strong = power[_CARRIERS] > chance * _rivals(power)
    if not (is_strong[2] or is_strong[:2].all()):
        return False
    amplitudes = spectra[:, *_CARRIERS][:, is_strong].real
    is_even = amplitudes.var(0).sum() < 2 * is_strong.sum() * np.median(power)
    return bool(strength[is_strong].sum() > (FAINTEST_EVEN if is_even else FAINTEST) * noise)


def _rivals(power: np.ndarray) -> np.ndarray:
    """The power that each carrier must exceed. Nearer frequencies hold the colour's own detail."""
    steps = abs(fft.fftfreq(BLOCK, 1 / BLOCK))
    distance = np.maximum(steps[:, None], steps)
    rivals = []
    for carrier in zip(*_CARRIERS, strict=True):
        away = np.roll(distance, carrier, (0, 1))
        ring = power[(away >= 3) & (away <= 4)]
        # A lattice of spots has harmonics on the carriers, but stronger ones in the ring.
        rivals.append(max(PROMINENCE * np.median(ring), ring.max()))
    return np.array(rivals)
