import pytest
from simulated_gpu import simulated


@pytest.fixture
def cuda():
    with simulated("cuda") as device:
        yield device


@pytest.fixture(params=["cuda", "mps"])
def any_gpu(request):
    with simulated(request.param) as device:
        yield device
