"""What simulated scenes are drawn with: random fields, points, a lens and a moving stage.

The ranges here and in the scenes are not fitted to any data. They are meant to be wider than
what a microscope shows. Lengths are in pixels, and times in frames.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft

from photoncraft.temporal.rings import REACH
from photoncraft.training.pretraining.draws import RandomDraws

FRAMES = 2 * REACH + 1  # of a clip, whose middle frame is the one that is denoised
MIDDLE = REACH
CLIP_SIDE = 80
MARGIN = 8  # round a clip, so that objects enter and leave
CANVAS_SIDE = CLIP_SIDE + 2 * MARGIN
VIEW = np.s_[..., MARGIN:-MARGIN, MARGIN:-MARGIN]  # the part of the canvas that a clip shows
TIME = np.arange(FRAMES, dtype="f4")[:, None, None] - MIDDLE
PATH_STEP = 0.7  # between the points of a line, which then has no gaps

_FREQUENCY_SQUARED = np.add.outer(
    np.fft.fftfreq(CANVAS_SIDE) ** 2, np.fft.rfftfreq(CANVAS_SIDE) ** 2
).astype("f4")


def unit_peak(light: np.ndarray) -> np.ndarray:
    """Scale the brightest value to 1, unless all is dark."""
    return light / (light.max() + 1e-9)


def gaussian_transfer(sigma: float, frequency_squared: np.ndarray) -> np.ndarray:
    """The Fourier transform of a Gaussian blur."""
    return np.exp(-2 * (np.pi * sigma) ** 2 * frequency_squared)


def random_fields(draw: RandomDraws, finest: float, coarsest: float, count: int = 1) -> np.ndarray:
    """Smooth canvases of zero mean and unit variance, whose grain is between two sizes."""
    transfer = gaussian_transfer(draw.log_uniform(finest, coarsest), _FREQUENCY_SQUARED)
    transfer[0, 0] = 0
    fields = fft.irfft2(fft.rfft2(draw.normal(count, CANVAS_SIDE, CANVAS_SIDE)) * transfer)
    return fields / (fields.std((1, 2), keepdims=True) + 1e-12)


def through_lens(draw: RandomDraws, canvases: np.ndarray) -> np.ndarray:
    """Blur by a point spread function, at times with the haze of what is out of focus."""
    sigmas = (0.3, 0.7) if draw.sometimes(0.25) else (0.7, 2.8)  # some cameras undersample
    transfer = gaussian_transfer(draw.log_uniform(*sigmas), _FREQUENCY_SQUARED)
    if draw.sometimes(0.5):
        haze = gaussian_transfer(draw.log_uniform(3, 10), _FREQUENCY_SQUARED)
        transfer += draw.uniform(0, 2) * haze
    return fft.irfft2(fft.rfft2(canvases.astype("f4")) * transfer).clip(0)


def splat(points: np.ndarray, brightness: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Share each point between its nearest pixels. The edges wrap round.

    `points` is (image, point, axis), and the result is (image, *shape).
    """
    images = np.zeros((len(points), *shape), "f4")
    which = np.arange(len(points))[:, None]
    lowest_corner = np.floor(points).astype(int)
    for step in np.ndindex((2,) * len(shape)):
        corner = lowest_corner + step
        weight = brightness * (1 - abs(points - corner)).prod(-1)
        np.add.at(images, (which, *np.moveaxis(corner % shape, -1, 0)), weight.astype("f4"))
    return images


def draw_points(points: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """One canvas for each set of points, (canvas, point, 2)."""
    return splat(points, brightness, (CANVAS_SIDE, CANVAS_SIDE))


def paths(starts: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """The points (line, step, 2) of lines that leave `starts` along angles (line, step)."""
    steps = PATH_STEP * np.stack([np.sin(headings), np.cos(headings)], -1)
    return starts[:, None] + steps.cumsum(1)


def film(draw: RandomDraws, image: np.ndarray, zoom: float = 1, moves: float = 0.8) -> np.ndarray:
    """A clip of a random part of an image, which is in motion with the probability `moves`."""
    extent = np.array(image.shape, "f4")[:, None, None, None]
    slack = (extent - CLIP_SIDE * zoom).clip(0)
    corner = np.round(draw.random.random((2, 1, 1, 1)) * slack).astype("f4")
    places = np.indices((CLIP_SIDE, CLIP_SIDE), "f4")[:, None] + 0.5
    if draw.sometimes(moves):
        places = places + _displacements(draw)
    rows, columns = 2 * (corner + places * zoom) / extent - 1
    grid = torch.from_numpy(np.stack([columns, rows], -1)).view(1, -1, CLIP_SIDE, 2)
    source = torch.from_numpy(image).float()[None, None]
    frames = F.grid_sample(source, grid, "bicubic", "reflection", align_corners=False)
    frames = frames.view(-1, CLIP_SIDE, CLIP_SIDE).relu()
    return frames.expand(FRAMES, -1, -1).contiguous().numpy()


def _displacements(draw: RandomDraws) -> np.ndarray:
    """(2, frame, Y, X). The slow end of each range is what alignment leaves of faster motion."""
    flows = random_fields(draw, 8, 30, count=4)[VIEW][:, None]
    shift = np.zeros((2, FRAMES, CLIP_SIDE, CLIP_SIDE), "f4")
    if draw.sometimes(0.5):  # drift
        shift += draw.log_uniform(0.003, 2.5) * TIME * draw.normal(2, 1, 1, 1)
    if draw.sometimes(0.35):  # jitter
        shift += draw.log_uniform(0.05, 1.5) * draw.normal(2, FRAMES, 1, 1)
    if draw.sometimes(0.6):  # a steady flow
        shift += draw.log_uniform(0.003, 0.8) * TIME * flows[:2]
    if draw.sometimes(0.3):  # a flow that goes back and forth
        shift += draw.log_uniform(0.02, 1) * draw.normal(FRAMES, 1, 1).cumsum(0) * flows[2:]
    # The middle frame lies on the pixel grid, so that it keeps its finest detail.
    return shift - shift[:, MIDDLE, None]
