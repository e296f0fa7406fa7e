"""Training pairs: a noisy crop, and a target stitched from matching patches of other frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.data.stack import as_stack, movies
from photoncraft.devices import choose_device
from photoncraft.errors import InputError
from photoncraft.files import PathLike
from photoncraft.inference.denoiser import colour_axis
from photoncraft.motion.matching import Search, craft, cut
from photoncraft.networks.catalogue import load_model
from photoncraft.networks.model import Model
from photoncraft.noise.calibration import noise_for
from photoncraft.noise.detector import Detector
from photoncraft.noise.model import NoiseModel
from photoncraft.progress import Progress, Task, finish
from photoncraft.settings import DEFAULT_MODEL, Noise
from photoncraft.training.patchcraft import settings
from photoncraft.training.patchcraft.bursts import Burst, Source, draw_bursts
from photoncraft.training.patchcraft.holdout import ONE_IN, Holdout
from photoncraft.training.patchcraft.scores import (
    automatic_cut,
    covariance,
    histogram_peak,
    plot_range,
)

Recipe = Literal["photons", "paper"]
CROPS = {"photons": 64, "paper": 50}
SMALLEST_FRAME, MOST_PAIRS, AT_ONCE = 16, 50_000, 256


class Crops(NamedTuple):
    """The pairs of one burst."""

    corners: np.ndarray
    targets: Tensor
    variances: Tensor  # of one pixel's noise, in photons
    scores: np.ndarray


@dataclass(frozen=True)
class Crafter:
    """Makes pairs from one burst, as often as asked."""

    burst: Burst
    search: Search
    crop: int
    one_variance: float | None  # the paper's recipe takes the noise to be the same everywhere
    holdout: Holdout

    def inputs(self, corners: np.ndarray) -> Tensor:
        return cut(self.burst.frames[0], corners, self.crop)

    def craft(self, corners: np.ndarray, random: Generator) -> Crops:
        inputs, targets = (
            self.inputs(corners),
            craft(torch.stack(self.burst.frames), corners, self.crop, self.search, random)[0],
        )
        variances = inputs.mean((1, 2, 3)).clamp(min=0.01) / self.burst.noise.spread
        if self.one_variance:
            variances.fill_(self.one_variance)
        return Crops(
            corners, targets, variances, (covariance(inputs, targets) / variances).numpy(force=True)
        )


@dataclass(frozen=True, eq=False)
class Pairs:
    """All pairs, before the cut. Images are in photons, and scores in units of the noise variance."""

    crafters: list[Crafter] = field(repr=False)
    crops: list[Crops] = field(repr=False)
    held_out: np.ndarray = field(repr=False)  # these judge the training and take no part in it
    settings: dict[str, Any]

    def __len__(self) -> int:
        return len(self.held_out)

    @cached_property
    def scores(self) -> np.ndarray:
        return np.concatenate([crops.scores for crops in self.crops])

    @cached_property
    def peak(self) -> float:
        return histogram_peak(self.scores)

    @cached_property
    def s_min(self) -> float:
        """The automatic cut. It stays outside the scatter that noise alone gives, which few pairs may not show."""
        scatter = 2 * abs(self.peak) / self.settings["crop"]
        return float(np.float32(min(automatic_cut(self.scores, self.peak), self.peak - scatter)))

    @property
    def plot_range(self) -> tuple[float, float]:
        return plot_range(self.scores, self.peak)

    @cached_property
    def members(self) -> np.ndarray:
        """For each pair, its burst and its number within that."""
        return np.array(
            [
                (burst, at)
                for burst, crops in enumerate(self.crops)
                for at in range(len(crops.scores))
            ]
        )

    @property
    def inputs(self) -> np.ndarray:
        """(pair, Y, X), or (pair, 3, Y, X) for a colour model."""
        return _images(
            [
                crafter.inputs(crops.corners)
                for crafter, crops in zip(self.crafters, self.crops, strict=True)
            ]
        )

    @property
    def targets(self) -> np.ndarray:
        return _images([crops.targets for crops in self.crops])

    @property
    def noise(self) -> list[NoiseModel]:
        return list(dict.fromkeys(crafter.burst.noise for crafter in self.crafters))

    def pair(self, index: int) -> np.ndarray:
        """One pair's input and target, as (2, channels, Y, X)."""
        burst, at = self.members[index]
        crops = self.crops[burst]
        return torch.stack(
            [self.crafters[burst].inputs(crops.corners[at : at + 1])[0], crops.targets[at]]
        ).numpy(force=True)

    def corners_in(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that come from the stack of this number, and their top left corners in its frames."""
        both = zip(self.crafters, self.crops, strict=True)
        corners = np.concatenate([crops.corners + crafter.burst.origin for crafter, crops in both])
        own = np.array([crafter.burst.source.number == number for crafter in self.crafters])[
            self.members[:, 0]
        ]
        return np.flatnonzero(own), corners[own]


def _images(batches: list[Tensor]) -> np.ndarray:
    return torch.cat(batches).squeeze(1).numpy(force=True)


def craft_pairs(array: Any, **options: Any) -> Pairs:
    """Make training pairs from a noisy time-lapse, or a list of them. `crafting` has the options."""
    return finish(crafting(array, **options))


def crafting(
    array: Any,
    *,
    axes: str | Sequence[str | None] | None = None,
    recipe: Recipe = "photons",
    model: PathLike | Model = DEFAULT_MODEL,
    noise: Noise = None,
    count: int = 2000,
    patch: int | None = None,
    box: int | None = None,
    burst: int | None = None,
    neighbours: int = 1,
    seed: int = 0,
    device: str = "auto",
) -> Task[Pairs]:
    """`craft_pairs` as a task. Its progress carries the scores so far, and the range to plot them over.

    Parameters
    ----------
    recipe : "photons", or "paper" for the literal method, which suits only noise that does not depend on brightness
    model : the model that will be retrained. One that pools time takes its targets from every other frame
    count : the number of pairs
    patch, box : n and B, the sides of a patch and of the square it is sought in. By default from the noise and motion
    burst : frames in a burst, the input included. By default 7, or fewer in a short stack
    neighbours : k, to take one of the k nearest patches at random
    """
    _check(recipe, count=(count, 16, MOST_PAIRS), patch=(patch, 3, 101), box=(box, 1, 151), burst=(burst, 3, 33),
           neighbours=(neighbours, 1, 100), seed=(seed, 0, 2**63))  # fmt: skip
    network, random = (model := load_model(model)).estimator, np.random.default_rng(seed)
    arrays = (
        list(array)
        if isinstance(array, list | tuple) and all(len(getattr(a, "shape", ())) != 2 for a in array)
        else [array]
    )
    sources: list[Source] = []
    for number, (one, letters) in enumerate(
        zip(arrays, axes if isinstance(axes, list | tuple) else [axes] * len(arrays), strict=True)
    ):
        yield Progress("Measuring the noise", number, len(arrays))
        sources += _sources(number, one, letters, model, noise)
    if not sources:
        raise InputError("There is no stack to retrain on.")
    crop = min(CROPS[recipe], *(side for source in sources for side in source.movie.frame_shape))
    burst = burst or settings.burst_length(
        min(len(source.movie) // source.lag for source in sources), network.pools_time
    )
    bursts, where = [], choose_device(device).torch
    for drawn in draw_bursts(
        sources, count * crop**2 // 2, burst, network.pools_time, network.channels, random, where
    ):
        bursts += [drawn] if drawn else []
        yield Progress("Reading frames", 0, 0)
    bursts = bursts[:: -(-len(bursts) // count) or 1]  # each must get a crop
    if len(bursts) < 2:
        raise InputError("Retraining needs two neighbouring frames that are not blank.")
    patch = patch or min(max(settings.patch_size(one.noise) for one in bursts), crop)
    searches = [_search(one, recipe, patch, neighbours) for one in bursts]
    box = (
        box
        or (
            settings.TRIAL_BOX
            if recipe == "paper"
            else settings.search_box(bursts, searches, random)
        )
    ) | 1
    variance = np.mean(
        [float(one.frames[0].mean().clamp(min=0.01)) / one.noise.spread for one in bursts]
    )
    one_variance = float(variance) if recipe == "paper" else None
    both = zip(bursts, searches, strict=True)
    crafters = [
        Crafter(one, search._replace(box=box), crop, one_variance, Holdout(one, crop))
        for one, search in both
    ]
    made, held_out = yield from _crafted(crafters, count, random)
    chosen = {
        "recipe": recipe,
        "count": count,
        "patch": patch,
        "box": box,
        "burst": burst,
        "neighbours": neighbours,
    }
    chosen |= {
        "crop": crop,
        "channels": network.channels,
        "pools_time": network.pools_time,
        "seed": seed,
    }
    return Pairs(crafters, made, held_out, chosen)


def _crafted(
    crafters: list[Crafter], count: int, random: Generator
) -> Task[tuple[list[Crops], np.ndarray]]:
    """Each burst's share of `count` pairs, and which of them all are held out."""
    made: list[Crops] = []
    held_out, totals = [], np.ceil(np.linspace(0, count, len(crafters) + 1)).astype(int)
    for crafter, own, judging in zip(
        crafters, np.diff(totals), np.diff(-(-totals // ONE_IN)), strict=True
    ):
        held = crafter.holdout.for_judging(judging, random)
        corners, parts = np.r_[held, crafter.holdout.for_training(own - len(held), random)], []
        held_out += [True] * len(held) + [False] * (own - len(held))
        for start in range(0, own, AT_ONCE):
            parts.append(crafter.craft(corners[start : start + AT_ONCE], random))
            scores = np.concatenate([crops.scores for crops in (*made, *parts)])
            yield Progress(
                "Finding matches",
                len(scores),
                count,
                (scores, plot_range(scores, float(np.median(scores)))),
            )
        _, targets, variances, part_scores = zip(*parts, strict=True)
        made.append(
            Crops(corners, torch.cat(targets), torch.cat(variances), np.concatenate(part_scores))
        )
    return made, np.array(held_out)


def _check(recipe: str, **limits: tuple[int | None, int, int]) -> None:
    if recipe not in CROPS:
        raise InputError(f"recipe must be photons or paper, not {recipe!r}.")
    for name, (value, lowest, highest) in limits.items():
        if value is not None and not (
            isinstance(value, int | np.integer) and lowest <= value <= highest
        ):
            raise InputError(
                f"{name} must be a whole number from {lowest} to {highest}, not {value!r}."
            )


def _sources(number: int, array: Any, axes: Any, model: Model, noise: Noise) -> list[Source]:
    stack = as_stack(array)
    layout = stack.layout(axes, shortest_time=2)
    what = stack.name or "this array"
    if layout.pooled_axis is None:
        raise InputError(
            f"Retraining needs at least two frames of one scene, and {what} has one: its axes are {layout}."
        )
    if min(layout.shape[axis] for axis in layout.image) < SMALLEST_FRAME:
        raise InputError(
            f"Retraining needs frames of at least {SMALLEST_FRAME} pixels a side, and {what} has smaller."
        )
    models = noise_for(stack, layout, noise)
    if any(
        len(one.correlation) == 1 and not one.measured for one in models
    ):  # a datasheet says nothing of correlation
        both = zip(models, noise_for(stack, layout, None), strict=True)
        models = [replace(given, correlation=found.correlation) for given, found in both]
    return [
        Source(number, m, Detector(tuple(models)).conversion(m.channels, model.channels > 1))
        for m in movies(stack, layout, colour_axis(layout, model))
    ]


def _search(burst: Burst, recipe: Recipe, patch: int, neighbours: int) -> Search:
    if recipe == "paper":
        return Search(patch, 1, neighbours=neighbours)
    blur = settings.guide_blur(burst)
    return Search(patch, 1, blur, settings.stay_limit(burst.noise, patch, blur), neighbours)
