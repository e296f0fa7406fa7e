"""One self-contained HTML page on a denoising run."""

from base64 import b64encode
from importlib.metadata import version
from pathlib import Path

import jinja2

from photoncraft import __version__
from photoncraft.checks import figures
from photoncraft.checks.summary import channel_movies, summarise
from photoncraft.files import check_destination, staged
from photoncraft.inference.denoiser import Denoiser
from photoncraft.progress import Task

MOST_FRAMES = 100
CITATIONS = (
    'W. Feng and Y. Chen, "Fast and Accurate Poisson Denoising with Optimized Nonlinear Diffusion", arXiv, 2015.',
    'G. Vaksman and M. Elad, "Patch-Craft Self-Supervised Training for Correlated Image Denoising", CVPR 2023.',
)
_POOLING = {"both": "up to 32 frames before and after", "past": "up to 32 earlier frames"}


def methods_paragraph(denoiser: Denoiser) -> str:
    model, retraining = denoiser.model, denoiser.model.card.get("retraining", {})
    noise = "; ".join(f"gain {one.gain:.3g}, zero level {one.zero:.4g}" for one in denoiser.noise)
    origin = "measured from the data" if denoiser.noise[0].measured else "given"
    is_pooled = (
        model.pools_time
        and denoiser.layout.pooled_axis is not None
        and denoiser.settings.pool in _POOLING
    )
    sentences = [
        f"Images were denoised with Photoncraft {__version__} (PyTorch {version('torch')}), which implements trained "
        "reaction-diffusion denoising [1] and patch-craft retraining [2].",
        f"The model was {model.name} ({model.estimator.network.description}; weights SHA-256 "
        f"{model.weights_hash[:12]}), at strength {denoiser.settings.strength:g}.",
        f"Detector noise was {origin} ({noise}).",
        "The camera's fixed pattern was first subtracted using dark frames."
        if denoiser.detector.pattern is not None
        else "",
        f"Each pixel was pooled with {_POOLING[denoiser.settings.pool]} where it did not change."
        if is_pooled
        else "Each frame was denoised on its own.",
    ]
    if retraining.get("improved"):
        kept_step = min(
            retraining["curve"], key=lambda point: abs(point[1] - retraining["gain_db"])
        )[0]
        sentences.append(
            "The model was retrained on noisy data, and the weights after {kept_step} of {steps} steps were kept, as "
            "the best on held-out crops (patch size {patch}, search box {box}, bursts of {burst} frames, s_min "
            "{s_min:.3g}; {kept} of {total} pairs used).".format(
                kept_step=kept_step, **retraining["settings"], **retraining["pairs"]
            )
        )
    elif retraining.get("noise"):  # the last retraining changed nothing, but one before it did
        sentences.append("The model was retrained on noisy data.")
    return " ".join(filter(None, [*sentences, "Intensities were not rescaled."]))


def reporting(denoiser: Denoiser, path: Path, *, overwrite: bool = False) -> Task[None]:
    check_destination(path, overwrite=overwrite, inputs=denoiser.stack.sources)
    channels = []
    for title, movie in channel_movies(denoiser).items():
        summary = yield from summarise(denoiser, movie, MOST_FRAMES)
        noise = [denoiser.noise[channel] for channel in movie.channels]
        channels.append({
            "title": title,
            "summary": summary,
            "before_and_after": figures.before_and_after(summary.example.raw, summary.example.denoised),
            "removed": figures.removed_and_pooled(summary.example, noise[0]),
            "noise": [(one, one.measured and figures.noise_fit(one)) for one in noise],
        })  # fmt: skip
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    environment.filters["image"] = lambda png: f"data:image/png;base64,{b64encode(png).decode()}"
    card = denoiser.model.card.get("retraining")
    page = environment.get_template("report.html.jinja").render(
        name=denoiser.stack.name or "Unnamed image",
        layout=denoiser.layout,
        caution=denoiser.mismatch,
        channels=channels,
        retraining=card and figures.retraining(card),
        verdict=denoiser.model.verdict,
        methods=methods_paragraph(denoiser),
        citations=CITATIONS,
    )
    with staged(path, overwrite=overwrite) as draft:
        draft.write_text(page, "utf-8", errors="replace")
