"""One self-contained HTML page on a denoising run."""

from base64 import b64encode
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np

from photoncraft.checks import figures
from photoncraft.checks.methods import CITATIONS, methods_paragraph
from photoncraft.checks.summary import Examination, channel_movies
from photoncraft.data.lazy import IndexableArray, Key, LazyArray
from photoncraft.data.stack import Stack
from photoncraft.files import check_destination, staged
from photoncraft.inference.denoiser import Denoiser
from photoncraft.progress import Task

MOST_FRAMES = 100  # that are examined, of each channel


class Report:
    """Examines a result while it is written, so that no frame is denoised twice."""

    def __init__(self, denoiser: Denoiser) -> None:
        self._denoiser = denoiser
        self.examinations = {
            title: Examination(denoiser, movie, MOST_FRAMES)
            for title, movie in channel_movies(denoiser).items()
        }

    def watching(self, result: Stack) -> Stack:
        """The denoiser's lazy result, whose frames are examined as they are streamed."""
        denoiser = self._denoiser
        lies_on_raw = result.shape == denoiser.layout.shape and not denoiser.settings.stabilise
        if not lies_on_raw or not isinstance(result.data, LazyArray):
            return result
        return replace(result, data=_WatchedArray(result.data, self._see))

    def writing(self, path: Path, *, overwrite: bool = False) -> Task[None]:
        """Finish the checks, and save the page."""
        denoiser = self._denoiser
        check_destination(path, overwrite=overwrite, inputs=denoiser.sources)
        channels = []
        for title, examination in self.examinations.items():
            summary = yield from examination.finishing()
            noise = [denoiser.noise[channel] for channel in examination.movie.channels]
            channels.append({"title": title, "summary": summary, "noise": noise})
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(loader=loader, autoescape=True)
        environment.filters["image"] = _data_url
        page = environment.get_template("report.html.jinja").render(
            denoiser=denoiser,
            channels=channels,
            figures=figures,
            methods=methods_paragraph(denoiser),
            citations=CITATIONS,
        )
        with staged(path, overwrite=overwrite) as draft:
            draft.write_text(page, "utf-8", errors="replace")

    def _see(self, key: Key, values: np.ndarray) -> None:
        denoiser = self._denoiser
        time = denoiser.time_at([index if isinstance(index, int) else 0 for index in key])
        axes = [axis for axis in (denoiser.colour_axis, *denoiser.layout.image) if axis is not None]
        frame = values.transpose([denoiser.frame_axes.index(axis) for axis in axes])
        for examination in self.examinations.values():
            if examination.movie.key_at(time) == key:
                examination.see(time, frame.reshape(-1, *frame.shape[-2:]))


def reporting(
    denoiser: Denoiser, path: Path, *, overwrite: bool = False, result: IndexableArray | None = None
) -> Task[None]:
    """Save a report. `result` is the denoiser's whole finished stack, if there is one."""
    report = Report(denoiser)
    if result is not None:
        for examination in report.examinations.values():
            yield from examination.reading(result)
    yield from report.writing(path, overwrite=overwrite)


class _WatchedArray(LazyArray):
    """Shows each plane that is streamed to an observer."""

    def __init__(self, array: LazyArray, observer: Callable[[Key, np.ndarray], None]) -> None:
        super().__init__(array.shape, array.dtype, array.whole, array.fetch)
        self._array = array
        self._observer = observer

    def planes(self) -> Generator[tuple[Key, np.ndarray]]:
        with closing(self._array.planes()) as planes:
            for key, values in planes:
                self._observer(key, values)
                yield key, values


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"
