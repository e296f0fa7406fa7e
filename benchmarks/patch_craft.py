"""The patch-craft paper's experiment: colour clips under Gaussian noise filtered by a k x k box.

Each clip's first ten frames train. The middle of its last frame, which no burst reaches, is scored.
"""

from pathlib import Path

import numpy as np
from common import heading, mean, parser, picture, psnr, row
from peers import gaussian_bm3d, remember
from scipy import ndimage

import photoncraft as pc

PATCH_SIZES = {(10, 3): 37, (20, 4): 45}  # by sigma and k, from the paper's Table 3
SIGMA_FACTORS = (1, 2, 3, 4)  # for BM3D
SCORED = np.s_[-120:120, -160:160]


def middle(frame: np.ndarray) -> np.ndarray:
    rows, columns = (
        slice(side // 2 + part.start, side // 2 + part.stop) for side, part in zip(frame.shape, SCORED, strict=False)
    )
    return frame[rows, columns]


def experiment(clips: list[np.ndarray], sigma: int, k: int, model: str, steps: int) -> None:
    random = np.random.default_rng([sigma, k])
    noisy = [x + ndimage.uniform_filter(random.normal(0, sigma * k, x.shape), (1, k, k, 1), mode="wrap") for x in clips]
    truths, tests = ([middle(clip[-1]) for clip in each] for each in (clips, noisy))

    def score(estimates: list[np.ndarray]) -> float:
        return mean(psnr(estimate, truth, 255) for estimate, truth in zip(estimates, truths, strict=True))

    bm3d = [score([remember(gaussian_bm3d)(test, sigma * factor) for test in tests]) for factor in SIGMA_FACTORS]
    noise = pc.NoiseModel(gain=sigma**2 / 1e4, read_noise=sigma)  # so shallow a line is flat
    options = {"axes": "TYXS", "recipe": "paper", "noise": noise, "patch": PATCH_SIZES[sigma, k], "count": 1500}
    pairs = pc.craft_pairs([clip[:10].astype("f4") for clip in noisy], model=model, **options)
    models = [model, *(pc.retrain(pairs, model=model, s_min=cut, steps=steps) for cut in (None, -np.inf))]
    networks = [score([pc.denoise(test, axes="YXS", model=one, noise=noise) for test in tests]) for one in models]
    best = f"{max(bm3d):.2f} ({SIGMA_FACTORS[np.argmax(bm3d)]} sigma)"
    row(
        f"`{model}`",
        sigma,
        k,
        steps,
        f"{np.mean(pairs.scores >= pairs.s_min):.0%}",
        score(tests),
        bm3d[0],
        best,
        *networks,
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", default="unet-rgb")
    options.add_argument("--steps", type=int, default=240)
    options.add_argument("--sigma", type=int, choices=(10, 20), help="run one setting only")
    arguments = options.parse_args()
    folders: list[Path] = sorted((arguments.data / "video").iterdir())
    videos = [np.array([picture(path) for path in sorted(folder.iterdir())], "f8") for folder in folders]
    heading(
        "Network", "Sigma", "k", "Steps", "Pairs kept", "Noisy", "BM3D", "Best BM3D", "Start", "Retrained", "No cut"
    )
    for sigma, k in PATCH_SIZES:
        if arguments.sigma in (None, sigma):
            experiment(videos, sigma, k, arguments.model, arguments.steps)
