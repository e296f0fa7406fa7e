"""What is chosen in the Denoise dock, and what follows from it. Needs no Qt.

The image and its dark frames determine the detector, which is measured once. The detector and
the settings determine the denoiser. Workers make both, and only they import torch.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from psygnal import Signal

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.gui import preferences
from photoncraft.gui.composite import Composite, Position
from photoncraft.gui.snapshot import Snapshot
from photoncraft.gui.state import Session
from photoncraft.inference.selection import EVERYTHING, Selection
from photoncraft.networks.catalogue import SHIPPED, load_model
from photoncraft.progress import Progress, Task
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.sensor.detector import Detector

Result = TypeVar("Result")
DEFAULTS = DenoiseSettings()
OUTPUT_TYPES = {"float32": "32-bit float", "input": "Like the raw data (rounded)"}
DEFAULT_OUTPUT_TYPE = "float32"
# These belong to one acquisition, and would silently spoil another day's.
NOT_REMEMBERED = ("axes", "noise", "dark", "device")
REMEMBERED = tuple(field.name for field in fields(DEFAULTS) if field.name not in NOT_REMEMBERED)


class TaskRunner(Protocol):
    """Runs one task at a time, as `Worker` does."""

    def start(
        self,
        task: Task[Result],
        on_result: Callable[[Result], object] = ...,
        on_error: Callable[[str], object] = ...,
    ) -> None:
        """Run a task in place of the last."""

    def cancel(self) -> None:
        """End the task, of which no more is heard."""


@dataclass(frozen=True)
class Measured:
    """An image with its axes resolved, and its detector as the data shows it."""

    stack: Stack
    layout: Layout
    detector: Detector
    is_provisional: bool = False  # the detector is a stream's, from only some of the frames


class DenoiseState:
    """Change it through its methods. `measured` and `denoiser` are None while they are made."""

    image_changed = Signal()
    settings_changed = Signal()
    selection_changed = Signal()
    measured_changed = Signal()
    denoiser_changed = Signal()
    motion_changed = Signal()

    def __init__(self, session: Session, new_runner: Callable[[], TaskRunner]) -> None:
        self._session = session
        self._measuring = new_runner()
        self._resolving = new_runner()
        self._tracking = new_runner()
        self._is_motion_asked = False  # of this denoiser
        self._last: Denoiser | None = None  # while its detector and motion still hold
        self.image: Composite | None = None
        self.measured: Measured | None = None
        self.denoiser: Denoiser | None = None
        self.motion = ""  # how the sample moves, once that has been asked for
        self.is_catching_up = False  # with new frames of the same movie
        self.selection = EVERYTHING
        self.problem = ""  # why there is no denoiser
        self.settings, self.output_type = _recall()
        self.settings_changed.connect(self._share_settings)

    @property
    def run_output_type(self) -> str:
        """The output type for this image."""
        return "input" if self.image and self.image.is_8_bit_rgb else self.output_type

    def choose_image(self, image: Composite | None) -> None:
        """Denoise another image, or none."""
        self.image = image
        axes = None if image is None else self._session.chosen_axes(image)
        self.settings = replace(self.settings, axes=axes)
        self.measured = None
        self.select(EVERYTHING)
        self.image_changed.emit()
        self.measure()

    def choose_axes(self, axes: str) -> None:
        """Overrule the image's metadata and any guess."""
        if self.image is not None:
            self._session.choose_axes(self.image, axes)
            self.update(replace(self.settings, axes=axes))

    def select(self, selection: Selection) -> None:
        """Limit the next run to a part of the image."""
        self.selection = selection
        self.selection_changed.emit()

    def choose_output_type(self, output_type: str) -> None:
        """Give results in one of `OUTPUT_TYPES`."""
        self.output_type = output_type
        self._remember()
        self.settings_changed.emit()

    def update(self, settings: DenoiseSettings) -> None:
        """Take other settings, and make anew only what depends on those that changed."""
        before = self.settings
        self.settings = settings
        self._remember()
        if settings.noise != before.noise:
            self._last = None
        if settings.align != before.align:
            self.motion = ""
        if settings.axes != before.axes or settings.dark is not before.dark:
            self.measure()
        else:
            self._resolve()
        self.settings_changed.emit()

    def restore_defaults(self) -> None:
        """Forget all that was chosen, but for the image and its axes."""
        self.output_type = DEFAULT_OUTPUT_TYPE
        self.update(replace(DEFAULTS, axes=self.settings.axes))

    def changed_names(self) -> list[str]:
        """The names of the settings that are remembered and are not at their defaults."""
        names = [
            name for name in REMEMBERED if getattr(self.settings, name) != getattr(DEFAULTS, name)
        ]
        if self.output_type != DEFAULT_OUTPUT_TYPE:
            names.append("output_type")
        return names

    def measure(self) -> None:
        """Look at the image afresh, as when its data has changed."""
        self.is_catching_up = False
        self._measure()

    def catch_up(self, detector: Detector | None, axes: str | None) -> None:
        """Take in new frames, with what following them has shown of the detector and the axes."""
        if axes is not None and self.image is not None:
            self._session.choose_axes(self.image, axes)
            self.settings = replace(self.settings, axes=axes)
        self.is_catching_up = True
        self._measure(detector)

    def _measure(self, known: Detector | None = None) -> None:
        self.measured = None
        self.motion = ""
        self.problem = ""
        self._last = None
        self._measuring.cancel()
        self._resolve()
        self.measured_changed.emit()
        if self.image is not None:
            task = _measuring(self._session.snapshot(self.image), self.settings, known)
            self._measuring.start(task, self._on_measured, self._on_problem)

    def describe_motion(self, position: Position) -> None:
        """Find out how the sample moves round a position, unless that is known."""
        if self.denoiser is not None and not self.motion and not self._is_motion_asked:
            self._is_motion_asked = True
            task = _describing_motion(self.denoiser, position)
            self._tracking.start(task, self._on_motion)

    def _on_motion(self, sentence: str) -> None:
        self.motion = sentence
        self.motion_changed.emit()

    def _on_measured(self, measured: Measured) -> None:
        self.measured = measured
        self.is_catching_up = False
        known = self.settings.noise
        if isinstance(known, tuple) and len(known) not in (1, measured.layout.channels):
            self.settings = replace(self.settings, noise=None)  # those of another camera
            self.settings_changed.emit()
        self.measured_changed.emit()
        self._resolve()

    def _resolve(self) -> None:
        self.denoiser = None
        self._resolving.cancel()
        self._tracking.cancel()
        self._is_motion_asked = False
        if self.measured is not None:
            self.problem = ""
            task = _resolving(self.measured, self.settings, self._last)
            self._resolving.start(task, self._on_resolved, self._on_problem)
        self.denoiser_changed.emit()

    def _on_resolved(self, denoiser: Denoiser) -> None:
        self.denoiser = denoiser
        self._last = denoiser
        self.denoiser_changed.emit()

    def _on_problem(self, words: str) -> None:
        self.problem = words
        self.is_catching_up = False
        self.denoiser_changed.emit()

    def _share_settings(self) -> None:
        self._session.denoise_settings = self.settings

    def _remember(self) -> None:
        values = {name: getattr(self.settings, name) for name in REMEMBERED}
        model = self.settings.model
        values["model"] = str(model) if isinstance(model, str | Path) else DEFAULT_MODEL
        preferences.remember(values | {"output_type": self.output_type})


def usable(settings: DenoiseSettings) -> DenoiseSettings:
    """With the model loaded, and without the strength that the dock greys out for a blind one."""
    model = load_model(settings.model)
    strength = DEFAULTS.strength if model.is_blind else settings.strength
    return replace(settings, model=model, strength=strength)


def _recall() -> tuple[DenoiseSettings, str]:
    """The settings and the output type of last time, as far as they are still valid."""
    stored = preferences.load()
    settings = DEFAULTS
    for name in REMEMBERED:
        if type(stored.get(name)) is type(getattr(DEFAULTS, name)):
            with suppress(InputError):
                settings = replace(settings, **{name: stored[name]})  # type: ignore[arg-type]
    if settings.model not in SHIPPED:
        path = Path(str(settings.model))
        settings = replace(settings, model=path if path.is_file() else DEFAULT_MODEL)
    output_type = str(stored.get("output_type"))
    return settings, output_type if output_type in OUTPUT_TYPES else DEFAULT_OUTPUT_TYPE


def _measuring(
    snapshot: Snapshot, settings: DenoiseSettings, known: Detector | None
) -> Task[Measured]:
    yield Progress("Measuring the noise", 0, 0)
    # Every worker starts its imports here: two that start from different ends can deadlock.
    import_module("photoncraft.inference.denoiser")
    from photoncraft.sensor.detector import characterise

    stack, layout = snapshot.resolved()
    if known is not None and len(known.noise) == layout.channels:
        return Measured(stack, layout, known, is_provisional=True)
    return Measured(stack, layout, characterise(stack, layout, replace(settings, noise=None)))


def _resolving(
    measured: Measured, settings: DenoiseSettings, last: Denoiser | None
) -> Task[Denoiser]:
    yield Progress("Loading the model", 0, 0)
    from photoncraft.inference.denoiser import Denoiser

    settings = replace(usable(settings), axes=measured.layout.axes)
    if last is not None:
        return last.with_settings(settings)
    detector = measured.detector if settings.noise is None else None
    return Denoiser.from_settings(measured.stack, settings, detector)


def _describing_motion(denoiser: Denoiser, position: Position) -> Task[str]:
    yield Progress("Measuring the motion", 0, 0)
    return denoiser.motion_sentence(position)
