"""A detector's noise, and the change of units that makes it look like photon counts."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from photoncraft.errors import InputError
from photoncraft.files import PathLike, staged

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Table = tuple[tuple[float, ...], ...]

UNCORRELATED: Table = ((1.0,),)
CORRELATED_FROM = 0.1  # a correlation between two pixels that is worth retraining for
FAINTEST_STRIPES = 0.03  # a correlation that a sample's chance does not reach
UNFADED = 0.7  # of the correlation two pixels apart, that stripes keep at the table's end
LEAST_RISE = 1.15  # in variance from the darkest parts to the brightest, to be worth naming
OTHER_CORRELATION = 0.2  # a difference in correlation that misleads a retrained model
OTHER_BRIGHTNESS = 30  # a ratio of photons that does so


@dataclass(frozen=True)
class NoiseModel:
    """A detector's noise: a pixel's variance is ``gain * (level - offset) + read_noise ** 2``.

    All values are in the image's own units (counts). `calibrate` measures one. Data cannot tell
    offset from read noise, so a measured model has both in `offset`.

    Parameters
    ----------
    gain : float
        Counts for each detected photon, including the excess noise of an EMCCD or a PMT.
    offset : float
        The level without light.
    read_noise : float
        The standard deviation without light.
    spread : float
        The noise power that hides structure, over one pixel's variance. 1 for white noise.
    correlation : tuple of tuple of float
        The correlation of two pixels' noise, at ``[rows apart][columns apart]``.
    lag : int
        Frames this far apart have independent noise.
    saturation : float, optional
        The level at which the detector clips.
    typical_level : float, optional
        The mean of the data that it was measured on. None if it was not measured.
    measured : tuple of (float, float)
        The points (level, variance) of the photon transfer curve that it was fitted to.

    Attributes
    ----------
    zero : float
        The level at which the variance would reach zero.
    photon : float
        The counts in one effective photon.
    is_correlated : bool
        Whether neighbouring pixels share enough noise for retraining to be worth trying.

    Raises
    ------
    InputError
        If a value is out of its range.

    Examples
    --------
    >>> import photoncraft as pc
    >>> camera = pc.NoiseModel(gain=2, offset=100, read_noise=2)
    >>> print(camera)
    gain 2 counts per photon, uncorrelated
    >>> camera.zero
    98.0
    """

    gain: float
    offset: float = 0.0
    read_noise: float = 0.0
    spread: float = 1.0
    correlation: Table = field(default=UNCORRELATED, repr=False)
    lag: int = 1
    saturation: float | None = None
    typical_level: float | None = None
    measured: Table = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for name in ("gain", "offset", "read_noise", "spread"):
            self._store_number(name)
        for name in ("saturation", "typical_level"):
            if getattr(self, name) is not None:
                self._store_number(name)
        for name in ("correlation", "measured"):
            self._store_table(name)
        if self.gain <= 0 or self.spread <= 0 or self.read_noise < 0:
            raise InputError(
                "A noise model's gain and spread must be above zero, and its read noise not below."
            )
        if not isinstance(self.lag, Real) or not self.lag >= 1 or self.lag % 1:
            raise InputError(
                f"A noise model's lag is a whole number of frames from 1, not {self.lag!r}."
            )
        object.__setattr__(self, "lag", int(self.lag))
        if not np.size(self.correlation) or not (np.abs(self.correlation) <= 1).all():
            raise InputError("A noise model's correlation must be a table of numbers from -1 to 1.")

    def _store_number(self, name: str) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"A noise model's {name} must be a finite number, not {value!r}.")
        object.__setattr__(self, name, float(value))

    def _store_table(self, name: str) -> None:
        try:
            rows = tuple(tuple(row) for row in np.array(getattr(self, name), float).tolist())
        except (TypeError, ValueError) as error:
            raise InputError(f"A noise model's {name} must be a table of numbers.") from error
        object.__setattr__(self, name, rows)

    @classmethod
    def from_datasheet(
        cls, electrons_per_count: float, offset: float = 0, read_noise_electrons: float = 0
    ) -> Self:
        """Make a noise model from the figures that a camera's maker gives.

        Parameters
        ----------
        electrons_per_count : float
            The conversion factor, in e-/ADU.
        offset : float
            The level without light, in counts.
        read_noise_electrons : float
            The read noise, in electrons rms.

        Returns
        -------
        NoiseModel

        Examples
        --------
        >>> import photoncraft as pc
        >>> camera = pc.NoiseModel.from_datasheet(0.5, offset=100, read_noise_electrons=0.8)
        >>> camera.gain, camera.read_noise
        (2.0, 1.6)
        """
        if not isinstance(electrons_per_count, Real) or not electrons_per_count > 0:
            raise InputError("The conversion factor (e-/ADU) must be above zero.")
        return cls(1 / electrons_per_count, offset, read_noise_electrons / electrons_per_count)

    @property
    def zero(self) -> float:
        """The level at which the variance would reach zero."""
        return self.offset - self.read_noise**2 / self.gain

    @property
    def photon(self) -> float:
        """One effective photon, in counts: ``(counts - zero) / photon`` is as noisy as Poisson."""
        return self.gain * self.spread

    def variance(self, level: ArrayLike) -> np.ndarray:
        """Give one pixel's variance at a level.

        Parameters
        ----------
        level : float or array
            The mean, in counts.

        Returns
        -------
        numpy.float64 or numpy.ndarray
            The variance in squared counts, in the shape of `level`.

        Examples
        --------
        >>> import photoncraft as pc
        >>> pc.NoiseModel(gain=2, offset=100, read_noise=2).variance([100, 110])
        array([ 4., 24.])
        """
        return self.gain * np.maximum(np.asarray(level, "f8") - self.zero, 0)

    def correlation_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The correlation of pixels so many rows and columns apart.

        Past what was measured it is zero, except along stripes, which do not fade.
        """
        table = np.pad(self.correlation, (0, 1))
        for profile in (table[0], table[:, 0]):
            if len(profile) > 4 and profile[-2] > max(FAINTEST_STRIPES, UNFADED * profile[2]):
                profile[-1] = profile[-2]
        last_row, last_column = np.subtract(table.shape, 1)
        return table[np.minimum(abs(rows), last_row), np.minimum(abs(columns), last_column)]

    def spectrum(self, shape: tuple[int, ...]) -> np.ndarray:
        """The power at each frequency of an image's `rfft2`, for noise of unit variance."""
        apart = [np.fft.ifftshift(np.arange(side) - side // 2) for side in shape[-2:]]
        return np.fft.rfft2(self.correlation_at(*np.ix_(*apart))).real.clip(0)

    def draw(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        """Gaussian noise of unit variance with this correlation along the last two axes."""
        white = np.fft.rfft2(random.standard_normal(shape))
        return np.fft.irfft2(white * np.sqrt(self.spectrum(shape)), shape[-2:]).astype("f4")

    @property
    def is_correlated(self) -> bool:
        """Whether neighbouring pixels share enough noise for retraining to be worth trying."""
        between_pixels = np.ravel(self.correlation)[1:]
        return bool(np.abs(between_pixels).max(initial=0) > CORRELATED_FROM)

    @property
    def depends_on_brightness(self) -> bool:
        """Whether the variance rises over the levels that were measured, as shot noise does."""
        if len(self.measured) < 2 or self.zero == 0:
            return True
        darkest, brightest = self.variance([self.measured[0][0], self.measured[-1][0]])
        return bool(brightest > LEAST_RISE * darkest)

    @property
    def typical_photons(self) -> float | None:
        """The effective photons in a pixel of the data that it was measured on.

        None if it was not measured, or if the noise does not depend on brightness.
        """
        if self.typical_level is None or not self.depends_on_brightness:
            return None
        return (self.typical_level - self.zero) / self.photon

    def __str__(self) -> str:
        if self.typical_level is None:
            amount = f"gain {self.gain:.3g} counts per photon"
        elif not self.variance(self.typical_level):
            return "no noise to measure"
        elif self.typical_photons is not None:
            photons = float(f"{self.typical_photons:.2g}")
            unit = "photon" if photons == 1 else "photons"
            amount = f"about {photons:,.10g} effective {unit} per pixel"
        else:
            amount = "noise does not depend on brightness"
        parts = [amount, "correlated" if self.is_correlated else "uncorrelated"]
        if self.lag > 1:
            parts.append(f"shared by {self.lag} frames in a row")
        return ", ".join(parts)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the JSON file that the command line's ``--noise`` reads.

        Parameters
        ----------
        path : str or path
            The file to write.
        overwrite : bool
            Whether a file that is already there may be replaced.

        Examples
        --------
        >>> import json
        >>> import pathlib
        >>> import tempfile
        >>> import photoncraft as pc
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "camera.json")
        ...     pc.NoiseModel(gain=2, offset=100).save(path)
        ...     json.loads(path.read_text())["gain"]
        2.0
        """
        with staged(Path(path), overwrite=overwrite) as draft:
            draft.write_text(to_json([self]), "utf-8")


def noise_models(noise: NoiseModel | Sequence[NoiseModel] | None) -> tuple[NoiseModel, ...] | None:
    """Check a `noise` option, and give it as a tuple."""
    if noise is None:
        return None
    models = tuple(noise) if isinstance(noise, Sequence) else (noise,)
    if not all(isinstance(model, NoiseModel) for model in models):
        raise InputError("noise must be a NoiseModel, or a list with one for each channel.")
    return models


def common_noise(colours: list[NoiseModel]) -> list[NoiseModel]:
    """One unit for all colours, so that a network that sees them together sees true proportions."""
    gain = float(np.mean([noise.gain for noise in colours]))
    spread = float(np.mean([noise.spread for noise in colours]))
    levels = [noise.typical_level or noise.offset for noise in colours]
    variances = [noise.variance(level) for noise, level in zip(colours, levels, strict=True)]
    zero = min(np.mean(levels) - np.mean(variances) / gain, max(noise.zero for noise in colours))
    return [
        replace(noise, gain=gain, spread=spread, offset=zero, read_noise=0) for noise in colours
    ]


def noise_difference(known: NoiseModel, other: NoiseModel) -> str:
    """How `other` differs enough to mislead a model that learned `known`. Empty if it does not."""
    nearby = np.indices((3, 3))
    if abs(known.correlation_at(*nearby) - other.correlation_at(*nearby)).max() > OTHER_CORRELATION:
        return "neighbouring pixels are correlated in another way here"
    if known.typical_photons is None or other.typical_photons is None:
        return ""
    if other.typical_photons > OTHER_BRIGHTNESS * known.typical_photons:
        return "this data is far brighter"
    if known.typical_photons > OTHER_BRIGHTNESS * other.typical_photons:
        return "this data is far dimmer"
    return ""


def to_json(channels: list[NoiseModel]) -> str:
    """One object for one channel, a list for several."""
    objects = [asdict(noise) for noise in channels]
    return json.dumps(objects[0] if len(objects) == 1 else objects)


def load_noise(path: PathLike) -> list[NoiseModel]:
    """The noise models in a JSON file, one for each channel."""
    try:
        # As bytes, so that PowerShell's UTF-16 and a byte order mark both work.
        content = json.loads(Path(path).read_bytes())
        objects = content if isinstance(content, list) else [content]
        return [NoiseModel(**fields) for fields in objects]
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a noise model as `photoncraft calibrate --json` writes it: {error}"
        ) from error
