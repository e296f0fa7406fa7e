"""The Triton kernels, and the choice between them and plain torch, without a GPU.

Triton reads its mode when it is imported, so the kernels run in processes of their own.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import Mock

import pytest
import torch

from photoncraft.networks import diffusion
from photoncraft.networks._kernels import gpu

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
CPU = torch.device("cpu")
CUDA = torch.device("cuda")

AGAINST_THE_DEFINITION = """
import torch
import photoncraft as pc
from photoncraft.networks import diffusion
from photoncraft.networks._kernels.gpu import triton_flux

def change_and_gradients(flux):
    first_stage = [weights[:1] for weights in network.diffusion()]
    leaves = [x.detach().requires_grad_() for x in (photons, relative_variance, *first_stage)]
    weights = diffusion.DiffusionWeights(*leaves[2:])
    change = diffusion.diffuse(*leaves[:2], weights, network.level, flux) - photons
    return change, *torch.autograd.grad(change.square().sum(), leaves, materialize_grads=True)

CASES = [("trdpd", 0, 1e-3), ("trdpd-7x7-peak4", 0, 1e-3), ("trdpd", 60_000, 0.05)]
for name, offset, tolerance in CASES:
    network = pc.load_model(name).estimator.network
    torch.manual_seed(0)
    photons = torch.poisson(offset + 9 * torch.rand(2, 1, 8, 12))
    relative_variance = torch.rand(2, 1, 8, 12) + 0.1
    for plain, fused in zip(*map(change_and_gradients, (diffusion.flux, triton_flux()))):
        assert (plain - fused).norm() <= tolerance * plain.norm(), (name, offset)
"""
COMPILED_FOR_AN_H100 = """
import triton
from photoncraft.networks._kernels import flux_triton as fused

target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
sizes = fused.constants(24, 5)
for kernel in (fused.forward_kernel, fused.backward_kernel, fused.gather_kernel):
    constants = {name: value for name, value in sizes.items() if name in kernel.arg_names}
    kinds = dict.fromkeys(("height", "width", "margin"), "i32")
    kinds |= dict.fromkeys(constants, "constexpr")
    signature = {name: kinds.get(name, "*fp32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert triton.compile(source, target).asm["cubin"]
"""


@needs_triton
@pytest.mark.slow
def test_a_stage_equals_the_definition_under_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", AGAINST_THE_DEFINITION], env=environment, check=True)


@needs_triton
@pytest.mark.slow
def test_the_kernels_compile():
    subprocess.run([sys.executable, "-c", COMPILED_FOR_AN_H100], check=True)


def test_the_self_check_tells_right_from_wrong():
    gpu.self_check(diffusion.flux, CPU)
    with pytest.raises(ArithmeticError):
        gpu.self_check(lambda *operands: 1.05 * diffusion.flux(*operands), CPU)


@pytest.fixture
def fused(monkeypatch):
    """As if Triton were installed, and its flux had passed the self-check."""
    monkeypatch.setattr(gpu, "find_spec", Mock())
    monkeypatch.setattr(gpu, "triton_flux", Mock())
    monkeypatch.setattr(gpu, "self_check", Mock())
    return gpu.triton_flux()


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_triton_is_used_wherever_it_is_installed(platform, fused, monkeypatch):
    monkeypatch.setattr(gpu, "sys", Mock(platform=platform))
    assert gpu.flux_for.__wrapped__(CUDA) is fused


def test_a_kernel_that_fails_its_self_check_gives_way_to_torch(fused):
    gpu.self_check.side_effect = ArithmeticError("its results are wrong")
    with pytest.warns(RuntimeWarning, match="results are wrong.*plain torch runs"):
        assert gpu.flux_for.__wrapped__(CUDA) is diffusion.flux


def test_the_plain_flux_runs_whatever_precision_the_user_has_chosen():
    convolutions = torch.backends.cudnn.conv
    usual = convolutions.fp32_precision
    convolutions.fp32_precision = "ieee"  # after which torch refuses its older TF32 flag
    try:
        gpu.self_check(gpu.flux_for(torch.device("mps")), CPU)
    finally:
        convolutions.fp32_precision = usual
