"""The instance decoder for networks whose outputs are a boundary map and an embedding."""

from dataclasses import dataclass

import numpy as np

from dmp_saliency.inference.instances.base import Instances
from dmp_saliency.inference.instances.mask_quality import describe_instances
from dmp_saliency.inference.instances.parameters import HeuristicParameters
from dmp_saliency.inference.instances.splitting import split_mask


@dataclass(frozen=True, eq=False)
class HeuristicDecoder:
    """Cuts the mask at boundaries and depth steps, and groups the pieces by their embedding.

    `boundary` and `embedding` are those of `Saliency`. Without them only depth steps cut.
    """

    parameters: HeuristicParameters
    boundary: np.ndarray | None = None
    embedding: np.ndarray | None = None

    def decode_instances(
        self, mask: np.ndarray, probability: np.ndarray, depth: np.ndarray
    ) -> Instances:
        """See `InstanceDecoder.decode_instances`. A descriptor is the mean embedding."""
        labels = split_mask(mask, depth, self.boundary, self.embedding, self.parameters)
        return describe_instances(labels, probability, self.embedding, self.parameters)
