"""Results whose record knows its input only by a `fingerprint` of three planes.

The first release wrote these. They stay their input's results, so a rerun neither doubles nor
replaces them unasked.
"""

import hashlib
from pathlib import Path

from photoncraft.batch.provenance import DIGEST_DIGITS, Record, digest
from photoncraft.data.lazy import plane_keys
from photoncraft.data.stack import Stack
from photoncraft.files import files_of
from photoncraft.networks.catalogue import SHIPPED

# All that their digest of the settings covers, with the defaults of the time.
OPTIONS: Record = {
    "axes": None,
    "model": None,
    "noise": None,
    "strength": 1.0,
    "pool": "both",
    "device": None,
    "dark": None,
    "dtype": "float32",
}


def is_made_from(record: Record, stack: Stack) -> bool:
    """Whether the record has a fingerprint, and it is this stack's."""
    if "fingerprint" not in record.get("batch", {}):
        return False
    whole = getattr(stack.data, "whole", range(stack.ndim)[-2:])
    keys = list(plane_keys(stack.shape, whole))
    fingerprint = hashlib.sha256(f"{stack.name} {stack.shape}".encode(errors="replace"))
    for key in (keys[0], keys[len(keys) // 2], keys[-1]):
        fingerprint.update(stack[key].tobytes())
    return record["batch"]["fingerprint"] == fingerprint.hexdigest()[:DIGEST_DIGITS]


def may_have_changed(stack: Stack, result: Path) -> bool:
    """Whether the input was written after its result. Three planes do not tell."""
    newest = max(file.stat().st_mtime for file in files_of(stack.sources))
    return newest > result.stat().st_mtime


def is_made_with(record: Record, choices: Record) -> bool:
    """Whether the same was asked for. A shipped model goes by its name, as its weights improve."""
    asked = OPTIONS | choices
    name = asked["model"].name
    if name in SHIPPED and name == record["model"]["name"]:
        asked["model"] = record["model"]["sha256"]
    if asked["noise"] is not None:
        known = record["noise"][0]
        asked["noise"] = [{key: getattr(noise, key) for key in known} for noise in asked["noise"]]
    return digest(asked) == record["batch"]["settings"]
