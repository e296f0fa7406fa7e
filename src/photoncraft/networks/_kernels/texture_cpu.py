"""`Texture.forward` on the CPU, for one frame and without gradients."""

from typing import Any

import numpy as np
from scipy import ndimage

from photoncraft.networks._kernels.convolution_cpu import Workspace, packed
from photoncraft.networks._kernels.pyramid_cpu import f4, unsigned
from photoncraft.networks._kernels.threads import in_bands, inlined, kernel
from photoncraft.networks.pooling import WIDTH
from photoncraft.networks.texture import CELL, FEATURES, Texture, factor, features

INPUTS, FIRST = 1, 1 + FEATURES  # where each plane lies in the workspace
SECOND = FIRST + WIDTH


@inlined
def _haar(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, ...]:
    """The mean, and four times the powers."""
    across, down, diagonal = a - b + (c - d), a - c + (b - d), a - b - (c - d)
    return (a + b + c + d) * f4(0.25), across * across, down * down, diagonal * diagonal


@inlined
def _quarter(plane: Any, y: int, x: int) -> tuple[Any, ...]:
    top, bottom, left, right = unsigned(y), unsigned(y + 1), unsigned(x), unsigned(x + 1)
    return _haar(plane[top, left], plane[top, right], plane[bottom, left], plane[bottom, right])


@kernel
def _measure(frame: Any, share: Any, out: Any, top: int, bottom: int) -> None:
    """Each cell's five bands, mean and share."""
    for row in range(top, bottom):
        for column in range(out.shape[2]):
            y, x = CELL * row, CELL * column
            a, b = _quarter(frame, y, x), _quarter(frame, y, x + 2)
            c, d = _quarter(frame, y + 2, x), _quarter(frame, y + 2, x + 2)
            for band in range(3):
                out[band, row, column] = (
                    a[band + 1] + b[band + 1] + c[band + 1] + d[band + 1]
                ) * f4(1 / 16)
            mean, across, down, diagonal = _haar(a[0], b[0], c[0], d[0])
            out[3, row, column], out[4, row, column], out[5, row, column] = (
                (across + down) * f4(0.5),
                diagonal,
                mean,
            )
            upper = _quarter(share, y, x)[0] + _quarter(share, y, x + 2)[0]
            lower = _quarter(share, y + 2, x)[0] + _quarter(share, y + 2, x + 2)[0]
            out[6, row, column] = (upper + lower) * f4(0.25)


@kernel
def _apply(factors: Any, share: Any, out: Any, top: int, bottom: int) -> None:
    line = np.empty(share.shape[1], f4)
    for scale in range(len(factors)):
        for row in range(top, bottom):
            for x in range(len(line)):
                line[x] = factors[scale, row, unsigned(x) // unsigned(CELL)]
            for y in range(CELL * row, CELL * (row + 1)):
                for x in range(len(line)):
                    out[scale, unsigned(y), x] = share[unsigned(y), x] * line[x]


class FusedTexture:
    def __init__(self, texture: Texture) -> None:
        assert texture.last.bias is not None
        self.layers = [packed(layer) for layer in (texture.first, texture.near, texture.far)]
        self.weights, self.bias = (
            texture.last.weight.numpy(force=True)[..., 0, 0],
            texture.last.bias.numpy(force=True),
        )

    def run(self, frame: np.ndarray, share: np.ndarray) -> np.ndarray:
        height, width = (length // CELL for length in frame.shape)
        cells, space = (
            np.empty((7, height, width), "f4"),
            Workspace("texture", height, width, SECOND + WIDTH),
        )
        in_bands(_measure, height, 32, frame, share, cells)
        *bands, mean, shares = cells
        space.planes(INPUTS, FEATURES)[:] = features(
            bands, mean, ndimage.uniform_filter(mean, 3), shares
        )
        for layer, route in zip(
            self.layers, ((INPUTS, FIRST, 0), (FIRST, SECOND, 1), (SECOND, FIRST, 1)), strict=True
        ):
            space.convolve(layer, *route)
        answer = (
            np.einsum("sc,cyx->syx", self.weights, space.planes(FIRST, WIDTH))
            + self.bias[:, None, None]
        )
        out = np.empty((len(answer), *frame.shape), "f4")
        in_bands(_apply, height, 32, factor(answer), share, out)
        return out
