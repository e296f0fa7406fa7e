"""Frames a second from host memory to host memory, and what 5 seconds of retraining gain. Needs no napari."""

import sys

import numpy as np
from common import heading, psnr, row, seconds

import photoncraft as pc
from photoncraft import samples
from photoncraft.devices import choose_device

if __name__ == "__main__":
    device, counts = choose_device(), pc.NoiseModel(gain=1)
    if device.torch.type == "cpu":
        sys.exit("There is no GPU here.")
    movie = np.tile(np.random.default_rng(0).poisson(4, (128, 512, 512)).astype("u2"), (16, 1, 1))
    rates = {}
    for where, frames in (("auto", movie), ("cpu", movie[:128])):
        rates[where] = len(frames) / seconds(
            lambda x=frames, at=where: pc.denoise(x, axes="TYX", noise=counts, device=at), 3
        )
    heading(device.name, "GPU", "CPU, same run")
    row("Frames of 512 x 512 a second", rates["auto"], rates["cpu"])
    scan, truth = (
        samples.smeared_scan().data,
        samples.GAIN * samples.smeared_scan_light() + samples.OFFSET,
    )
    pc.retrain(scan, steps=2, count=100)  # compiles the kernels
    models = pc.retrain(scan, seconds=5), pc.retrain(scan, seconds=60, device="cpu")
    gains = [
        psnr(pc.denoise(scan, model=model), truth, 1) - psnr(pc.denoise(scan), truth, 1)
        for model in models
    ]
    row("dB gained on the sample: 5 s on the GPU, 60 s on the CPU", *gains)
