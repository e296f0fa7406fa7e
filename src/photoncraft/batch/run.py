"""Many files, unattended: a bad one is named and stops nothing, and a rerun skips what is finished."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from photoncraft.batch.inputs import SUFFIXES, expand, fingerprint, result_name
from photoncraft.batch.summary import Outcome
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError, describe_error
from photoncraft.files import check_destination, is_zarr
from photoncraft.inference.denoiser import Denoiser
from photoncraft.io import formats, writing
from photoncraft.io.reading import read, read_all
from photoncraft.networks.catalogue import load_model
from photoncraft.noise.calibration import calibrate_channels, calibrate_together
from photoncraft.noise.dark import fixed_pattern
from photoncraft.noise.model import NoiseModel
from photoncraft.progress import Progress, Task, as_part
from photoncraft.settings import DenoiseSettings

MOST_SAMPLED = 64  # files for a shared noise model, which are all open at once


@dataclass
class FileBatch:
    inputs: list[Path]
    output: Path  # a folder, or a file for a single input
    settings: DenoiseSettings = field(default_factory=DenoiseSettings)
    shared_noise: bool = False  # measure one noise model on all files together
    dtype: str = "float32"
    format: str = "auto"
    overwrite: bool = False
    report: bool | Path = False
    scheduler: str | None = None

    def run(self) -> Task[list[Outcome]]:
        yield Progress("Listing files", 0, 0)
        paths, outcomes = expand(self.inputs, self.output), []
        self._prepare(paths)
        if self.shared_noise and self.settings.noise is None:
            yield Progress("Measuring the noise", 0, 0)
            noise = calibrate_together(list(self._readable(paths)), self.settings.axes)
            self.settings = replace(self.settings, noise=noise)
        for number, path in enumerate(paths):
            label = f"{path.name} ({number + 1} of {len(paths)})"
            outcomes += yield from as_part(self._file(path), number, len(paths), label)
        return outcomes

    def _prepare(self, paths: list[Path]) -> None:
        """Refuse at once whatever would fail for every file."""
        if not paths:
            raise InputError(f"There are no images in {', '.join(map(str, self.inputs))}.")
        if self.format not in ("auto", *SUFFIXES):
            raise InputError(
                f"format must be auto or one of {', '.join(SUFFIXES)}, not {self.format!r}."
            )
        self.is_single = self.output.suffix.lower() in writing.SUFFIXES and (
            is_zarr(self.output) or not self.output.is_dir()
        )
        if not self.is_single and (
            self.output.is_file() or self.output.suffix.lower() in formats.SUFFIXES
        ):
            raise InputError(
                f"{self.output} must be a folder, or a name that ends in .tif, .ome.tif or .ome.zarr."
            )
        if len(paths) > 1 and (self.is_single or isinstance(self.report, Path)):
            raise InputError(
                f"There are {len(paths)} inputs, so name a folder for the output, not a file."
            )
        self.settings = replace(self.settings, model=load_model(self.settings.model))
        if self.settings.dark is not None:
            self.settings = replace(self.settings, dark=fixed_pattern(self.settings.dark))
        writing.output_dtype(Stack(np.zeros((1, 1)), "YX"), self.dtype)
        self.all_inputs = {path.resolve() for path in paths}
        self.stems = Counter(formats.stem(path).casefold() for path in paths)
        self.data_sets: dict[frozenset[Path], Path] = {}

    def _readable(self, paths: list[Path]) -> Iterator[Stack]:
        for path in paths[:: -(-len(paths) // MOST_SAMPLED)]:
            with suppress(ValueError):  # it is named when its turn comes
                yield from [
                    stack
                    for stack in read_all(path)
                    if stack.layout(self.settings.axes) and fingerprint(stack)
                ]

    def _file(self, path: Path) -> Task[list[Outcome]]:
        yield Progress("", 0, 1)
        try:
            stacks, outcomes = read_all(path), []
        except ValueError as error:
            return [Outcome(str(path), "failed", note=str(error))]
        files = frozenset(source for stack in stacks for source in stack.sources)
        if len(files) > 1 and (twin := self.data_sets.setdefault(files, path)) != path:
            return [Outcome(str(path), "skipped", note=f"part of the same data set as {twin.name}")]
        names = {result_name(path, stack, self.format).casefold() for stack in stacks}
        is_ambiguous = self.stems[formats.stem(path).casefold()] > 1 or len(names) < len(stacks)
        for number, stack in enumerate(stacks):
            name = str(path) + stack.name.removeprefix(formats.stem(path))
            try:
                outcome = yield from self._stack(path, stack, number, len(stacks), is_ambiguous)
            except Exception as error:  # whatever went wrong, the other files must still be done
                words = describe_error(error)
                outcome = Outcome(
                    name, "failed", note=words if path.name in words else f"{name}: {words}"
                )
            outcomes.append(replace(outcome, name=name))
        return outcomes

    def _stack(
        self, path: Path, stack: Stack, number: int, count: int, is_ambiguous: bool
    ) -> Task[Outcome]:
        identity = {"fingerprint": fingerprint(stack), "settings": self._settings()}
        target = self._target(path, stack, number, count, is_ambiguous, identity["fingerprint"])
        if target.resolve() in self.all_inputs:
            raise InputError(
                f"{target} is an input. Raw data is never overwritten: pick another output."
            )
        earlier = _record(target)
        if (
            not self.overwrite
            and not self.is_single
            and identity.items() <= earlier.get("batch", {}).items()
        ):
            if self.report and not self._report_path(target).exists():
                yield from self._report(
                    Denoiser.from_settings(stack, self.settings), target
                )
            return Outcome(
                "", "skipped", target, earlier["settings"]["axes"], tuple(earlier["batch"]["gains"])
            )
        for destination in (target, self._report_path(target)) if self.report else (target,):
            check_destination(destination, overwrite=self.overwrite, inputs=stack.sources)
        denoiser = Denoiser.from_settings(stack, self.settings)
        own = (
            calibrate_channels(denoiser.corrected, denoiser.layout)
            if self.settings.noise and len(self.all_inputs) > 1
            else denoiser.noise
        )
        gains, result = tuple(noise.gain for noise in own), denoiser.result()
        result = replace(result, record=result.record | {"batch": identity | {"gains": gains}})
        clipped = yield from as_part(
            self._writing(denoiser, result, target, (path, number)), number, count
        )
        if self.report:
            yield from self._report(denoiser, target)
        notes = [
            denoiser.layout.guess,
            denoiser.mismatch,
            denoiser.device.fallback,
            f"{clipped:,} pixels clipped" if clipped else "",
        ]
        return Outcome(
            "", "done", target, denoiser.layout.axes, gains, "; ".join(filter(None, notes))
        )

    def _writing(
        self, denoiser: Denoiser, result: Stack, target: Path, series: tuple[Path, int]
    ) -> Task[int]:
        options: dict[str, Any] = {"dtype": self.dtype, "overwrite": self.overwrite}
        if not self.scheduler:
            return writing.writing(target, result, axes=result.axes, **options)
        from photoncraft.batch.cluster import writing_on_cluster

        return writing_on_cluster(self.scheduler, denoiser, result, target, series, **options)

    def _target(
        self, path: Path, stack: Stack, number: int, count: int, is_ambiguous: bool, identity: str
    ) -> Path:
        if self.is_single:
            name = formats.stem(self.output)
            return (
                self.output.with_name(f"{name}_series{number}{self.output.name[len(name) :]}")
                if count > 1
                else self.output
            )
        format = "ome-zarr" if self.scheduler else self.format
        plain = self.output / result_name(path, stack, format)
        tagged = self.output / result_name(
            path, stack, format, tag=f"{path.resolve().parent.name}-{identity[:6]}"
        )
        owner = _record(plain).get("batch", {}).get("fingerprint")
        # Another input of the same name, in this batch or an earlier one, must not lose its result.
        return (
            plain
            if owner == identity or (owner is None and not is_ambiguous and not tagged.exists())
            else tagged
        )

    def _settings(self) -> str:
        """A digest of all that the user chose."""

        def described(value: Any) -> Any:
            if isinstance(value, NoiseModel):
                return asdict(value)
            return (
                hashlib.sha256(value.tobytes()).hexdigest()
                if isinstance(value, np.ndarray)
                else value.weights_hash
            )

        chosen = vars(self.settings)
        text = json.dumps(
            chosen | {"device": None, "dtype": self.dtype}, sort_keys=True, default=described
        )
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _report_path(self, target: Path) -> Path:
        return (
            self.report
            if isinstance(self.report, Path)
            else target.with_name(f"{formats.stem(target)}.html")
        )

    def _report(self, denoiser: Denoiser, target: Path) -> Task[None]:
        from photoncraft.checks.report import reporting  # matplotlib is slow to import

        yield from as_part(
            reporting(denoiser, self._report_path(target), overwrite=self.overwrite), 1, 1
        )


def _record(path: Path) -> dict[str, Any]:
    """Empty for anything but a whole file that Photoncraft wrote."""
    try:
        return read(path).record
    except ValueError:
        return {}
