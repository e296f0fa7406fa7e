"""Cross-correlating one frame with a template, through their spectra.

A search does this for frame after frame, so all but the transform is in kernels: on a small frame,
NumPy's calls would cost more than denoising it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray
from scipy import fft

from photoncraft.compiled.compiler import Flat, Floats, inlined, kernel

FARTHEST_JUMP = 0.4  # of the frame's side, between one frame and the next
SMOOTHING = 0.7  # sigma of the correlation's blur, in binned pixels
# A move must beat staying by this many standard deviations of the correlation map, and by as
# much again for each e-fold of its distance, since the best of many places is high by chance.
MOVE_MARGIN = 0.5
CLEAR_MATCH = 4.5  # in standard deviations of what noise alone gives
LOWEST_FLANK = 0.05  # of the peak, so that its neighbours have a logarithm
MEDIAN_OF_NORMAL = 0.6745  # of its magnitude, in standard deviations

Spectrum = NDArray[np.complex64]  # (channel, Y, X // 2 + 1), as `rfft2` gives it
Shift = tuple[float, float]  # down and across, in binned pixels


class Match(NamedTuple):
    """Where a frame lies in a scene."""

    shift: Shift
    strength: float  # in standard deviations of what unrelated frames would give


class _Grid(NamedTuple):
    row_frequencies: Flat
    column_frequencies: Flat
    filter: Floats  # of each frequency
    margins: Floats  # of each place in a circular correlation


class Correlator:
    """For frames of one shape."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._shape = height, width = tuple(shape)
        rows = fft.fftfreq(height)
        columns = fft.rfftfreq(width)
        blur = np.exp(-((math.pi * SMOOTHING) ** 2) * np.add.outer(rows**2, columns**2))
        # The move that each place in a circular correlation stands for.
        down = height * abs(rows[:, None])
        across = width * abs(fft.fftfreq(width))
        is_in_reach = (down <= FARTHEST_JUMP * height) & (across <= FARTHEST_JUMP * width)
        margins = MOVE_MARGIN * (1 + np.log(np.hypot(down, across).clip(1)))
        margins = np.where(is_in_reach, margins, 1e9)
        margins[0, 0] = 0
        self._grid = _Grid(*(values.astype("f4") for values in (rows, columns, blur, margins)))

    def moved_back(self, spectrum: Spectrum, shift: Shift) -> Spectrum:
        """The spectrum of a frame that is blurred, and moved back by its shift."""
        return _moved_back(self._grid, spectrum, *shift)

    def match(self, spectrum: Spectrum, template: Spectrum, last: Shift) -> Match:
        """Where a frame lies: with the last one, unless it clearly matches elsewhere."""
        product, power = _cross_spectrum(self.moved_back(spectrum, last), template)
        down, across, strength = _peak(fft.irfft2(product, self._shape), self._grid.margins, power)
        return Match((last[0] + down, last[1] + across), strength)


@kernel
def _moved_back(grid: _Grid, spectrum: Spectrum, down: float, across: float) -> Spectrum:
    channels, rows, columns = spectrum.shape
    turns = np.empty(columns, np.complex64)
    for x in range(columns):
        turns[x] = np.exp(2j * math.pi * across * grid.column_frequencies[x])
    moved = np.empty_like(spectrum)
    for y in range(rows):
        turn = np.complex64(np.exp(2j * math.pi * down * grid.row_frequencies[y]))
        for channel in range(channels):
            for x in range(columns):
                moved[channel, y, x] = spectrum[channel, y, x] * grid.filter[y, x] * turn * turns[x]
    return moved


@kernel
def _cross_spectrum(spectrum: Spectrum, template: Spectrum) -> tuple[Spectrum, float]:
    """Summed over the channels, and the template's power."""
    channels, rows, columns = spectrum.shape
    product = np.zeros((rows, columns), np.complex64)
    power = float32(0)
    for channel in range(channels):
        for y in range(rows):
            for x in range(columns):
                value = template[channel, y, x]
                product[y, x] += spectrum[channel, y, x] * value.conjugate()
                power += value.real * value.real + value.imag * value.imag
    return product, 2 * float(power)  # a real image's spectrum holds half of its power


@kernel
def _peak(correlation: Floats, margins: Floats, power: float) -> tuple[float, float, float]:
    """The move down and across, which is none unless the peak is clear, and the peak's strength."""
    height, width = correlation.shape
    row, column = _best_place(correlation, margins)
    peak = float(correlation[row, column])
    strength = peak / math.sqrt(power / correlation.size) if power else 0.0
    if strength < CLEAR_MATCH or not _is_clear_of_median(peak, correlation):
        return 0.0, 0.0, strength
    above = correlation[row - 1, column]
    below = correlation[(row + 1) % height, column]
    left = correlation[row, column - 1]
    right = correlation[row, (column + 1) % width]
    down = _move(row, height) + _vertex(above, peak, below)
    across = _move(column, width) + _vertex(left, peak, right)
    return down, across, strength


@inlined
def _best_place(correlation: Floats, margins: Floats) -> tuple[int, int]:
    """The row and column that stand highest over their margin."""
    height, width = correlation.shape
    total = squares = 0.0
    for y in range(height):
        for x in range(width):
            total += correlation[y, x]
            squares += correlation[y, x] ** 2
    deviation = math.sqrt(max(squares - total**2 / correlation.size, 0) / (correlation.size - 1))
    best = (0, 0)
    highest = -np.inf
    for y in range(height):
        for x in range(width):
            score = correlation[y, x] - deviation * margins[y, x]
            if score > highest:
                best = (y, x)
                highest = score
    return best


@inlined
def _is_clear_of_median(peak: float, correlation: Floats) -> bool:
    """Objects that are elsewhere in each frame match by chance more often than noise does."""
    low = places = 0
    for y in range(0, correlation.shape[0], 2):
        for x in range(0, correlation.shape[1], 2):
            low += abs(correlation[y, x]) <= peak * MEDIAN_OF_NORMAL / CLEAR_MATCH
            places += 1
    return 2 * low >= places


@inlined
def _move(index: int, length: int) -> int:
    """What a place along a circular correlation stands for."""
    return index if 2 * index < length else index - length


@inlined
def _vertex(before: float, peak: float, after: float) -> float:
    """How far from the middle of three heights the Gaussian through them peaks."""
    fall_before = -math.log(max(before / peak, LOWEST_FLANK))
    fall_after = -math.log(max(after / peak, LOWEST_FLANK))
    curvature = max(fall_before + fall_after, 1e-9)
    return min(max((fall_before - fall_after) / (2 * curvature), -1), 1)
