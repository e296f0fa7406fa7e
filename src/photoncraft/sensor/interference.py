"""Electrical pick-up: waves that are added to the signal, with a new phase in each frame or row."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from photoncraft.noise.waves import Wave, carrier, modulated

TAPER = 0.125  # of each end of an axis. It keeps the frame's edges out of a fit
MOST_DRIFT = 2  # cycles down the frame
OVERSAMPLING = 64


@dataclass(frozen=True)
class Grating:
    """One phase for the whole frame."""

    wave: Wave

    def fit(self, plane: np.ndarray) -> np.ndarray:
        """The grating in a plane, which may have NaN."""
        sums = _RowSums.of(plane, self.wave.across)
        window = taper(len(plane))
        weight = max(window @ sums.weight, 1)
        mean = window @ sums.level / weight
        rows = window * (sums.wave - mean * sums.leak) / weight
        wave = self._in_this_frame(rows)
        amplitude = rows @ carrier(-wave.down, len(rows))
        # At the Nyquist frequency a wave is its own mirror image.
        is_real = all(
            abs(np.sin(2 * np.pi * part)) * length < 1
            for part, length in zip(wave, plane.shape, strict=True)
        )
        return wave.draw(amplitude if is_real else 2 * amplitude, plane.shape)

    def _in_this_frame(self, rows: np.ndarray) -> Wave:
        """A row lasts many periods, so the slightest drift in the source tilts the grating."""
        height = len(rows)
        rows = (rows * carrier(-self.wave.down, height)).astype("c8")
        spectrum = abs(fft.fft(rows, OVERSAMPLING * fft.next_fast_len(height)))
        reach = min(MOST_DRIFT / height, np.hypot(*self.wave) / 8)  # clear of the coarse scene
        steps = np.arange(-int(reach * len(spectrum)), int(reach * len(spectrum)) + 1)
        drift = steps[spectrum[steps].argmax()] / len(spectrum)
        return self.wave._replace(down=self.wave.down + drift)

    def record(self) -> dict[str, str | float]:
        """Its part of a result's record, in cycles for each pixel."""
        return {"kind": "grating", **self.wave._asdict()}


@dataclass(frozen=True, eq=False)
class Ripple:
    """A phase for each row."""

    across: float  # cycles for each pixel
    share: np.ndarray  # of the power that is pick-up, at each FFT frequency down the rows

    def fit(self, plane: np.ndarray) -> np.ndarray:
        """The ripple in a plane. The scene changes slowly from row to row, and is left out."""
        sums = _RowSums.of(plane, self.across)
        weight = sums.weight.clip(1)
        amplitudes = 2 * (sums.wave - sums.level / weight * sums.leak) / weight
        known = fft.fftfreq(len(self.share))
        share = np.interp(fft.fftfreq(len(plane)), known, self.share, period=1)
        return modulated(fft.ifft(fft.fft(amplitudes) * share), self.across, plane.shape[1])

    def record(self) -> dict[str, str | float]:
        """Its part of a result's record, in cycles for each pixel."""
        return {"kind": "row ripple", "across": self.across}


Interference = Grating | Ripple


def taper(length: int) -> np.ndarray:
    """A Tukey window."""
    from_end = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    return (np.sin(np.pi / 2 * np.minimum(from_end / (TAPER * length), 1)) ** 2).astype("f4")


class _RowSums(NamedTuple):
    """Sums along each row, over its measured pixels and under a taper."""

    weight: np.ndarray
    level: np.ndarray
    wave: np.ndarray  # the Fourier coefficient
    leak: np.ndarray  # what a level of 1 adds to that

    @classmethod
    def of(cls, plane: np.ndarray, across: float) -> Self:
        window = taper(plane.shape[1])
        wave = window * carrier(-across, plane.shape[1])
        columns = np.stack([window, wave.real, wave.imag], 1)
        is_measured = np.isfinite(plane)
        if is_measured.all():
            ones = np.tile(columns.sum(0), (len(plane), 1))
        else:
            ones = is_measured.astype("f4") @ columns
            plane = np.where(is_measured, plane, 0)
        sums = plane @ columns
        return cls(ones[:, 0], sums[:, 0], sums[:, 1:] @ (1, 1j), ones[:, 1:] @ (1, 1j))
