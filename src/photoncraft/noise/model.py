"""A detector's noise, and the change of units that makes it look like photon counts."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from photoncraft.errors import InputError
from photoncraft.files import PathLike, staged

CORRELATED_FROM = 0.1  # a correlation between two pixels that is worth retraining for


@dataclass(frozen=True)
class NoiseModel:
    """One pixel's variance is `gain * (level - offset) + read_noise ** 2`, all in the image's own units (counts).

    Data cannot tell offset from read noise, so a measured model has both in `offset`.
    """

    gain: float
    offset: float = 0.0
    read_noise: float = 0.0
    spread: float = (
        1.0  # the noise power that hides structure, over one pixel's variance: 1 for white noise
    )
    correlation: tuple[tuple[float, ...], ...] = field(
        default=((1.0,),), repr=False
    )  # at [rows apart][columns apart]
    lag: int = 1  # frames this far apart have independent noise
    saturation: float | None = None
    typical_level: float | None = None  # the mean of the data that it was measured on
    measured: tuple[tuple[float, float], ...] = field(
        default=(), repr=False
    )  # the fitted (level, variance) points

    def __post_init__(self) -> None:
        for name in ("gain", "offset", "read_noise", "spread", "saturation", "typical_level"):
            value = getattr(self, name)
            if value is None and name in ("saturation", "typical_level"):
                continue
            if not isinstance(value, Real) or not math.isfinite(value):
                raise InputError(f"A noise model's {name} must be a finite number, not {value!r}.")
            object.__setattr__(self, name, float(value))
        if self.gain <= 0 or self.spread <= 0 or self.read_noise < 0:
            raise InputError(
                "A noise model's gain and spread must be above zero, and its read noise not below."
            )
        if not isinstance(self.lag, int) or self.lag < 1:
            raise InputError(
                f"A noise model's lag is a whole number of frames from 1, not {self.lag!r}."
            )
        for name in ("correlation", "measured"):
            object.__setattr__(
                self, name, tuple(tuple(map(float, row)) for row in getattr(self, name))
            )
        if (
            len({len(row) for row in self.correlation} - {0}) != 1
            or not (np.abs(self.correlation) <= 1).all()
        ):
            raise InputError("A noise model's correlation must be a table of numbers from -1 to 1.")

    @classmethod
    def from_datasheet(
        cls, electrons_per_count: float, offset: float = 0, read_noise_electrons: float = 0
    ) -> Self:
        if not electrons_per_count > 0:
            raise InputError("The conversion factor (e-/ADU) must be above zero.")
        return cls(1 / electrons_per_count, offset, read_noise_electrons / electrons_per_count)

    @property
    def zero(self) -> float:
        """The level at which the variance would reach zero."""
        return self.offset - self.read_noise**2 / self.gain

    @property
    def photon(self) -> float:
        """The counts in one effective photon: `(counts - zero) / photon` is as noisy as Poisson counts."""
        return self.gain * self.spread

    def variance(self, level: Any) -> Any:
        """One pixel's variance at a level, both in counts."""
        return self.gain * np.maximum(np.asarray(level, "f8") - self.zero, 0)

    def correlation_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Between pixels this far apart. Past what was measured it is zero, except along stripes, which do not fade."""
        known = np.pad(self.correlation, (0, 1))
        for line in (known[0], known[:, 0]):
            if len(line) > 4 and line[-2] > max(0.03, 0.7 * line[2]):
                line[-1] = line[-2]
        return known[
            np.minimum(abs(rows), known.shape[0] - 1), np.minimum(abs(columns), known.shape[1] - 1)
        ]

    def spectrum(self, shape: tuple[int, ...]) -> np.ndarray:
        """The power at each frequency of an image's `rfft2`, for noise of unit variance."""
        apart = np.ix_(*((np.arange(side) + side // 2) % side - side // 2 for side in shape[-2:]))
        return np.fft.rfft2(self.correlation_at(*apart)).real.clip(0)

    def draw(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        """Gaussian noise of unit variance with this correlation along the last two axes."""
        white = np.fft.rfft2(random.standard_normal(shape))
        return np.fft.irfft2(white * np.sqrt(self.spectrum(shape)), shape[-2:]).astype("f4")

    @property
    def is_correlated(self) -> bool:
        return bool(np.abs(np.ravel(self.correlation)[1:]).max(initial=0) > CORRELATED_FROM)

    @property
    def depends_on_brightness(self) -> bool:
        if len(self.measured) < 2 or self.zero == 0:
            return True
        return bool(self.variance(self.measured[-1][0]) > 1.15 * self.variance(self.measured[0][0]))

    def __str__(self) -> str:
        if self.typical_level is None:
            amount = f"gain {self.gain:.3g} counts per photon"
        elif not self.variance(self.typical_level):
            return "no noise to measure"
        elif self.depends_on_brightness:
            photons = float(f"{(self.typical_level - self.zero) / self.photon:.2g}")
            amount = f"about {photons:,.10g} effective photon{'s' * (photons != 1)} per pixel"
        else:
            amount = "noise does not depend on brightness"
        in_time = f", shared by {self.lag} frames in a row" if self.lag > 1 else ""
        return f"{amount}, {'correlated' if self.is_correlated else 'uncorrelated'}{in_time}"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        with staged(Path(path), overwrite=overwrite) as draft:
            draft.write_text(to_json([self]), "utf-8")


def common_noise(colours: list[NoiseModel]) -> list[NoiseModel]:
    """One unit for all colours, so that a network that sees them together sees their true proportions."""
    gain, spread = (
        float(np.mean([getattr(noise, name) for noise in colours])) for name in ("gain", "spread")
    )
    variance = np.mean([noise.variance(noise.typical_level or noise.offset) for noise in colours])
    level = np.mean([noise.typical_level or noise.offset for noise in colours])
    zero = min(level - variance / gain, max(noise.zero for noise in colours))
    return [
        replace(noise, gain=gain, spread=spread, offset=zero, read_noise=0) for noise in colours
    ]


def noise_difference(known: NoiseModel, other: NoiseModel) -> str:
    """How `other` differs enough to mislead a model that learned `known`. Empty where it does not."""
    first, second = (noise.correlation_at(*np.indices((3, 3))) for noise in (known, other))
    if abs(first - second).max() > 0.2:
        return "neighbouring pixels are correlated in another way here"
    photons = [((noise.typical_level or 0) - noise.zero) / noise.photon for noise in (known, other)]
    comparable = all(
        noise.typical_level is not None and noise.depends_on_brightness for noise in (known, other)
    )
    if comparable and max(photons) > 30 * min(photons):
        return f"this data is far {'brighter' if photons[1] > photons[0] else 'dimmer'}"
    return ""


def to_json(channels: list[NoiseModel]) -> str:
    """One object for one channel, a list for several."""
    return json.dumps(
        asdict(channels[0]) if len(channels) == 1 else [asdict(noise) for noise in channels]
    )


def load_noise(path: PathLike) -> list[NoiseModel]:
    """The noise models in a JSON file, one for each channel."""
    try:
        content = json.loads(
            Path(path).read_bytes()
        )  # as bytes, so that PowerShell's UTF-16 and a BOM both work
        return [
            NoiseModel(**fields) for fields in (content if isinstance(content, list) else [content])
        ]
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a noise model as `photoncraft calibrate --json` writes it: {error}"
        ) from error
