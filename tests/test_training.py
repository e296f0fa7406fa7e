import pytest
import torch
from torch import nn

from photoncraft.training.loop import Budget, Trainer, trapezoid
from photoncraft.training.optimiser import Optimiser


def fitted(kind, spoil=lambda step: 1.0, steps=200):
    """A filter's distance from the one that made its targets, after each step."""
    torch.manual_seed(0)
    network, truth = nn.Conv2d(2, 3, 3, bias=False), 0.3 * torch.randn(3, 2, 3, 3)

    def draw(step):
        inputs = torch.randn(4, 2, 8, 8)
        return inputs, nn.functional.conv2d(inputs, truth) * spoil(step)

    trainer = Trainer(
        network,
        Optimiser(network, kind),
        trapezoid(0.03, 5),
        lambda x, y: (network(x) - y).square().mean(),
    )
    return [(network.weight - truth).norm().item() for _ in trainer.run(draw, Budget(steps))]


@pytest.mark.parametrize("kind", ["adam", "soap"])
@pytest.mark.parametrize("at", [0, 30])
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_step_that_is_not_finite_changes_no_weight(kind, at, value):
    distances = fitted(kind, lambda step: value if step in (at, at + 1) else 1)
    assert distances[at + 1] == distances[at]
    assert distances[-1] < 0.02


@pytest.mark.parametrize("kind", ["adam", "soap"])
def test_a_spike_is_clipped(kind):
    assert fitted(kind, lambda step: 1e6 if step == 5 else 1)[-1] < 0.02
