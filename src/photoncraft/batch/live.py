"""The newest frames of a stack that still grows, denoised into a folder with a file for each."""

import math
import re
from collections.abc import Container, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from photoncraft.batch.inputs import RESULT_MARK
from photoncraft.data.axes import UNLABELLED, Layout
from photoncraft.data.stack import Stack
from photoncraft.files import remove
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.selection import SelectedArray, Selection, selected_result
from photoncraft.io import growing
from photoncraft.io.reading import read
from photoncraft.io.writing import writing
from photoncraft.progress import Progress, Task, finish
from photoncraft.sensor.detector import Detector
from photoncraft.settings import DenoiseSettings

TAG_DIGITS = 8
LIVE_FOLDER = re.compile(rf"(?P<name>.*)_live-(?P<tag>[0-9a-f]{{{TAG_DIGITS}}})")
FRAME_FILE = re.compile(rf"[tz](\d+){RESULT_MARK}\.tif")
# Of one look. If more have come, the older ones are left to the final result.
MOST_STEPS = 32
MOST_PIXELS = 2**24


def live_folders(output: Path, beginnings: Iterable[str], names: Container[str] = ()) -> list[Path]:
    """Those of the stacks that begin so, whatever they were called, and of any with these names."""
    tags = {beginning[:TAG_DIGITS] for beginning in beginnings}
    matches = filter(None, (LIVE_FOLDER.fullmatch(path.name) for path in output.glob("*_live-*")))
    own = (match for match in matches if match["tag"] in tags or match["name"] in names)
    return sorted(output / match[0] for match in own)


class LiveFrames:
    """Follows one stack. It holds no file open, and its folder tells a later run where it was."""

    def __init__(self, output: Path, name: str, beginning: str) -> None:
        own = output / f"{name}_live-{beginning[:TAG_DIGITS]}"
        self.folder = next(iter(live_folders(output, [beginning])), own)
        files = sorted(self.folder.glob("*.tif"))
        steps = {int(match[1]): file for file in files if (match := FRAME_FILE.match(file.name))}
        self.done = max(steps, default=-1) + 1
        self._step_shape = read(steps[self.done - 1]).shape if steps else None
        self._detector: Detector | None = None
        self._measured_on = Layout("", ())

    @property
    def axes(self) -> str:
        """What the stack's axes were last taken to be."""
        return self._measured_on.axes

    def catching_up(
        self, stack: Stack, settings: DenoiseSettings, selection: Selection, dtype: str
    ) -> Task[Stack | None]:
        """Denoise what is new, and return the newest time point if there is a new one."""
        if settings.axes is not None:
            stack = stack.relabelled(stack.layout(settings.axes).axes)
        axis = growing.growth_axis(stack)
        if axis is None:
            return None
        blank = growing.blank_steps(stack)
        count = stack.shape[axis] - (blank + 1 if blank else 0)  # the last may be half blank
        if count < 2:
            return None
        stack = growing.first_steps(stack, axis, count)
        layout = stack.layout(shortest_time=2)
        if stack.axes[axis] == UNLABELLED and layout.axes[axis] == "C":  # channels do not grow
            layout = stack.layout(f"{layout.axes[:axis]}Q{layout.axes[axis + 1 :]}")
        indices = selection.indices(layout)
        step_shape = tuple(len(taken) for at, taken in enumerate(indices) if at != axis)
        if self._step_shape not in (None, step_shape):  # its first volume is whole, say
            remove(self.folder)
            self.done = 0
        self._step_shape = step_shape
        if count <= self.done:
            return None

        yield Progress("", 0, 0)
        most = min(MOST_STEPS, max(MOST_PIXELS // math.prod(step_shape), 1))
        steps = range(max(self.done, count - most), count)
        denoiser = self._denoiser(stack, layout, settings)
        indices[axis] = steps
        part = SelectedArray(denoiser, indices)
        result = replace(selected_result(denoiser, selection), data=part)
        clean = np.empty(result.shape, "f4")
        with closing(part.planes()) as planes:
            for key, values in planes:
                clean[key] = values
                yield Progress("", 0, 0)
        axes = result.axes[:axis] + result.axes[axis + 1 :]
        letter = "z" if result.axes[axis] == "Z" else "t"
        for step, values in zip(steps, np.moveaxis(clean, axis, 0), strict=True):
            newest = replace(result, data=values, axes=axes, sources=(), notes=())
            path = self.folder / f"{letter}{step:06}{RESULT_MARK}.tif"
            finish(writing(path, newest, axes=axes, dtype=dtype, overwrite=True))
            self.done = step + 1
        return newest

    def _denoiser(self, stack: Stack, layout: Layout, settings: DenoiseSettings) -> Denoiser:
        """The detector is measured anew whenever the data has doubled."""
        before = self._measured_on
        if before.axes != layout.axes or math.prod(layout.shape) >= 2 * math.prod(before.shape):
            self._detector = None
        # Stabilising would follow the motion from the first frame at every look.
        settings = replace(settings, axes=layout.axes, stabilise=False)
        denoiser = Denoiser.from_settings(stack, settings, self._detector)
        if self._detector is None:
            self._detector = denoiser.detector
            self._measured_on = layout
        return denoiser
