"""What the shape of a block spectrum says about where its power came from.

A lens passes a disc of frequencies, and leaves all round it to the white noise. Amplifiers and
resampling work along rows and columns, so they also shape the spectrum's rim. The thresholds are
empirical, and lie between the values of simulated scenes and those of correlated noise.
"""

from typing import NamedTuple, Self

import numpy as np

from photoncraft.noise.block_power import BLOCK, RADIUS
from photoncraft.noise.transfer_curve import TINY

LOWER = np.indices((BLOCK, BLOCK)).min(axis=0)  # each coefficient's lower frequency
CORNER = LOWER >= 6  # the last that a scene reaches

# Powers are relative to the corner's.
FLAT = 1.15  # power that is the corner's own, for all that a few hundred blocks can tell
NEARLY_FLAT = 1.3  # likewise for the calm quarter of them
PLATEAU = 1.6  # the shoulder of a white floor. FMD's widefield noise has over 2.1
NOTCHED = 0.7  # the foot of a box filter is 0.5 or less
NOT_SEPARABLE = 1.5  # coarse power over what the rim predicts. Filters give 0.6 to 1.3
FAR_FROM_SEPARABLE = 5  # FMD's widefield noise reaches 10, but is not steep
COLOURED = 20  # the coarse power of FMD's widefield noise is from 30 to 60
STEEP = 120  # twice that
STEEPEST_DETECTOR = 300  # the coarse power behind a Gaussian blur of 0.75 pixels
STEEPEST_SPOTS = 3000  # spots of sigma 0.8 pixels reach 1,100, and twofold enlarging gives 6,000
STILL_FALLING = 3  # the shoulder over the foot. Enlarging gives under 2
CLIMBING = 4  # the coarsest power over the coarse. A blur of one pixel gives 2
ONE_AXIS = 1.5  # the rim's power along one axis, over that along the other


class Shape(NamedTuple):
    """A spectrum's power in a few places, each relative to its corner."""

    coarsest: float
    coarse: float  # along both axes
    within_rows: float  # coarse along a row, and fine from one row to the next
    within_columns: float
    shoulder: float  # the edge of the finest band
    foot: float  # next to the corner

    @classmethod
    def of(cls, spectrum: np.ndarray) -> Self:
        """Read them off a (BLOCK, BLOCK) spectrum."""
        relative = spectrum / max(spectrum[CORNER].mean(), TINY)
        return cls(
            coarsest=relative[RADIUS == 1].mean(),
            coarse=relative[1:3, 1:3].mean(),
            within_rows=relative[6:, :3].mean(),
            within_columns=relative[:3, 6:].mean(),
            shoulder=relative[LOWER == 4].mean(),
            foot=relative[LOWER == 5].mean(),
        )

    @property
    def separable(self) -> float:
        """The coarse power behind a filter along rows and columns that has this rim."""
        return self.within_rows * self.within_columns

    @property
    def is_separable(self) -> bool:
        """Whether such a filter explains all of the coarse power, as it does for a detector's."""
        return self.coarse < NOT_SEPARABLE * self.separable

    @property
    def levels_off(self) -> bool:
        """Whether it stops rising towards the coarsest scale, where a scene's power climbs."""
        return self.coarsest < CLIMBING * self.coarse

    @property
    def falls_as_spots(self) -> bool:
        """Whether it falls steeply all the way, with no notch such as enlarging leaves."""
        return self.coarse > STEEPEST_DETECTOR and self.shoulder > STILL_FALLING * self.foot

    @property
    def may_be_filtered(self) -> bool:
        """Whether a detector or a program may have given photons this shape.

        Bright spots that are too small for their pixels look much the same, up to a steepness
        that only smoothing or enlarging goes beyond.
        """
        return self.is_separable and not STEEPEST_DETECTOR < self.coarse < STEEPEST_SPOTS

    @property
    def filtered_axis(self) -> int | None:
        """The axis along which alone the rim rises, as it does behind a scanner's amplifier."""
        rims = (self.within_columns, self.within_rows)
        if min(rims) < NEARLY_FLAT and max(rims) > ONE_AXIS * max(min(rims), 1):
            return int(np.argmax(rims))
        return None

    @property
    def has_white_floor(self) -> bool:
        """Whether the finest band is level."""
        is_level = self.shoulder < PLATEAU or (self.foot < FLAT and self.shoulder < 2 * PLATEAU)
        return is_level and self.foot > NOTCHED

    @property
    def is_coloured(self) -> bool:
        """Whether it is like the noise of a colour camera whose mosaic was interpolated."""
        return COLOURED < self.coarse < STEEP and not self.has_white_floor and not self.is_separable

    @property
    def is_through_lens(self) -> bool:
        """Whether it is a hill on a white floor. A detector's filter would shape the rim too."""
        if self.has_white_floor:
            return not self.is_separable or self.coarsest > 2 * NOT_SEPARABLE * self.separable
        return self.coarse > max(STEEP, FAR_FROM_SEPARABLE * self.separable)
