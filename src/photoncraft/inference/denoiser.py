"""Denoising any stack: resolve its axes, noise and model once, then give any of its frames."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from photoncraft import __version__
from photoncraft.data.axes import Layout
from photoncraft.data.lazy import Key, LazyArray
from photoncraft.data.regions import WHOLE, Region
from photoncraft.data.stack import Movie, Stack, as_stack, movies
from photoncraft.devices import Device, choose_device
from photoncraft.errors import GuessedAxesWarning, InputError
from photoncraft.inference import descriptions
from photoncraft.inference.engine import Denoised, Engine
from photoncraft.inference.engines import Engines
from photoncraft.inference.lazy_results import DenoisedArray, FrameArray
from photoncraft.inference.runner import Runner
from photoncraft.inference.stabilising import stabilised
from photoncraft.motion.tracker import MotionTracker
from photoncraft.networks.catalogue import load_model
from photoncraft.noise.model import NoiseModel, noise_difference
from photoncraft.progress import Progress, Task, finish
from photoncraft.sensor.detector import Detector, characterise, sees_only_the_start
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings, Noise, Pool

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from photoncraft.files import PathLike
    from photoncraft.networks.model import Model


class Denoiser:
    """Resolve a stack's axes and noise once, and then denoise single frames or all of them.

    Parameters
    ----------
    array : numpy.ndarray, dask.array.Array or Stack
        The raw data, in the detector's own units.
    axes : str, optional
        A letter for each axis, such as "TCYX". By default from the metadata, else guessed.
    model : str, path or Model
        A shipped model's name, a model file or a `Model`.
    noise : NoiseModel or list of NoiseModel, optional
        One for all channels, or one for each. By default measured from the data.
    strength : float
        Multiplies the assumed noise variance.
    pool : {"both", "past", "none"}
        The neighbouring frames that are used.
    align : bool
        Pool along the sample's motion. The result stays in the raw data's coordinates.
    stabilise : bool
        Also take the whole-frame motion out of the result, so that it lies as the first frame.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    dark : array or Stack, optional
        Frames taken without light, whose fixed pattern is taken off first.

    Attributes
    ----------
    layout : Layout
        What each axis means.
    noise : list of NoiseModel
        One for each channel.
    model : Model
        The model in use.
    device : Device
        The device really in use.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> noisy = np.random.default_rng(0).poisson(4, (10, 64, 64))
    >>> denoiser = pc.Denoiser(noisy, axes="TYX")
    >>> denoiser.noise[0].gain
    1.0
    """

    def __init__(
        self,
        array: ArrayLike,
        *,
        axes: str | None = None,
        model: PathLike | Model = DEFAULT_MODEL,
        noise: Noise = None,
        strength: float = 1.0,
        pool: Pool = "both",
        align: bool = True,
        stabilise: bool = False,
        device: str = "auto",
        dark: ArrayLike | None = None,
    ) -> None:
        settings = DenoiseSettings(
            axes=axes,
            model=model,
            noise=noise,
            strength=strength,
            pool=pool,
            align=align,
            stabilise=stabilise,
            device=device,
            dark=dark,
        )
        self._resolve(array, settings, None)
        for warning in self.cautions():
            warnings.warn(warning, stacklevel=2)

    @classmethod
    def from_settings(
        cls, array: ArrayLike, settings: DenoiseSettings, detector: Detector | None = None
    ) -> Self:
        """Make a denoiser that leaves telling its `cautions` to the caller.

        A `detector` that is already known stands in for the settings' `noise` and `dark`.
        """
        denoiser = cls.__new__(cls)
        denoiser._resolve(array, settings, detector)
        return denoiser

    def with_settings(self, settings: DenoiseSettings) -> Self:
        """The same stack, axes and detector under other settings. Measured motion is kept."""
        settings = replace(settings, axes=self.layout.axes)
        is_same_survey = sees_only_the_start(settings) == sees_only_the_start(self.settings)
        other = self.from_settings(self.stack, settings, self.detector if is_same_survey else None)
        if other._engines.trackers == self._engines.trackers:
            other._engines.trackers = self._engines.trackers
        return other

    def _resolve(
        self, array: ArrayLike, settings: DenoiseSettings, detector: Detector | None
    ) -> None:
        self.stack = as_stack(array)
        self.model = load_model(settings.model)
        if self.model.is_blind and settings.strength != 1:
            raise InputError(
                f"{self.model.name} judges the noise level by itself, so strength must stay at 1."
            )
        self.layout = self.stack.layout(settings.axes)
        self.settings = replace(settings, axes=self.layout.axes, model=self.model)
        self.colour_axis = colour_axis(self.layout, self.model)
        together = {self.colour_axis, *self.layout.image}
        self.frame_axes = sorted(axis for axis in together if axis is not None)
        self._runner = Runner(self.model.estimator, choose_device(settings.device))
        self.detector = detector or characterise(self.stack, self.layout, settings)
        self.corrected = self.detector.corrected(self.stack, self.layout)
        example = next(self.movies())
        self._engines = Engines(example, self.detector, self.model, self.settings, self._runner)

    @property
    def noise(self) -> list[NoiseModel]:
        """The noise model of each channel."""
        return list(self.detector.noise)

    @property
    def device(self) -> Device:
        """The device really in use."""
        return self._runner.device

    @property
    def mismatch(self) -> str:
        """How this data's noise differs from what a retrained model learned, if it does."""
        retraining = self.model.card.get("retraining", {})
        learned = [NoiseModel(**fields) for fields in retraining.get("noise", [])]
        for noise in self.noise:
            is_measured = noise.typical_level is not None
            differences = [noise_difference(known, noise) for known in learned]
            if is_measured and differences and all(differences):
                return (
                    f"{self.model.name} was retrained on different noise: {differences[0]}. "
                    "Retrain on this data."
                )
        return ""

    def cautions(self) -> list[Warning]:
        """What the user should be told before trusting the result."""
        found: list[Warning] = []
        if self.layout.guess:
            found.append(GuessedAxesWarning(self.layout.caution))
        for note in self.stack.notes:
            found.append(UserWarning(f"{self.stack.name or 'The stack'} {note}."))
        if self.mismatch:
            found.append(UserWarning(self.mismatch))
        return found

    def movies(self) -> Iterator[Movie]:
        """The movie of each position, depth and channel."""
        return movies(self.corrected, self.layout, self.colour_axis)

    def movie_at(self, position: Sequence[int]) -> Movie:
        """The movie through a position, which has an index for every axis."""
        key: list[int | slice] = [int(index) for index in position]
        for axis in self.frame_axes:
            key[axis] = slice(None)
        if self.layout.pooled_axis is not None:
            key[self.layout.pooled_axis] = 0
        return Movie(self.corrected, self.layout, tuple(key), self.colour_axis)

    def time_at(self, position: Sequence[int]) -> int:
        """Which frame of its movie a position lies in."""
        axis = self.layout.pooled_axis
        return 0 if axis is None else int(position[axis])

    def engine(self, movie: Movie) -> Engine:
        """A new engine for one of this stack's movies. It does not stabilise."""
        return self._engines.new(movie)

    def frame(self, position: Sequence[int], region: Region = WHOLE) -> Denoised:
        """Denoise one frame, exactly as a whole run would.

        Parameters
        ----------
        position : sequence of int
            An index for every axis. Those of the frame's own axes are ignored.
        region : (slice, slice), optional
            The rows and columns that are wanted.

        Returns
        -------
        Denoised
            Its `values` and the number of frames `pooled` for them, each (colours, Y, X).

        Examples
        --------
        >>> import numpy as np
        >>> import photoncraft as pc
        >>> noisy = np.random.default_rng(0).poisson(4, (10, 64, 64))
        >>> pc.Denoiser(noisy, axes="TYX").frame((5, 0, 0)).values.shape
        (1, 64, 64)
        """
        movie = self._checked_movie_at(position)
        time = self.time_at(position)
        engine = self._engines.kept(movie)
        if not self.settings.stabilise:
            return engine.frame(time, region)
        return self.stabilised(movie, time, engine.frame(time), region)

    def is_motion_pending(self, position: Sequence[int]) -> bool:
        """Whether `frame` would first have to measure motion, which takes many frames' time."""
        if not self._engines.is_aligned:
            return False
        return not self.tracker(self.movie_at(position)).is_known(self.time_at(position))

    def shifts(self, position: Sequence[int] | None = None) -> np.ndarray:
        """Measure how far the sample has moved in each frame, as a whole.

        Parameters
        ----------
        position : sequence of int, optional
            An index for every axis, which picks a position and depth. By default the first.
            All channels share one motion.

        Returns
        -------
        numpy.ndarray
            (frame, 2): pixels down and to the right of where the first frame shows the sample.

        Examples
        --------
        >>> import numpy as np
        >>> import photoncraft as pc
        >>> random = np.random.default_rng(0)
        >>> scene = np.kron(random.uniform(0, 20, (16, 16)), np.ones((6, 6)))
        >>> noisy = random.poisson([np.roll(scene, time, axis=1) for time in range(8)])
        >>> round(pc.Denoiser(noisy, axes="TYX").shifts()[7, 1])
        7
        """
        movie = next(self.movies()) if position is None else self._checked_movie_at(position)
        return finish(self.tracking(movie))

    def tracker(self, movie: Movie) -> MotionTracker:
        """What measures the motion of the sample that a movie shows."""
        return self._engines.trackers.of(movie)

    def tracking(self, movie: Movie, stop: int | None = None) -> Task[np.ndarray]:
        """The `shifts` of a movie's frames before `stop`, with progress."""
        track = yield from self.tracker(movie).tracking(stop or len(movie))
        return track * self.period(movie)

    def period(self, movie: Movie) -> int:
        """The side of a cell of the sensor's mosaic, or 1 if it has none."""
        return self._engines.reader(movie).conversion.period

    def motion_sentence(self, position: Sequence[int]) -> str:
        """How the sample moves round a position. It is slow while `is_motion_pending`."""
        if self.layout.pooled_axis is None or not self._engines.is_aligned:
            return ""
        movie = self.movie_at(position)
        motion = self.tracker(movie).block(self.time_at(position))
        return descriptions.motion_sentence(motion.registration.fields.numpy() * self.period(movie))

    def pooling_sentence(self) -> str:
        """Which frames and planes each pixel is pooled with."""
        engines = self._engines
        lag = engines.reader(next(self.movies())).conversion.lag
        return descriptions.pooling_sentence(self.layout, engines.pool, lag, engines.is_aligned)

    def stream(
        self,
        times: range | None = None,
        region: Region = WHOLE,
        movies: Iterable[Movie] | None = None,
    ) -> Generator[tuple[Movie, int, Denoised]]:
        """As `planes`, but with each frame's movie, time and whole result."""
        computed = WHOLE if self.settings.stabilise else region
        with closing(self.stream_in_place(times, computed, movies)) as stream:
            for movie, time, denoised in stream:
                if self.settings.stabilise:
                    denoised = self.stabilised(movie, time, denoised, region)
                yield movie, time, denoised

    def stream_in_place(
        self,
        times: range | None = None,
        region: Region = WHOLE,
        movies: Iterable[Movie] | None = None,
    ) -> Generator[tuple[Movie, int, Denoised]]:
        """As `stream`, but never stabilised, so that each frame lies on its raw one."""
        times = times or range(self.layout.length(self.layout.pooled_axis))
        return self._engines.stream(self.movies() if movies is None else movies, times, region)

    def stabilised(self, movie: Movie, time: int, whole: Denoised, region: Region) -> Denoised:
        """A region of a whole frame's result, moved to where the first frame lies."""
        shift = finish(self.tracking(movie, time + 1))[time]
        moved = (stabilised(planes, shift, self.period(movie)) for planes in whole)
        return Denoised(*(planes[:, *region] for planes in moved))

    def planes(
        self,
        times: range | None = None,
        region: Region = WHOLE,
        movies: Iterable[Movie] | None = None,
    ) -> Generator[tuple[Key, np.ndarray]]:
        """Denoise frame after frame, in memory that does not grow with the stack.

        Parameters
        ----------
        times : range, optional
            The consecutive frames of each movie that are wanted. By default all.
        region : (slice, slice), optional
            The rows and columns that are wanted.
        movies : iterable of Movie, optional
            Some of `movies()`. By default all.

        Yields
        ------
        key : tuple
            Where the frame lies in the stack.
        values : numpy.ndarray
            The denoised frame.

        Examples
        --------
        >>> import numpy as np
        >>> import photoncraft as pc
        >>> noisy = np.random.default_rng(0).poisson(4, (10, 64, 64))
        >>> clean = np.empty(noisy.shape, "float32")
        >>> for key, values in pc.Denoiser(noisy, axes="TYX").planes():
        ...     clean[key] = values
        """
        with closing(self.stream(times, region, movies)) as stream:
            for movie, time, denoised in stream:
                yield movie.key_at(time), movie.in_stack_order(denoised.values)

    def run(self) -> Task[np.ndarray]:
        """Denoise the whole stack into memory, with progress.

        Returns
        -------
        generator
            A task for `photoncraft.progress.finish`, whose result is the float32 array.

        Examples
        --------
        >>> import numpy as np
        >>> import photoncraft as pc
        >>> from photoncraft.progress import finish
        >>> noisy = np.random.default_rng(0).poisson(4, (10, 64, 64))
        >>> finish(pc.Denoiser(noisy, axes="TYX").run()).shape
        (10, 64, 64)
        """
        clean = np.empty(self.layout.shape, "f4")
        done = 0
        with closing(self.planes()) as planes:
            for key, values in planes:
                clean[key] = values
                done += values.size
                yield Progress("Denoising", done, clean.size)
        return clean

    def result(self, data: np.ndarray | LazyArray | None = None) -> Stack:
        """Give the result as a stack with the input's calibration and a record of the run.

        Parameters
        ----------
        data : numpy.ndarray, optional
            What `run` gave. By default frames are denoised when they are indexed.

        Returns
        -------
        Stack

        Examples
        --------
        >>> import numpy as np
        >>> import photoncraft as pc
        >>> noisy = np.random.default_rng(0).poisson(4, (10, 64, 64))
        >>> pc.Denoiser(noisy, axes="TYX").result().record["settings"]["pool"]
        'both'
        """
        values = DenoisedArray(self) if data is None else data
        raw = self.stack.relabelled(self.layout.axes)
        return replace(raw, data=values, record=self.record(), sources=self.sources)

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that the result is made from, which writing it must never replace."""
        dark = self.settings.dark
        dark_files = dark.sources if isinstance(dark, Stack) else ()
        model_files = (self.model.path,) if self.model.path else ()
        return (*self.stack.sources, *dark_files, *model_files)

    def lazily(self, compute: Callable[[tuple[int, ...]], np.ndarray]) -> LazyArray:
        """An array of the stack's shape. `compute(position)` gives a frame (colours, Y, X)."""
        return FrameArray(self, compute)

    def record(self) -> dict[str, Any]:
        """All that determines the result, as JSON can hold it."""
        return {
            "version": __version__,
            "model": {"name": self.model.name, "sha256": self.model.weights_hash},
            "settings": self.settings.record(),
            "input": {"name": self.stack.name, "dtype": self.stack.dtype.name},
            **self.detector.record(),
        }

    def _checked_movie_at(self, position: Sequence[int]) -> Movie:
        shape = self.layout.shape
        is_inside = all(0 <= index < length for index, length in zip(position, shape, strict=False))
        if len(position) != len(shape) or not is_inside:
            raise InputError(f"{tuple(position)} is not a position in a stack of shape {shape}.")
        return self.movie_at(position)


def colour_axis(layout: Layout, model: Model) -> int | None:
    """The axis whose planes go through the model together."""
    if model.channels == 1 or layout.colours == 3:
        return layout.find("S")
    if layout.colours == 1 and layout.length(layout.find("C")) == 3:
        return layout.find("C")
    raise InputError(
        f"{model.name} is for three colours, and axes {layout} have none: "
        "choose a one-channel model."
    )
