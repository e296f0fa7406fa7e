"""Time beside the fastest BM3D, what alignment and a preview cost, and each kind of input."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import heading, parser, row, seconds
from fast_peer import VIDEO_RADIUS, fast_bm3d
from scipy import ndimage

import photoncraft as pc
from photoncraft.training.patchcraft.sampler import PairSampler

SIDE = 512
FRAMES = 128
ROUNDS = 3
PARTS = ("peers", "preview", "inputs", "checks", "training")


def movie(shape: tuple[int, ...], shake: int = 0) -> np.ndarray:
    """Photon counts of a textured scene, whose frames are moved at random by up to `shake`."""
    random = np.random.default_rng(0)
    *leading, height, width = shape
    field = ndimage.gaussian_filter(random.normal(size=(height + 2 * shake, width + 2 * shake)), 3)
    scene = 3 * np.exp(0.7 * field / field.std())
    counts = np.empty(shape, "u2")
    for index in np.ndindex(*leading):
        top, left = random.integers(2 * shake + 1, size=2)
        counts[index] = random.poisson(scene[top : top + height, left : left + width])
    return counts


def deforming_movie(frames: int) -> np.ndarray:
    """Photon counts of a scene that shakes by up to 4 pixels, and breathes by up to 2."""
    random = np.random.default_rng(0)
    scene = ndimage.gaussian_filter(movie((SIDE, SIDE)).astype(float), 2)
    places = np.indices(scene.shape)
    bend = np.sin(places[::-1] / 80)
    moves = (random.uniform(-4, 4, (2, 1, 1)) + 2 * np.sin(time) * bend for time in range(frames))
    light = [
        ndimage.map_coordinates(scene, places + move, order=1, mode="mirror") for move in moves
    ]
    return random.poisson(light).astype("u2")


def least_in_turn(timers: Sequence[Callable[[], float]]) -> np.ndarray:
    """Each one's least time. They take turns, as a machine's speed drifts."""
    return np.min([[timer() for timer in timers] for _ in range(ROUNDS)], axis=0)


def milliseconds(time: float) -> str:
    return f"{1e3 * time:.0f} ms"


def peer_seconds(counts: np.ndarray, radius: int, python: str) -> float:
    return fast_bm3d(counts, radius, python)[1]


def beside_the_peer(python: str) -> None:
    threads = torch.get_num_threads()
    heading(
        f"A frame, {threads} threads",
        "Fastest BM3D",
        "Photoncraft",
        "Times as fast",
        "Alignment adds",
    )
    for name, shake, pool, radius in (
        ("Alone", 0, "none", 0),
        ("Of a still sample", 0, "both", VIDEO_RADIUS),
        ("Of a shaking sample", 4, "both", VIDEO_RADIUS),
    ):
        counts = movie((FRAMES, SIDE, SIDE), shake)
        denoise = partial(pc.denoise, counts, axes="TYX", pool=pool, device="cpu")
        timers = [partial(peer_seconds, counts, radius, python), partial(seconds, denoise)]
        if pool != "none":
            timers.append(partial(seconds, partial(denoise, align=False)))
        theirs, ours, *unaligned = least_in_turn(timers) / FRAMES
        added = f"{ours / unaligned[0] - 1:.0%}" if unaligned else ""
        row(name, milliseconds(theirs), milliseconds(ours), theirs / ours, added)


def preview() -> None:
    denoiser = pc.Denoiser(movie((3 * FRAMES, SIDE, SIDE), 4), axes="TYX", device="cpu")
    draft = denoiser.with_settings(replace(denoiser.settings, align=False))
    frame = seconds(lambda: list(denoiser.planes(range(64)))) / 64
    times = iter(range(200, FRAMES * 3))
    heading("Preview of a shaking sample", "Time", "In frames of a whole run")
    for name, source, repeats in (
        ("After a jump, unaligned", draft, 1),
        ("After a jump, aligned", denoiser, 1),
        ("The next frame, not prefetched", denoiser, 9),
    ):
        taken = seconds(lambda source=source: source.frame((next(times), 0, 0)), repeats)
        row(name, milliseconds(taken), taken / frame)


def kinds_of_input() -> None:
    plain = movie((40, SIDE, SIDE))
    gappy = plain.astype("f4")
    gappy[:, :5] = np.nan
    registered = 2 * plain + 100
    registered[:, :5] = 0
    inputs = {
        "40 frames of 512 x 512": (plain, "TYX"),
        "The same with NaN borders": (gappy, "TYX"),
        "The same with borders of zeros": (registered, "TYX"),
        "40 frames of 501 x 517": (movie((40, 501, 517)), "TYX"),
        "400 frames of 128 x 128": (movie((400, 128, 128)), "TYX"),
        "1,000 frames of 64 x 64": (movie((1000, 64, 64)), "TYX"),
        "8 frames of 2048 x 2048": (movie((8, 2048, 2048)), "TYX"),
        "40 RGB frames of 256 x 256": (np.moveaxis(movie((40, 3, 256, 256)), 1, -1), "TYXS"),
        "20 volumes of 6 x 256 x 256": (movie((20, 6, 256, 256)), "TZYX"),
        "10 volumes of 4 x 256 x 256 in two channels": (movie((10, 4, 2, 256, 256)), "TZCYX"),
        "A still of 512 x 512": (movie((SIDE, SIDE)), "YX"),
        "A still of 2048 x 2048": (movie((2048, 2048)), "YX"),
        "40 frames of 512 x 512 that shake and deform": (deforming_movie(40), "TYX"),
    }
    runs = (partial(pc.denoise, data, axes=axes, device="cpu") for data, axes in inputs.values())
    times = least_in_turn([partial(seconds, run) for run in runs])
    costs = times * SIDE**2 / [data.size for data, _ in inputs.values()]
    heading("Input", "For 512 x 512 pixels", "Relative to the first")
    for name, cost in zip(inputs, costs, strict=True):
        row(name, milliseconds(cost), cost / costs[0])


def run_command(folder: str, *words: str) -> None:
    command = [sys.executable, "-m", "photoncraft", *words, "--overwrite"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def checks() -> None:
    heading("A command, on 96 frames of 512 x 512", "Time", "Relative to the first")
    commands = (
        "denoise in.tif -o out.tif",
        "denoise in.tif -o out.tif --report",
        "check in.tif -o checks",
    )
    with tempfile.TemporaryDirectory() as folder:
        pc.write(Path(folder, "in.tif"), movie((96, SIDE, SIDE)), axes="TYX")
        runs = (partial(run_command, folder, *command.split()) for command in commands)
        times = least_in_turn([partial(seconds, run) for run in runs])
    for command, time in zip(commands, times, strict=True):
        row(f"`{command}`", f"{time:.1f} s", time / times[0])


def training_and_start_up() -> None:
    pairs = pc.craft_pairs(movie((40, 256, 256)), axes="TYX", count=100, device="cpu")
    batch = PairSampler(pairs, pairs.s_min, True, np.random.default_rng(0)).draw(8)
    estimator = pc.load_model("trdpd").estimator

    def step() -> None:
        error = estimator(batch.inputs, batch.rings).photons - batch.targets
        error.square().mean().backward()

    fused = seconds(step, 5)
    estimator.network.fused = False
    heading("Work", "Time", "Ratio")
    row(
        "A training step",
        milliseconds(fused),
        f"{seconds(step, 5) / fused:.1f} times plain autograd",
    )
    with tempfile.TemporaryDirectory() as folder:
        pc.write(Path(folder, "in.tif"), movie((6, SIDE, SIDE)), axes="TYX")
        whole = seconds(partial(run_command, folder, "denoise", "in.tif", "-o", "out.tif"), 3)
    torch_alone = seconds(
        lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True), 3
    )
    row(
        "`photoncraft denoise` on 6 frames, past importing torch",
        f"{whole - torch_alone:.1f} s",
        "",
    )


if __name__ == "__main__":
    options = parser(__doc__, needs_data=False)
    options.add_argument("--fast-bm3d", metavar="PYTHON", help="a Python with vapoursynth-bm3dcpu")
    options.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = options.parse_args()
    if "peers" in arguments.only and not arguments.fast_bm3d:
        options.error("the peers need --fast-bm3d")
    pc.denoise(movie((12, 256, 256), 4), axes="TYX", device="cpu")  # compiles the kernels
    parts = (
        partial(beside_the_peer, arguments.fast_bm3d),
        preview,
        kinds_of_input,
        checks,
        training_and_start_up,
    )
    for name, part in zip(PARTS, parts, strict=True):
        if name in arguments.only:
            part()
