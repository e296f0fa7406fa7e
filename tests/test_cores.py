"""Results do not depend on how the work is spread over the cores."""

import multiprocessing
import sys
import threading

import numpy as np
import pytest
import torch
from motions import moving
from simulation import counted, rng

import photoncraft as pc
from photoncraft.compiled import threads
from photoncraft.inference import runner
from photoncraft.inference.pipeline import Pipeline

COUNTS = pc.NoiseModel(gain=1)


def test_workers_keep_torch_on_one_core_and_leave_other_threads_alone(use_cores):
    use_cores(5)
    assert threads.parallel(lambda _: torch.get_num_threads(), range(2)) == [1, 1]
    seen = [torch.get_num_threads()]
    new = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    new.start()
    new.join()
    assert seen == [5, 5]


@pytest.mark.slow
@pytest.mark.parametrize("axes", ["TYX", "TZYX"])
def test_cores_that_take_frames_apart_give_what_one_core_does(axes, use_cores, monkeypatch):
    monkeypatch.setattr(runner, "LARGEST_BATCH", 2)  # so that the buffer wraps round under them
    light, _ = moving("jitter", 8, frames=90, side=48)
    noisy = counted(light if axes == "TYX" else np.stack([light[:20], light[20:40]], 1))
    use_cores(1)
    alone = pc.denoise(noisy, axes=axes, noise=COUNTS, device="cpu")
    use_cores(3)
    assert np.allclose(pc.denoise(noisy, axes=axes, noise=COUNTS, device="cpu"), alone, atol=1e-3)


@pytest.mark.slow
def test_a_plane_of_a_volume_streams_past_a_run_on_several_cores(use_cores):
    noisy = rng().poisson(9 * rng(1).random((16, 16)), (110, 2, 16, 16))
    denoiser = pc.Denoiser(noisy, axes="TZYX", noise=COUNTS, device="cpu")
    use_cores(2)
    streamed = list(denoiser.engine(next(denoiser.movies())).stream(range(110)))
    for time in (0, 56, 86):
        assert np.allclose(streamed[time].values, denoiser.frame((time, 0, 0, 0)).values, atol=1e-3)


def test_a_core_s_error_reaches_the_caller(use_cores, monkeypatch):
    def fail(*args, **kwargs):
        raise RuntimeError("a fault")

    monkeypatch.setattr(Pipeline, "run", fail)
    use_cores(2)
    with pytest.raises(RuntimeError, match="a fault"):
        pc.denoise(rng().poisson(4, (4, 16, 16)), axes="TYX", noise=COUNTS, device="cpu")


def mean_of_a_result(seed):
    return pc.denoise(rng(seed).poisson(4, (6, 256, 256)), axes="TYX", device="cpu").mean()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_denoises_after_its_parent_has(use_cores):
    use_cores(2)
    own = mean_of_a_result(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(mean_of_a_result, [0]).get(timeout=120) == pytest.approx(own)
