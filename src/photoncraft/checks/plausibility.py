"""Whether the raw frames can hold as much noise as their model says.

The refit gives bright objects their size back even under a model that is far too high, so the
tests of correlation may then see nothing. But scene and noise add up in the finest detail, whose
power is therefore a ceiling on the noise.
"""

import numpy as np
from scipy import fft

from photoncraft.checks.correlations import SMALLEST_SIDE, Clip
from photoncraft.noise.model import NoiseModel

FINE_BAND = 0.28  # cycles per pixel, and above
MOST_OVERSTATED = 3  # a measured model is seldom off by more than a third


def overstatement(clip: Clip, noise: NoiseModel) -> float:
    """The power that the model expects in fine detail, over that which the raw frames have."""
    shape = clip.removed.shape[1:]
    if min(shape) < SMALLEST_SIDE or not clip.removed.any():
        return 0
    is_fine = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1])) > FINE_BAND
    power = abs(fft.rfft2(clip.removed + clip.result, norm="ortho")) ** 2
    # Saturated and missing pixels were left as they were, and have no noise.
    variance = np.mean(noise.variance(clip.result) * (clip.removed != 0))
    return float(variance * noise.spectrum(shape)[is_fine].mean() / power[:, is_fine].mean())
