"""One OME-Zarr job on a dask.distributed cluster, whose workers read and write their own chunks."""

import uuid
from dataclasses import dataclass, field, replace
from functools import lru_cache

import torch

from photoncraft.batch.inputs import Input
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.inference.chunked import Chunk, Job
from photoncraft.io.writing import Output
from photoncraft.progress import Progress, Task

try:
    import distributed
except ModuleNotFoundError as error:
    raise InputError(
        'A cluster needs the "cluster" extra: in the Photoncraft folder, run '
        'pip install ".[cluster]"'
    ) from error

CONNECTION_SECONDS = 20
RETRIES = 2  # of a chunk that fails


@dataclass(frozen=True)
class _Assignment:
    """All that a worker needs besides its chunk."""

    job: Job
    source: Input
    series: int
    output: Output
    workers: list[str]
    run: str = field(default_factory=lambda: uuid.uuid4().hex)


def denoising_on_cluster(
    scheduler: str, job: Job, source: Input, series: int, output: Output
) -> Task[int]:
    """Fill an output, and return the number of pixels that were clipped.

    Every worker must see the input and the output under the same paths.
    """
    with distributed.Client(scheduler, timeout=CONNECTION_SECONDS, set_as_default=False) as client:
        assignment = _Assignment(job, source.absolute(), series, output, sorted(client.nthreads()))
        # Kept in the scheduler's graph and not scattered, so that no worker's death can lose it.
        shared = client.submit(tuple, (assignment,), pure=False)
        futures = client.map(
            _denoise_chunk, job.chunks(), shared=shared, pure=False, retries=RETRIES
        )
        clipped = 0
        for done, future in enumerate(distributed.as_completed(futures, loop=client.loop), 1):
            clipped += future.result()
            yield Progress("Denoising on the cluster", done, len(futures))
    return clipped


def gpu_for(address: str, workers: list[str], gpus: int) -> str:
    """Workers on one host take its GPUs in turn. One that sees a single GPU takes that."""
    host = _host(address)
    neighbours = sorted(other for other in {address, *workers} if _host(other) == host)
    return f"cuda:{neighbours.index(address) % gpus}"


def _host(address: str) -> str:
    return address.rpartition(":")[0]


@lru_cache(1)
def _opened(source: Input, run: str) -> list[Stack]:
    """Once in each run, since the file may be another by the next."""
    return source.open()


def _denoise_chunk(chunk: Chunk, shared: tuple[_Assignment]) -> int:
    (assignment,) = shared
    job = assignment.job
    gpus = torch.cuda.device_count()
    if gpus and job.settings.device in ("auto", "cuda"):
        device = gpu_for(distributed.get_worker().address, assignment.workers, gpus)
        job = replace(job, settings=replace(job.settings, device=device))
    stack = _opened(assignment.source, assignment.run)[assignment.series]
    values = job.denoise(stack[job.input_key(chunk)], chunk)
    corner = [span.start for span in chunk]
    return assignment.output.put((corner, values))
