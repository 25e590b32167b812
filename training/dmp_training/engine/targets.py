"""A batch on the device, and the loss targets that are derived from it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """`Sample`'s fields as (B, channels, H, W) tensors. `coverage` and `weight` are float32."""

    color: Tensor
    depth: Tensor
    coverage: Tensor
    """In 0..1."""
    weight: Tensor
    instances: Tensor
    contact: Tensor
    near_instance: Tensor
    distractor: Tensor
    has_distractor_labels: Tensor
    is_replay: Tensor

    @classmethod
    def from_samples(cls, collated: Sequence[Tensor]) -> "Batch":
        """Convert the loader's collated samples."""
        batch = cls(*collated)
        return batch._replace(coverage=batch.coverage / 255, weight=batch.weight.float())

    def append_mirror_image(self) -> "Batch":
        """Return twice the batch: the second half is the first, flipped left to right."""
        return Batch._make(torch.cat([tensor, tensor.flip(3)]) for tensor in self)

    def make_mask_targets(self) -> tuple[Tensor, Tensor]:
        """Return the target and its weight, each (B, 2, H, W): saliency, then boundaries."""
        boundary_weight = self.near_instance & (self.weight > 0)
        return (
            torch.cat([self.coverage, self.contact.float()], dim=1),
            torch.cat([self.weight, boundary_weight.float()], dim=1),
        )

    def make_instance_validity(self) -> Tensor:
        """Return (B, 1, H, W): 1 on labelled background and on objects with an instance id."""
        return ((self.weight > 0) & ((self.instances > 0) | (self.coverage < 0.5))).float()

    def make_distractor_weight(self) -> Tensor:
        """Return (B, 1, H, W). Without a distractor label, only objects are known negatives."""
        is_known = self.has_distractor_labels | (self.coverage > 0.5)
        return (is_known & (self.weight > 0)).float()
