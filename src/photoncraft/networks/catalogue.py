"""The shipped models. Importing this loads no torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from photoncraft.errors import InputError
from photoncraft.files import PathLike
from photoncraft.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from photoncraft.networks.model import Model

WEIGHTS = Path(__file__).with_name("weights")
EVERYDAY = {
    DEFAULT_MODEL: "TRDPD: fast, pools over time",
    "unet": "U-Net: one frame at a time",
    "dncnn": "DnCNN: one frame at a time, slow",
    "unet-rgb": "U-Net for colour images",
    "dncnn-rgb": "DnCNN for colour images, slow",
}
PAPER = {
    f"trdpd-{size}x{size}-peak{peak}": (size, peak)
    for size in (5, 7)
    for peak in (1, 2, 4, 8, 20, 40)
}
SHIPPED = (*EVERYDAY, *PAPER)


def load_model(source: "PathLike | Model") -> "Model":
    """A shipped model by its name, or a saved one by its path."""
    from photoncraft.networks.model import Model, read_model

    if isinstance(source, Model):
        return source
    if source in SHIPPED:
        return read_model(WEIGHTS / f"{source}.safetensors")
    if not Path(source).is_file():
        names = f"{', '.join(EVERYDAY)}, trdpd-5x5-peak4 and the like"
        raise InputError(
            f"There is no model file {source}, and no shipped model of that name ({names})."
        )
    return read_model(Path(source))
