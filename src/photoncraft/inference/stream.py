"""`photoncraft.Stream`: denoising frames as a camera delivers them.

It is a `Denoiser` with ``pool="past"`` on a movie that has no end, so the two cannot differ.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from photoncraft.data.stack import Stack
from photoncraft.devices import choose_device
from photoncraft.errors import GuessedAxesWarning, InputError
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.stabilising import stabilised
from photoncraft.inference.stream_calibration import Calibration
from photoncraft.inference.stream_frames import EndlessMovie, RecentFrames, as_frame
from photoncraft.motion.tracker import BLOCK, MARGIN, MotionTracker, Track
from photoncraft.networks.catalogue import load_model
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings, Noise, Pool
from photoncraft.temporal.rings import REACH

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from photoncraft.files import PathLike
    from photoncraft.inference.engine import Engine
    from photoncraft.networks.model import Model
    from photoncraft.noise.model import NoiseModel
    from photoncraft.sensor.detector import Detector


class Stream:
    """Denoise frames as they arrive, each from itself and earlier ones, with motion followed.

    With the same noise model it gives what ``denoise(..., pool="past")`` gives. With none, it
    measures the noise and the camera's pattern from the first frames, again as more arrive, and
    anew after a change of gain. Memory does not grow. Use it from one thread at a time.

    Parameters
    ----------
    noise : NoiseModel or list of NoiseModel, optional
        One for all channels, or one for each. By default measured from the frames.
    axes : str, optional
        A letter for each axis of one frame, such as "CYX" or "ZYX". By default "YX", and for more
        axes a guess at colours or channels, with a `GuessedAxesWarning`.
    model : str, path or Model
        A shipped model's name, a model file or a `Model`.
    strength : float
        Multiplies the assumed noise variance.
    pool : {"past", "none"}
        Whether earlier frames are used.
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
    count : int
        The number of frames that have been taken in.
    noise : list of NoiseModel
        The one in use for each channel. Empty before the first frame.
    changed_at : int or None
        The first frame after the latest change of exposure or gain, if one has been noticed.

    Raises
    ------
    InputError
        If an option cannot be used.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> stream = pc.Stream()
    >>> for frame in np.random.default_rng(0).poisson(4, (10, 64, 64)):
    ...     clean = stream.push(frame)
    >>> bool(clean.std() < frame.std() / 10)
    True
    """

    def __init__(
        self,
        noise: Noise = None,
        *,
        axes: str | None = None,
        model: PathLike | Model = DEFAULT_MODEL,
        strength: float = 1.0,
        pool: Pool = "past",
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
        self._set_up(settings, None, 0)

    @classmethod
    def from_settings(
        cls, settings: DenoiseSettings, detector: Detector | None = None, measured_on: int = 0
    ) -> Self:
        """Make a stream that leaves telling its `cautions` to the caller.

        It starts from a `detector` that was measured on so many frames, if there is one.
        """
        stream = cls.__new__(cls)
        stream._set_up(settings, detector, measured_on)
        stream._warns = False
        return stream

    def _set_up(
        self, settings: DenoiseSettings, detector: Detector | None, measured_on: int
    ) -> None:
        if settings.pool == "both":
            raise InputError("A stream has no later frames, so pool must be past or none.")
        choose_device(settings.device)  # so that a missing GPU is told before the camera runs
        self.count = 0
        self._settings = replace(settings, model=load_model(settings.model))
        self._known = (detector, measured_on)
        self._warns = True
        self._told: set[str] = set()
        self._run: _Run | None = None

    @property
    def detector(self) -> Detector | None:
        """All that is known of the detector by now."""
        return None if self._run is None else self._run.calibration.detector

    @property
    def axes(self) -> str | None:
        """What each axis of a frame means, once one has come."""
        return None if self._run is None else self._run.frames.layout.axes[1:]

    @property
    def noise(self) -> list[NoiseModel]:
        """The noise model of each channel."""
        return [] if self.detector is None else list(self.detector.noise)

    @property
    def changed_at(self) -> int | None:
        """The first frame after the latest change of exposure or gain."""
        return None if self._run is None else self._run.calibration.changed_at

    def push(self, frame: ArrayLike) -> np.ndarray:
        """Take in the next frame, and give it back denoised.

        Parameters
        ----------
        frame : array
            In the detector's own units, with the shape and type of the first. It is copied, so its
            buffer may be used again.

        Returns
        -------
        numpy.ndarray
            float32, in the frame's shape and units.

        Raises
        ------
        InputError
            If the frame cannot be used. The stream goes on as if it had not been pushed.

        Examples
        --------
        >>> import numpy as np
        >>> import photoncraft as pc
        >>> frame = np.random.default_rng(0).poisson(4, (64, 64))
        >>> pc.Stream(pc.NoiseModel(gain=1)).push(frame).shape
        (64, 64)
        """
        return self._take(frame).denoised(self.count - 1)

    def add(self, frame: ArrayLike) -> None:
        """Take in the next frame without denoising it, which is far quicker.

        Later results are as if it had been pushed, so a display that falls behind loses no photons.

        Parameters
        ----------
        frame : array
            As for `push`.

        Examples
        --------
        >>> import numpy as np
        >>> import photoncraft as pc
        >>> *missed, newest = np.random.default_rng(0).poisson(4, (10, 64, 64))
        >>> stream = pc.Stream()
        >>> for frame in missed:
        ...     stream.add(frame)
        >>> clean = stream.push(newest)
        >>> stream.count
        10
        """
        self._take(frame)

    def _take(self, frame: ArrayLike) -> _Run:
        stack = as_frame(frame)
        run = self._run
        if run is None:  # kept only once a frame has been accepted, since that fixes the shape
            frames = RecentFrames(stack, self._settings.axes)
            run = _Run(frames, Calibration(frames, self._settings, *self._known), self._settings)
        is_new_detector = run.take(self.count, run.frames.checked(stack))
        self._run = run
        self.count += 1
        for caution in run.cautions() if is_new_detector and self._warns else ():
            if str(caution) not in self._told:
                self._told.add(str(caution))
                warnings.warn(caution, stacklevel=3)
        return run


class _Run:
    """The frames of a stream, and the engines that suit what is known of its detector."""

    def __init__(
        self, frames: RecentFrames, calibration: Calibration, settings: DenoiseSettings
    ) -> None:
        self.frames = frames
        self.calibration = calibration
        self._settings = replace(settings, axes=frames.layout.axes, stabilise=False)
        self._stabiliser = _Stabiliser() if settings.stabilise else None
        self._denoiser: Denoiser | None = None
        self._engines: list[Engine] = []
        self._lag = 1
        self._last_denoised = 0

    def take(self, time: int, frame: np.ndarray) -> bool:
        """Gives whether the detector is new. After an error, the same time can be taken again."""
        self.frames.put(time, frame)
        is_new = self.calibration.update(time) or self._denoiser is None
        if is_new:
            self._prepare(time)
        if self._stabiliser is not None:
            self._stabiliser.follow(time)
        # Motion is measured from where the last result left off, or from the start of a block.
        first = max(self._last_denoised - REACH, time - BLOCK - MARGIN)
        # Gaps are filled from the two nearest frames that may be pooled.
        self.frames.forget_before(min(first - 2 * self._lag, self.calibration.needs_from(time)))
        return is_new

    def denoised(self, time: int) -> np.ndarray:
        """The newest frame's result."""
        clean = np.empty(self.frames.layout.shape[1:], "f4")
        for index, engine in enumerate(self._engines):
            movie = engine.movie
            values = engine.frame(time).values
            if self._stabiliser is not None:
                values = self._stabiliser.applied(index, values)
            clean[movie.key[1:]] = movie.in_stack_order(values)
        self._last_denoised = time
        return clean

    def cautions(self) -> list[Warning]:
        """What the user should be told before trusting the results."""
        assert self._denoiser is not None
        layout = replace(self.frames.layout, axes=self.frames.layout.axes[1:])
        guess = [GuessedAxesWarning(layout.caution)] if layout.guess else []
        return [*guess, *self._denoiser.cautions()]

    def _prepare(self, time: int) -> None:
        detector = self.calibration.detector
        assert detector is not None
        stack = Stack(EndlessMovie(self.frames, detector), self.frames.layout.axes)
        denoiser = Denoiser.from_settings(stack, self._settings, detector.after_correction())
        self._denoiser = denoiser
        self._engines = [denoiser.engine(movie) for movie in denoiser.movies()]
        self._lag = denoiser.detector.conversion(range(denoiser.layout.channels), False).lag
        if self._stabiliser is not None:
            self._stabiliser.use(denoiser, time)


class _Stabiliser:
    """How far each movie of a stream has moved since its first frame."""

    def __init__(self) -> None:
        self._trackers: list[MotionTracker] = []
        self._periods: list[int] = []
        self._tracks: list[Track] = []
        self._origins = np.zeros((0, 2))  # in pixels, where each of the tracks starts
        self._shifts = np.zeros((0, 2))  # of the newest frame

    def use(self, denoiser: Denoiser, time: int) -> None:
        """Measure with another detector from this frame on, and from where the last frame lay."""
        if denoiser.settings.pool != "past":  # which alone measures motion without later frames
            settings = replace(denoiser.settings, pool="past")
            denoiser = Denoiser.from_settings(denoiser.stack, settings, denoiser.detector)
        movies = list(denoiser.movies())
        self._trackers = [denoiser.tracker(movie) for movie in movies]
        self._periods = [denoiser.period(movie) for movie in movies]
        self._origins = self._shifts if time else np.zeros((len(movies), 2))
        self._tracks = [Track(max(time - 1, 0)) for _ in movies]

    def follow(self, time: int) -> None:
        """Measure the newest frame."""
        for track, tracker in zip(self._tracks, self._trackers, strict=True):
            while track.stop <= time:
                track.extend(tracker.around(track.stop))
            track.trim()
        cells = np.array([track.shifts[-1] for track in self._tracks])
        self._shifts = self._origins + cells * np.array(self._periods)[:, None]

    def applied(self, index: int, values: np.ndarray) -> np.ndarray:
        """One movie's newest result, where its first frame lay."""
        return stabilised(values, self._shifts[index], self._periods[index])
