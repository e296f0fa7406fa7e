"""Many files, unattended: a bad one is named and stops nothing, and a rerun skips what is done."""

import logging
import math
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from photoncraft.batch import first_records
from photoncraft.batch.inputs import Input, find_inputs
from photoncraft.batch.provenance import (
    Provenance,
    Record,
    chosen,
    digest,
    hashing,
    locations,
    stamp,
)
from photoncraft.batch.results import ResultFolder, base_name, format_of, of_series
from photoncraft.batch.summary import Outcome, as_note
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError, describe_error, is_bug
from photoncraft.files import InputWatch, check_destination, check_writable, files_of, is_zarr
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.selection import EVERYTHING, Selection, selected_result
from photoncraft.io import formats
from photoncraft.io.writing import opened_output, output_dtype, writing
from photoncraft.networks.catalogue import load_model
from photoncraft.noise.calibration import calibrate_channels, calibrate_together
from photoncraft.progress import Progress, Task, as_part
from photoncraft.sensor.dark import fixed_pattern
from photoncraft.sensor.detector import characterise
from photoncraft.settings import DenoiseSettings

if TYPE_CHECKING:
    from photoncraft.checks.report import Report

MOST_SAMPLED = 64  # inputs for a shared noise model, which are all open at once

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileBatch:
    """Files and folders to denoise, and what is to be made of them."""

    inputs: list[Path]
    output: Path  # a folder, or a file for a single input
    settings: DenoiseSettings = field(default_factory=DenoiseSettings)
    shared_noise: bool = False  # measure one noise model on all inputs together
    dtype: str = "float32"
    format: str = "auto"
    overwrite: bool = False
    report: bool | Path = False  # a page beside each result, or at this path for a single input
    scheduler: str | None = None
    selection: Selection = EVERYTHING
    protected: tuple[Path, ...] = ()  # further files that the settings came from

    def run(self) -> Task[list[Outcome]]:
        """Denoise them all. Only what would fail for every input is raised."""
        self._check_output()
        self._check_options()
        yield Progress("Listing files", 0, 0)
        inputs = find_inputs(self.inputs, self.output, self.settings.axes)
        self._check_count(inputs)
        run = _Run(self, inputs)
        if self.shared_noise:
            yield Progress("Measuring the noise", 0, 0)
            run.share_noise()
        outcomes = []
        for number, source in enumerate(inputs):
            label = f"{source.path.name} ({number + 1} of {len(inputs)})"
            outcomes += yield from as_part(run.input(source), number, len(inputs), label)
        return outcomes

    @property
    def writes_one_file(self) -> bool:
        """Whether the output names a result, and not a folder of them."""
        is_folder = self.output.is_dir() and not is_zarr(self.output)
        return self.output.suffix.lower() in formats.WRITTEN_SUFFIXES and not is_folder

    def _check_output(self) -> None:
        if self.format not in ("auto", *formats.FORMATS):
            names = ", ".join(formats.FORMATS)
            raise InputError(f"format must be auto or one of {names}, not {self.format!r}.")
        if self.writes_one_file:
            if self.format not in ("auto", format_of(self.output)):
                raise InputError(
                    f"The name {self.output.name} asks for {format_of(self.output)}, and --format "
                    f"for {self.format}: leave out --format, or name a folder."
                )
            return
        is_named_as_image = self.output.suffix.lower() in formats.SUFFIXES
        if self.output.is_file() or (is_named_as_image and not self.output.is_dir()):
            endings = ", ".join(formats.FORMATS.values())
            raise InputError(f"{self.output} must be a folder, or end in one of {endings}.")

    def _check_options(self) -> None:
        output_dtype(Stack(np.zeros((1, 1)), "YX"), self.dtype)
        if self.shared_noise and self.settings.noise is not None:
            raise InputError("A noise model is either given (--noise) or shared (--shared-noise).")
        if self.scheduler is None:
            return
        format = format_of(self.output) if self.writes_one_file else self.format
        if format not in ("auto", "ome-zarr"):
            raise InputError(f"A cluster writes OME-Zarr only, not {format}.")
        if self.selection != EVERYTHING:
            raise InputError(
                "A cluster denoises whole inputs, with no --frames, --region or --channels."
            )

    def _check_count(self, inputs: list[Input]) -> None:
        if not inputs:
            raise InputError(f"There are no images in {', '.join(map(str, self.inputs))}.")
        if len(inputs) > 1 and self.writes_one_file:
            raise InputError(
                f"There are {len(inputs)} inputs, so name a folder for the output "
                "(or, if they are one movie's frames, give their folder and its --axes)."
            )
        if len(inputs) > 1 and isinstance(self.report, Path):
            raise InputError(
                f"There are {len(inputs)} inputs, so give --report no name: each gets its own."
            )


@dataclass(frozen=True)
class _Series:
    """One stack of an opened input, and where its result goes."""

    source: Input
    stack: Stack
    provenance: Provenance
    watch: InputWatch
    target: Path
    report: Path | None


class _Run:
    """One pass of a batch over its inputs."""

    def __init__(self, batch: FileBatch, inputs: list[Input]) -> None:
        self._batch = batch
        self._inputs = inputs
        self._input_paths = {source.path.resolve() for source in inputs}

        settings = batch.settings
        model = load_model(settings.model)
        self._protected = [*batch.protected, *getattr(settings.dark, "sources", ())]
        if model.path is not None:
            self._protected.append(model.path)
        pattern = None if settings.dark is None else fixed_pattern(settings.dark)
        self._settings = replace(settings, model=model, dark=pattern)

        self._folder = None
        if not batch.writes_one_file:
            format = "ome-zarr" if batch.scheduler else batch.format
            self._folder = ResultFolder(batch.output, inputs, format)

    def share_noise(self) -> None:
        noise = calibrate_together(list(self._sampled_stacks()), self._settings.axes)
        self._settings = replace(self._settings, noise=noise)

    def _sampled_stacks(self) -> Iterator[Stack]:
        step = math.ceil(len(self._inputs) / MOST_SAMPLED)
        for source in self._inputs[::step]:
            with suppress(Exception):  # it fails again when its turn comes, and is named then
                for stack in source.open():
                    layout = stack.layout(self._settings.axes)
                    yield characterise(stack, layout, self._settings).corrected(stack, layout)

    @property
    def _choices(self) -> Record:
        """All that the user chose and that bears on a result."""
        choices = chosen(self._settings) | {"dtype": self._batch.dtype}
        return choices | self._batch.selection.record()

    def input(self, source: Input) -> Task[list[Outcome]]:
        """Denoise each series of an input. Whatever goes wrong, the rest must still be done."""
        yield Progress("", 0, 1)
        try:
            all_series = yield from self._open(source)
        except Exception as error:
            return [_failure(str(source.path), source, error)]
        outcomes = []
        for number, series in enumerate(all_series):
            try:
                outcome = yield from as_part(self._one(series), number, len(all_series))
            except Exception as error:
                outcome = _failure(_name(series), source, error)
            outcomes.append(outcome)
        return outcomes

    def _open(self, source: Input) -> Task[list[_Series]]:
        opening = InputWatch(source.sources)
        stacks = source.open()
        sources = {path for stack in stacks for path in stack.sources}
        watch = InputWatch(lambda: [*sources, *source.sources()])
        opening.check()

        files = files_of(sources)
        files_stamp = stamp(files)
        content = ""
        if self._folder is not None:
            content = self._folder.known_content(source, stacks[0], files_stamp)
            content = content or (yield from watch.guarding(hashing(files)))
        folder = self._batch.output.parent if self._folder is None else self._batch.output
        places = locations(source.path, folder)
        choices = digest(self._choices)

        names = Counter(base_name(source, stack).casefold() for stack in stacks)
        all_series = []
        for number, stack in enumerate(stacks):
            provenance = Provenance(places, number, files_stamp, content, choices)
            if self._folder is None:
                target = of_series(self._batch.output, number, len(stacks))
            else:
                has_namesake = names[base_name(source, stack).casefold()] > 1
                target = self._folder.place_for(source, stack, provenance, has_namesake)
            report = self._report_path(target, number, len(stacks))
            all_series.append(_Series(source, stack, provenance, watch, target, report))
        return all_series

    def _report_path(self, target: Path, number: int, count: int) -> Path | None:
        if isinstance(self._batch.report, Path):
            return of_series(self._batch.report, number, count)
        return target.with_name(f"{formats.stem(target)}.html") if self._batch.report else None

    def _one(self, series: _Series) -> Task[Outcome]:
        record = self._finished_record(series)
        if record is None:
            return (yield from self._denoise(series))
        if series.report and not series.report.exists():
            self._check_destination(series.report, series)
            report = _new_report(Denoiser.from_settings(series.stack, self._settings))
            yield from self._save_report(report, series)
        known = record["batch"]
        note = known.get("note", "made by an earlier release (--overwrite makes it anew)")
        axes = record["settings"]["axes"]
        return Outcome(_name(series), "skipped", series.target, axes, tuple(known["gains"]), note)

    def _finished_record(self, series: _Series) -> Record | None:
        """The record of a result that can stay. One that is out of date is refused."""
        if self._folder is None or self._batch.overwrite:
            return None
        record = self._folder.record(series.target)
        if "batch" not in record:
            return None
        if earlier := Provenance.from_record(record):
            is_same_data = earlier.is_same_data(series.provenance)
            is_as_asked = earlier.choices == series.provenance.choices
        else:
            is_same_data = not first_records.may_have_changed(series.stack, series.target)
            is_as_asked = first_records.is_made_with(record, self._choices)
        if is_same_data and is_as_asked:
            return record
        reason = "was made with other settings" if is_same_data else "its input has changed since"
        raise InputError(f"{series.target} already exists, and {reason}: --overwrite replaces it.")

    def _check_destination(self, path: Path, series: _Series) -> None:
        inputs = [*series.stack.sources, series.source.path, *self._protected]
        resolved = path.resolve()
        holders = self._input_paths.intersection((resolved, *resolved.parents))
        check_destination(path, overwrite=True, inputs=holders)
        check_writable(path, overwrite=self._batch.overwrite, inputs=inputs)

    def _denoise(self, series: _Series) -> Task[Outcome]:
        for path in filter(None, (series.target, series.report)):
            self._check_destination(path, series)
        selection = self._batch.selection
        if selection != EVERYTHING:  # one that does not fit is refused before any work
            selection.indices(series.stack.layout(self._settings.axes))
        denoiser = Denoiser.from_settings(series.stack, self._settings)
        gains = self._own_gains(denoiser)
        corrections = denoiser.detector.corrections()
        note = as_note(
            [*series.stack.notes, denoiser.layout.guess, denoiser.mismatch, *corrections]
        )

        result = selected_result(denoiser, selection)
        known = asdict(series.provenance) | {"gains": gains, "note": note}
        result = replace(result, record=result.record | {"batch": known})
        report = _new_report(denoiser) if series.report else None
        if report and selection == EVERYTHING:
            result = report.watching(result)
        clipped = yield from series.watch.guarding(self._write(denoiser, result, series))
        if report:
            yield from self._save_report(report, series)

        remarks = [note, denoiser.device.fallback]
        if clipped:
            remarks.append(f"{clipped:,} pixels clipped")
        axes = denoiser.layout.axes
        return Outcome(_name(series), "done", series.target, axes, gains, as_note(remarks))

    def _own_gains(self, denoiser: Denoiser) -> tuple[float, ...]:
        """Measured even where the noise is given, so that a changed camera setting stands out."""
        noise = denoiser.noise
        if self._settings.noise is not None and len(self._inputs) > 1:
            noise = calibrate_channels(denoiser.corrected, denoiser.layout)
        return tuple(channel.gain for channel in noise)

    def _write(self, denoiser: Denoiser, result: Stack, series: _Series) -> Task[int]:
        batch = self._batch
        if batch.scheduler is None:
            task = writing(
                series.target,
                result,
                axes=result.axes,
                dtype=batch.dtype,
                overwrite=batch.overwrite,
            )
            return (yield from task)
        # dask is slow to import, and distributed is an extra.
        from photoncraft.batch.cluster import denoising_on_cluster
        from photoncraft.inference.chunked import Job

        target = series.target.absolute()
        with opened_output(target, result, result.axes, batch.dtype, batch.overwrite) as output:
            task = denoising_on_cluster(
                batch.scheduler, Job.of(denoiser), series.source, series.provenance.series, output
            )
            return (yield from task)

    def _save_report(self, report: "Report", series: _Series) -> Task[None]:
        assert series.report is not None
        task = report.writing(series.report, overwrite=self._batch.overwrite)
        yield from as_part(series.watch.guarding(task), 1, 1)


def _new_report(denoiser: Denoiser) -> "Report":
    from photoncraft.checks.report import Report  # matplotlib is slow to import

    return Report(denoiser)


def _name(series: _Series) -> str:
    """The input's path, with the name of the series if it has several."""
    return str(series.source.path) + series.stack.name.removeprefix(series.source.name)


def _failure(name: str, source: Input, error: Exception) -> Outcome:
    level = logging.ERROR if is_bug(error) else logging.DEBUG
    log.log(level, "%s could not be denoised.", name, exc_info=error)
    traceback.clear_frames(error.__traceback__)  # or each failure would keep its data in memory
    cause = describe_error(error)
    note = cause if source.path.name in cause else f"{name}: {cause}"
    return Outcome(name, "failed", note=note, error=error)
