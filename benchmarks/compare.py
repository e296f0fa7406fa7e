"""Quality and speed beside the peers, and how cost grows with the frame."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from cases import GROUPS, Case
from common import heading, mean, parser, row, seconds
from peers import poisson_bm3d, remember

import photoncraft as pc
from photoncraft.training.patchcraft.sampler import PairSampler

COUNTS = pc.NoiseModel(gain=1)
NOISE2VOID_CASES = (
    "Confocal_MICE",
    "WideField_BPAE_R",
    "photon_counting_1",
    "nuclei_30",
    "scan_smear",
)


def scene(frames: int, side: int) -> np.ndarray:
    wave = 1 + np.sin(np.arange(side) / 9)
    return (
        np.random.default_rng(0)
        .poisson(0.5 + 3 * np.outer(wave, wave), (frames, side, side))
        .astype("u2")
    )


def ours(case: Case, noise: pc.NoiseModel) -> float:
    denoiser = pc.Denoiser(case.noisy, axes="TYX", noise=noise)
    return case.score(np.array([denoiser.frame((time, 0, 0)).values[0] for time in case.scored]))


def bm3d(case: Case, noise: pc.NoiseModel) -> float:
    """With our calibration."""
    photons = (case.noisy[case.scored] - noise.zero) / noise.photon
    return case.score(
        np.array([remember(poisson_bm3d)(frame) for frame in photons]) * noise.photon + noise.zero
    )


def best_running_mean(case: Case) -> float:
    """At the length that scores best, which a user could not know."""
    means = (
        np.array([case.noisy[max(t - r, 0) : t + r + 1].mean(0) for t in case.scored])
        for r in (0, 1, 2, 4, 8, 16, 32)
    )
    return max(map(case.score, means))


@remember(ignore=["python"])
def noise2void(noisy: np.ndarray, scored: list[int], steps: int, python: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(source := Path(folder, "in.npz"), noisy=noisy, scored=scored)
        command = [
            python,
            str(Path(__file__).with_name("noise2void.py")),
            str(source),
            f"{folder}/out.npz",
            str(steps),
        ]
        subprocess.run(command, check=True, capture_output=True)
        with np.load(f"{folder}/out.npz") as result:
            return result["frames"]


def quality(data: Path, python: str | None, steps: int) -> None:
    heading(
        "Case",
        "Noisy",
        "Best running mean",
        "Anscombe + BM3D",
        f"Noise2Void, {steps} steps",
        "Photoncraft",
    )
    for group in GROUPS:
        scores = []
        for case in group(data):
            noise, rival = pc.calibrate(case.noisy, axes="TYX"), ""
            scores.append(
                [
                    case.score(case.noisy[case.scored]),
                    best_running_mean(case),
                    bm3d(case, noise),
                    ours(case, noise),
                ]
            )
            if python and case.name in NOISE2VOID_CASES:
                rival = f"{case.score(noise2void(case.noisy, case.scored, steps, python)):.2f}"
            row(case.name, *scores[-1][:3], rival, scores[-1][3])
        means = [f"**{mean(column):.2f}**" for column in zip(*scores, strict=True)]
        row(f"**{group.__name__}**", *means[:3], "", means[3])


def training_step(pairs: pc.Pairs, fused: bool) -> float:
    network, batch = (
        pc.load_model("trdpd").network,
        PairSampler(pairs, pairs.s_min, True, np.random.default_rng(0)).draw(8),
    )
    network.fused = fused
    return seconds(
        lambda: (
            (network(batch.inputs, batch.rings).photons - batch.targets).square().mean().backward()
        ),
        repeats=5,
    )


def start_up(movie: np.ndarray) -> float:
    """A whole command on a short movie, less a bare import of torch. Its first frame is written sooner still."""
    with tempfile.TemporaryDirectory() as folder:
        pc.write(f"{folder}/in.tif", movie)
        command = [
            sys.executable,
            "-m",
            "photoncraft",
            "denoise",
            f"{folder}/in.tif",
            "-o",
            f"{folder}/out.tif",
        ]
        whole = seconds(
            lambda: subprocess.run([*command, "--overwrite"], check=True, capture_output=True), 3
        )
    return whole - seconds(
        lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True), 3
    )


def speed() -> None:
    movie, options = (
        scene(128, 512),
        {"noise": COUNTS, "device": "cpu", "model": pc.load_model("trdpd")},
    )
    pc.denoise(movie[:6], **options)
    rival = seconds(lambda: poisson_bm3d(movie[0].astype("f8")))
    still = seconds(lambda: pc.denoise(movie[0], **options), 9)
    frame = seconds(lambda: pc.denoise(movie, axes="TYX", **options)) / len(movie)
    denoiser, times = pc.Denoiser(movie, axes="TYX", **options), iter(range(50, 70))
    step = seconds(lambda: denoiser.frame((next(times), 0, 0)), 9)
    places = iter([33, 95] * 3)
    jump = seconds(lambda: denoiser.frame((next(places), 0, 0)), 5)
    heading(f"512 x 512, {torch.get_num_threads()} threads", "Time", "Ratio")
    row("Anscombe + BM3D", f"{rival:.2f} s", "")
    row("A still", f"{still * 1e3:.0f} ms", f"{rival / still:.0f} times faster than BM3D")
    row(
        "A time-lapse frame, pooled",
        f"{frame * 1e3:.0f} ms",
        f"{rival / frame:.0f} times faster than BM3D",
    )
    row(
        "Preview of the next frame, not prefetched",
        f"{step * 1e3:.0f} ms",
        f"{step / frame:.1f} frames' cost",
    )
    row(
        "Preview after a jump of 62 frames",
        f"{jump * 1e3:.0f} ms",
        f"{jump / frame:.1f} frames' cost",
    )
    pairs = pc.craft_pairs(movie[:40], axes="TYX", count=100, device="cpu")
    fused, plain = training_step(pairs, True), training_step(pairs, False)
    row(
        "A training step, forward and backward",
        f"{fused * 1e3:.0f} ms",
        f"{plain / fused:.1f} times faster than plain autograd",
    )
    row(
        "`photoncraft denoise` on 6 frames, past importing torch",
        f"{start_up(movie[:6]):.1f} s",
        "",
    )
    heading("Side of a still", "Time", "Cost a pixel, relative to 512")
    stills = {512: still}
    for side in (256, 1024, 2048, 4096):
        stills[side] = seconds(
            partial(pc.denoise, scene(1, side)[0], **options), 5 if side < 2048 else 1
        )
    for side, taken in sorted(stills.items()):
        row(side, f"{taken * 1e3:.0f} ms", taken / side**2 / (still / 512**2))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=("quality", "speed"))
    options.add_argument(
        "--noise2void", metavar="PYTHON", help="the Python of an environment with CAREamics"
    )
    options.add_argument("--noise2void-steps", type=int, default=200)
    arguments = options.parse_args()
    if arguments.only != "speed":
        quality(arguments.data, arguments.noise2void, arguments.noise2void_steps)
    if arguments.only != "quality":
        speed()
