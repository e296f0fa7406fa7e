"""What only a real GPU can show."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from motions import moving
from simulation import counted, decibels, filmed, rms, still_movie

import photoncraft as pc
from photoncraft.doctor import MOST_DIFFERENCE, compare_devices
from photoncraft.inference import runner
from photoncraft.networks import diffusion
from photoncraft.networks._kernels import gpu

HAS_GPU = torch.cuda.is_available() or torch.backends.mps.is_available()
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not HAS_GPU, reason="needs a GPU"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),  # every fallback gives one
]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
COUNTS = pc.NoiseModel(gain=1)


@pytest.fixture(params=["Triton", "plain"])
def flux(request, monkeypatch):
    """Windows and macOS usually get the plain path, so it is tested where Triton runs too."""
    if request.param == "plain":
        monkeypatch.setattr(gpu, "flux_for", lambda device: diffusion.flux)
    elif not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    else:
        pytest.importorskip("triton")


def assert_as_on_the_cpu(noisy, **options):
    on_cpu = pc.denoise(noisy, device="cpu", **options)
    on_gpu = pc.denoise(noisy, device="cuda" if torch.cuda.is_available() else "mps", **options)
    assert rms(on_gpu - on_cpu) < MOST_DIFFERENCE * rms(noisy - on_cpu)


@pytest.mark.parametrize("model", ["trdpd", "trdpd-7x7-peak20", "unet"])
@pytest.mark.parametrize(("peak", "offset"), [(5, 100), (2000, 60_000)])
def test_the_gpu_gives_the_cpus_result(flux, model, peak, offset):
    frames = 140  # enough batches to be replayed as a graph
    noisy = filmed(still_movie(frames, peak, (67, 90)), offset=offset)
    on_cpu = pc.denoise(noisy, model=model, device="cpu")
    denoiser = pc.Denoiser(noisy, model=model)
    on_gpu = np.array([values for _, values in denoiser.planes()])
    assert rms(on_gpu - on_cpu) < 0.01 * rms(noisy - on_cpu)
    assert "GPU" in denoiser.device.name


@pytest.mark.parametrize("kind", ["jitter", "breathing"])
def test_a_moving_sample_gives_the_cpus_result(flux, kind):
    noisy = counted(moving(kind, 3, frames=100)[0])
    assert_as_on_the_cpu(noisy, axes="TYX", noise=COUNTS, stabilise=True)


def test_a_volume_gives_the_cpus_result(flux):
    noisy = counted(np.stack([moving("jitter", 3, 20, 64)[0]] * 4, axis=1))
    assert_as_on_the_cpu(noisy, axes="TZYX", noise=COUNTS)


def test_many_threads_may_ask_for_frames():
    noisy = counted(moving("jitter", 3, frames=16)[0])
    denoiser = pc.Denoiser(noisy, axes="TYX", noise=COUNTS)
    with ThreadPoolExecutor(4) as threads:
        frames = list(threads.map(lambda time: denoiser.frame((time, 0, 0)).values[0], range(16)))
    whole = pc.denoise(noisy, axes="TYX", noise=COUNTS)
    assert rms(frames - whole) < MOST_DIFFERENCE * rms(noisy - whole)


@needs_cuda
def test_a_card_with_4_gb_is_enough(flux, monkeypatch):
    noisy = counted(np.tile(moving("jitter", 3, frames=70)[0], (1, 8, 8)))
    monkeypatch.setattr(runner, "free_memory", lambda device: 3.3e9)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(3.3e9 / torch.cuda.mem_get_info()[1], 1.0))
    try:
        clean = pc.denoise(noisy, axes="TYX", noise=COUNTS, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert clean.mean() == pytest.approx(noisy.mean(), rel=0.01)


def test_the_doctor_finds_that_the_gpu_agrees():
    comparison = compare_devices()
    assert comparison.gpu_rate
    assert comparison.agrees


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


def test_matching_and_retraining_stay_on_the_device(flux, boxed_movie):
    clean, noisy = boxed_movie
    pairs = pc.craft_pairs(noisy, count=400)
    assert pairs.crops[0].targets.device.type != "cpu"
    model = pc.retrain(pairs, steps=40)
    assert decibels(pc.denoise(noisy) - clean, pc.denoise(noisy, model=model) - clean) > 1
