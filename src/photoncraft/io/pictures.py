"""PNG, JPEG and BMP files."""

from contextlib import suppress
from pathlib import Path

import imagecodecs
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from photoncraft.data.axes import RGB_LENGTHS
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.io.failures import check_frame_size

GREY_AND_ALPHA = 2


def read_file(path: Path) -> list[Stack]:
    """The picture, at its full depth: Pillow would cut 16-bit colour to 8."""
    check_frame_size(_claimed_pixels(path))
    pixels = imagecodecs.imread(path)
    if pixels.ndim > 2 and pixels.shape[-1] == GREY_AND_ALPHA:
        pixels = pixels[..., 0]
    axes = "TYXS" if pixels.ndim > 2 and pixels.shape[-1] in RGB_LENGTHS else "TYX"
    return [Stack(pixels, axes[-pixels.ndim :])]  # a PNG may be animated


def _claimed_pixels(path: Path) -> int:
    """By the header alone, whichever of the three formats it is."""
    for kind in (PngImageFile, JpegImageFile, BmpImageFile):
        with suppress(SyntaxError), kind(path) as picture:
            return picture.width * picture.height * getattr(picture, "n_frames", 1)
    raise InputError("it is damaged, or not what its name says")
