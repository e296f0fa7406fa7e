"""The fastest BM3D and V-BM3D for a CPU: `fast_bm3d.py IN.npy OUT.npy RADIUS` prints the seconds.

The input is frames whose noise has a variance of 1. This runs in an environment of its own, with
vapoursynth and vapoursynth-bm3dcpu, which are GPL.
"""

import sys
import time

import numpy as np
import vapoursynth

BLOCK_STEP = 4  # its default of 8 is faster, and 0.5 to 1 dB worse
GENEROSITY = 1.5  # it does best when told of more noise than there is
IN_FLIGHT = 16  # frames


def denoised(frames: np.ndarray, radius: int) -> np.ndarray:
    """Both of BM3D's stages. A radius of 0 takes each frame alone."""
    core = vapoursynth.core
    top = float(frames.max())
    count, height, width = frames.shape
    empty = core.std.BlankClip(width=width, height=height, length=count, format=vapoursynth.GRAYS)

    def filled(n: int, f: vapoursynth.VideoFrame) -> vapoursynth.VideoFrame:
        frame = f.copy()
        np.copyto(np.asarray(frame[0]), frames[n] / top)
        return frame

    clip = core.std.ModifyFrame(empty, empty, filled)
    settings = {"sigma": 255 * GENEROSITY / top, "radius": radius, "block_step": BLOCK_STEP}
    basic = core.bm3dcpu.BM3Dv2(clip, **settings)
    final = core.bm3dcpu.BM3Dv2(clip, ref=basic, **settings)
    result = np.empty_like(frames)
    for start in range(0, count, IN_FLIGHT):
        times = range(count)[start : start + IN_FLIGHT]
        pending = [final.get_frame_async(number) for number in times]
        for number, future in zip(times, pending, strict=True):
            result[number] = top * np.asarray(future.result()[0])
    return result


if __name__ == "__main__":
    source, target, radius = sys.argv[1:]
    noisy = np.load(source)
    started = time.perf_counter()
    clean = denoised(noisy, int(radius))
    print(time.perf_counter() - started)
    np.save(target, clean)
