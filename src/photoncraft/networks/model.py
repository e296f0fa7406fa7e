"""A model: the weights that denoise, with a name and a card."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from photoncraft.files import PathLike, staged
from photoncraft.networks.card import ModelCard
from photoncraft.networks.estimator import Estimator
from photoncraft.networks.model_file import model_file_bytes


@dataclass(eq=False)
class Model:
    """A denoiser's weights, and a card that says how they came about.

    Get one from `load_model` or `retrain`, and pass it as `model` to `denoise`.

    Parameters
    ----------
    estimator : Estimator
        The network, and the pooling over time in front of it if there is any.
    name : str
        What records, reports and the docks call it.
    card : dict
        Plain JSON. "pretraining" has the recipe, data and settings. After retraining,
        "retraining" has the settings, noise models, verdict, starting model, histogram and curve.
    path : pathlib.Path or None
        Where it was last saved or loaded.

    Examples
    --------
    >>> import photoncraft as pc
    >>> model = pc.load_model("trdpd")
    >>> model.card["pretraining"]["data"][-2:]
    ['photos', 'stacks']
    """

    estimator: Estimator = field(repr=False)
    name: str
    card: ModelCard = field(default_factory=lambda: ModelCard(), repr=False)
    path: Path | None = None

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
        """What retraining achieved.

        Returns
        -------
        str
            One sentence, or nothing for a model that was not retrained.

        Examples
        --------
        >>> import photoncraft as pc
        >>> pc.load_model("trdpd").verdict
        ''
        """
        retraining = self.card.get("retraining")
        return retraining.get("verdict", "") if retraining else ""

    @property
    def weights_hash(self) -> str:
        """What identifies these weights, whatever the model's name and card.

        Returns
        -------
        str
            The hexadecimal SHA-256 of each array's name and little-endian float32 values, in
            order of name.

        Examples
        --------
        >>> import photoncraft as pc
        >>> pc.load_model("trdpd").weights_hash == pc.load_model("unet").weights_hash
        False
        """
        digest = hashlib.sha256()
        for name, values in sorted(self.estimator.weights().items()):
            digest.update(name.encode())
            digest.update(values.numpy(force=True).astype("<f4").tobytes())
        return digest.hexdigest()

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` writes.

        Returns
        -------
        bytes
            A safetensors file.

        Examples
        --------
        >>> import photoncraft as pc
        >>> import safetensors.numpy
        >>> safetensors.numpy.load(pc.load_model("trdpd").to_bytes())["diffusion.kernels"].shape
        (5, 3, 18, 5, 5)
        """
        return model_file_bytes(self.estimator, self.card)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the weights and the card as one file, which every later release opens.

        Parameters
        ----------
        path : str or path
            The file, by custom ending in ".safetensors". It appears only once it is whole.
        overwrite : bool
            Whether a file of that name may be replaced.

        Raises
        ------
        InputError
            If the file exists and `overwrite` is false.

        Examples
        --------
        >>> import tempfile
        >>> import photoncraft as pc
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     pc.load_model("trdpd").save(f"{folder}/scope.safetensors")
        ...     print(pc.load_model(f"{folder}/scope.safetensors").name)
        scope
        """
        with staged(Path(path), overwrite=overwrite) as draft:
            draft.write_bytes(self.to_bytes())
        self.path = Path(path)
