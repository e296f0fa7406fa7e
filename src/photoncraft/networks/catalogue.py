"""The shipped models. Importing this loads no torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from photoncraft.errors import InputError
from photoncraft.files import PathLike
from photoncraft.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from photoncraft.networks.model import Model

WEIGHTS = Path(__file__).with_name("weights")
# The models that the docks list first, with a few words on each.
EVERYDAY = {
    DEFAULT_MODEL: "TRDPD: fast, pools over time",
    "unet": "U-Net: one frame at a time",
    "dncnn": "DnCNN: one frame at a time, slow",
    "unet-rgb": "U-Net for colour images",
    "dncnn-rgb": "DnCNN for colour images, slow",
}
# The TRDPD paper's models, with each one's filter size and its photons at the brightest pixel.
PAPER = {
    f"trdpd-{size}x{size}-peak{peak}": (size, peak)
    for size in (5, 7)
    for peak in (1, 2, 4, 8, 20, 40)
}
SHIPPED = (*EVERYDAY, *PAPER)


def load_model(source: "PathLike | Model") -> "Model":
    """Open a shipped model by its name, or a saved one by its path.

    Parameters
    ----------
    source : str, path or Model
        A shipped model's name ("trdpd", "unet", "dncnn", "unet-rgb", "dncnn-rgb", or one of the
        paper's such as "trdpd-5x5-peak4"), or a file that `Model.save` wrote in this or any
        earlier release. A `Model` is returned as it is.

    Returns
    -------
    Model
        To pass as `model` to `denoise` or `retrain`. It is named after its file.

    Raises
    ------
    InputError
        If there is no such model, or its file is damaged, too large or from a newer release.

    Examples
    --------
    >>> import photoncraft as pc
    >>> model = pc.load_model("unet-rgb")
    >>> model.name, model.channels
    ('unet-rgb', 3)
    """
    from photoncraft.networks.model import Model
    from photoncraft.networks.model_file import read_model_file

    if isinstance(source, Model):
        return source
    path = _path_of(source)
    estimator, card = read_model_file(path)
    return Model(estimator, path.stem, card, path)


def _path_of(source: PathLike) -> Path:
    if source in SHIPPED:
        return WEIGHTS / f"{source}.safetensors"
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A model is a name, a path or a Model, not {type(source).__name__}.")
    if not Path(source).is_file():
        names = f"{', '.join(EVERYDAY)}, trdpd-5x5-peak4 and the like"
        raise InputError(
            f"There is no model file {source}, and no shipped model of that name ({names})."
        )
    return Path(source)
