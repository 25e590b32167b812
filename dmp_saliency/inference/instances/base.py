"""The instances of one frame, and the protocol of the decoders that produce them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class Instances:
    """A mask divided into N instances. Label n is described by row n - 1, and may have no pixel."""

    labels: np.ndarray
    """int32 (h, w) on the grid: 1 to N, and 0 for the background and for specks."""
    quality: np.ndarray
    """(N,) in 0..1: an estimate of how well each mask matches one whole object."""
    descriptors: np.ndarray
    """(N, D): a feature vector for each instance. D is 0 where the model has none."""


class InstanceDecoder(Protocol):
    """Holds one frame's network outputs, and decodes them after the mask has been published."""

    def decode_instances(
        self, mask: np.ndarray, probability: np.ndarray, depth: np.ndarray
    ) -> Instances:
        """Divide the bool `mask` into instances, without modifying the arguments.

        All three are (h, w) on the grid, after the filters. `depth` is metres, 0 where invalid.
        """
