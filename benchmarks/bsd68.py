"""Table I of the TRDPD paper, and the grey networks against BM3D at sigma 25, on BSD68."""

from collections.abc import Callable
from functools import partial

import numpy as np
from common import heading, mean, parser, picture, psnr, row
from peers import binned_bm3d, gaussian_bm3d, poisson_bm3d, remember
from skimage.metrics import structural_similarity

import photoncraft as pc

PEAKS = (1, 2, 4, 8, 20, 40)
Method = Callable[[np.ndarray], np.ndarray]


def scores(method: Method, clean: list[np.ndarray], noisy: list[np.ndarray], peak: float) -> np.ndarray:
    """PSNR and SSIM for each image."""
    ssim = partial(structural_similarity, data_range=peak, gaussian_weights=True, use_sample_covariance=False)
    estimates = (method(image).astype("f8") for image in noisy)
    return np.array([(psnr(x, truth, peak), ssim(x, truth)) for x, truth in zip(estimates, clean, strict=True)])


def cell(values: np.ndarray) -> str:
    return f"{mean(values[:, 0]):.2f} / {mean(values[:, 1]):.3f}"


def poisson_table(images: list[np.ndarray], every: int, peers_only: bool) -> None:
    ours, theirs = {}, {}
    for peak in PEAKS:
        clean = [image * (peak / image.max()) for image in images]
        noisy = [np.random.default_rng([peak, n]).poisson(image).astype("f8") for n, image in enumerate(clean)]
        for name, method in (("Anscombe + BM3D", poisson_bm3d), ("The same, binned 3 x 3", binned_bm3d)):
            theirs.setdefault(name, []).append(scores(remember(method), clean[::every], noisy[::every], peak))
        for name in () if peers_only else ("trdpd-5x5-peak{}", "trdpd-7x7-peak{}", "trdpd"):
            method = partial(pc.denoise, model=pc.load_model(name.format(peak)), noise=pc.NoiseModel(gain=1))
            ours.setdefault(f"`{name.format('N')}`", []).append(scores(method, clean, noisy, peak))
    heading(f"All {len(images)} images", *(f"Peak {peak}" for peak in PEAKS))
    for name, columns in ours.items():
        row(name, *map(cell, columns))
    heading(f"{len(images[::every])} of them", *(f"Peak {peak}" for peak in PEAKS))
    for name, columns in (theirs | {name: [c[::every] for c in columns] for name, columns in ours.items()}).items():
        row(name, *map(cell, columns))


def gaussian_table(images: list[np.ndarray], peers_only: bool) -> None:
    noisy = [image + np.random.default_rng(n).normal(0, 25, image.shape) for n, image in enumerate(images)]
    heading(f"Sigma 25, all {len(images)} images", "PSNR / SSIM")
    flat = pc.NoiseModel(gain=0.06, read_noise=25)  # these networks are blind: this only says that the noise is even
    row("BM3D", cell(scores(partial(remember(gaussian_bm3d), sigma=25), images, noisy, 255)))
    for name in () if peers_only else ("unet", "dncnn"):
        row(f"`{name}`", cell(scores(partial(pc.denoise, model=pc.load_model(name), noise=flat), images, noisy, 255)))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--every", type=int, default=1, help="run BM3D for Table I on every Nth image only")
    options.add_argument("--peers-only", action="store_true", help="only fill BM3D's cache")
    arguments = options.parse_args()
    photographs = [picture(path).astype("f8") for path in sorted((arguments.data / "bsd68").iterdir())]
    poisson_table(photographs, arguments.every, arguments.peers_only)
    gaussian_table(photographs, arguments.peers_only)
