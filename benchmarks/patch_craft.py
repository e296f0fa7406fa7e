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
SIGMA_FACTORS = (1, 2, 3, 4)  # for BM3D
NETWORKS, PAIRS = ("unet-rgb", "dncnn-rgb"), 3000
SCORED = np.s_[-120:120, -160:160]


def middle(frame: np.ndarray) -> np.ndarray:
    rows, columns = (
        slice(side // 2 + part.start, side // 2 + part.stop)
        for side, part in zip(frame.shape, SCORED, strict=False)
    )
    return frame[rows, columns]


class Experiment:
    def __init__(self, clips: list[np.ndarray], sigma: int, k: int) -> None:
        self.sigma, self.k, random = sigma, k, np.random.default_rng([sigma, k])
        draws = (random.normal(0, sigma * k, clip.shape) for clip in clips)
        noise = (ndimage.uniform_filter(white, (1, k, k, 1), mode="wrap") for white in draws)
        self.noisy = [clip + own for clip, own in zip(clips, noise, strict=True)]
        self.truths, self.tests = (
            [middle(clip[-1]) for clip in each] for each in (clips, self.noisy)
        )

    def score(self, denoise: Callable[[np.ndarray], np.ndarray]) -> float:
        return mean(
            psnr(denoise(test), truth, 255)
            for test, truth in zip(self.tests, self.truths, strict=True)
        )

    def bm3d(self) -> None:
        from peers import gaussian_bm3d, remember  # the networks' table needs no BM3D

        scores = [
            self.score(partial(remember(gaussian_bm3d), sigma=self.sigma * factor))
            for factor in SIGMA_FACTORS
        ]
        best = f"{max(scores):.2f} ({SIGMA_FACTORS[np.argmax(scores)]} sigma)"
        row(self.sigma, self.k, self.score(np.asarray), scores[0], best)

    def network(self, model: str, steps: int) -> None:
        noise = pc.NoiseModel(
            gain=self.sigma**2 / 1e4, read_noise=self.sigma
        )  # so shallow a line is flat
        options = {
            "recipe": "paper",
            "noise": noise,
            "patch": PATCH_SIZES[self.sigma, self.k],
            "count": PAIRS,
        }
        pairs = pc.craft_pairs(
            [clip[:10].astype("f4") for clip in self.noisy], axes="TYXS", model=model, **options
        )
        models = [
            model,
            *(pc.retrain(pairs, model=model, s_min=cut, steps=steps) for cut in (None, -np.inf)),
        ]
        scores = [
            self.score(partial(pc.denoise, axes="YXS", model=one, noise=noise)) for one in models
        ]
        kept = f"{np.mean(pairs.scores >= pairs.s_min):.0%}"
        row(f"`{model}`", self.sigma, self.k, steps, kept, *scores, scores[1] - scores[0])


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=("bm3d", *NETWORKS))
    options.add_argument("--steps", type=int, default=400)
    options.add_argument("--sigma", type=int, choices=(10, 20), help="run one setting only")
    arguments = options.parse_args()
    folders: list[Path] = sorted((arguments.data / "video").iterdir())
    videos = [
        np.array([picture(path) for path in sorted(folder.iterdir())], "f8") for folder in folders
    ]
    experiments = [
        Experiment(videos, sigma, k) for sigma, k in PATCH_SIZES if arguments.sigma in (None, sigma)
    ]
    if arguments.only in (None, "bm3d"):
        heading("Sigma", "k", "Noisy", "BM3D", "Best BM3D")
        for experiment in experiments:
            experiment.bm3d()
    if arguments.only != "bm3d":
        heading(
            "Network", "Sigma", "k", "Steps", "Pairs kept", "Start", "Retrained", "No cut", "Gain"
        )
        for name, experiment in itertools.product(
            [arguments.only] if arguments.only else NETWORKS, experiments
        ):
            experiment.network(name, arguments.steps)
