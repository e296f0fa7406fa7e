"""The whole product on a simulated GPU, which refuses what a real one would."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from motions import moving
from simulated_gpu import Fault, simulated
from simulation import counted, rms, still_movie

import photoncraft as pc
from photoncraft.device_thread import on_device
from photoncraft.inference import runner
from photoncraft.inference.pipeline import Pipeline
from photoncraft.motion import evidence, resampling
from photoncraft.networks._kernels import gpu
from photoncraft.transfers import upload

COUNTS = pc.NoiseModel(gain=1)
PATIENCE = 120  # seconds, after which threads are taken to wait for each other


def shaking(frames=8, side=48, kind="jitter"):
    return counted(moving(kind, 5, frames, side)[0])


def assert_as_on_the_cpu(noisy, axes="TYX", **options):
    on_gpu = pc.denoise(noisy, axes=axes, noise=COUNTS, **options)
    on_cpu = pc.denoise(noisy, axes=axes, noise=COUNTS, device="cpu", **options)
    assert rms(on_gpu - on_cpu) < 0.002 * rms(noisy - on_cpu)


def replayed(function, tensor):
    graphed = gpu.Replayed(function)
    for _ in range(gpu.WARM_UP_CALLS + 1):
        graphed(tensor)


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        (lambda x: x + torch.ones(3), "mixed devices"),
        (lambda x: torch.ones(3)[x.long()], "mixed devices"),
        (lambda x: x.double(), "float64"),
        (lambda x: torch.from_numpy(np.ones(3)).to(x.device), "float64"),
        (lambda x: x.numpy(), "NumPy"),
        (lambda x: replayed(lambda y: y * y.sum().item(), x), "wait inside a graph"),
        (lambda x: replayed(lambda y: y[y > 0], x), "wait inside a graph"),
        (lambda x: replayed(lambda y: y * y.new_tensor(2), x), "wait inside a graph"),
        (lambda x: torch.ones(3).to(x.device, non_blocking=True), "non-blocking"),
    ],
)
def test_the_simulation_can_fail(mistake, fault):
    with simulated("mps") as mps:
        ones = on_device(mps.device, upload, torch.ones(3), mps.device)
        with pytest.raises(Fault, match=fault):
            on_device(mps.device, mistake, ones)


def test_the_simulation_refuses_a_second_thread(any_gpu):
    ones = on_device(any_gpu.device, upload, torch.ones(3), any_gpu.device)
    with pytest.raises(Fault, match="another thread"):
        ones + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "axes", "options"),
    [
        (lambda: shaking()[0], "YX", {}),
        (lambda: shaking()[0], "YX", {"model": "unet"}),
        (shaking, "TYX", {"stabilise": True}),
        (lambda: shaking(kind="shear"), "TYX", {"pool": "past"}),
        (lambda: np.stack([shaking(3), shaking(3)[::-1]], 1), "TZYX", {}),
    ],
    ids=["still", "U-Net", "stabilised", "live", "volume"],
)
def test_denoising_gives_the_cpus_result(any_gpu, make, axes, options):
    assert_as_on_the_cpu(make(), axes, **options)
    assert any_gpu.peak > 0


@pytest.mark.slow
def test_a_stream_is_replayed_and_never_waits_for_a_frame(cuda, monkeypatch):
    monkeypatch.setattr(runner, "LARGEST_BATCH", 3)
    for module in (evidence, resampling):
        monkeypatch.setattr(module, "PIXELS_AT_ONCE", 5000)
    noisy = shaking(18)
    noisy[7] = 0
    assert_as_on_the_cpu(noisy)
    assert cuda.replays > 0
    denoiser = pc.Denoiser(noisy, axes="TYX", noise=COUNTS)
    cuda.waits = 0
    assert denoiser.shifts().std() > 1
    assert 0 < cuda.waits <= 12  # two for the search, and two for each step of the whole block
    cuda.waits = 0
    assert len(list(denoiser.planes())) == len(noisy)
    assert cuda.waits == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("any_gpu", "recipe"), [("cuda", "photons"), ("mps", "paper")], indirect=["any_gpu"]
)
def test_retraining_runs(any_gpu, recipe):
    any_gpu.memory = 3.3e9
    pairs = pc.craft_pairs(shaking(6, 32), axes="TYX", noise=COUNTS, count=24, recipe=recipe)
    assert pairs.device == any_gpu.device
    assert pairs.inputs.shape == pairs.targets.shape
    assert np.isfinite(pairs.difference(0)).all()
    model = pc.retrain(pairs, steps=5 if any_gpu.device.type == "cuda" else 1)
    assert np.isfinite(model.card["retraining"]["gain_db"])
    assert bool(any_gpu.replays) == (any_gpu.device.type == "cuda")


def test_pairs_that_do_not_fit_are_refused(cuda):
    cuda.memory = 2000
    with pytest.raises(pc.InputError, match="too little free memory for this many pairs"):
        pc.retrain(shaking(6, 32), axes="TYX", noise=COUNTS, count=24, steps=1)


@pytest.mark.slow
def test_threads_and_a_lazy_input_share_the_device_without_waiting_for_each_other(cuda):
    first = pc.Denoiser(shaking(3, 32), axes="TYX", noise=COUNTS)
    second = pc.Denoiser(first.result(), noise=COUNTS)  # whose reading needs the device too
    start = threading.Barrier(4)

    def together(work):
        start.wait()
        with cuda:
            return work()

    jobs = [
        lambda: second.frame((1, 0, 0)).values[0],
        lambda: list(second.planes())[1][1],
        lambda: first.frame((2, 0, 0)),
        second.shifts,
    ]
    with ThreadPoolExecutor(len(jobs)) as threads:
        alone, streamed, *_ = threads.map(together, jobs, timeout=PATIENCE)
    assert np.allclose(alone, streamed, atol=1e-3)


def test_a_dropped_denoiser_frees_its_memory_and_graph_at_once(cuda):
    denoiser = pc.Denoiser(shaking(2, 16), axes="TYX", noise=COUNTS)
    for _ in range(gpu.WARM_UP_CALLS + 1):
        denoiser.frame((0, 0, 0))
    assert cuda.replays
    gc.disable()
    del denoiser
    left = on_device(cuda.device, lambda: cuda.used)
    gc.enable()
    assert left == 0


@pytest.mark.slow
@pytest.mark.parametrize("model", ["trdpd", "trdpd-7x7-peak4", "unet", "dncnn"])
def test_no_shipped_model_needs_more_memory_than_is_allowed_for(cuda, model):
    denoiser = pc.Denoiser(shaking(2, 64), axes="TYX", noise=COUNTS, model=model, align=False)
    cuda.peak = weights = cuda.used
    denoiser.frame((0, 0, 0))
    assert 0 < cuda.peak - weights < runner.BYTES_FOR_EACH_PIXEL * 64**2


@pytest.mark.parametrize(("gigabytes", "frames", "tile_side"), [(3.3, 2, 640), (70, 16, 1280)])
def test_work_is_sized_from_free_memory(any_gpu, gigabytes, frames, tile_side, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    any_gpu.memory = gigabytes * 1e9
    sized = pc.Denoiser(shaking(1, 16)[0], noise=COUNTS)._runner
    assert (sized.batch_size(512**2), sized.pipeline.tile_side) == (frames, tile_side)


@pytest.fixture
def denoiser_on(cuda):
    """Makes denoisers that were sized for a GPU which another program has filled since."""

    def make(spare_bytes, device="auto"):
        noisy = counted(still_movie(4, shape=(32, 32)))
        denoiser = pc.Denoiser(noisy, axes="TYX", noise=COUNTS, device=device)
        cuda.memory = cuda.used + spare_bytes
        return denoiser, pc.denoise(noisy, axes="TYX", noise=COUNTS, device="cpu")

    return make


def result_of(denoiser):
    return np.array([values for _, values in denoiser.planes()])


@pytest.mark.slow
def test_a_lack_of_memory_shrinks_the_work(denoiser_on):
    denoiser, expected = denoiser_on(2e6)
    assert np.allclose(result_of(denoiser), expected, atol=0.01)
    assert "GPU" in denoiser.device.name
    assert denoiser._runner.batch_size(32**2) < 4


def test_with_no_memory_at_all_auto_says_that_the_cpu_takes_over(denoiser_on):
    denoiser, expected = denoiser_on(0)
    with pytest.warns(RuntimeWarning, match="memory.*the CPU"):
        assert np.allclose(result_of(denoiser), expected, atol=1e-4)
    assert "out of memory" in denoiser.device.fallback


def test_with_no_memory_at_all_a_named_device_is_an_error(denoiser_on):
    denoiser, _ = denoiser_on(0, "cuda")
    with pytest.raises(pc.InputError, match=r"cuda:0 device could not be used.*out of memory"):
        result_of(denoiser)


def test_another_error_is_not_hidden_by_a_run_on_the_cpu(cuda, monkeypatch):
    def fail(*args, **kwargs):
        raise RuntimeError("an illegal memory access was encountered")

    monkeypatch.setattr(Pipeline, "run", fail)
    denoiser = pc.Denoiser(shaking(1, 16)[0], noise=COUNTS)
    with pytest.raises(RuntimeError, match="illegal"):
        denoiser.frame((0, 0))
    assert "GPU" in denoiser.device.name


@pytest.mark.parametrize("name", ["cuda:99", "cuda", "mps"])
def test_a_named_device_that_is_missing_is_an_error(name):
    is_there = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if is_there.get(name):
        pytest.skip(f"needs a machine without {name}")
    with pytest.raises(pc.InputError, match=f"{name} device could not be used"):
        pc.denoise(shaking(1, 16)[0], noise=COUNTS, device=name)


def test_under_auto_a_gpu_that_does_not_work_is_announced(cuda):
    cuda.memory = 0
    with pytest.warns(RuntimeWarning, match="cuda:0 device could not be used"):
        assert pc.Denoiser(shaking(1, 16)[0], noise=COUNTS).device.name.startswith("CPU")
