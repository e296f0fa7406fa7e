"""The training loop, its schedules and its optimisers."""

import itertools

import pytest
import torch
from torch import nn

from photoncraft.errors import InputError
from photoncraft.training.loop import Budget, Trainer, halving, trapezoid
from photoncraft.training.optimiser import Optimiser


def fit_a_filter(kind, spoil=lambda step: 1.0, mixing=0.0, steps=200):
    """A filter's distance from the one that made its targets, after each step."""
    torch.manual_seed(0)
    network = nn.Conv2d(2, 3, 3, bias=False)
    truth = 0.3 * torch.randn(3, 2, 3, 3)

    def draw(step):
        inputs = torch.randn(4, 2, 8, 8) + mixing * torch.randn(4, 1, 1, 1)
        return inputs, nn.functional.conv2d(inputs, truth) * spoil(step)

    def loss(inputs, targets):
        return (network(inputs) - targets).square().mean()

    trainer = Trainer(network, Optimiser(network, kind), trapezoid(0.03, 5), loss)
    return [(network.weight - truth).norm().item() for _ in trainer.run(draw, Budget(steps))]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["adam", "soap"])
@pytest.mark.parametrize("at", [0, 30])
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_step_that_is_not_finite_changes_no_weight(kind, at, value):
    distances = fit_a_filter(kind, lambda step: value if step in (at, at + 1) else 1)
    assert distances[at + 1] == distances[at]
    assert distances[-1] < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["adam", "soap"])
def test_a_spike_is_clipped(kind):
    assert fit_a_filter(kind, lambda step: 1e6 if step == 5 else 1)[-1] < 0.02


@pytest.mark.slow
def test_soap_outruns_adam_when_the_inputs_are_correlated():
    assert fit_a_filter("soap", mixing=10)[-1] < 0.2 * fit_a_filter("adam", mixing=10)[-1]


def test_the_trapezoid_rises_holds_and_ends_at_zero():
    schedule = trapezoid(2, warm_up=4)
    rates = [schedule(step, step / 100) for step in (0, 3, 30, 65, 100)]
    assert rates == pytest.approx([0.5, 2, 2, 1, 0])


def test_halving_spends_as_long_at_each_rate():
    schedule = halving(8, times=2)
    assert [schedule(0, spent / 6) for spent in range(6)] == [8, 8, 4, 4, 2, 2]


def test_a_timed_run_stops_when_its_time_is_spent(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr("photoncraft.training.loop.time.monotonic", lambda: next(clock))
    network = nn.Linear(1, 1)
    optimiser = Optimiser(network, "adam")
    trainer = Trainer(network, optimiser, halving(0.1, 1), lambda x: network(x).sum())
    steps = trainer.run(lambda step: [torch.ones(1)], Budget(seconds=4))
    assert [step.spent for step in steps] == [0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize("options", [{"steps": 0}, {"seconds": 0}, {"seconds": float("nan")}])
def test_an_empty_budget_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Budget(**options)
