import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("PHOTONCRAFT_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs the public data of docs/benchmarks.md: set PHOTONCRAFT_DATA")
    return DATA


@pytest.fixture
def use_cores():
    import torch

    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def boxed_movie():
    """Clean and noisy frames under correlated noise, which the shipped model has never seen."""
    from simulation import blobs, boxed, np

    clean = np.repeat(100 + 15.0 * (blobs((96, 96), sigma=2) > 0.3)[None], 8, 0)
    return clean, boxed(clean)


@pytest.fixture(scope="session")
def retrained(boxed_movie):
    import photoncraft as pc

    return pc.retrain(boxed_movie[1], steps=40, count=400)
