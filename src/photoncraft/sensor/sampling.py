"""A bounded number of one channel's planes, from a stack of any size."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.regions import WHOLE, Region
from photoncraft.data.stack import Movie, Stack, movies
from photoncraft.noise.missing import missing_pixels
from photoncraft.sensor.views import under_filter, with_planes_changed

RUN = 16  # consecutive planes: a whole cycle of 3D structured illumination, and quick to read


@dataclass(frozen=True)
class Channel:
    """All the planes of one channel, movie after movie. One camera took them."""

    movies: list[Movie]
    colour: int

    @classmethod
    def each_of(cls, stack: Stack, layout: Layout) -> list[Self]:
        """The channels of a stack."""
        channels = [cls([], number % layout.colours) for number in range(layout.channels)]
        for movie in movies(stack, layout, layout.find("S")):
            for number in movie.channels:
                channels[number].movies.append(movie)
        return channels

    def __len__(self) -> int:
        return len(self.movies) * len(self.movies[0])

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of a plane."""
        return self.movies[0].frame_shape

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The same channel, with each plane changed as it is read."""
        first = self.movies[0]
        stack = with_planes_changed(first.stack, first.layout, lambda _, plane: change(plane))
        return replace(self, movies=[replace(movie, stack=stack) for movie in self.movies])

    def by_filter(self, period: int) -> list[Self]:
        """A channel for each filter of a mosaic, in the order of `mosaic.split`."""
        if period == 1:
            return [self]
        return [
            replace(self, movies=[under_filter(movie, period, number) for movie in self.movies])
            for number in range(period**2)
        ]

    def centre(self, side: int) -> Region:
        """The middle of a plane, at most this wide."""
        starts = [max(length - side, 0) // 2 for length in self.shape]
        rows, columns = (slice(start, start + side) for start in starts)
        return rows, columns

    def spread(self, count: int) -> list[int]:
        """About this many of the planes' indices, in runs that are spread evenly."""
        if len(self) <= count:
            return list(range(len(self)))
        runs = math.ceil(count / RUN)
        length = count // runs
        middles = (np.arange(runs) + 0.5) * len(self) / runs
        return [int(middle - length / 2) + step for middle in middles for step in range(length)]

    def read(self, indices: list[int], region: Region = WHOLE) -> Iterator[np.ndarray]:
        """These planes as float32, with NaN where nothing was measured. Blank ones are left out."""
        for index in indices:
            number, time = divmod(index, len(self.movies[0]))
            raw = self.movies[number].frame(time)[self.colour][region]
            plane = raw.astype("f4")
            missing = missing_pixels(raw)
            if missing is not None:
                plane[missing] = np.nan
            if np.fmax.reduce(plane, None) > np.fmin.reduce(plane, None):
                yield plane
