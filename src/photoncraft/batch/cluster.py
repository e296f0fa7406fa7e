"""One OME-Zarr job on a dask.distributed cluster. Workers read the input and write their own chunks."""

from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch

from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.inference.chunked import Chunk, Job
from photoncraft.inference.denoiser import Denoiser
from photoncraft.io.reading import read_all
from photoncraft.io.writing import Output, opened_output
from photoncraft.progress import Progress, Task

try:
    import distributed
except ModuleNotFoundError as error:
    raise InputError(
        'A cluster needs the "cluster" extra. In the Photoncraft folder, run: pip install ".[cluster]"'
    ) from error


def writing_on_cluster(
    scheduler: str, denoiser: Denoiser, result: Stack, target: Path, series: tuple[Path, int], *,
    dtype: str, overwrite: bool,
) -> Task[int]:  # fmt: skip
    """Every worker must see the input and the output under the same paths. Returns the number of pixels clipped."""
    if target.suffix.lower() != ".zarr":
        raise InputError(
            "A cluster writes OME-Zarr only, so the output must end in .ome.zarr or be a folder."
        )
    job = Job.of(denoiser)
    chunks = job.chunks()
    with ExitStack() as exits:
        output = exits.enter_context(
            opened_output(target.absolute(), result, result.axes, dtype, overwrite)
        )
        client = exits.enter_context(
            distributed.Client(scheduler, timeout=20, set_as_default=False)
        )
        # Kept in the scheduler's graph rather than scattered, so that no worker's death can lose it.
        shared = client.submit(tuple, (job, output), pure=False)
        workers = sorted(client.nthreads())
        options = {
            "shared": shared,
            "path": series[0].absolute(),
            "series": series[1],
            "peers": workers,
        }
        futures, clipped = client.map(_denoise_chunk, chunks, pure=False, retries=2, **options), 0
        for done, future in enumerate(distributed.as_completed(futures, loop=client.loop), 1):
            clipped += future.result()
            yield Progress("Denoising on the cluster", done, len(futures))
    return clipped


@lru_cache(1)
def _opened(path: Path, modified: float) -> list[Stack]:
    return read_all(path)


def gpu_for(address: str, workers: list[str], gpus: int) -> str:
    """Workers on one host take its GPUs in turn. One that sees a single GPU, as under SLURM, takes that."""
    neighbours = [
        other
        for other in sorted({address, *workers})
        if other.rpartition(":")[0] == address.rpartition(":")[0]
    ]
    return f"cuda:{neighbours.index(address) % gpus}"


def _denoise_chunk(
    spans: Chunk, shared: tuple[Job, Output], path: Path, series: int, peers: list[str]
) -> int:
    (job, output), stack = shared, _opened(path, path.stat().st_mtime)[series]
    if job.settings.device in ("auto", "cuda") and (gpus := torch.cuda.device_count()):
        device = gpu_for(distributed.get_worker().address, peers, gpus)
        job = replace(job, settings=replace(job.settings, device=device))
    return output.put(
        ([span.start for span in spans], job.denoise(stack[job.input_key(spans)], spans))
    )
