"""Training pairs: a noisy crop, and a target stitched from matching patches of other frames."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypedDict

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from photoncraft.device_thread import on_device, stepped_on
from photoncraft.devices import choose_device, refusing_what_does_not_fit
from photoncraft.errors import GuessedAxesWarning, InputError
from photoncraft.files import PathLike
from photoncraft.networks.catalogue import load_model
from photoncraft.networks.model import Model
from photoncraft.noise.model import NoiseModel
from photoncraft.planes import local_mean
from photoncraft.progress import Progress, Task, finish
from photoncraft.settings import DEFAULT_MODEL, Noise
from photoncraft.training.patchcraft import search
from photoncraft.training.patchcraft.bursts import Burst, Source, draw_bursts
from photoncraft.training.patchcraft.crafter import Crafter, Crops, mean_variance
from photoncraft.training.patchcraft.holdout import ONE_IN, Holdout
from photoncraft.training.patchcraft.scores import automatic_cut, histogram_peak, plot_range
from photoncraft.training.patchcraft.settings import DEFAULT_COUNT, Axes, Recipe, RetrainSettings
from photoncraft.training.patchcraft.sources import as_stacks, sources_of

CROP_SIDES = {"photons": 64, "paper": 50}  # pixels, by recipe
CROPS_PER_PROGRESS = 256
LEVEL_WINDOW = 7  # pixels over which a pair's brightness, and so its noise, is averaged


class PairRecord(TypedDict):
    """The settings that pairs were made with, automatic ones resolved."""

    recipe: Recipe
    count: int
    patch: int
    box: int
    burst: int
    neighbours: int
    crop: int
    channels: int
    pools_time: bool
    seed: int


@dataclass(frozen=True, eq=False)
class Pairs:
    """All training pairs, before the cut at s_min. `craft_pairs` makes them.

    Attributes
    ----------
    inputs, targets : numpy.ndarray
        In photons, as (pair, Y, X), or (pair, 3, Y, X) for a colour model.
    scores : numpy.ndarray
        Each pair's s_{y,r}, in noise variances. A good pair scores about -1.
    peak : float
        The mode of the scores.
    s_min : float
        The automatic cut.
    held_out : numpy.ndarray
        True for the pairs that validate the training and take no part in it.
    settings : dict
        What they were made with, including the values that were chosen automatically.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> noisy = np.random.default_rng(0).poisson(4, (4, 64, 64))
    >>> pairs = pc.craft_pairs(noisy, axes="TYX", count=40)
    >>> round(pairs.peak)
    -1
    """

    crafters: list[Crafter] = field(repr=False)
    crops: list[Crops] = field(repr=False)  # of each crafter
    held_out: np.ndarray = field(repr=False)
    settings: PairRecord

    def __len__(self) -> int:
        return len(self.held_out)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each pair's s_{y,r}, in noise variances."""
        return np.concatenate([crops.scores for crops in self.crops])

    @cached_property
    def peak(self) -> float:
        """The mode of the scores."""
        return histogram_peak(self.scores)

    @cached_property
    def s_min(self) -> float:
        """The automatic cut. It stays outside the scatter of noise, which few pairs may hide."""
        scatter = 2 * abs(self.peak) / self.settings["crop"]
        cut = min(automatic_cut(self.scores, self.peak), self.peak - scatter)
        return float(np.float32(cut))

    @property
    def plot_range(self) -> tuple[float, float]:
        """The scores that a histogram should span."""
        return plot_range(self.scores, self.peak)

    @cached_property
    def members(self) -> np.ndarray:
        """For each pair, its burst and its number within that."""
        counts = [len(crops.scores) for crops in self.crops]
        bursts = np.repeat(np.arange(len(counts)), counts)
        numbers = np.concatenate([np.arange(count) for count in counts])
        return np.column_stack([bursts, numbers])

    @property
    def inputs(self) -> np.ndarray:
        """The noisy crops in photons: (pair, Y, X), or (pair, 3, Y, X) for a colour model."""
        bursts = zip(self.crafters, self.crops, strict=True)
        return on_device(
            self.device, _images, (crafter.inputs(crops.corners) for crafter, crops in bursts)
        )

    @property
    def targets(self) -> np.ndarray:
        """The stitched targets, in the units and shape of `inputs`."""
        return on_device(self.device, _images, (crops.targets for crops in self.crops))

    @property
    def noise(self) -> list[NoiseModel]:
        """The distinct noise models behind them."""
        return list(dict.fromkeys(crafter.burst.noise for crafter in self.crafters))

    @property
    def device(self) -> torch.device:
        """Where they lie."""
        return self.crops[0].targets.device

    def cautions(self) -> list[Warning]:
        """What the user should be told before training on them."""
        sources = (crafter.burst.source for crafter in self.crafters)
        movies = {source.number: source.movie for source in sources}
        guessed = dict.fromkeys(own.layout.caution for own in movies.values() if own.layout.guess)
        found: list[Warning] = [GuessedAxesWarning(caution) for caution in guessed]
        for stack in (movie.stack for movie in movies.values()):
            found += [UserWarning(f"{stack.name or 'The stack'} {note}.") for note in stack.notes]
        return found

    def pair(self, index: int) -> np.ndarray:
        """One pair's input and target, as (2, channels, Y, X)."""
        return on_device(self.device, self._pair, *self.members[index])

    def _pair(self, burst: int, number: int) -> np.ndarray:
        crops = self.crops[burst]
        noisy = self.crafters[burst].inputs(crops.corners[[number]])[0]
        return torch.stack([noisy, crops.targets[number]]).numpy(force=True)

    def difference(self, index: int) -> np.ndarray:
        """Target minus input (channels, Y, X), scaled so that noise alone gives grain of sd 1."""
        noisy, target = torch.from_numpy(self.pair(index))
        spread = self.crafters[self.members[index, 0]].burst.noise.spread
        one_photon = 1 / LEVEL_WINDOW**2
        variance = local_mean(noisy + target, LEVEL_WINDOW).clamp(min=one_photon) / spread
        return ((target - noisy) / variance.sqrt()).numpy()


def _images(batches: Iterable[Tensor]) -> np.ndarray:
    return torch.cat(list(batches)).squeeze(1).numpy(force=True)


def craft_pairs(
    array: ArrayLike | list[ArrayLike],
    *,
    axes: Axes = None,
    recipe: Recipe = "photons",
    model: PathLike | Model = DEFAULT_MODEL,
    noise: Noise = None,
    dark: ArrayLike | None = None,
    count: int = DEFAULT_COUNT,
    patch: int | None = None,
    box: int | None = None,
    burst: int | None = None,
    neighbours: int = 1,
    seed: int = 0,
    device: str = "auto",
) -> Pairs:
    """Make training pairs from noisy time-lapses, by patch-craft [1]_.

    Parameters
    ----------
    array : numpy.ndarray, dask.array.Array, Stack or list of them
        Raw data from one microscope, each with at least two frames.
    axes : str or list of str, optional
        A letter for each axis, for all stacks or for each. By default from the metadata, else
        guessed, with a `GuessedAxesWarning`.
    recipe : {"photons", "paper"}
        "paper" is the literal method, which suits only noise that does not depend on brightness.
    model : str, path or Model
        The model that will be retrained. One that pools time takes its targets from every
        other frame.
    noise : NoiseModel or list of NoiseModel, optional
        One for all channels, or one for each. By default measured from the data.
    dark : array or Stack, optional
        Frames taken without light, whose fixed pattern is taken off first.
    count : int
        The number of pairs, from 16 to 50,000.
    patch : int, optional
        n, the side of a patch in pixels. By default from the noise's correlation.
    box : int, optional
        B, the side of the square in which a patch is sought. By default from the motion.
    burst : int, optional
        The frames in a burst, the input included. By default 7, or fewer in a short stack.
    neighbours : int
        k: one of the k nearest patches is taken at random.
    seed : int
        Of the random crops and patch grids.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns
    -------
    Pairs
        All pairs with their scores, for `retrain`.

    References
    ----------
    .. [1] G. Vaksman and M. Elad, "Patch-Craft Self-Supervised Training for Correlated Image
       Denoising", CVPR 2023.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> noisy = np.random.default_rng(0).poisson(4, (4, 64, 64))
    >>> pc.craft_pairs(noisy, axes="TYX", count=40).targets.shape
    (40, 64, 64)
    """
    settings = RetrainSettings(
        axes=axes,
        recipe=recipe,
        model=model,
        noise=noise,
        dark=dark,
        count=count,
        patch=patch,
        box=box,
        burst=burst,
        neighbours=neighbours,
        seed=seed,
        device=device,
    )
    pairs = finish(crafting(array, settings))
    for warning in pairs.cautions():
        warnings.warn(warning, stacklevel=2)
    return pairs


def crafting(data: ArrayLike | list[ArrayLike], settings: RetrainSettings) -> Task[Pairs]:
    """`craft_pairs` as a task, which leaves telling the pairs' `cautions` to the caller.

    Its progress carries the scores so far, and the range to plot them over.
    """
    model = load_model(settings.model)
    random = np.random.default_rng(settings.seed)
    stacks = as_stacks(data)
    sources: list[Source] = []
    for number, denoising in enumerate(settings.for_stacks(len(stacks))):
        yield Progress("Measuring the noise", number, len(stacks))
        sources += sources_of(number, stacks[number], denoising, model)
    smallest_side = min(min(own.movie.frame_shape) // own.conversion.period for own in sources)
    crop = min(CROP_SIDES[settings.recipe], smallest_side)
    fewest_frames = min(len(source.movie) // source.lag for source in sources)
    length = settings.burst or search.burst_length(fewest_frames, model.pools_time)
    with refusing_what_does_not_fit("this many pairs"):
        bursts = yield from _reading(sources, settings, model, crop, length, random)
        device = bursts[0].frames[0].device
        crafters = on_device(device, _crafters, bursts, settings, crop, random)
        crops, held_out = yield from stepped_on(device, _matching(crafters, settings.count, random))
    record = PairRecord(
        recipe=settings.recipe,
        count=settings.count,
        patch=crafters[0].search.patch,
        box=crafters[0].search.box,
        burst=length,
        neighbours=settings.neighbours,
        crop=crop,
        channels=model.channels,
        pools_time=model.pools_time,
        seed=settings.seed,
    )
    return Pairs(crafters, crops, held_out, record)


def _reading(
    sources: list[Source],
    settings: RetrainSettings,
    model: Model,
    crop: int,
    length: int,
    random: Generator,
) -> Task[list[Burst]]:
    """Enough bursts for each of their pixels to lie in about two crops."""
    pixels = settings.count * crop**2 // 2
    device = choose_device(settings.device).torch
    drawn = draw_bursts(sources, pixels, length, model.pools_time, model.channels, random, device)
    bursts = []
    for burst in drawn:
        if burst is not None:
            bursts.append(burst)
        yield Progress("Reading frames", 0, 0)
    if len(bursts) < 2:
        raise InputError("Retraining needs two neighbouring frames that are not blank.")
    stride = math.ceil(len(bursts) / settings.count)  # each burst must get a crop
    return bursts[::stride]


def _crafters(
    bursts: list[Burst], settings: RetrainSettings, crop: int, random: Generator
) -> list[Crafter]:
    is_paper = settings.recipe == "paper"
    largest_patch = max(search.patch_size(burst.noise) for burst in bursts)
    patch = settings.patch or min(largest_patch, crop)
    searches = [
        search.search_for(burst, settings.recipe, patch, settings.neighbours) for burst in bursts
    ]
    if settings.box:
        box = search.odd(settings.box)
    elif is_paper:
        box = search.PAPER_BOX
    else:
        box = search.search_box(bursts, searches, random)
    uniform_variance = mean_variance(bursts) if is_paper else None
    return [
        Crafter(burst, own._replace(box=box), crop, uniform_variance, Holdout(burst, crop))
        for burst, own in zip(bursts, searches, strict=True)
    ]


def _matching(
    crafters: list[Crafter], count: int, random: Generator
) -> Task[tuple[list[Crops], np.ndarray]]:
    """Each burst's share of `count` pairs, and which of them all are held out."""
    running_totals = np.ceil(np.linspace(0, count, len(crafters) + 1)).astype(int)
    shares = np.diff(running_totals)
    held_shares = np.diff(np.ceil(running_totals / ONE_IN).astype(int))
    crafted: list[Crops] = []
    held_out = []
    for crafter, share, held_share in zip(crafters, shares, held_shares, strict=True):
        validation = crafter.holdout.validation_corners(held_share, random)
        training = crafter.holdout.training_corners(share - len(validation), random)
        corners = np.concatenate([validation, training])
        held_out.append(np.arange(share) < len(validation))
        parts = []
        for start in range(0, share, CROPS_PER_PROGRESS):
            parts.append(crafter.craft(corners[start : start + CROPS_PER_PROGRESS], random))
            scores = np.concatenate([crops.scores for crops in crafted + parts])
            span = plot_range(scores, float(np.median(scores)))
            yield Progress("Finding matches", len(scores), count, (scores, span))
        crafted.append(Crops.joined(parts))
    return crafted, np.concatenate(held_out)
