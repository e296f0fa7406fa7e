"""Clean training clips: the mix of made-up scenes, still images in motion, and real stacks."""

import numpy as np
import torch

from photoncraft.planes import mirrored
from photoncraft.training.pretraining import activity
from photoncraft.training.pretraining.canvas import CLIP_SIDE, FRAMES, TIME, film, unit_peak
from photoncraft.training.pretraining.draws import RandomDraws
from photoncraft.training.pretraining.images import Folder, TrainingImage
from photoncraft.training.pretraining.scenes import structures
from photoncraft.training.pretraining.volumes import volume

# The shares of the clips. The rest are the folders' images and stacks.
NEURONS = 0.17
VOLUMES = 0.06
STRUCTURES = 0.2
ACTIVE_IMAGES = 0.1


def random_clip(draw: RandomDraws, folders: list[Folder]) -> np.ndarray:
    """(FRAMES, CLIP_SIDE, CLIP_SIDE), about 1 at the brightest. Each folder is as likely."""
    image = _random_image(draw, folders)
    pick = draw.uniform()
    if pick < NEURONS:
        frames = activity.neurons(draw)
    elif pick < NEURONS + VOLUMES:
        frames = volume(draw)
    elif pick < NEURONS + VOLUMES + STRUCTURES:
        frames = _with_mishaps(draw, structures(draw))
    elif pick < NEURONS + VOLUMES + STRUCTURES + ACTIVE_IMAGES:
        frames = activity.with_active_patches(draw, _filmed(draw, image, moves=0.3))
    elif image.stack is not None and draw.sometimes(0.7):
        frames = excerpt(draw, image.stack, image.plane)
    else:
        frames = _with_mishaps(draw, _filmed(draw, image, moves=0.8))
    return _on_background(draw, frames)


def active_clip(draw: RandomDraws, folders: list[Folder]) -> np.ndarray:
    """A clip in which nearly every change is an event."""
    if draw.sometimes(0.42):
        return _on_background(draw, activity.neurons(draw))
    frames = _filmed(draw, _random_image(draw, folders), moves=0.15)
    return _on_background(draw, activity.with_active_patches(draw, frames))


def excerpt(draw: RandomDraws, stack: np.ndarray, middle: int) -> np.ndarray:
    """A clip round one plane of a real stack, at times slowed down. Past its ends it stands."""
    speed = 1 if draw.sometimes(0.6) else draw.log_uniform(0.15, 1)
    times = (middle + speed * TIME).clip(0, len(stack) - 1)
    rows, columns = (_random_span(draw, length) for length in stack.shape[1:])
    earlier = stack[np.ix_(np.floor(times).astype(int).ravel(), rows, columns)]
    later = stack[np.ix_(np.ceil(times).astype(int).ravel(), rows, columns)]
    return (earlier + times % 1 * (later - earlier)).clip(0)


def _random_image(draw: RandomDraws, folders: list[Folder]) -> TrainingImage:
    folder = folders[draw.index(len(folders))]
    return folder[draw.index(len(folder))]


def _on_background(draw: RandomDraws, frames: np.ndarray) -> np.ndarray:
    background = draw.log_uniform(0.005, 1) if draw.sometimes(0.6) else 0
    return unit_peak(frames) + background


def _random_span(draw: RandomDraws, length: int) -> np.ndarray:
    start = draw.index(max(length - CLIP_SIDE, 0) + 1)
    return mirrored(start + torch.arange(CLIP_SIDE), length).numpy()


def _filmed(draw: RandomDraws, image: TrainingImage, moves: float) -> np.ndarray:
    zoom = 1 if draw.sometimes(0.5) else draw.log_uniform(0.6, 1.6)
    return film(draw, image.pixels[0].numpy(), zoom, moves)


def _with_mishaps(draw: RandomDraws, frames: np.ndarray) -> np.ndarray:
    """What else can set a frame apart from its neighbours."""
    if draw.sometimes(0.2):
        frames = activity.with_active_regions(draw, frames)
    if draw.sometimes(0.15):  # the lamp flickers
        frames *= np.exp(draw.log_uniform(0.01, 0.2) * draw.normal(FRAMES, 1, 1))
    if draw.sometimes(0.25):  # the dye bleaches
        frames *= np.exp(draw.log_uniform(0.01, 0.7) * TIME / TIME[0])
    if draw.sometimes(0.08):  # the stage jumps to another view
        views = draw.flags(draw.log_uniform(0.03, 1.5), FRAMES).cumsum()
        for frame, view in zip(frames, views, strict=True):
            frame[:] = np.roll(np.rot90(frame, view), 13 * view, 0)
    return frames
