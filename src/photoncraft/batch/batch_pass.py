"""One pass of a batch over its inputs: each is opened, and then skipped, denoised or failed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from photoncraft.batch import first_records
from photoncraft.batch.inputs import Input
from photoncraft.batch.provenance import (
    Provenance,
    Record,
    chosen,
    digest,
    hashing,
    locations,
    stamp,
)
from photoncraft.batch.results import ResultFolder, base_name, of_series
from photoncraft.batch.shifts import saving_shifts
from photoncraft.batch.summary import Outcome, as_note, failure
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.files import InputWatch, check_destination, check_writable, files_of
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.selection import EVERYTHING, selected_result
from photoncraft.io import formats, growing
from photoncraft.io.reading import closing_files
from photoncraft.io.writing import opened_output, writing
from photoncraft.networks.catalogue import load_model
from photoncraft.noise.calibration import calibrate_channels
from photoncraft.progress import Progress, Task, as_part
from photoncraft.sensor.calibration import calibrate_together
from photoncraft.sensor.dark import fixed_pattern
from photoncraft.sensor.detector import characterise

if TYPE_CHECKING:
    from photoncraft.batch.run import FileBatch
    from photoncraft.checks.report import Report

MOST_SAMPLED = 64  # inputs for a shared noise model, which are all open at once


@dataclass(frozen=True)
class Series:
    """One stack of an opened input, and where its result goes."""

    source: Input
    stack: Stack
    provenance: Provenance
    watch: InputWatch
    target: Path
    report: Path | None
    shifts: Path | None
    overwrite: bool


class BatchPass:
    """What the inputs of a batch share: the loaded settings, and the folder of results."""

    def __init__(self, batch: FileBatch, inputs: list[Input]) -> None:
        self._batch = batch
        settings = batch.settings
        model = load_model(settings.model)
        self._protected = [*batch.protected, *getattr(settings.dark, "sources", ())]
        if model.path is not None:
            self._protected.append(model.path)
        pattern = None if settings.dark is None else fixed_pattern(settings.dark)
        self.settings = replace(settings, model=model, dark=pattern)
        self.take(inputs)

    def take(self, inputs: list[Input]) -> None:
        """Start again with the inputs and the results that there are now."""
        batch = self._batch
        self._inputs = inputs
        self._input_paths = {source.path.resolve() for source in inputs}
        self._folder = None
        if not batch.writes_one_file:
            format = "ome-zarr" if batch.scheduler else batch.format
            self._folder = ResultFolder(batch.output, inputs, format)

    def share_noise(self) -> None:
        """Measure one noise model on the inputs together, and use it from now on."""
        noise = calibrate_together(list(self._sampled_stacks()), self.settings.axes)
        self.settings = replace(self.settings, noise=noise)

    def _sampled_stacks(self) -> Iterator[Stack]:
        step = math.ceil(len(self._inputs) / MOST_SAMPLED)
        for source in self._inputs[::step]:
            with suppress(Exception):  # it fails again when its turn comes, and is named then
                for stack in source.open():
                    layout = stack.layout(self.settings.axes)
                    yield characterise(stack, layout, self.settings).corrected(stack, layout)

    @property
    def _choices(self) -> Record:
        """All that the user chose and that bears on a result."""
        choices = chosen(self.settings) | {"dtype": self._batch.dtype}
        return choices | self._batch.selection.record()

    def denoising(self, source: Input) -> Task[list[Outcome]]:
        """Denoise each series of an input. Whatever goes wrong, the rest must still be done."""
        yield Progress("", 0, 1)
        try:
            all_series = yield from self._open(source)
        except Exception as error:
            return [failure(str(source.path), source.path, error)]
        with closing_files([series.stack for series in all_series]):
            return (yield from self._each(source, all_series))

    def _each(self, source: Input, all_series: list[Series]) -> Task[list[Outcome]]:
        outcomes = []
        for number, series in enumerate(all_series):
            try:
                outcome = yield from as_part(self._one(series), number, len(all_series))
            except Exception as error:
                outcome = failure(_name(series), source.path, error)
            outcomes.append(outcome)
        if all(outcome.status != "failed" for outcome in outcomes):
            with suppress(InputError, OSError):  # it only tidies up
                self._finish(all_series)
        return outcomes

    def _finish(self, all_series: list[Series]) -> None:
        """Called when every series of an input has its result."""

    def _open(self, source: Input) -> Task[list[Series]]:
        opening = InputWatch(source.sources)
        stacks = source.open()
        sources = {path for stack in stacks for path in stack.sources}
        watch = InputWatch(lambda: [*sources, *source.sources()])
        opening.check()

        files = files_of(sources)
        files_stamp = stamp(files, _blank_ends(stacks))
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
            shifts = self._shifts_path(target, number, len(stacks))
            overwrite = self._batch.overwrite
            series = Series(source, stack, provenance, watch, target, report, shifts, overwrite)
            all_series.append(series)
        return all_series

    def _report_path(self, target: Path, number: int, count: int) -> Path | None:
        if isinstance(self._batch.report, Path):
            return of_series(self._batch.report, number, count)
        return target.with_name(f"{formats.stem(target)}.html") if self._batch.report else None

    def _shifts_path(self, target: Path, number: int, count: int) -> Path | None:
        shifts = self._batch.shifts
        if shifts is None:
            return None
        if shifts.suffix.lower() == ".csv":
            return of_series(shifts, number, count)
        return shifts / f"{formats.stem(target)}_shifts.csv"

    def _one(self, series: Series) -> Task[Outcome]:
        record = self._finished_record(series)
        if record is None:
            return (yield from self._denoise(series))
        yield from self._add_what_is_missing(series)
        known = record["batch"]
        note = known.get("note", "made by an earlier release (--overwrite makes it anew)")
        axes = record["settings"]["axes"]
        return Outcome(_name(series), "skipped", series.target, axes, tuple(known["gains"]), note)

    def _add_what_is_missing(self, series: Series) -> Task[None]:
        """A finished result may still lack the report or shifts that are asked for now."""
        missing = [path for path in (series.report, series.shifts) if path and not path.exists()]
        if not missing:
            return
        for path in missing:
            self._check_destination(path, series)
        denoiser = Denoiser.from_settings(series.stack, self.settings)
        if series.shifts in missing:
            yield from self._save_shifts(denoiser, series)
        if series.report in missing:
            yield from self._save_report(_new_report(denoiser), series)

    def _finished_record(self, series: Series) -> Record | None:
        """The record of a result that can stay. One that is out of date is refused."""
        if self._folder is None or series.overwrite:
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

    def _check_destination(self, path: Path, series: Series) -> None:
        inputs = [*series.stack.sources, series.source.path, *self._protected]
        resolved = path.resolve()
        holders = self._input_paths.intersection((resolved, *resolved.parents))
        check_destination(path, overwrite=True, inputs=holders)
        check_writable(path, overwrite=series.overwrite, inputs=inputs)

    def _denoise(self, series: Series) -> Task[Outcome]:
        for path in filter(None, (series.target, series.report, series.shifts)):
            self._check_destination(path, series)
        selection = self._batch.selection
        if selection != EVERYTHING:  # one that does not fit is refused before any work
            selection.indices(series.stack.layout(self.settings.axes))
        denoiser = Denoiser.from_settings(series.stack, self.settings)
        gains = self._own_gains(denoiser)
        corrections = denoiser.detector.corrections()
        note = as_note(
            [*series.stack.notes, denoiser.layout.guess, denoiser.mismatch, *corrections]
        )

        result = selected_result(denoiser, selection)
        known = asdict(series.provenance) | {"gains": gains, "note": note}
        known["beginning"] = growing.beginning(series.stack)
        known["pixels"] = growing.written_pixels(series.stack)
        result = replace(result, record=result.record | {"batch": known})
        report = _new_report(denoiser) if series.report else None
        if report and selection == EVERYTHING:
            result = report.watching(result)
        clipped = yield from series.watch.guarding(self._write(denoiser, result, series))
        if series.shifts:
            yield from self._save_shifts(denoiser, series)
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
        if self.settings.noise is not None and len(self._inputs) > 1:
            noise = calibrate_channels(denoiser.corrected, denoiser.layout)
        return tuple(channel.gain for channel in noise)

    def _write(self, denoiser: Denoiser, result: Stack, series: Series) -> Task[int]:
        batch = self._batch
        if batch.scheduler is None:
            task = writing(
                series.target,
                result,
                axes=result.axes,
                dtype=batch.dtype,
                overwrite=series.overwrite,
            )
            return (yield from task)
        # dask is slow to import, and distributed is an extra.
        from photoncraft.batch.cluster import denoising_on_cluster
        from photoncraft.inference.chunked import Job

        target = series.target.absolute()
        with opened_output(target, result, result.axes, batch.dtype, series.overwrite) as output:
            task = denoising_on_cluster(
                batch.scheduler, Job.of(denoiser), series.source, series.provenance.series, output
            )
            return (yield from task)

    def _save_shifts(self, denoiser: Denoiser, series: Series) -> Task[None]:
        assert series.shifts is not None
        batch = self._batch
        task = saving_shifts(denoiser, series.shifts, batch.selection, overwrite=series.overwrite)
        yield from as_part(task, 1, 1)

    def _save_report(self, report: Report, series: Series) -> Task[None]:
        assert series.report is not None
        task = report.writing(series.report, overwrite=series.overwrite)
        yield from as_part(series.watch.guarding(task), 1, 1)


def _blank_ends(stacks: list[Stack]) -> list[int]:
    """A preallocated file can fill up through a memory map, with no change of its size or time."""
    try:
        return [blank for stack in stacks if (blank := growing.blank_steps(stack))]
    except InputError:  # a damaged series fails in its turn
        return []


def _new_report(denoiser: Denoiser) -> Report:
    from photoncraft.checks.report import Report  # matplotlib is slow to import

    return Report(denoiser)


def _name(series: Series) -> str:
    """The input's path, with the name of the series if it has several."""
    return str(series.source.path) + series.stack.name.removeprefix(series.source.name)
