"""What a user chooses about making pairs and retraining. Importing this loads no torch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Literal, get_args

from photoncraft.errors import InputError
from photoncraft.files import PathLike
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings, Noise

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from photoncraft.networks.model import Model

Recipe = Literal["photons", "paper"]
Axes = str | Sequence[str | None] | None  # for all stacks, or for each

RECIPES: tuple[Recipe, ...] = get_args(Recipe)
DEFAULT_COUNT = 2000
DEFAULT_SECONDS = 60
LIMITS = {  # the lowest and highest value of each whole number
    "count": (16, 50_000),
    "patch": (3, 101),
    "box": (1, 151),
    "burst": (3, 33),
    "neighbours": (1, 100),
    "seed": (0, 2**63),
    "steps": (1, 10**9),
}
OPTIONAL = ("patch", "box", "burst", "steps")  # of those, the ones that may be None


@dataclass(frozen=True, eq=False)
class RetrainSettings:
    """The options of `photoncraft.craft_pairs` and `photoncraft.retrain`, checked once."""

    axes: Axes = None
    recipe: Recipe = "photons"
    model: PathLike | Model = DEFAULT_MODEL
    noise: Noise = None
    dark: ArrayLike | None = None
    count: int = DEFAULT_COUNT
    patch: int | None = None
    box: int | None = None
    burst: int | None = None
    neighbours: int = 1
    seed: int = 0
    device: str = "auto"
    s_min: float | None = None
    seconds: float = DEFAULT_SECONDS
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise InputError(f"recipe must be photons or paper, not {self.recipe!r}.")
        for name in LIMITS:
            self._check_whole_number(name)
        if self.s_min is not None and not _is_number_from(self.s_min, -math.inf):
            raise InputError(f"s_min must be a number, not {self.s_min!r}.")
        if not _is_number_from(self.seconds, 0) or self.seconds == 0:
            raise InputError(f"seconds must be a positive number, not {self.seconds!r}.")
        if self.steps is not None and self.seconds != DEFAULT_SECONDS:
            raise InputError("Training lasts either some seconds or some steps: give only one.")
        # The options that denoising shares are checked as it checks them.
        self._denoising(None)
        self.for_stacks(len(self.axes) if isinstance(self.axes, list | tuple) else 1)

    def for_stacks(self, count: int) -> list[DenoiseSettings]:
        """How each of `count` stacks would be denoised."""
        if not isinstance(self.axes, list | tuple):
            return [self._denoising(self.axes)] * count  # type: ignore[arg-type]
        if len(self.axes) != count:
            raise InputError(f"There are {len(self.axes)} sets of axes for {count} stacks.")
        return [self._denoising(axes) for axes in self.axes]

    def _denoising(self, axes: str | None) -> DenoiseSettings:
        return DenoiseSettings(
            axes=axes, model=self.model, noise=self.noise, device=self.device, dark=self.dark
        )

    def _check_whole_number(self, name: str) -> None:
        value = getattr(self, name)
        if value is None and name in OPTIONAL:
            return
        lowest, highest = LIMITS[name]
        if not isinstance(value, Integral) or not lowest <= int(value) <= highest:
            raise InputError(
                f"{name} must be a whole number from {lowest} to {highest}, not {value!r}."
            )
        object.__setattr__(self, name, int(value))  # a model's card cannot hold NumPy's


def _is_number_from(value: object, lowest: float) -> bool:
    return isinstance(value, Real) and lowest <= float(value) < math.inf
