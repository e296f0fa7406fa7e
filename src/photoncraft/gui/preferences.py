"""What the docks remember between starts, in a file beside napari's own settings."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from napari.settings import get_settings

from photoncraft.errors import InputError
from photoncraft.files import staged

Value: TypeAlias = str | float | bool | list[str]
MOST_RECENT_MODELS = 6


def location() -> Path | None:
    """The file, or None where napari keeps no settings either."""
    settings_file = get_settings().config_path
    if not isinstance(settings_file, Path):
        return None
    return settings_file.with_name("photoncraft.json")


def load() -> dict[str, Value]:
    """All that is remembered. A file that cannot be read remembers nothing."""
    path = location()
    if path is None:
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def remember(values: Mapping[str, Value]) -> None:
    """Add to what is remembered. A profile that cannot be written to must not stop the work."""
    path = location()
    if path is not None:
        with suppress(OSError, InputError), staged(path, overwrite=True) as draft:
            draft.write_text(json.dumps(load() | dict(values), indent=1), "utf-8")


def recent_models() -> list[Path]:
    """The model files that were last opened or saved and still exist, newest first."""
    names = load().get("recent_models")
    if not isinstance(names, list):
        return []
    paths = [Path(str(name)) for name in names]
    return [path for path in paths if path.is_file()]


def remember_model(path: Path) -> None:
    """Put a model file first among the recent ones."""
    paths = list(dict.fromkeys([path.absolute(), *recent_models()]))
    remember({"recent_models": [str(recent) for recent in paths[:MOST_RECENT_MODELS]]})
