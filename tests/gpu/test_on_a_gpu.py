import numpy as np
import pytest
import torch
from simulation import decibels, filmed, rms, still_movie

import photoncraft as pc
from photoncraft.networks._kernels import gpu

HAS_GPU = torch.cuda.is_available() or torch.backends.mps.is_available()
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not HAS_GPU, reason="needs a GPU"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


@pytest.mark.parametrize("model", ["trdpd", "trdpd-7x7-peak20", "unet"])
@pytest.mark.parametrize(("peak", "offset"), [(5, 100), (2000, 60_000)])
def test_the_gpu_gives_the_cpus_result(model, peak, offset):
    noisy = filmed(
        still_movie(140, peak, (67, 90)), offset=offset
    )  # enough batches to be replayed as a graph
    on_cpu, denoiser = pc.denoise(noisy, model=model, device="cpu"), pc.Denoiser(noisy, model=model)
    assert rms(np.array([values for _, values in denoiser.planes()]) - on_cpu) < 0.01 * rms(
        noisy - on_cpu
    )
    assert "GPU" in denoiser.device.name


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_triton_passes_its_self_check():
    pytest.importorskip("triton")
    assert gpu.flux_for(torch.device("cuda")) is not gpu.exact_flux


def test_matching_and_retraining_stay_on_the_device(boxed_movie):
    clean, noisy = boxed_movie
    pairs = pc.craft_pairs(noisy, count=400)
    assert pairs.crops[0].targets.device.type != "cpu"
    assert (
        decibels(
            pc.denoise(noisy) - clean, pc.denoise(noisy, model=pc.retrain(pairs, steps=40)) - clean
        )
        > 1
    )
