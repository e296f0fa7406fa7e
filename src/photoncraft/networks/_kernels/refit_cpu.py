"""`Refit` on the CPU, without gradients."""

import torch
from torch import Tensor, nn

from photoncraft.compiled.simd import LANES
from photoncraft.compiled.threads import in_groups
from photoncraft.networks._kernels.convolution_cpu import (
    FIRST_FREE_PLANE,
    MOST_GROUP_PIXELS,
    OUTPUTS,
    PackedNetwork,
    packed,
    workspace,
)
from photoncraft.networks.refit import WIDTH, Refit
from photoncraft.networks.refit_evidence import BIN

INPUTS = FIRST_FREE_PLANE  # of the workspace


class FusedRefit(Refit):
    """A refit whose small network, which is most of its work, is packed once."""

    def __init__(self, refit: Refit) -> None:
        nn.Module.__init__(self)  # it has no layers of its own
        assert refit.first.bias is not None
        # The first layer has more inputs than a vector holds, and is a plain matrix product.
        self._first_weights = refit.first.weight.detach().flatten(1).clone()
        self._first_bias = refit.first.bias.detach()[:, None].clone()
        residual = (packed(layer, is_residual=True) for layer in (refit.near, refit.far, refit.mix))
        self._network = PackedNetwork([*residual, packed(refit.last, has_relu=False)])
        self._outputs = refit.last.out_channels

    def judge(self, features: Tensor) -> Tensor:
        """As `Refit.judge`."""
        count, _, height, width = features.shape
        hidden = (self._first_weights @ features.flatten(2)).add_(self._first_bias).relu_()
        planes = hidden.view(count, WIDTH, height, width).numpy().swapaxes(0, 1)
        answer = torch.empty(count, self._outputs, height, width)

        def run(group: slice) -> None:
            inputs = planes[:, group]
            space = workspace("refit", inputs.shape[1:], INPUTS + LANES)
            space.view(INPUTS, WIDTH)[:] = inputs
            self._network.run(space, INPUTS)
            answer.numpy()[group] = space.view(OUTPUTS, self._outputs).swapaxes(0, 1)

        in_groups(run, count, MOST_GROUP_PIXELS // (height * width * BIN**2))
        return answer
