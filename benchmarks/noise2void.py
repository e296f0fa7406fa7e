"""CAREamics Noise2Void on one case: `noise2void.py IN.npz OUT.npz STEPS`. Runs in an environment of its own."""

import sys
import tempfile
import time

import numpy as np
from careamics import CAREamist
from careamics.config import create_n2v_configuration

if __name__ == "__main__":
    case, steps = np.load(sys.argv[1]), int(sys.argv[3])
    noisy, started = case["noisy"].astype("f4"), time.perf_counter()
    repeats = -(-8 * steps // (len(noisy) * np.prod(np.array(noisy.shape[1:]) // 64)))
    configuration = create_n2v_configuration(
        "case",
        "array",
        "SYX",
        [64, 64],
        batch_size=8,
        num_epochs=1,
        num_steps=steps,
        train_dataloader_params={"shuffle": True},
    )
    with tempfile.TemporaryDirectory() as folder:
        careamist = CAREamist(configuration, work_dir=folder, enable_progress_bar=False)
        careamist.train(train_source=np.tile(noisy, (repeats, 1, 1)), val_source=noisy[:1, :64, :64])
        height, width = noisy.shape[1:]
        padded = np.pad(noisy[case["scored"]], ((0, 0), (0, -height % 8), (0, -width % 8)), "reflect")
        frames = np.concatenate(careamist.predict(padded))[:, 0, :height, :width]
    np.savez(sys.argv[2], frames=frames, seconds=time.perf_counter() - started)
