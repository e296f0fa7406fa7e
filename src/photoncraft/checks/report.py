"""One self-contained HTML page on a denoising run."""

from base64 import b64encode
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np

from photoncraft.checks import figures
from photoncraft.checks.methods import CITATIONS, methods_paragraph
from photoncraft.checks.summary import Examination, channel_movies
from photoncraft.data.lazy import IndexableArray, Key
from photoncraft.data.regions import WHOLE
from photoncraft.data.stack import Stack
from photoncraft.files import check_destination, staged
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.lazy_results import DenoisedArray
from photoncraft.inference.prefetch import prefetched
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
        """The denoiser's whole lazy result, whose frames are examined as they are streamed."""
        return replace(result, data=_WatchedArray(self._denoiser, self.examinations.values()))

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


def reporting(
    denoiser: Denoiser, path: Path, *, overwrite: bool = False, result: IndexableArray | None = None
) -> Task[None]:
    """Save a report. `result` is the denoiser's whole finished stack, if there is one."""
    report = Report(denoiser)
    if result is not None:
        for examination in report.examinations.values():
            yield from examination.reading(result)
    yield from report.writing(path, overwrite=overwrite)


class _WatchedArray(DenoisedArray):
    """Shows each frame that is streamed to its movie's examination, before it is stabilised."""

    def __init__(self, denoiser: Denoiser, examinations: Iterable[Examination]) -> None:
        super().__init__(denoiser)
        self._examinations = list(examinations)

    def planes(self) -> Generator[tuple[Key, np.ndarray]]:
        denoiser = self.denoiser
        with closing(denoiser.stream_in_place()) as stream, closing(prefetched(stream, 2)) as ready:
            for movie, time, frame in ready:
                for examination in self._examinations:
                    if examination.movie.key == movie.key:
                        examination.see_whole(time, frame)
                if denoiser.settings.stabilise:
                    frame = denoiser.stabilised(movie, time, frame, WHOLE)
                yield movie.key_at(time), movie.in_stack_order(frame.values)


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"
