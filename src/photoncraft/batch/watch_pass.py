"""A batch's pass over inputs that may have grown, or joined others, since they were denoised."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from photoncraft.batch.batch_pass import BatchPass, Series
from photoncraft.batch.inputs import RESULT_MARK, Input, is_result
from photoncraft.batch.live import live_folders
from photoncraft.batch.numbered import pattern_of
from photoncraft.batch.provenance import Provenance, Record, digest, locations, stamp
from photoncraft.batch.results import base_name
from photoncraft.batch.summary import Outcome, as_note
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.files import remove, set_aside
from photoncraft.io import formats, growing
from photoncraft.io.reading import read, read_alone
from photoncraft.progress import Task

if TYPE_CHECKING:
    from photoncraft.batch.run import FileBatch


class _Made(NamedTuple):
    """What a result in the folder was made from."""

    provenance: Provenance
    beginning: str
    pixels: int

    @classmethod
    def of(cls, record: Record) -> _Made | None:
        provenance = Provenance.from_record(record)
        if provenance is None:
            return None
        known = record["batch"]
        return cls(provenance, known.get("beginning", ""), known.get("pixels", 0))


class WatchPass(BatchPass):
    """Results give way to those that hold more of the same acquisition. No other is lost."""

    def __init__(self, batch: FileBatch, former_names: Callable[[Path], list[Path]]) -> None:
        self._former_names = former_names
        self._made: dict[Path, tuple[str, _Made | None]] = {}  # with the result's own stamp
        self._at_place: dict[str, list[Path]] = {}  # the results of each location
        super().__init__(batch, [])

    def take(self, inputs: list[Input]) -> None:
        """Start again with the inputs and the results that there are now."""
        super().take(inputs)
        self._at_place = {}
        for path in self._batch.output.glob(f"*{RESULT_MARK}.*"):
            is_image = path.suffix.lower() in formats.WRITTEN_SUFFIXES
            made = self._made_from(path) if is_image and is_result(path) else None
            for place in made.provenance.locations if made else ():
                self._at_place.setdefault(place, []).append(path)

    def has_seen(self, source: Input, stacks: list[Stack]) -> bool:
        """Whether each series has a result that starts as it does and is as long."""
        made = filter(None, map(self._made_from, self._results_at(source.path)))
        held = {(each.beginning, each.pixels) for each in made}
        wanted = ((growing.beginning(stack), growing.written_pixels(stack)) for stack in stacks)
        return bool(stacks) and held.issuperset(wanted)

    def _results_at(self, path: Path) -> set[Path]:
        """Those of whatever input lay at a path."""
        places = locations(path, self._batch.output)
        return {result for place in places for result in self._at_place.get(place, ())}

    def _made_from(self, result: Path) -> _Made | None:
        with suppress(InputError, OSError):
            own_stamp = stamp([result])
            if result not in self._made or self._made[result][0] != own_stamp:
                self._made[result] = (own_stamp, _Made.of(read(result).record))
            return self._made[result][1]
        return None

    def _one(self, series: Series) -> Task[Outcome]:
        earlier = self._made_from(series.target)
        remark = ""
        if earlier and earlier.provenance.choices == series.provenance.choices:
            has_changed = not earlier.provenance.is_same_data(series.provenance)
            if has_changed:
                remark = self._make_way(series, earlier)
            series = replace(series, overwrite=has_changed)
        outcome = yield from super()._one(series)
        return replace(outcome, note=as_note([outcome.note, remark]))

    def _make_way(self, series: Series, earlier: _Made) -> str:
        """The result of a shorter state stays until it is replaced. That of other data is kept."""
        is_same_start = "" != earlier.beginning == growing.beginning(series.stack)
        has_gone_on = is_same_start and earlier.pixels <= growing.written_pixels(series.stack)
        if has_gone_on or series.overwrite:
            for path in self._side_files(series.target):
                remove(path)
            return ""
        for path in filter(Path.exists, self._side_files(series.target)):
            set_aside(path)
        kept = set_aside(series.target)
        return f"the input was replaced, and its earlier result is now {kept.name}"

    def _side_files(self, result: Path) -> list[Path]:
        return list(
            filter(None, (self._report_path(result, 0, 1), self._shifts_path(result, 0, 1)))
        )

    def _finish(self, all_series: list[Series]) -> None:
        """Remove the live frames, and the results of parts that were taken for whole inputs."""
        source = all_series[0].source
        targets = {series.target for series in all_series}
        own_beginnings = {growing.beginning(series.stack) for series in all_series}
        pixels = sum(growing.written_pixels(series.stack) for series in all_series)
        for place, file in self._earlier_places(source).items():
            for result in self._results_at(place) - targets:
                made = self._made_from(result)
                if made is None or made.provenance.choices != digest(self._choices):
                    continue
                is_part = made.beginning in own_beginnings or made.beginning == _beginning_of(file)
                if is_part and made.beginning and made.pixels <= pixels:
                    for path in (*self._side_files(result), result):
                        remove(path)
        # A writer that began again under the same name has left live frames that begin otherwise.
        has_namesake = sum(other.name == source.name for other in self._inputs) > 1
        names = [] if has_namesake else [base_name(source, series.stack) for series in all_series]
        for folder in live_folders(self._batch.output, own_beginnings, names):
            remove(folder)

    def _earlier_places(self, source: Input) -> dict[Path, Path]:
        """The paths that the input, or a file of it, may have gone by, each with that file."""
        places: dict[Path, Path] = {}
        for file in source.files:
            places |= dict.fromkeys((file, *self._former_names(file)), file)
            if source.members:
                places |= dict.fromkeys((file.parent, file.parent / pattern_of(file)), file)
        others = self._input_paths - {source.path.resolve()}
        return {place: file for place, file in places.items() if place not in others}


def _beginning_of(file: Path) -> str | None:
    try:
        return growing.beginning(read_alone(file)[0])
    except InputError:
        return None
