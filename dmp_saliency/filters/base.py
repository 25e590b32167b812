"""The interface of the workspace filters."""

from typing import Protocol

import numpy as np

from dmp_saliency.observation import Observation


class Filter(Protocol):
    """Excludes a part of a frame from the mask. The network's input is never changed."""

    def compute_exclusion_mask(
        self, observation: Observation, mask: np.ndarray
    ) -> np.ndarray | None:
        """Return bool (H, W), true where nothing is an object, or None to exclude nothing.

        `mask` is the bool (H, W) saliency mask. Raises InputError if the frame lacks what the
        filter needs.
        """
