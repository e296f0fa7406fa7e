"""What only a real GPU can show."""

import numpy as np
import pytest
import torch
from simulation import decibels, filmed, rms, still_movie

import photoncraft as pc
from photoncraft.networks import diffusion
from photoncraft.networks._kernels import gpu

HAS_GPU = torch.cuda.is_available() or torch.backends.mps.is_available()
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not HAS_GPU, reason="needs a GPU"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),  # every fallback gives one
]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("model", ["trdpd", "trdpd-7x7-peak20", "unet"])
@pytest.mark.parametrize(("peak", "offset"), [(5, 100), (2000, 60_000)])
def test_the_gpu_gives_the_cpus_result(model, peak, offset):
    frames = 140  # enough batches to be replayed as a graph
    noisy = filmed(still_movie(frames, peak, (67, 90)), offset=offset)
    on_cpu = pc.denoise(noisy, model=model, device="cpu")
    denoiser = pc.Denoiser(noisy, model=model)
    on_gpu = np.array([values for _, values in denoiser.planes()])
    assert rms(on_gpu - on_cpu) < 0.01 * rms(noisy - on_cpu)
    assert "GPU" in denoiser.device.name


@needs_cuda
def test_triton_passes_its_self_check():
    pytest.importorskip("triton")
    assert gpu.flux_for(torch.device("cuda")) is not diffusion.flux


@needs_cuda
def test_a_graph_on_any_device_follows_its_inputs():
    for index in range(torch.cuda.device_count()):
        double = gpu.Replayed(lambda tensor: (2 * tensor,))
        for number in range(6):
            assert double(torch.tensor(number, device=f"cuda:{index}"))[0].item() == 2 * number


@needs_cuda
def test_a_real_failure_to_capture_leaves_the_gpu_working():
    stream = torch.cuda.current_stream()
    square = gpu.Replayed(lambda tensor: (tensor * tensor.item(),))  # which waits for the device
    with pytest.warns(RuntimeWarning, match="could not be captured"):
        squares = [square(torch.tensor(number, device="cuda"))[0].item() for number in range(5)]
    assert squares == [0, 1, 4, 9, 16]
    assert torch.cuda.current_stream() == stream


def test_matching_and_retraining_stay_on_the_device(boxed_movie):
    clean, noisy = boxed_movie
    pairs = pc.craft_pairs(noisy, count=400)
    assert pairs.crops[0].targets.device.type != "cpu"
    model = pc.retrain(pairs, steps=40)
    assert decibels(pc.denoise(noisy) - clean, pc.denoise(noisy, model=model) - clean) > 1
