"""Many files, unattended: a bad one is named and stops nothing, and a rerun skips what is done."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from photoncraft.batch.batch_pass import BatchPass
from photoncraft.batch.inputs import Input, find_inputs
from photoncraft.batch.results import format_of
from photoncraft.batch.summary import Outcome
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.files import is_zarr
from photoncraft.inference.selection import EVERYTHING, Selection
from photoncraft.io import formats
from photoncraft.io.writing import output_dtype
from photoncraft.progress import Progress, Task, as_part
from photoncraft.settings import DenoiseSettings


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
    shifts: Path | None = None  # a .csv for a single input, or a folder with one for each result
    scheduler: str | None = None
    selection: Selection = EVERYTHING
    protected: tuple[Path, ...] = ()  # further files that the settings came from

    def run(self) -> Task[list[Outcome]]:
        """Denoise them all. Only what would fail for every input is raised."""
        self.check()
        yield Progress("Listing files", 0, 0)
        inputs = find_inputs(self.inputs, self.output, self.settings.axes)
        self._check_count(inputs)
        batch_pass = BatchPass(self, inputs)
        if self.shared_noise:
            yield Progress("Measuring the noise", 0, 0)
            batch_pass.share_noise()
        outcomes = []
        for number, source in enumerate(inputs):
            label = f"{source.path.name} ({number + 1} of {len(inputs)})"
            outcomes += yield from as_part(batch_pass.denoising(source), number, len(inputs), label)
        return outcomes

    def check(self) -> None:
        """Refuse what is wrong whatever the inputs are."""
        self._check_output()
        self._check_options()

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
        if len(inputs) > 1 and self.shifts and self.shifts.suffix.lower() == ".csv":
            raise InputError(f"There are {len(inputs)} inputs, so name a folder for --shifts.")
