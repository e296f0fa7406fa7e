"""What retraining gains or costs, and whether its verdict agrees with the truth."""

import time

import cases
import numpy as np
from common import heading, parser, row

import photoncraft as pc


def measure(case: cases.Case, budget: dict[str, int]) -> None:
    noise = pc.calibrate(case.noisy, axes="TYX")
    started = time.perf_counter()
    pairs = pc.craft_pairs(case.noisy, axes="TYX", noise=noise)
    matching, model = time.perf_counter() - started, pc.retrain(pairs, **budget)
    card, results = model.card["retraining"], []
    for one in ("trdpd", model):
        denoiser = pc.Denoiser(case.noisy, axes="TYX", noise=noise, model=one)
        results.append(np.array([denoiser.frame((at, 0, 0)).values[0] for at in case.scored]))
    light = [result.mean(dtype="f8") - noise.zero for result in results]
    steps, verdict = (
        card["settings"]["steps"],
        f"+{card['gain_db']:.1f} dB" if card["improved"] else "keep the start",
    )
    cost = f"{matching / card['settings']['seconds'] * steps:.0f} steps"
    kept = f"{card['pairs']['kept'] / len(pairs):.0%}"
    row(
        case.name,
        steps,
        kept,
        cost,
        *map(case.score, results),
        verdict,
        f"{light[1] / light[0] - 1:+.1%}",
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("names", nargs="*", help="cases; by default all but the stills")
    options.add_argument("--steps", type=int, help="by default a minute")
    arguments = options.parse_args()
    heading(
        "Case",
        "Steps",
        "Pairs kept",
        "2,000 pairs cost",
        "Before",
        "After",
        "Verdict",
        "Brightness",
    )
    for group in cases.GROUPS[1:]:
        for one in group(arguments.data):
            if one.name in arguments.names or not arguments.names:
                measure(one, {"steps": arguments.steps} if arguments.steps else {})
