"""A segmenter's output for one frame, and the protocol of segmenters."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from dmp_saliency.inference.instances.base import InstanceDecoder, Instances
from dmp_saliency.inference.instances.heuristic import HeuristicDecoder
from dmp_saliency.inference.instances.parameters import HeuristicParameters
from dmp_saliency.observation import make_read_only


@dataclass(frozen=True)
class Saliency:
    """A segmenter's output for one frame."""

    mask: np.ndarray
    """bool (H, W)."""
    probability: np.ndarray
    """float32 (H, W) in 0..1, never stretched."""
    boundary: np.ndarray | None = None
    """(h, w): the probability that two objects meet at a point, at the network's resolution."""
    embedding: np.ndarray | None = None
    """(E, h', w'): vectors that lie within 1 of their object's mean, where the model has them."""
    instance_decoder: InstanceDecoder | None = None
    """None: the heuristic decoder with its default parameters, on `boundary` and `embedding`."""

    def decode_instances(
        self, mask: np.ndarray, probability: np.ndarray, depth: np.ndarray
    ) -> Instances:
        """See `InstanceDecoder.decode_instances`."""
        decoder = self.instance_decoder
        if decoder is None:
            decoder = HeuristicDecoder(HeuristicParameters(), self.boundary, self.embedding)
        return decoder.decode_instances(mask, probability, depth)

    def create_read_only_view(self) -> "Saliency":
        """Return a `Saliency` that shares these arrays, and through which none can be written."""
        views: dict[str, Any] = {
            name: make_read_only(value.view())
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, **views)


class Segmenter(Protocol):
    """A `Predictor`, or anything else that gives a `Saliency`."""

    backend: str
    """A description of what runs it."""

    def predict(self, rgb: np.ndarray, depth: np.ndarray | None) -> Saliency:
        """Segment one frame, as `Predictor.predict` does. Later calls must not alter the result."""

    def close(self) -> None:
        """Free its resources."""
