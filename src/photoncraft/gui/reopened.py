"""Finding the raw image and the denoiser behind a result that was saved. Needs no Qt."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.files import PathLike
from photoncraft.gui import preferences
from photoncraft.gui.snapshot import Snapshot
from photoncraft.inference.selection import Selection, selected_result
from photoncraft.networks.catalogue import SHIPPED, load_model
from photoncraft.noise.model import NoiseModel
from photoncraft.progress import Progress, Task
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.networks.model import Model

# A saved frame's distance from a fresh one, over the raw frame's. Another scene lies far above 1,
# another model near 0.3, and rounding to whole counts adds less than this:
SAME_DATA = 0.7
SAME_DENOISER = 0.02
ROUNDING = 0.5  # counts


@dataclass(frozen=True)
class Match:
    """The raw image that a saved result was made from."""

    index: int  # among the candidates
    denoiser: Denoiser
    selection: Selection
    result: Stack
    is_reproduced: bool  # whether the denoiser gives just what was saved


def matching(
    saved: Snapshot, candidates: Sequence[Snapshot], models: Sequence[Model]
) -> Task[Match | None]:
    """Denoise a frame of each candidate as the record says, until one gives what was saved.

    Names are not relied on: files get renamed, and many folders have a cells.tif.
    """
    yield Progress("Looking for the raw data", 0, 0)
    from photoncraft.inference.denoiser import Denoiser

    result = saved.stack()
    selection = Selection.parse(**result.record.get("selection", {}))
    settings = _settings(result.record, models)
    for index, candidate in enumerate(candidates):
        yield Progress("Looking for the raw data", index, len(candidates))
        try:
            stack, layout = replace(candidate, axes=settings.axes).resolved()
            if tuple(map(len, selection.indices(layout))) != result.shape:
                continue
            denoiser = Denoiser.from_settings(stack, settings)
        except InputError:  # it has other axes or channels
            continue
        distance, noise = _distances(result, denoiser, selection)
        if distance <= SAME_DATA * noise:
            return Match(index, denoiser, selection, result, distance <= SAME_DENOISER * noise)
    return None


def _settings(record: dict[str, Any], models: Sequence[Model]) -> DenoiseSettings:
    known = {field.name for field in fields(DenoiseSettings)}
    options = {name: value for name, value in record["settings"].items() if name in known}
    noise = [NoiseModel(**values) for values in record["noise"]]
    return DenoiseSettings(model=_model(record["model"], models), noise=noise, **options)


def _model(card: dict[str, str], retrained: Sequence[Model]) -> Model | str:
    """The model with these weights if it is at hand, else the nearest that is shipped."""
    shipped = card["name"] if card["name"] in SHIPPED else DEFAULT_MODEL
    sources: list[PathLike | Model] = [shipped, *retrained, *preferences.recent_models()]
    for source in sources:
        with suppress(InputError):
            model = load_model(source)
            if model.weights_hash == card["sha256"]:
                return model
    return shipped


def _distances(result: Stack, denoiser: Denoiser, selection: Selection) -> tuple[float, float]:
    """How far the saved and the raw middle frame lie from a fresh one, as root mean squares."""
    indices = selection.indices(denoiser.layout)
    middle = [
        slice(None) if axis in denoiser.frame_axes else len(taken) // 2
        for axis, taken in enumerate(indices)
    ]
    fresh = selected_result(denoiser, selection)[tuple(middle)]
    in_raw = [taken[at] for taken, at in zip(indices, middle, strict=True)]
    raw = denoiser.stack[tuple(slice(None) if isinstance(at, Sequence) else at for at in in_raw)]
    raw = raw[np.ix_(*(at for at in in_raw if isinstance(at, Sequence)))]
    difference = np.abs(result[tuple(middle)] - fresh)
    if result.dtype.kind != "f":
        difference = (difference - ROUNDING).clip(0)
    return _rms(difference), _rms(raw - fresh)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.nan_to_num(values, posinf=0, neginf=0) ** 2)))
