"""PSNR on every group of cases, beside the peers that are asked for."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cases
import live_cases
import numpy as np
from cases import Case
from common import heading, mean, parser, row
from fast_peer import VIDEO_RADIUS, fast_bm3d

import photoncraft as pc

Method = Callable[[Case], np.ndarray]  # gives the scored frames
GROUPS = {group.__name__: group for group in (*cases.GROUPS, *live_cases.GROUPS)}


def raw(case: Case) -> np.ndarray:
    return case.noisy[case.scored]


def photoncraft(case: Case, align: bool = True) -> np.ndarray:
    result = pc.Denoiser(case.noisy, axes=case.axes, align=align).result()
    return np.array([result[time] for time in case.scored])


def on_photons(denoise: Callable[[np.ndarray, list[int]], np.ndarray], case: Case) -> np.ndarray:
    """Give a peer each plane's movie, with Photoncraft's calibration."""
    noise = pc.calibrate(case.noisy, axes=case.axes)
    photons = (case.noisy - noise.zero) / noise.photon
    movies = photons.reshape(len(photons), -1, *photons.shape[-2:]).swapaxes(0, 1)
    clean = np.stack([denoise(movie, case.scored) for movie in movies], axis=1)
    return clean.reshape(raw(case).shape) * noise.photon + noise.zero


def fastest_bm3d(python: str, movie: np.ndarray, scored: list[int]) -> np.ndarray:
    """V-BM3D, where there is more than one frame. Each of its two stages reaches its radius."""
    radius = VIDEO_RADIUS if len(movie) > 1 else 0
    frames = []
    for time in scored:
        start = max(time - 4 * radius, 0)
        clean, _ = fast_bm3d(movie[start : time + 4 * radius + 1], radius, python)
        frames.append(clean[time - start])
    return np.array(frames)


def reference_bm3d(movie: np.ndarray, scored: list[int]) -> np.ndarray:
    from peers import poisson_bm3d, remember  # only this column needs the bm3d package

    return np.array([remember(poisson_bm3d)(movie[time]) for time in scored])


def noise2void(python: str, steps: int, movie: np.ndarray, scored: list[int]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.npz")
        target = Path(folder, "out.npz")
        np.savez(source, noisy=movie, scored=scored)
        script = Path(__file__).with_name("noise2void.py")
        subprocess.run([python, script, source, target, str(steps)], check=True)
        with np.load(target) as result:
            return result["frames"]


def table(data: Path, groups: list[str], methods: dict[str, Method]) -> None:
    heading("Case", *methods)
    for name in groups:
        scores = []
        for case in GROUPS[name](data):
            scores.append([case.score(method(case)) for method in methods.values()])
            row(case.name, *scores[-1])
        row(f"**{name}**", *(f"**{mean(column):.2f}**" for column in zip(*scores, strict=True)))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    options.add_argument("--bm3d", action="store_true", help="the reference BM3D, which is slow")
    options.add_argument("--fast-bm3d", metavar="PYTHON", help="a Python with vapoursynth-bm3dcpu")
    options.add_argument("--noise2void", metavar="PYTHON", help="a Python with CAREamics")
    options.add_argument("--noise2void-steps", type=int, default=10_000)
    options.add_argument("--unaligned", action="store_true", help="Photoncraft with align=False")
    arguments = options.parse_args()
    columns: dict[str, Method] = {"Noisy": raw}
    if arguments.bm3d:
        columns["Reference BM3D"] = partial(on_photons, reference_bm3d)
    if arguments.fast_bm3d:
        columns["Fastest BM3D"] = partial(on_photons, partial(fastest_bm3d, arguments.fast_bm3d))
    if arguments.noise2void:
        trained = partial(noise2void, arguments.noise2void, arguments.noise2void_steps)
        columns["Noise2Void"] = partial(on_photons, trained)
    if arguments.unaligned:
        columns["Unaligned"] = partial(photoncraft, align=False)
    table(arguments.data, arguments.groups, columns | {"Photoncraft": photoncraft})
