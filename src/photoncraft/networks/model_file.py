"""The model file: safetensors arrays, and JSON that describes them (see docs/models.md).

A file may come from anywhere, so nothing is built until its arrays bear out its description.
"""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from photoncraft.errors import InputError
from photoncraft.networks.base import Config, Network, Weights
from photoncraft.networks.card import ModelCard
from photoncraft.networks.estimator import OPTIONAL_STAGES, Estimator, stages_in
from photoncraft.networks.registry import NETWORKS

FORMAT_VERSION = 3
METADATA_KEY = "photoncraft"
MEGABYTE = 10**6
LARGEST_FILE = 32 * MEGABYTE  # twelve times the largest shipped model
LARGEST_HEADER = 4 * MEGABYTE  # parsed JSON can take 25 times the memory of its text
MOST_ARRAYS = 1000  # the shipped models have at most 30
LENGTH_BYTES = 8  # a safetensors file starts with the length of its header


class _Description(NamedTuple):
    kind: type[Network]
    config: Config
    stages: set[str]  # the optional ones that it has
    card: ModelCard


def model_file_bytes(estimator: Estimator, card: ModelCard) -> bytes:
    """The contents of a model file."""
    weights = estimator.weights()
    has_stage = {name: name in stages_in(weights) for name in OPTIONAL_STAGES}
    description = {
        "format": FORMAT_VERSION,
        "architecture": estimator.network.architecture,
        "config": estimator.network.config() | has_stage,
        "card": card,
    }
    arrays = {name: values.cpu().contiguous() for name, values in weights.items()}
    return save(arrays, {METADATA_KEY: json.dumps(description)})


def read_model_file(path: Path) -> tuple[Estimator, ModelCard]:
    """Open a model file of any format up to the present one."""
    _check_lengths(path)
    text, arrays = _read_safetensors(path)
    description = _parse(path, text)
    estimator = _build(path, description, arrays)
    if not all(values.isfinite().all() for values in estimator.weights().values()):
        raise InputError(f"{path} is damaged: some of its weights are not numbers.")
    return estimator.eval(), description.card


def _check_lengths(path: Path) -> None:
    length = path.stat().st_size
    if length > LARGEST_FILE:
        raise InputError(f"{path} is over the {LARGEST_FILE // MEGABYTE} MB that a model may be.")
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(LENGTH_BYTES), "little")
    # A header longer than its file means another kind of file, which safetensors says.
    if LARGEST_HEADER < header_length < length:
        limit = LARGEST_HEADER // MEGABYTE
        raise InputError(f"{path} has a header over the {limit} MB that a model's may be.")


def _read_safetensors(path: Path) -> tuple[str, Weights]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if METADATA_KEY not in metadata:
                raise InputError(
                    f"{path} holds another program's weights, not a Photoncraft model."
                )
            names = file.keys()
            if len(names) > MOST_ARRAYS:
                raise InputError(f"{path} has over the {MOST_ARRAYS} arrays that a model may have.")
            return metadata[METADATA_KEY], {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise InputError(f"{path} is cut short, or is not a model file ({error}).") from error


def _parse(path: Path, text: str) -> _Description:
    unreadable = InputError(f"{path} is damaged: its description cannot be read.")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise unreadable from error
    match fields:
        case {"format": int(version)} if version > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer Photoncraft: upgrade to open it.")
        case {"architecture": str(name)} if name not in NETWORKS:
            raise InputError(f"{path} holds a newer kind of network: upgrade to open it.")
        case {"format": int(), "architecture": str(name), "config": dict(config), "card": dict()}:
            card = fields["card"]
            if all(isinstance(card.get(part, {}), dict) for part in ModelCard.__annotations__):
                stages = {stage for stage in OPTIONAL_STAGES if config.pop(stage, False)}
                return _Description(NETWORKS[name], config, stages, card)
    raise unreadable


def _build(path: Path, description: _Description, arrays: Weights) -> Estimator:
    mismatch = InputError(f"{path} is damaged: its weights and its description do not agree.")
    if not _bear_out(arrays, description):
        raise mismatch
    try:
        return Estimator.from_weights(description.kind, description.config, arrays)
    except InputError as error:
        raise InputError(f"{path} holds a network that cannot be run: {error}") from error
    except (TypeError, RuntimeError) as error:  # an unknown argument, or an array of another shape
        raise mismatch from error


def _bear_out(arrays: Weights, description: _Description) -> bool:
    if any(values.dtype != torch.float32 for values in arrays.values()):
        return False
    try:
        sizes = description.kind.sizes_in(arrays)
    except (LookupError, ValueError):  # an array is missing, or has too few or too many axes
        return False
    has_sizes = all(description.config.get(name) == size for name, size in sizes.items())
    return has_sizes and description.stages == stages_in(arrays)
