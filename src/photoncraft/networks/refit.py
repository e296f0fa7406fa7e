"""Undoing shrinkage: where there is an event or an object, its size comes from the raw photons.

A least-squares estimate shrinks whatever it is unsure of, so a faint transient loses height and
leaks into the frame before. A small network finds such places, and there gives back some of the
residual, the measured light minus the estimate. It only opens gates: it draws nothing itself.
"""

import torch
from torch import Tensor, nn

from photoncraft.networks.refit_evidence import (
    BANDWIDTHS,
    BIN,
    FEATURES,
    FITS,
    Evidence,
    gather_evidence,
)
from photoncraft.planes import enlarged
from photoncraft.temporal.rings import Rings

WIDTH = 16
CHOICES = BANDWIDTHS + 2  # the residual smoothed in one of these ways, unsmoothed, or not at all
WIDEST_FIT_GATE = 1.5  # above 1, as the fits are damped


class Refit(nn.Module):
    """Gives an estimate back the light that it lost or borrowed, in places that it picks."""

    halo = 40  # pixels: five bins of smoothing, three of convolution and two of interpolation
    multiple = BIN

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(FEATURES, WIDTH, 1)
        self.near = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.far = nn.Conv2d(WIDTH, WIDTH, 3, padding=2, dilation=2)
        self.mix = nn.Conv2d(WIDTH, WIDTH, 1)
        self.last = nn.Conv2d(WIDTH, FITS + CHOICES, 1)
        with torch.no_grad():  # it starts by giving little back
            self.last.weight *= 0.3
            self.last.get_parameter("bias").copy_(
                torch.tensor([-1.5] * FITS + [0] * (CHOICES - 1) + [2])
            )

    def forward(
        self, frames: Tensor, estimate: Tensor, relative_variance: Tensor, rings: Rings | None
    ) -> Tensor:
        """Refit an estimate of photons (batch, channels, Y, X). Each plane has its own rings."""
        height, width = frames.shape[2:]
        evidence = gather_evidence(frames, estimate, relative_variance, rings)
        returned = returned_light(evidence, self.judge(evidence.features))
        return estimate + returned[..., :height, :width].reshape(estimate.shape)

    def judge(self, features: Tensor) -> Tensor:
        """The gates' logits in each bin: those of the fits, then those of the choices."""
        hidden = self.first(features.contiguous(memory_format=torch.channels_last)).relu()
        hidden = hidden + self.near(hidden).relu()
        hidden = hidden + self.far(hidden).relu()
        hidden = hidden + self.mix(hidden).relu()
        return self.last(hidden).contiguous()


def returned_light(evidence: Evidence, logits: Tensor) -> Tensor:
    """What the gates let back into each pixel."""
    # What has been found already is scaled, by least squares, to fit the photons.
    gains = WIDEST_FIT_GATE * logits[:, :FITS].sigmoid() * evidence.slopes
    lasting_gain, detail_gain, step_gain, novelty_gain = gains.split(1, 1)

    # The rest of the residual comes back at a bandwidth that suits the event, or not at all.
    choices = logits[:, FITS:].softmax(1)
    lost = (choices[:, :BANDWIDTHS] * evidence.lost).sum(1, keepdim=True)
    # Under white noise, the unsmoothed residual would cost fast particles several dB.
    unsmoothed_gate = choices[:, BANDWIDTHS, None] * evidence.is_correlated

    factors = torch.cat([lost, lasting_gain + detail_gain, step_gain, novelty_gain], 1)
    fine = (enlarged(factors, 2) * evidence.shapes).sum(1, keepdim=True)
    return enlarged(fine, 2).addcmul_(enlarged(unsmoothed_gate, BIN), evidence.residual)
