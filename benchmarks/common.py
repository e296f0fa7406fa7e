"""What the benchmarks share: options, scores, timing and Markdown tables."""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np


def parser(description: str | None, needs_data: bool = True) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    if needs_data:
        options.add_argument(
            "--data", type=Path, required=True, help="the folder described in docs/benchmarks.md"
        )
    return options


def picture(path: Path) -> np.ndarray:
    from PIL import Image  # the GPU benchmark runs without it

    with Image.open(path) as image:
        return np.asarray(image)


def psnr(estimate: np.ndarray, truth: np.ndarray, peak: float) -> float:
    return float(
        20 * np.log10(peak) - 10 * np.log10(np.mean(np.subtract(estimate, truth, dtype="f8") ** 2))
    )


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median of several runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def heading(*cells: object) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def row(*cells: object) -> None:
    print(
        "| "
        + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
        + " |",
        flush=True,
    )


def mean(values: Iterable[float]) -> float:
    return float(np.mean(list(values)))
