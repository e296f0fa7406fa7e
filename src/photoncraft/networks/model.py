"""A model is a network with its card, and is stored as one safetensors file."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from photoncraft.errors import InputError
from photoncraft.files import PathLike, staged
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.registry import NETWORKS

FORMAT_VERSION = 2


@dataclass(eq=False)
class Model:
    """A denoiser's weights, and a `card` that says how they came about (see docs/models.md)."""

    estimator: Estimator = field(repr=False)
    name: str
    card: dict[str, Any] = field(default_factory=dict, repr=False)
    path: Path | None = None  # where it was last saved or loaded

    @property
    def channels(self) -> int:
        """The colour planes that it takes together."""
        return self.estimator.channels

    @property
    def pools_time(self) -> bool:
        """Whether it uses neighbouring frames."""
        return self.estimator.pools_time

    @property
    def is_blind(self) -> bool:
        """Whether it judges the noise level by itself, so that strength has no hold on it."""
        return self.estimator.network.is_blind

    @property
    def verdict(self) -> str:
        """What retraining achieved, in one sentence. Empty for a model that was not retrained."""
        return self.card.get("retraining", {}).get("verdict", "")

    @property
    def weights_hash(self) -> str:
        """SHA-256 over the name and little-endian float32 values of each array, in order of name."""
        digest = hashlib.sha256()
        for name, values in sorted(self.estimator.weights().items()):
            digest.update(name.encode() + values.numpy(force=True).astype("<f4").tobytes())
        return digest.hexdigest()

    def to_bytes(self) -> bytes:
        network = self.estimator.network
        config = network.config() | {"pooling": self.pools_time}
        header = {"format": FORMAT_VERSION, "architecture": network.architecture, "config": config}
        arrays = {
            name: values.cpu().contiguous() for name, values in self.estimator.weights().items()
        }
        return save(arrays, {"photoncraft": json.dumps(header | {"card": self.card})})

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        with staged(Path(path), overwrite=overwrite) as draft:
            draft.write_bytes(self.to_bytes())
        self.path = Path(path)


def read_model(path: Path) -> Model:
    try:
        with safe_open(path, "pt") as file:
            text, arrays = (
                (file.metadata() or {}).get("photoncraft"),
                {k: file.get_tensor(k) for k in file.keys()},
            )  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is cut short, or is not a model file ({error}). Copy it again."
        ) from error
    if text is None:
        raise InputError(f"{path} holds another program's weights, not a Photoncraft model.")
    try:
        header = json.loads(text)
        if header["format"] > FORMAT_VERSION or header["architecture"] not in NETWORKS:
            raise InputError(f"{path} was saved by a newer Photoncraft. Upgrade to open it.")
        config = {name: value for name, value in header["config"].items() if name != "pooling"}
        estimator = Estimator.from_weights(NETWORKS[header["architecture"]], config, arrays)
        card = {**header["card"]}
    except (KeyError, TypeError, json.JSONDecodeError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged: its weights and its description do not agree."
        ) from error
    if not all(values.isfinite().all() for values in arrays.values()):
        raise InputError(f"{path} is damaged: some of its weights are not numbers.")
    return Model(estimator.eval(), path.stem, card, path)
