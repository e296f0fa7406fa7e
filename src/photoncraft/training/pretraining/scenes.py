"""Made-up fluorescence scenes in two dimensions: puncta, filaments and cells."""

import numpy as np
from scipy.special import expit

from photoncraft.training.pretraining.canvas import (
    CANVAS_SIDE,
    CLIP_SIDE,
    FRAMES,
    MARGIN,
    VIEW,
    draw_points,
    film,
    paths,
    random_fields,
    through_lens,
    unit_peak,
)
from photoncraft.training.pretraining.draws import RandomDraws

FILAMENT_POINTS = 160
SHORT_LINE_POINTS = 40


def structures(draw: RandomDraws) -> np.ndarray:
    """A clip of one kind of structure, at times over fainter ones of the other kinds."""
    if draw.sometimes(0.2):
        return _micropattern(draw)
    kinds = [_puncta, _filaments, _cells]
    brightest = kinds.pop(draw.index(len(kinds)))
    frames = unit_peak(brightest(draw))
    for kind in kinds:
        if draw.sometimes(0.4):
            frames += draw.log_uniform(0.1, 1) * unit_peak(kind(draw))
    return frames


def faint_objects(draw: RandomDraws) -> np.ndarray:
    """A clip of a few still spots, discs or lines, on a background that may outshine them."""
    count = int(draw.log_uniform(2, 16))
    centres = draw.random.uniform(MARGIN, MARGIN + CLIP_SIDE, (count, 2))
    if draw.sometimes(0.8):
        radii = draw.log_uniform(0.8, 6) * np.exp(0.25 * draw.normal(count, 1, 1))
        offsets = np.indices((CANVAS_SIDE, CANVAS_SIDE)) - centres[..., None, None]
        objects = expit(4 * (radii - np.linalg.norm(offsets, axis=1)))
    else:
        directions = draw.random.uniform(0, 2 * np.pi, (count, 1))
        headings = directions + 0.1 * draw.normal(count, SHORT_LINE_POINTS).cumsum(1)
        objects = draw_points(paths(centres, headings), np.ones(SHORT_LINE_POINTS))
    brightness = np.exp(0.4 * draw.normal(count, 1, 1))
    image = unit_peak(through_lens(draw, (brightness * objects).sum(0)))
    unevenness = np.exp(draw.log_uniform(0.003, 0.2) * random_fields(draw, 6, 30))
    background = draw.log_uniform(0.2, 20) * unevenness
    return (image + background)[VIEW].repeat(FRAMES, 0)


def _puncta(draw: RandomDraws) -> np.ndarray:
    """Spots that diffuse, run and blink."""
    count = int(draw.log_uniform(2, 120))
    steps = np.zeros((FRAMES, count, 2))
    if draw.sometimes(0.75):
        steps += draw.log_uniform(0.02, 2.5) * draw.normal(FRAMES, count, 2)
        if draw.sometimes(0.5):
            speeds = 3 * draw.random.random((count, 1)) ** 4  # a few are fast
            steps += speeds * draw.normal(count, 2)
    points = draw.random.uniform(0, CANVAS_SIDE, (count, 2)) + steps.cumsum(0)
    blink_rate = draw.log_uniform(0.01, 0.6) if draw.sometimes(0.35) else 0
    switches = draw.flags(blink_rate, FRAMES, count).cumsum(0)
    is_on = (draw.flags(0.7, count) + switches) % 2
    brightness = np.exp(0.6 * draw.normal(count))
    return through_lens(draw, draw_points(points, brightness * is_on))[VIEW]


def _filaments(draw: RandomDraws) -> np.ndarray:
    """Curved lines of uneven labelling, from parallel to tangled."""
    count = int(draw.log_uniform(2, 30))
    wiggles = draw.log_uniform(0.01, 0.2) * draw.normal(count, FILAMENT_POINTS)
    curvatures = 0.01 * draw.normal(count, 1)
    directions = draw.uniform(0, 2 * np.pi) + draw.log_uniform(0.2, 4) * draw.normal(count, 1)
    starts = draw.random.uniform(0, CANVAS_SIDE, (count, 2))
    points = paths(starts, directions + (wiggles + curvatures).cumsum(1))
    lengths = draw.random.uniform(10, 1.5 * FILAMENT_POINTS, (count, 1))
    brightness = np.exp(0.5 * draw.normal(count, 1)) * (np.arange(FILAMENT_POINTS) < lengths)
    lines = draw_points(points.reshape(1, -1, 2), brightness.ravel())
    labelling = np.exp(draw.uniform(0, 0.5) * random_fields(draw, 1, 6))
    return film(draw, through_lens(draw, labelling * lines)[0])


def _cells(draw: RandomDraws) -> np.ndarray:
    """Grainy bodies, at times with bright membranes."""
    bodies = cell_bodies(draw, random_fields(draw, 2.5, 14))
    fine_grain = draw.uniform(0, 0.7) * random_fields(draw, 0.6, 2)
    coarse_grain = draw.uniform(0, 0.5) * random_fields(draw, 2, 10)
    return film(draw, through_lens(draw, bodies * np.exp(fine_grain + coarse_grain))[0])


def _micropattern(draw: RandomDraws) -> np.ndarray:
    """Rectangles whose edges and corners are sharp to the pixel, as on a test target."""
    width = draw.log_uniform(2, 16)
    rows, columns = ((np.arange(CANVAS_SIDE) + draw.index(16)) // width for _ in range(2))
    is_lit = draw.flags(draw.uniform(0.1, 0.6), int(rows.max()) + 1, int(columns.max()) + 1)
    tiles = is_lit * np.exp(draw.uniform(0, 0.5) * draw.normal(*is_lit.shape))
    image = tiles[np.ix_(rows.astype(int), columns.astype(int))]
    return film(draw, image.astype("f4"), moves=0.4)


def cell_bodies(draw: RandomDraws, field: np.ndarray) -> np.ndarray:
    """The parts of a random field above a threshold, at times with a bright outline."""
    sharpness = draw.log_uniform(4, 60)
    bodies = expit(sharpness * (field - draw.uniform(-0.3, 1.3)))
    if draw.sometimes(0.35):
        bodies += draw.uniform(0, 20) * bodies * (1 - bodies)
    return bodies
