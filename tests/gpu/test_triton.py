"""The Triton kernels without a GPU. Each runs in its own process, as Triton reads its mode when it is imported."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from photoncraft.networks import diffusion
from photoncraft.networks._kernels import gpu

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is for Linux only")

AGAINST_THE_DEFINITION = """
import sys, torch, photoncraft
from photoncraft.networks import diffusion
from photoncraft.networks._kernels.gpu import triton_flux

network, results = photoncraft.load_model(sys.argv[1]).estimator, []
torch.manual_seed(0)
photons, share = torch.poisson(float(sys.argv[2]) + 9 * torch.rand(2, 1, 8, 12)), torch.rand(2, 1, 8, 12) + 0.1
for flux in (diffusion.flux, triton_flux()):
    leaves = [x.detach().clone().requires_grad_() for x in (photons, share, *(w[:1] for w in network.diffusion()))]
    change = diffusion.diffuse(*leaves[:2], diffusion.Weights(*leaves[2:]), network.level, flux) - photons
    results.append([change, *torch.autograd.grad(change.square().sum(), leaves, materialize_grads=True)])
for plain, fused in zip(*results):
    assert (plain - fused).norm() <= float(sys.argv[3]) * plain.norm(), (plain - fused).norm() / plain.norm()
"""
COMPILED_FOR_AN_H100 = """
import triton
from photoncraft.networks._kernels import flux_triton as k

sizes = k.constants(24, 5)
for kernel in (k.forward_kernel, k.backward_kernel, k.gather_kernel):
    constants = {name: value for name, value in sizes.items() if name in kernel.arg_names}
    kinds = dict.fromkeys(("height", "width", "margin"), "i32") | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, {name: kinds.get(name, "*fp32") for name in kernel.arg_names}, constants)
    assert triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["cubin"]
"""


@needs_triton
@pytest.mark.parametrize(
    ("model", "offset", "tolerance"),
    [("trdpd", 0, 1e-3), ("trdpd-7x7-peak4", 0, 1e-3), ("trdpd", 60_000, 0.05)],
)
def test_a_stage_equals_the_definition_under_the_interpreter(model, offset, tolerance):
    command = [sys.executable, "-c", AGAINST_THE_DEFINITION, model, str(offset), str(tolerance)]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@needs_triton
def test_the_kernels_compile():
    subprocess.run([sys.executable, "-c", COMPILED_FOR_AN_H100], check=True)


def test_the_self_check_tells_right_from_wrong():
    gpu.self_check(gpu.exact_flux, torch.device("cpu"))
    with pytest.raises(ArithmeticError):
        gpu.self_check(lambda *operands: 1.05 * diffusion.flux(*operands), torch.device("cpu"))


@needs_triton
def test_a_kernel_that_fails_its_self_check_gives_way_to_torch(monkeypatch):
    monkeypatch.setattr(gpu, "triton_flux", lambda: lambda *operands: 0 * diffusion.flux(*operands))
    with pytest.warns(UserWarning, match="plain torch runs"):
        assert gpu.flux_for.__wrapped__(torch.device("cuda")) is gpu.exact_flux
