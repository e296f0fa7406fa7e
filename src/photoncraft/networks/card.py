"""The model card: plain JSON that says how a model's weights came about. It loads no torch."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict


class PretrainingCard(TypedDict):
    """The arguments of `photoncraft pretrain`."""

    recipe: str
    data: list[str]  # the folders' names
    steps: int  # those that were taken
    minutes: NotRequired[float]  # if the run was timed
    batch: NotRequired[int]  # cards of format 1 may lack it
    rate: float
    seed: int
    start: str | None  # the name of the model that gave the first weights


class StartingModel(TypedDict):
    """The model that was retrained."""

    name: str
    sha256: str  # its `weights_hash`


class PairCounts(TypedDict):
    """How many patch-craft pairs passed the cut."""

    kept: int
    total: int
    peak: float  # the most common score, in noise variances


class ScoreHistogram(TypedDict):
    """The scores of all pairs, as `numpy.histogram` gives them."""

    counts: list[int]
    edges: list[float]


class RetrainingCard(TypedDict):
    """What retraining was given, and what it achieved."""

    verdict: str
    improved: bool
    gain_db: float
    rising: NotRequired[bool]  # the gain was still growing at the end; older cards lack it
    start: StartingModel
    settings: dict[str, Any]  # those of `craft_pairs` and `retrain`, by name
    noise: list[dict[str, Any]]  # the fields of each `NoiseModel` that the weights have learned
    pairs: PairCounts
    histogram: ScoreHistogram
    curve: Sequence[tuple[int, float]]  # steps, and the held-out gain in dB; lists once saved


class ModelCard(TypedDict, total=False):
    """`Model.card`. A shipped model has no `retraining`."""

    pretraining: PretrainingCard
    refit: PretrainingCard
    retraining: RetrainingCard
