"""Small inputs whose results are stored, so that no change in results goes unnoticed.

After a change that is meant to alter them, `python tests/stored_outputs.py` stores them anew.
"""

from pathlib import Path

import numpy as np
from simulation import blobs, boxed, counted, filmed, spot, still_movie

import photoncraft as pc

STORE = Path(__file__).with_name("data") / "stored-outputs.npz"


def pooled_movie(**options):
    """Long enough to fill every ring, with a spot that moves and a flash."""
    light = still_movie(70, 6, (40, 52))
    light += [12 * spot((40, 52), (10, 5 + 0.6 * time)) for time in range(70)]
    light[35] += 20 * spot((40, 52), (28, 30))
    return pc.denoise(filmed(light), axes="TYX", **options)[[0, 34, 35, 69]]


def past_only():
    return pooled_movie(pool="past", strength=1.5)


def still():
    return pc.denoise(filmed(15 * blobs((70, 81))), axes="YX")


def colour(**options):
    light = np.stack([30 * blobs((48, 48), seed) for seed in range(3)], axis=-1)
    return pc.denoise(counted(light), axes="YXS", **options)


def colour_network():
    return colour(model="unet-rgb")


def gaps():
    noisy = filmed(still_movie(8, 20, (48, 48))).astype("f4")
    noisy[:, :4] = 0
    noisy[3, 20:30, 20:30] = np.nan
    noisy[5] = np.nan
    return pc.denoise(noisy, axes="TYX")[2:6]


def retraining():
    light = np.repeat(100 + 15.0 * (blobs((96, 96), sigma=2) > 0.3)[None], 8, 0)
    noisy = boxed(light)
    model = pc.retrain(noisy, axes="TYX", steps=8, count=200)
    assert model.card["retraining"]["improved"]
    return pc.denoise(noisy, axes="TYX", model=model)[4]


CASES = (pooled_movie, past_only, still, colour, colour_network, gaps, retraining)

if __name__ == "__main__":
    np.savez_compressed(STORE, **{case.__name__: case() for case in CASES})
