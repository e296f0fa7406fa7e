"""The state of a run, saved so that it can be resumed."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from photoncraft.errors import InputError
from photoncraft.files import staged


def write_checkpoint(path: Path, state: dict[str, Tensor], settings: Mapping[str, object]) -> None:
    """Replace the checkpoint whole, or not at all."""
    with staged(path, overwrite=True) as draft:
        save_file(state, draft, {"settings": json.dumps(settings)})


def read_checkpoint(path: Path, settings: Mapping[str, object]) -> dict[str, Tensor]:
    """The state that a run with these very settings left."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Copies, because a view would keep the file mapped, and Windows could not replace it.
            state = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except SafetensorError as error:
        raise InputError(f"The checkpoint {path} is damaged: delete it to start anew.") from error
    if metadata.get("settings") != json.dumps(settings):
        raise InputError(
            f"{path} is from a run with other settings: repeat them, or delete it to start anew."
        )
    return state
