"""What a user chooses about denoising. Importing this loads no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np

from photoncraft.devices import check_device_name
from photoncraft.errors import InputError
from photoncraft.files import PathLike
from photoncraft.noise.model import NoiseModel, noise_models

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from photoncraft.networks.model import Model

Pool = Literal["both", "past", "none"]
Noise: TypeAlias = NoiseModel | Sequence[NoiseModel] | None

DEFAULT_MODEL = "trdpd"
POOLS: tuple[Pool, ...] = get_args(Pool)
LOWEST_STRENGTH = 0.01
HIGHEST_STRENGTH = 100


@dataclass(frozen=True, eq=False)
class DenoiseSettings:
    """The options of `photoncraft.denoise`, which documents them, checked once.

    Python, the command line, the docks, dask, the checks and a result's record all pass this
    object on whole, and change it only with `dataclasses.replace`.
    """

    axes: str | None = None
    model: PathLike | Model = DEFAULT_MODEL
    noise: Noise = None
    strength: float = 1.0
    pool: Pool = "both"
    align: bool = True
    stabilise: bool = False
    device: str = "auto"
    dark: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.axes is not None and not _is_letters(self.axes):
            raise InputError(f"Axes are letters, such as 'TYX', not {self.axes!r}.")
        if self.pool not in POOLS:
            raise InputError(f"pool must be one of {', '.join(POOLS)}, not {self.pool!r}.")
        is_number = isinstance(self.strength, Real)
        if not is_number or not LOWEST_STRENGTH <= self.strength <= HIGHEST_STRENGTH:
            raise InputError(
                f"strength must be a number from {LOWEST_STRENGTH} to {HIGHEST_STRENGTH}, "
                f"not {self.strength!r}."
            )
        for name in ("align", "stabilise"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}.")
            object.__setattr__(self, name, bool(value))
        check_device_name(self.device)
        object.__setattr__(self, "strength", float(self.strength))
        object.__setattr__(self, "noise", noise_models(self.noise))

    def record(self) -> dict[str, str | float | bool | None]:
        """The plain options. A record holds the model, noise and dark frames by their content."""
        by_content = ("model", "noise", "dark")
        without_effect = ("device",)
        left_out = by_content + without_effect
        return {name: value for name, value in vars(self).items() if name not in left_out}


def _is_letters(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isalpha()
