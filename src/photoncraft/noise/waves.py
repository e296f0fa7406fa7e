"""Plane waves of known frequency, fitted to one frame at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FAINTEST = 3  # standard errors. Fainter stripes belong to another frame's orientation
DARKEST_STRIPE = 0.25  # of the mean light. Dividing by less would only raise the read noise


class Wave(NamedTuple):
    """A frequency, in cycles for each pixel."""

    down: float
    across: float

    def project(self, planes: np.ndarray) -> np.ndarray:
        """The Fourier coefficient of (..., Y, X) at this frequency."""
        rows = carrier(-self.down, planes.shape[-2])
        return demodulated(planes, self.across) @ rows

    def draw(self, amplitude: complex, shape: tuple[int, ...]) -> np.ndarray:
        """The real wave of this complex amplitude, as (Y, X)."""
        return modulated(amplitude * carrier(self.down, shape[0]), self.across, shape[1])


def carrier(frequency: float, length: int) -> np.ndarray:
    """A complex wave along one axis."""
    return np.exp(2j * np.pi * frequency * np.arange(length)).astype("c8")


def demodulated(planes: np.ndarray, frequency: float) -> np.ndarray:
    """The Fourier coefficient of each row."""
    wave = carrier(-frequency, planes.shape[-1])
    parts = planes @ np.stack([wave.real, wave.imag], 1)
    return parts[..., 0] + 1j * parts[..., 1]


def modulated(amplitudes: np.ndarray, frequency: float, width: int) -> np.ndarray:
    """A real wave along each row, with that row's complex amplitude."""
    wave = carrier(frequency, width)
    parts = np.stack([amplitudes.real, -amplitudes.imag], -1).astype("f4")
    return parts @ np.stack([wave.real, wave.imag])


@dataclass(frozen=True)
class Stripes:
    """Structured illumination. It is divided out for the pipeline, and multiplied back."""

    waves: tuple[Wave, ...]
    base: float  # the level, in counts, that is not modulated
    cycle: int  # the frames after which an orientation and a phase return, or 1 if unknown
    excess: float  # the mean factor by which dividing raises the variance

    def amplitudes(self, plane: np.ndarray) -> list[complex]:
        """The depth and phase of each wave in a plane of counts. Zero for those it lacks."""
        mean = plane.mean()
        detail = plane - mean
        light = (mean - self.base) * plane.size
        chance = np.linalg.norm(detail)
        coefficients = [complex(wave.project(detail)) for wave in self.waves]
        return [
            2 * coefficient / light if min(abs(coefficient), light) > FAINTEST * chance else 0
            for coefficient in coefficients
        ]

    def illumination(self, plane: np.ndarray) -> np.ndarray:
        """The light that fell on each pixel, relative to the mean."""
        illumination = np.ones(plane.shape, "f4")
        for wave, amplitude in zip(self.waves, self.amplitudes(plane), strict=True):
            if amplitude:
                illumination += wave.draw(amplitude, plane.shape)
        return illumination.clip(DARKEST_STRIPE)

    def record(self) -> dict[str, list[dict[str, float]] | int]:
        """Their part of a result's record, in cycles for each pixel."""
        return {"waves": [wave._asdict() for wave in self.waves], "cycle": self.cycle}

    def relit(self, plane: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """The counts under this many times the light."""
        return self.base + (plane - self.base) * factor
