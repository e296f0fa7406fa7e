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


def cell(method: Method, clean: list[np.ndarray], noisy: list[np.ndarray], peak: float) -> str:
    """The mean PSNR and SSIM."""
    similarity = partial(
        structural_similarity, data_range=peak, gaussian_weights=True, use_sample_covariance=False
    )
    pairs = [(method(image).astype("f8"), truth) for image, truth in zip(noisy, clean, strict=True)]
    mean_psnr = mean(psnr(denoised, truth, peak) for denoised, truth in pairs)
    mean_ssim = mean(similarity(denoised, truth) for denoised, truth in pairs)
    return f"{mean_psnr:.2f} / {mean_ssim:.3f}"


def poisson_cell(method: Method, images: list[np.ndarray], peak: int) -> str:
    """Score a method on photon counts whose brightest mean is `peak`."""
    clean = [image * (peak / image.max()) for image in images]
    noisy = [
        np.random.default_rng([peak, n]).poisson(image).astype("f8")
        for n, image in enumerate(clean)
    ]
    return cell(method, clean, noisy, peak)


def shipped(name: str, noise: pc.NoiseModel) -> Method:
    """A shipped model, told the noise."""
    return partial(pc.denoise, model=pc.load_model(name), noise=noise)


def poisson_table(images: list[np.ndarray], only: str | None) -> None:
    """Print BM3D and the TRDPD models at each peak."""
    heading(f"{len(images)} images", *(f"Peak {peak}" for peak in PEAKS))
    if only != "models":
        for name, method in (
            ("Anscombe + BM3D", poisson_bm3d),
            ("The same, binned 3 x 3", binned_bm3d),
        ):
            row(name, *(poisson_cell(remember(method), images, peak) for peak in PEAKS))
    if only != "bm3d":
        counts = pc.NoiseModel(gain=1)
        for name in ("trdpd-5x5-peak{}", "trdpd-7x7-peak{}", "trdpd"):
            cells = (
                poisson_cell(shipped(name.format(peak), counts), images, peak) for peak in PEAKS
            )
            row(f"`{name.format('N')}`", *cells)


def gaussian_table(images: list[np.ndarray], only: str | None) -> None:
    """Print BM3D and the grey networks under white Gaussian noise."""
    noisy = [
        image + np.random.default_rng(n).normal(0, 25, image.shape)
        for n, image in enumerate(images)
    ]
    heading(f"Sigma 25, {len(images)} images", "PSNR / SSIM")
    if only != "models":
        row("BM3D", cell(partial(remember(gaussian_bm3d), sigma=25), images, noisy, 255))
    if only != "bm3d":
        # These networks judge the level by themselves. This only tells them that it is even.
        flat = pc.NoiseModel(gain=0.06, read_noise=25)
        for name in ("unet", "dncnn"):
            row(f"`{name}`", cell(shipped(name, flat), images, noisy, 255))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--every", type=int, default=1, help="take every Nth image only")
    options.add_argument("--only", choices=("bm3d", "models"))
    arguments = options.parse_args()
    paths = sorted((arguments.data / "bsd68").iterdir())[:: arguments.every]
    photographs = [picture(path).astype("f8") for path in paths]
    poisson_table(photographs, arguments.only)
    gaussian_table(photographs, arguments.only)
