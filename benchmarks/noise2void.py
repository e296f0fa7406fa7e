"""CAREamics Noise2Void, in an environment of its own: `noise2void.py IN.npz OUT.npz STEPS`."""

import math
import sys
import tempfile

import numpy as np
from careamics import CAREamist
from careamics.config import create_n2v_config

BATCH = 8
PATCH = 64

if __name__ == "__main__":
    case = np.load(sys.argv[1])
    steps = int(sys.argv[3])
    noisy = case["noisy"].astype("f4")
    _, height, width = noisy.shape
    patches = len(noisy) * (height // PATCH) * (width // PATCH)
    repeats = math.ceil(BATCH * steps / patches)  # so that one epoch is enough
    config = create_n2v_config(
        experiment_name="case",
        data_type="array",
        axes="SYX",
        patch_size=[PATCH, PATCH],
        batch_size=BATCH,
        num_epochs=1,
        num_steps=steps,
    )
    with tempfile.TemporaryDirectory() as folder:
        careamist = CAREamist(config, work_dir=folder, enable_progress_bar=False)
        careamist.train(
            train_data=np.tile(noisy, (repeats, 1, 1)), val_data=noisy[:1, :PATCH, :PATCH]
        )
        assert careamist.trainer.global_step == steps
        padded = np.pad(
            noisy[case["scored"]], ((0, 0), (0, -height % 8), (0, -width % 8)), "reflect"
        )
        frames = np.concatenate(careamist.predict(padded)[0]).reshape(padded.shape)[
            :, :height, :width
        ]
    np.savez(sys.argv[2], frames=frames)
