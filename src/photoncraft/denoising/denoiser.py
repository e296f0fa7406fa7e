"""Denoising any stack: settle its axes, noise and model once, then give one frame or all of them."""

import hashlib
import math
import sys
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from photoncraft import __version__
from photoncraft.axes import Layout
from photoncraft.denoising.ahead import ahead
from photoncraft.denoising.dark import fixed_pattern, without_pattern
from photoncraft.denoising.engine import WHOLE, Denoised, Engine, Region, Runner
from photoncraft.denoising.frames import Units
from photoncraft.denoising.window import POOLS, Pool
from photoncraft.devices import Device, choose_device
from photoncraft.files import PathLike
from photoncraft.lazy import Key, LazyArray, full_key
from photoncraft.models.catalogue import DEFAULT, load_model
from photoncraft.models.model import Model
from photoncraft.noise.calibration import noise_for
from photoncraft.noise.model import NoiseModel, common_noise, noise_difference
from photoncraft.progress import Progress, Task, finish
from photoncraft.stack import Movie, Stack, as_stack, movies

Noise = NoiseModel | Sequence[NoiseModel] | None


def denoise(
    array: Any,
    *,
    axes: str | None = None,
    model: PathLike | Model = DEFAULT,
    noise: Noise = None,
    strength: float = 1.0,
    pool: Pool = "both",
    device: str = "auto",
    dark: Any = None,
) -> Any:
    """Denoise an image or a stack.

    Parameters
    ----------
    array : NumPy array, dask array or Stack, in the detector's own units
    axes : a letter for each axis, such as "TCYX". By default from metadata, else from the shape
    model : a shipped model's name, a model file's path, or a Model
    noise : one noise model, or one for each channel. By default measured from the data
    strength : multiplies the assumed noise variance
    pool : the neighbouring frames that are used: "both", "past" or "none"
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"
    dark : a frame or stack taken without light, whose fixed pattern is taken off first

    Returns
    -------
    float32 in the input's shape and units. A dask array or a Stack gives a lazy one of its kind.
    """
    options: dict[str, Any] = {
        "model": model,
        "noise": noise,
        "strength": strength,
        "pool": pool,
        "device": device,
        "dark": dark,
    }
    denoiser = Denoiser(array, axes=axes, **options)
    if isinstance(array, Stack):
        return denoiser.result()
    if "dask.array" in sys.modules and isinstance(array, sys.modules["dask.array"].Array):
        from photoncraft.denoising.chunked import denoise_chunks

        return denoise_chunks(denoiser, array, device)
    return finish(denoiser.run())


def colour_axis(layout: Layout, model: Model) -> int | None:
    """The axis whose planes go through the model together."""
    if model.network.channels == 1 or layout.colours == 3:
        return layout.find("S")
    if layout.colours == 1 and layout.length(layout.find("C")) == 3:
        return layout.find("C")
    raise ValueError(f"{model.name} is for three colours, and axes {layout} have none. Choose a one-channel model.")


def units_of(movie: Movie, noise: Sequence[NoiseModel], model: Model, strength: float = 1.0) -> Units:
    own = [noise[channel] for channel in movie.channels]
    return Units(common_noise(own) if model.network.channels > 1 else own, strength)


class Denoiser:
    """Takes the arguments of `denoise`, and holds the settled `layout`, `noise` models, `model` and `device`.

    `caution` says if a retrained model does not suit this data. It is also a warning, unless `cautious` is off.
    """

    stack: Stack
    source: Stack  # the stack, less the dark pattern
    layout: Layout
    model: Model
    noise: list[NoiseModel]
    strength: float
    pool: Pool
    pattern: np.ndarray | None
    colour: int | None  # the axis whose planes go through the model together
    frame_axes: list[int]
    caution: str
    _runner: Runner

    def __init__(
        self,
        array: Any,
        *,
        axes: str | Layout | None = None,
        model: PathLike | Model = DEFAULT,
        noise: Noise = None,
        strength: float = 1.0,
        pool: Pool = "both",
        device: str | Device = "auto",
        dark: Any = None,
        cautious: bool = True,
    ) -> None:
        if pool not in POOLS:
            raise ValueError(f"pool must be one of {', '.join(POOLS)}, not {pool!r}.")
        if not isinstance(strength, Real) or not 0.01 <= strength <= 100:
            raise ValueError(f"strength must be a number from 0.01 to 100, not {strength!r}.")
        self.stack, self.model, self.strength, self.pool = as_stack(array), load_model(model), float(strength), pool
        if self.model.network.is_blind and strength != 1:
            raise ValueError(f"{self.model.name} judges the noise level by itself, so strength must stay at 1.")
        self.layout = axes if isinstance(axes, Layout) else self.stack.layout(axes)
        self.colour = colour_axis(self.layout, self.model)
        self.frame_axes = sorted(axis for axis in (self.colour, *self.layout.image) if axis is not None)
        self.pattern = None if dark is None else fixed_pattern(dark)
        self.source = self.stack if self.pattern is None else without_pattern(self.stack, self.layout, self.pattern)
        self._runner = Runner(self.model.network, choose_device(device))
        self.noise = noise_for(self.source, self.layout, noise)
        self.caution = self._caution() if noise is None or self.noise[0].measured else ""
        if self.caution and cautious:
            warnings.warn(self.caution, stacklevel=2)
        pixels = math.prod(self.layout.shape[axis] for axis in self.frame_axes)
        self._engine_at: Callable[[tuple[int, ...]], Engine] = lru_cache(int(np.clip(2**21 // pixels, 1, 8)))(
            self._new_engine
        )

    def _new_engine(self, position: tuple[int, ...]) -> Engine:
        return self.engine(self.movie_at(position))

    @property
    def device(self) -> Device:
        """The device really in use."""
        return self._runner.device

    def _caution(self) -> str:
        learned = [NoiseModel(**fields) for fields in self.model.card.get("retraining", {}).get("noise", [])]
        for noise in self.noise if learned else ():
            if all(differences := [noise_difference(known, noise) for known in learned]):
                return f"{self.model.name} was retrained on different noise: {differences[0]}. Retrain on this data."
        return ""

    def movies(self) -> Iterator[Movie]:
        return movies(self.source, self.layout, self.colour)

    def movie_at(self, position: Sequence[int]) -> Movie:
        """The movie through a position, which has an index for every axis."""
        key = [slice(None) if axis in self.frame_axes else int(index) for axis, index in enumerate(position)]
        if self.layout.time is not None:
            key[self.layout.time] = 0
        return Movie(self.source, self.layout, tuple(key), self.colour)

    def engine(self, movie: Movie) -> Engine:
        return Engine(movie, self._runner, units_of(movie, self.noise, self.model, self.strength), self.pool)

    def frame(self, position: Sequence[int], region: Region = WHOLE) -> Denoised:
        """The frame through a position (an index for every axis), or its (rows, columns) region, as (colours, Y, X)."""
        if len(position) != len(self.layout.shape) or not all(
            0 <= i < n for i, n in zip(position, self.layout.shape, strict=True)
        ):
            raise ValueError(f"{tuple(position)} is not a position in a stack of shape {self.layout.shape}.")
        time = self.layout.time
        movie = tuple(0 if axis in (time, *self.frame_axes) else int(index) for axis, index in enumerate(position))
        return self._engine_at(movie).frame(self.time_at(position), region)

    def time_at(self, position: Sequence[int]) -> int:
        return 0 if self.layout.time is None else int(position[self.layout.time])

    def lazily(self, compute: Callable[[tuple[int, ...]], np.ndarray]) -> LazyArray:
        """An array of the stack's shape, from a function that gives the frame (colours, Y, X) through a position."""
        return _FrameArray(self, compute)

    def on(self, array: Any, axes: str, noise: Noise) -> "Denoiser":
        """These settings on other data."""
        options: dict[str, Any] = {"model": self.model, "strength": self.strength, "pool": self.pool}
        return Denoiser(array, axes=axes, noise=noise, device=self.device, cautious=False, **options)

    def planes(self, times: range | None = None) -> Generator[tuple[Key, np.ndarray]]:
        """Every frame with its place in the stack, movie by movie, in constant memory."""
        for movie in self.movies():
            span = times or range(len(movie))
            with closing(self.engine(movie).stream(span)) as stream:
                for time, values in zip(span, stream, strict=True):
                    yield movie.key_at(time), movie.in_stack_order(values)

    def run(self) -> Task[np.ndarray]:
        """The whole result in memory."""
        out, done = np.empty(self.layout.shape, "f4"), 0
        with closing(self.planes()) as planes:
            for key, values in planes:
                out[key], done = values, done + values.size
                yield Progress("Denoising", done, out.size)
        return out

    def result(self, data: Any = None) -> Stack:
        """The result as a stack with the input's calibration: lazy, unless the `data` from `run` is given."""
        data = _DenoisedArray(self) if data is None else data
        return replace(self.stack.relabelled(self.layout.axes), data=data, record=self.record())

    def record(self) -> dict[str, Any]:
        """All that determines the result."""
        return {
            "version": __version__,
            "model": {"name": self.model.name, "sha256": self.model.weights_hash},
            "noise": [asdict(noise) | {"measured": []} for noise in self.noise],
            "settings": {"axes": self.layout.axes, "strength": self.strength, "pool": self.pool},
            "dark": self.pattern is not None and hashlib.sha256(self.pattern.tobytes()).hexdigest(),
            "input": {"name": self.stack.name, "dtype": self.stack.dtype.name},
        }


class _FrameArray(LazyArray):
    """An array of the stack's shape, each frame of which is computed from its position."""

    def __init__(self, denoiser: Denoiser, compute: Callable[[tuple[int, ...]], np.ndarray]) -> None:
        def fetch(index: tuple[int, ...]) -> np.ndarray:
            position = full_key(index, self.whole, 0)
            return denoiser.movie_at(position).in_stack_order(compute(position))

        super().__init__(denoiser.layout.shape, "f4", denoiser.frame_axes, fetch)
        self.denoiser = denoiser

    def _order(self, shape: tuple[int, ...]) -> Iterator[Any]:
        """Time runs fastest, so that the window slides."""
        slow = [axis for axis in range(self.ndim) if axis not in (self.denoiser.layout.time, *self.whole)]
        return iter(sorted(super()._order(shape), key=lambda key: [key[axis] for axis in slow]))


class _DenoisedArray(_FrameArray):
    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__(denoiser, lambda position: denoiser.frame(position).values)

    def planes(self) -> Generator[tuple[Key, np.ndarray]]:
        """The next frames are computed while the caller writes these."""
        with closing(self.denoiser.planes()) as planes:
            yield from ahead(planes, depth=2)
