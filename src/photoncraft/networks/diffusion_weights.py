"""TRDPD's weights in a form that trains well, and their values before any training."""

import itertools
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from photoncraft.networks.diffusion import KNOTS, DiffusionWeights

# One learning rate serves all parameters, so these say how far each kind moves in a step, beside
# a filter's shape. The shipped models were trained with them.
LOG_STEP_SCALE = 4  # gains, lambda and floors, which are learned as logarithms
TABLE_STEP_SCALE = 2  # the middle of an influence function
TABLE_END_BOOST = 12  # its ends, which few responses reach, move this many times more

# The start of pretraining.
START_LOG_GAINS = (-0.5, 1)  # of the filters of the first and the last stage
START_PENALTY_WIDTH = 2  # sigmas, at which a response has the most influence
START_LAMBDA = 0.05
START_FLOOR = 0.1  # photons
LARGEST_RESPONSE = 1000  # sigmas; it stands for infinity at a table's ends


class TrainableWeights(nn.Module):
    """Fixed base weights, and trainable changes. While those are zero it gives the base exactly."""

    kernels: Tensor
    tables: Tensor
    lam: Tensor
    floor: Tensor
    bumps: Tensor

    def __init__(self, base: DiffusionWeights) -> None:
        super().__init__()
        for name, values in base._asdict().items():
            self.register_buffer(name, values.detach().float().clone())
        stages, scales, filters, size, _ = base.kernels.shape
        # Stage and scale share an axis, as the optimiser takes 3-D weights as stacks of matrices.
        self.shape = nn.Parameter(torch.zeros(stages * scales, filters, size * size))
        self.gain = nn.Parameter(torch.zeros(stages * scales, filters))
        self.curve = nn.Parameter(torch.zeros(stages * scales, filters, KNOTS))
        self.log_lam = nn.Parameter(torch.zeros(stages))
        self.log_floor = nn.Parameter(torch.zeros(stages, scales))
        self.register_buffer("bumps", _bumps(), persistent=False)

    def forward(self) -> DiffusionWeights:
        """Apply the changes to the base."""
        base = self.kernels.view(self.shape.shape)
        norm = base.norm(dim=-1, keepdim=True)
        gain = (LOG_STEP_SCALE * self.gain).exp()[..., None]

        # A change of shape keeps a filter's zero mean and its norm.
        reshaped = base + norm * (self.shape - self.shape.mean(-1, keepdim=True))
        kernels = reshaped * (norm / reshaped.norm(dim=-1, keepdim=True)) * gain

        # A filter is applied twice. Dividing by its square leaves the gain to set only how soon
        # its influence function saturates.
        table_change = self.curve @ self.bumps / (base.shape[-1] * norm**2)
        tables = (self.tables.view(self.curve.shape) + table_change) / gain**2

        return DiffusionWeights(
            kernels=kernels.view(self.kernels.shape),
            tables=tables.view(self.tables.shape),
            lam=self.lam * (LOG_STEP_SCALE * self.log_lam).exp(),
            floor=self.floor * (LOG_STEP_SCALE * self.log_floor).exp(),
        )


def _bumps() -> Tensor:
    """A Gaussian round each knot. Changing a table by these keeps it smooth."""
    knots = torch.linspace(-1, 1, KNOTS)
    spacing = knots[1] - knots[0]
    bumps = torch.exp(-0.5 * ((knots[:, None] - knots) / spacing) ** 2)
    return bumps / bumps.sum(0) * (1 + TABLE_END_BOOST * knots**2) * TABLE_STEP_SCALE


@cache
def untrained(size: int, filters: int, stages: int, scales: int) -> DiffusionWeights:
    """DCT filters and a robust penalty's derivative, as in the paper."""
    stage_gain = torch.linspace(*START_LOG_GAINS, stages).exp().view(-1, 1, 1, 1)
    pixel_side = 2 ** torch.arange(scales).view(-1, 1, 1)  # binning divides the noise by this
    gain = stage_gain * pixel_side
    kernels = _dct_basis(size)[:filters] * gain

    knots = torch.linspace(-1, 1, KNOTS)
    response = knots / (1 - knots.abs()).clamp(min=1 / LARGEST_RESPONSE)
    influence = 0.5 * response / (1 + (response / START_PENALTY_WIDTH) ** 2)  # the Lorentzian's
    tables = influence / pixel_side / (size * gain) ** 2

    return DiffusionWeights(
        kernels=kernels.unflatten(-1, (size, size)),
        tables=tables.repeat(1, 1, filters, 1),
        lam=torch.full((stages,), START_LAMBDA),
        floor=torch.full((stages, scales), START_FLOOR),
    )


def _dct_basis(size: int) -> Tensor:
    """All the flattened 2-D cosines but the constant, of unit norm, lowest frequency first."""
    steps = torch.arange(size)
    cosines = torch.cos(torch.pi * torch.outer(steps, steps + 0.5) / size)
    frequencies = list(itertools.product(range(size), repeat=2))
    frequencies.sort(key=lambda pair: pair[0] ** 2 + pair[1] ** 2)
    basis = [torch.outer(cosines[y], cosines[x]).flatten() for y, x in frequencies[1:]]
    return F.normalize(torch.stack(basis), dim=1)
