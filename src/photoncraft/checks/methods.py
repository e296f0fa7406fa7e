"""A paragraph for a paper's methods section, which says what a denoiser does to its stack."""

from importlib.metadata import version

from photoncraft import __version__
from photoncraft.inference.denoiser import Denoiser
from photoncraft.networks.card import RetrainingCard

CITATIONS = (
    'W. Feng and Y. Chen, "Fast and Accurate Poisson Denoising with Optimized Nonlinear '
    'Diffusion", arXiv, 2015.',
    'G. Vaksman and M. Elad, "Patch-Craft Self-Supervised Training for Correlated Image '
    'Denoising", CVPR 2023.',
)
HASH_DIGITS = 12


def methods_paragraph(denoiser: Denoiser) -> str:
    """Its numbers in brackets refer to `CITATIONS`."""
    model = denoiser.model
    noise = "; ".join(f"gain {own.gain:.3g}, zero level {own.zero:.4g}" for own in denoiser.noise)
    origin = "measured from the data" if denoiser.noise[0].measured else "given"
    sentences = [
        f"Images were denoised with Photoncraft {__version__} (PyTorch {version('torch')}), which "
        "implements trained reaction-diffusion denoising [1] and patch-craft retraining [2].",
        f"The model was {model.name} ({model.estimator.network.description}; weights SHA-256 "
        f"{model.weights_hash[:HASH_DIGITS]}), at strength {denoiser.settings.strength:g}.",
        f"Detector noise was {origin} ({noise}).",
        *denoiser.detector.corrections(),
        denoiser.pooling_sentence(),
    ]
    if denoiser.settings.stabilise:
        sentences.append("The sample's motion as a whole was then taken out of the result.")
    if "retraining" in model.card:
        sentences += _retraining_sentences(model.card["retraining"])
    return " ".join([*sentences, "Intensities were not rescaled."])


def _retraining_sentences(card: RetrainingCard) -> list[str]:
    if not card["improved"]:
        was_retrained_before = bool(card["noise"])
        return ["The model was retrained on noisy data."] if was_retrained_before else []
    kept_step, _ = min(card["curve"], key=lambda point: abs(point[1] - card["gain_db"]))
    settings = card["settings"]
    return [
        f"The model was retrained on noisy data, and the weights after {kept_step} of "
        f"{settings['steps']} steps were kept, as the best on held-out crops (patch size "
        f"{settings['patch']}, search box {settings['box']}, bursts of {settings['burst']} frames, "
        f"s_min {settings['s_min']:.3g}; {card['pairs']['kept']} of {card['pairs']['total']} "
        "pairs used)."
    ]
