"""What retraining gains or costs, and whether its verdict agrees with the truth."""

import time

import cases
import numpy as np
from common import heading, parser, row

import photoncraft as pc


def scored_frames(case: cases.Case, model: str | pc.Model) -> np.ndarray:
    """Denoise only the frames that the case scores."""
    denoiser = pc.Denoiser(case.noisy, axes="TYX", model=model)
    return np.array([denoiser.frame((time, 0, 0)).values[0] for time in case.scored])


def measure(case: cases.Case, steps: int | None) -> None:
    """Print one case's row."""
    started = time.perf_counter()
    pairs = pc.craft_pairs(case.noisy, axes="TYX")
    matching_seconds = time.perf_counter() - started
    model = pc.retrain(pairs, steps=steps)
    card = model.card["retraining"]
    steps_per_second = card["settings"]["steps"] / card["settings"]["seconds"]
    before = scored_frames(case, "trdpd")
    after = scored_frames(case, model)
    light = before.mean(dtype="f8") - pairs.noise[0].zero
    row(
        case.name,
        card["settings"]["steps"],
        f"{card['pairs']['kept'] / len(pairs):.0%}",
        f"{matching_seconds * steps_per_second:.0f} steps",
        case.score(before),
        case.score(after),
        f"+{card['gain_db']:.1f} dB" if card["improved"] else "keep the start",
        f"{(after - before).mean(dtype='f8') / light:+.1%}",
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("names", nargs="*", help="cases; by default every movie")
    options.add_argument("--steps", type=int, help="by default a minute")
    arguments = options.parse_args()
    costs = ("Steps", "Pairs kept", "2,000 pairs cost")
    heading("Case", *costs, "Before", "After", "Verdict", "Brightness")
    for group in cases.GROUPS:
        for case in group(arguments.data):
            is_movie = case.noisy.ndim == 3 and len(case.noisy) > 1
            if is_movie and case.name in (arguments.names or [case.name]):
                measure(case, arguments.steps)
