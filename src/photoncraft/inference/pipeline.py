"""The stages that photons pass through: pool, network, refit, conserve.

Denoising, the checks and retraining's verdict all run this one class, on frames that
`PhotonConversion.prepare` has made.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from photoncraft.data.regions import WHOLE, Region, relative, tiles, widened
from photoncraft.inference import conservation
from photoncraft.networks.estimator import Estimate, Estimator, pool_frames
from photoncraft.temporal.rings import RingSource

TILE_SIDE = 1280  # pixels, without the halo


class Pipeline:
    """An estimator's present weights, on the device where it lies, run without gradients."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator
        self.tile_side = TILE_SIDE
        self._estimate = estimator.for_inference()
        self._pooling = estimator.pooling_for_inference()
        self._refit = estimator.refit_for_inference()

    @torch.no_grad()
    def run(
        self,
        frames: Tensor,
        rings: RingSource | None,
        region: Region = WHOLE,
        pooled: Estimate | None = None,
    ) -> Estimate:
        """Denoise a region of some frames.

        Parameters
        ----------
        frames : Tensor
            Photons, (frame, colour, Y, X).
        rings : callable or None
            Gives the neighbours of each colour plane within a tile.
        region : (slice, slice)
            The rows and columns that are wanted.
        pooled : Estimate, optional
            The whole frames, if they have been through `pool` already.
        """

        def estimate(batch: Tensor, tile: Region) -> Estimate:
            needs_rings = pooled is None or self._refit is not None
            neighbours = rings(tile) if rings and needs_rings else None
            if pooled is None:
                shrunk = self._estimate(batch, neighbours, None)
            else:
                own = Estimate(*(values[..., *tile].reshape(batch.shape) for values in pooled))
                shrunk = self._estimate(batch, None, own)
            if self._refit is None:
                return shrunk
            return shrunk._replace(photons=self._refit(batch, *shrunk, neighbours))

        shape = frames.shape[2:]
        # Conservation looks about two halos wide, so that much is worked out round the region.
        multiple = math.lcm(self.estimator.multiple, conservation.CELL)
        area = widened(region, shape, 2 * self.estimator.halo, multiple)
        photons, relative_variance = self._in_tiles(estimate, frames, area)
        if self.estimator.network.conserves_photons:
            photons = conservation.conserve(frames[..., *area], photons)
        wanted = relative(widened(region, shape), area)
        return Estimate(photons[..., *wanted], relative_variance[..., *wanted])

    @torch.no_grad()
    def pool(self, frames: Tensor, rings: RingSource) -> Estimate:
        """Run the first stage alone, on whole frames."""

        def pool(batch: Tensor, tile: Region) -> Estimate:
            return pool_frames(self._pooling, batch, rings(tile))

        return self._in_tiles(pool, frames, widened(WHOLE, frames.shape[2:]))

    def _in_tiles(
        self, stages: Callable[[Tensor, Region], Estimate], frames: Tensor, area: Region
    ) -> Estimate:
        estimator = self.estimator

        def run(core: Region) -> Estimate:
            tile = widened(core, frames.shape[2:], estimator.halo, estimator.multiple)
            part = frames[..., *tile]
            results = stages(part.reshape(-1, estimator.channels, *part.shape[2:]), tile)
            inner = relative(core, tile)
            return Estimate(*(values.reshape(part.shape)[..., *inner] for values in results))

        cores = list(tiles(area, self.tile_side))
        if len(cores) == 1 and frames.is_cpu:  # a GPU's graph would overwrite its results
            return run(area)
        whole = Estimate(*frames.new_empty(2, *frames[..., *area].shape))
        for core in cores:
            for target, values in zip(whole, run(core), strict=True):
                target[..., *relative(core, area)] = values
        return whole
