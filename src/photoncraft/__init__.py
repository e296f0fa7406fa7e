"""Clean, still measurable pictures from photon-starved microscopy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that listing napari's plugins loads neither torch nor numba.
_HOMES = {
    "Denoiser": "denoising.denoiser",
    "Model": "models.model",
    "NoiseModel": "noise.model",
    "Pairs": "patchcraft.pairs",
    "Stack": "stack",
    "calibrate": "noise.calibration",
    "craft_pairs": "patchcraft.pairs",
    "denoise": "denoising.denoiser",
    "load_model": "models.catalogue",
    "read": "io.reading",
    "read_all": "io.reading",
    "retrain": "patchcraft.retraining",
    "write": "io.writing",
}
__all__ = [
    "Denoiser",
    "Model",
    "NoiseModel",
    "Pairs",
    "Stack",
    "calibrate",
    "craft_pairs",
    "denoise",
    "load_model",
    "read",
    "read_all",
    "retrain",
    "write",
]

if TYPE_CHECKING:
    from photoncraft.denoising.denoiser import Denoiser, denoise
    from photoncraft.io.reading import read, read_all
    from photoncraft.io.writing import write
    from photoncraft.models.catalogue import load_model
    from photoncraft.models.model import Model
    from photoncraft.noise.calibration import calibrate
    from photoncraft.noise.model import NoiseModel
    from photoncraft.patchcraft.pairs import Pairs, craft_pairs
    from photoncraft.patchcraft.retraining import retrain
    from photoncraft.stack import Stack


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'photoncraft' has no attribute {name!r}")
    return getattr(import_module(f"photoncraft.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
