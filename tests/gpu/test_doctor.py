"""What `photoncraft doctor` finds, with stand-ins for the GPU and its driver."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from simulation import counted, still_movie

from photoncraft import doctor, samples
from photoncraft.cli import main
from photoncraft.networks import diffusion
from photoncraft.networks._kernels import gpu


@pytest.fixture
def advice(monkeypatch):
    """The advice where torch sees no GPU, and the driver's tool gives this answer."""

    def given(answer, cuda_version=None):
        def ask(*args, **kwargs):
            if isinstance(answer, Exception):
                raise answer
            return answer

        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.version, "cuda", cuda_version)
        monkeypatch.setattr(doctor.shutil, "which", lambda name: name if answer else None)
        monkeypatch.setattr(doctor.subprocess, "check_output", ask)
        return doctor.idle_gpu_advice.__wrapped__()

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return given


@pytest.mark.parametrize(
    ("answer", "build"),
    [
        ("NVIDIA RTX A2000, 581.15, 8.6\nNVIDIA T400, 581.15, 7.5\n", "cu130"),
        ("NVIDIA RTX A2000, 552.22, 8.6\n", "cu126"),
        ("Quadro P2000, 581.15, 6.1\n", "cu126"),
        ("NVIDIA GeForce RTX 5070, 576.02, 12.0\n", "cu130"),
    ],
)
def test_an_idle_card_gets_the_build_that_suits_it(advice, answer, build):
    sentence = advice(answer)
    assert f"{answer.split(',')[0]} stands idle, as this PyTorch has no CUDA" in sentence
    assert sentence.endswith(f"torch --index-url https://download.pytorch.org/whl/{build}")


def test_an_old_driver_and_a_hidden_card_are_told_apart(advice, monkeypatch):
    answer = "NVIDIA RTX A2000, 552.22, 8.6\n"
    assert "Update the driver" in advice(answer, "13.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "hides it" in advice(answer, "13.0")


@pytest.mark.parametrize(
    "answer", [None, "No devices were found\n", subprocess.TimeoutExpired("nvidia-smi", 1)]
)
def test_without_a_card_there_is_no_advice(advice, answer):
    assert advice(answer) == ""


def test_importing_it_loads_no_torch():
    code = "import sys, photoncraft.doctor; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def small_sample(monkeypatch):
    movie = counted(still_movie(3, shape=(32, 32)))
    monkeypatch.setattr(samples, "shaking_cells", lambda: np.stack([movie, movie], axis=1))


@pytest.mark.slow
def test_the_command_passes_a_gpu_that_agrees(cuda, small_sample, capsys):
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert f"torch: {torch.__version__.partition('+')[0]}" in printed
    assert "Device: GPU (simulated)" in printed
    assert "they agree" in printed


@pytest.mark.slow
def test_the_command_fails_a_gpu_that_is_wrong(cuda, small_sample, capsys, monkeypatch):
    monkeypatch.setattr(gpu, "flux_for", lambda _: lambda *parts: diffusion.flux(*parts) / 2)
    assert main(["doctor"]) == 1
    assert "the GPU's is wrong" in capsys.readouterr().out


def test_on_the_cpu_nothing_is_compared(small_sample, capsys):
    assert main(["doctor", "--device", "cpu"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("The CPU denoised")
