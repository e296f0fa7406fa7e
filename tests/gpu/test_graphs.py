"""When a CUDA graph is recorded. The recording itself is simulated, so this needs no GPU."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch

from photoncraft.networks._kernels import gpu


def double(tensor):
    return (2 * tensor,)


@pytest.fixture
def record(monkeypatch):
    """Stands in for a capture, and gives a graph that runs the function on its own buffers."""

    def simulated(function, tensors):
        inputs = [tensor.clone() for tensor in tensors]
        (output,) = function(*inputs)
        graph = Mock(replay=lambda: output.copy_(function(*inputs)[0]))
        return gpu._Recording(graph, inputs, (output,))

    monkeypatch.setattr(gpu, "_record", Mock(side_effect=simulated))
    return gpu._record


def test_each_shape_is_recorded_once_and_results_outlive_the_next_replay(record):
    replayed = gpu.Replayed(double)
    for shapes_seen, length in enumerate([3, 4], start=1):
        results = [replayed(torch.full((length,), number))[0] for number in range(6)]
        assert [result.tolist() for result in results] == [[2 * n] * length for n in range(6)]
        assert record.call_count == shapes_seen


def test_only_a_thread_that_has_run_the_function_records_it(record):
    replayed = gpu.Replayed(double)
    for _ in range(5):
        with ThreadPoolExecutor(1) as new_thread:
            new_thread.submit(replayed, torch.ones(3)).result()
    assert not record.called
    for _ in range(gpu.WARM_UP_CALLS + 1):
        replayed(torch.ones(3))
    assert record.called


def test_a_failed_capture_costs_only_the_graph(record):
    record.side_effect = RuntimeError("operation not permitted when stream is capturing")
    replayed = gpu.Replayed(double)
    with pytest.warns(RuntimeWarning, match="not permitted.*runs without"):
        results = [replayed(torch.tensor(number))[0].item() for number in range(6)]
    assert results == [0, 2, 4, 6, 8, 10]
    assert record.call_count == 1
