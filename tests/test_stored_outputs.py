import numpy as np
import pytest
from simulation import rms
from stored_outputs import CASES, STORE, retraining


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if case is not retraining])
def test_the_result_is_the_stored_one(case):
    np.testing.assert_allclose(case(), np.load(STORE)[case.__name__], rtol=0, atol=2e-3)


@pytest.mark.slow
def test_retraining_gives_the_stored_result():
    # Training amplifies rounding, which differs with the number of threads. The noise is 4.
    assert rms(retraining() - np.load(STORE)["retraining"]) < 0.04
