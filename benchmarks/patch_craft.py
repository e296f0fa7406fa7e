"""The patch-craft paper's experiment: colour clips under Gaussian noise filtered by a k x k box.

Each clip's first ten frames train. The middle of its last frame, which no burst reaches, is scored.
"""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import heading, mean, parser, picture, psnr, row
from scipy import ndimage

import photoncraft as pc

PATCH_SIZES = {(10, 3): 37, (20, 4): 45}  # by sigma and k, from the paper's Table 3
SIGMA_FACTORS = (1, 2, 3, 4)  # of the true sigma, that BM3D is tried with
NETWORKS = ("unet-rgb", "dncnn-rgb")
PAIRS = 3000
TRAINING_FRAMES = 10
SCORED_SHAPE = (240, 320)


def middle(frame: np.ndarray) -> np.ndarray:
    """The part of a frame that is scored."""
    height, width = SCORED_SHAPE
    top = frame.shape[0] // 2 - height // 2
    left = frame.shape[1] // 2 - width // 2
    return frame[top : top + height, left : left + width]


def read_clip(folder: Path) -> np.ndarray:
    """A folder of pictures as (T, Y, X, 3)."""
    return np.array([picture(path) for path in sorted(folder.iterdir())], "f8")


class Experiment:
    """The clips under one kind of noise."""

    def __init__(self, clips: list[np.ndarray], sigma: int, k: int) -> None:
        self.sigma = sigma
        self.k = k
        random = np.random.default_rng([sigma, k])
        self.noisy = []
        for clip in clips:
            white = random.normal(0, sigma * k, clip.shape)
            self.noisy.append(clip + ndimage.uniform_filter(white, (1, k, k, 1), mode="wrap"))
        self.truths = [middle(clip[-1]) for clip in clips]
        self.tests = [middle(clip[-1]) for clip in self.noisy]

    def score(self, denoise: Callable[[np.ndarray], np.ndarray]) -> float:
        """The mean PSNR over the clips."""
        both = zip(self.tests, self.truths, strict=True)
        return mean(psnr(denoise(test), truth, 255) for test, truth in both)

    def bm3d(self) -> None:
        """Print BM3D's row."""
        from peers import gaussian_bm3d, remember  # the networks' table needs no BM3D

        scores = [
            self.score(partial(remember(gaussian_bm3d), sigma=self.sigma * factor))
            for factor in SIGMA_FACTORS
        ]
        best = f"{max(scores):.2f} ({SIGMA_FACTORS[np.argmax(scores)]} sigma)"
        row(self.sigma, self.k, self.score(np.asarray), scores[0], best)

    def network(self, model: str, steps: int) -> None:
        """Print a network's row: as shipped, retrained, and retrained without the cut."""
        # So small a gain makes the variance the same at every level.
        noise = pc.NoiseModel(gain=self.sigma**2 / 1e4, read_noise=self.sigma)
        pairs = pc.craft_pairs(
            [clip[:TRAINING_FRAMES].astype("f4") for clip in self.noisy],
            axes="TYXS",
            recipe="paper",
            model=model,
            noise=noise,
            count=PAIRS,
            patch=PATCH_SIZES[self.sigma, self.k],
        )
        with_cut = pc.retrain(pairs, model=model, steps=steps)
        without_cut = pc.retrain(pairs, model=model, s_min=-np.inf, steps=steps)
        scores = [
            self.score(partial(pc.denoise, axes="YXS", model=candidate, noise=noise))
            for candidate in (model, with_cut, without_cut)
        ]
        kept = f"{np.mean(pairs.scores >= pairs.s_min):.0%}"
        row(f"`{model}`", self.sigma, self.k, steps, kept, *scores, scores[1] - scores[0])


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=("bm3d", *NETWORKS))
    options.add_argument("--steps", type=int, default=400)
    options.add_argument("--sigma", type=int, choices=(10, 20), help="run one setting only")
    arguments = options.parse_args()
    videos = [read_clip(folder) for folder in sorted((arguments.data / "video").iterdir())]
    experiments = [
        Experiment(videos, sigma, k) for sigma, k in PATCH_SIZES if arguments.sigma in (None, sigma)
    ]
    if arguments.only in (None, "bm3d"):
        heading("Sigma", "k", "Noisy", "BM3D", "Best BM3D")
        for experiment in experiments:
            experiment.bm3d()
    if arguments.only != "bm3d":
        results = ("Start", "Retrained", "No cut", "Gain")
        heading("Network", "Sigma", "k", "Steps", "Pairs kept", *results)
        networks = [arguments.only] if arguments.only else NETWORKS
        for name, experiment in itertools.product(networks, experiments):
            experiment.network(name, arguments.steps)
