"""`photoncraft.denoise`."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np

from photoncraft.data.stack import Stack
from photoncraft.inference.denoiser import Denoiser
from photoncraft.progress import finish
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings, Noise, Pool

if TYPE_CHECKING:
    import dask.array as da
    from numpy.typing import ArrayLike

    from photoncraft.files import PathLike
    from photoncraft.networks.model import Model


def denoise(
    array: ArrayLike,
    *,
    axes: str | None = None,
    model: PathLike | Model = DEFAULT_MODEL,
    noise: Noise = None,
    strength: float = 1.0,
    pool: Pool = "both",
    align: bool = True,
    stabilise: bool = False,
    device: str = "auto",
    dark: ArrayLike | None = None,
) -> np.ndarray | da.Array | Stack:
    """Denoise an image or a stack.

    Parameters
    ----------
    array : numpy.ndarray, dask.array.Array or Stack
        The raw data, in the detector's own units.
    axes : str, optional
        A letter for each axis, such as "TCYX". By default from the metadata, else guessed from
        the shape, with a `GuessedAxesWarning`.
    model : str, path or Model
        A shipped model's name, a model file or a `Model`.
    noise : NoiseModel or list of NoiseModel, optional
        One for all channels, or one for each. By default measured from the data.
    strength : float
        Multiplies the assumed noise variance.
    pool : {"both", "past", "none"}
        The neighbouring frames that are used.
    align : bool
        Pool along the sample's motion. The result stays in the raw data's coordinates.
    stabilise : bool
        Also take the whole-frame motion out of the result, so that it lies as the first frame.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    dark : array or Stack, optional
        Frames taken without light, whose fixed pattern is taken off first.

    Returns
    -------
    numpy.ndarray, dask.array.Array or Stack
        float32, in the input's shape and units. A dask array or a `Stack` gives a lazy one.

    Raises
    ------
    InputError
        If the data or an option cannot be used.

    References
    ----------
    .. [1] W. Feng and Y. Chen, "Fast and Accurate Poisson Denoising with Optimized Nonlinear
           Diffusion", 2015.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> noisy = np.random.default_rng(0).poisson(4, (10, 64, 64))
    >>> clean = pc.denoise(noisy, axes="TYX")
    >>> bool(clean.std() < noisy.std() / 10)
    True
    """
    settings = DenoiseSettings(
        axes=axes,
        model=model,
        noise=noise,
        strength=strength,
        pool=pool,
        align=align,
        stabilise=stabilise,
        device=device,
        dark=dark,
    )
    denoiser = Denoiser.from_settings(array, settings)
    for warning in denoiser.cautions():
        warnings.warn(warning, stacklevel=2)
    if isinstance(array, Stack):
        return denoiser.result()
    if hasattr(array, "__dask_graph__") and hasattr(array, "rechunk"):
        from photoncraft.inference.chunked import denoise_chunks  # dask.array is slow to import

        return denoise_chunks(denoiser)
    return finish(denoiser.run())
