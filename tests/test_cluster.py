import os
import signal

import distributed
import numpy as np
import pytest
from simulation import filmed, still_movie

import photoncraft as pc
from photoncraft.batch.cluster import gpu_for
from photoncraft.batch.run import FileBatch
from photoncraft.progress import finish


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_job_survives_the_death_of_a_worker(tmp_path):
    noisy = np.stack([filmed(still_movie(260, shape=(32, 32)), gain=gain) for gain in (2, 7)], 1)
    pc.write(tmp_path / "raw.ome.zarr", noisy, axes="TCYX")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        victims = list(client.run(os.getpid).values())[:1]

        def kill_one(progress):
            if 0 < progress.fraction < 1 and victims:
                os.kill(victims.pop(), getattr(signal, "SIGKILL", signal.SIGTERM))

        batch = FileBatch(
            [tmp_path / "raw.ome.zarr"], tmp_path / "out", scheduler=cluster.scheduler_address
        )
        (outcome,) = finish(batch.run(), kill_one)
    assert (outcome.status, victims) == ("done", []), outcome.note
    assert np.allclose(pc.read(outcome.output), pc.denoise(noisy, axes="TCYX"), atol=1e-3)


def test_workers_on_one_host_take_different_gpus():
    workers = ["tcp://a:1", "tcp://a:2", "tcp://b:1"]
    assert [gpu_for(address, workers, gpus=2) for address in workers] == [
        "cuda:0",
        "cuda:1",
        "cuda:0",
    ]
