"""Whether the checks stay quiet on good runs, and fire on runs that are spoiled on purpose."""

from dataclasses import replace

import cases
import numpy as np
from common import heading, parser, row

import photoncraft as pc
from photoncraft.checks import correlations
from photoncraft.checks.plausibility import overstatement
from photoncraft.checks.summary import Examination
from photoncraft.progress import finish

FRAMES = 16
NOISE_FACTOR = 10


def examine(name: str, run: str, denoiser: pc.Denoiser) -> None:
    """Print one run's statistics beside what the user is told."""
    examination = Examination(denoiser, next(denoiser.movies()), FRAMES)
    summary = finish(examination.finishing())
    clip = examination.clips()[0]
    likeness = correlations.likeness(clip)
    event = summary.smallest_event
    row(
        name,
        run,
        likeness.excess_power,
        likeness.correlation * likeness.skewness,
        f"{correlations.repetition(clip).correlation:.3f}",
        overstatement(clip, denoiser.noise[0]),
        len(summary.flagged),
        "quiet" if summary.is_sound else "fires",
        "" if event is None else f"{event:.1f}",
    )


def examine_runs(case: cases.Case) -> None:
    """By default, with too high a noise model and, if the sample moves, without alignment."""
    default = pc.Denoiser(case.noisy, axes="TYX")
    examine(case.name, "default", default)
    noise = replace(default.noise[0], gain=NOISE_FACTOR * default.noise[0].gain)
    examine(case.name, f"noise x {NOISE_FACTOR}", pc.Denoiser(case.noisy, axes="TYX", noise=noise))
    if len(case.noisy) > 1 and np.ptp(default.shifts(), axis=0).max() > 1:
        examine(case.name, "not aligned", pc.Denoiser(case.noisy, axes="TYX", align=False))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("names", nargs="*", help="cases; by default all")
    arguments = options.parse_args()
    statistics = ("Excess power", "Likeness", "Repetition", "Model over data", "Frames flagged")
    heading("Case", "Run", *statistics, "Check", "Smallest event (sd)")
    for group in cases.GROUPS:
        for case in group(arguments.data):
            if case.noisy.ndim == 3 and case.name in (arguments.names or [case.name]):
                examine_runs(case)
