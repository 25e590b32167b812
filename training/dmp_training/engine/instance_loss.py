"""Losses on instances: the embedding's, and those of the instance head.

Objects occupy a fixed number of slots, so no step waits for the device or loops over a batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dmp_training.data.augment import MAX_INSTANCE_COUNT
from dmp_training.engine.loss import compute_cross_entropy
from dmp_training.model.instance_head import InstanceLogits

LABEL_SEED_COUNT = 24
"""Seeds drawn from the labels for each frame, so that objects without a peak are trained too."""
SMALL_AREA_CELLS = 4.0
"""An object of this many stride-4 cells has half weight: its IoU is mostly rounding."""
CROSS_ENTROPY_WEIGHT = 0.25
"""Of each mask's cross-entropy, relative to its IoU loss."""
FALSE_POSITIVE_WEIGHT = 0.25
"""Of a seed on background in the quality loss, relative to all the seeds of one object."""


class InstanceTargets:
    """A batch's instance labels on a coarser grid of N cells.

    `coverage` is (B, MAX_INSTANCE_COUNT, N): the fraction of each cell that each object covers.
    `areas` is its sum over the cells, and `is_labelled` (B, 1, N) is 0 where nothing is known.
    """

    def __init__(self, instances: Tensor, is_labelled: Tensor, size: tuple[int, int]) -> None:
        """Take (B, 1, H, W) ids in 0..MAX_INSTANCE_COUNT and weights to a grid of this size."""
        self.size, (height, width) = size, size
        samples = F.interpolate(instances.float(), (4 * height, 4 * width), mode="nearest-exact")
        ids = F.pixel_unshuffle(samples, 4).flatten(2)
        counts = ids.new_zeros(len(ids), 1 + MAX_INSTANCE_COUNT, height * width)
        counts.scatter_add_(1, ids.long(), torch.full_like(ids, 1 / 16))
        self.coverage, self.foreground = counts[:, 1:], 1 - counts[:, :1]
        self.areas = self.coverage.sum(2, keepdim=True)
        self.is_labelled = F.adaptive_avg_pool2d(is_labelled, size).flatten(2)
        self.centerness = self._compute_centerness()

    def sample_seeds(self) -> Tensor:
        """Draw (B, LABEL_SEED_COUNT) flat indices, evenly over objects and near their centres."""
        density = self.coverage * self.centerness
        density = (density / density.sum(2, keepdim=True).clamp(min=1e-6)).sum(1)
        # The largest ratios to exponential noise are a weighted draw without replacement.
        noise = torch.empty_like(density).exponential_().clamp(min=1e-9)
        return (density / noise).topk(LABEL_SEED_COUNT).indices

    def _compute_centerness(self) -> Tensor:
        """Return (B, 1, N): a Gaussian about each centroid, 1 at the object's nearest cell."""
        height, width = self.size
        cells = torch.arange(height * width, device=self.coverage.device)
        areas = self.areas.clamp(min=1e-3)
        squared_distance = torch.zeros_like(self.coverage)
        for coordinate in cells % width, cells // width:
            centroid = (self.coverage * coordinate).sum(2, keepdim=True) / areas
            squared_distance += (coordinate - centroid).square()
        variance = (self.coverage * squared_distance).sum(2, keepdim=True) / areas
        peaks = self.coverage * torch.exp(-squared_distance / (0.5 * variance + 1))
        return (peaks / peaks.amax(2, keepdim=True).clamp(min=1e-9)).amax(1, keepdim=True)


def compute_embedding_loss(embedding: Tensor, targets: InstanceTargets) -> Tensor:
    """Score how well a unit ball about each object's mean vector selects that object.

    `embedding` is (B, E, h, w). Background pixels do not count.
    """
    vectors = embedding.flatten(2)
    centres = targets.coverage @ vectors.mT / targets.areas.clamp(min=1e-3)
    squared_distance = (
        centres.square().sum(2, keepdim=True)
        - 2 * centres @ vectors
        + vectors.square().sum(1, keepdim=True)
    )
    # The logarithm keeps far pixels from dominating the gradient.
    logits = -2 * torch.log(squared_distance.clamp(min=0) + 0.05)
    return _compute_object_loss(logits, targets.coverage, targets.foreground, 1.0)


def compute_proposal_loss(
    proposals: InstanceLogits, mask_coverage: Tensor, targets: InstanceTargets
) -> Tensor:
    """Score the masks, their predicted IoU and the centerness.

    `mask_coverage` is (B, 1, h, w): the fraction of each cell that is in the predicted mask.
    """
    predicted = mask_coverage.flatten(2) * targets.is_labelled
    seed_indices = proposals.seeds[:, None].expand(-1, MAX_INSTANCE_COUNT, -1)
    seed_coverage, object_indices = targets.coverage.gather(2, seed_indices).max(1)
    # (B, K, objects): 1 for the object under each seed, and no 1 for a seed on background.
    slots = torch.arange(MAX_INSTANCE_COUNT, device=object_indices.device)
    assignment = ((object_indices[..., None] == slots) & (seed_coverage[..., None] > 0)).float()
    # Every object counts alike, however many seeds fall on it.
    seed_weights = (assignment / assignment.sum(1, keepdim=True).clamp(min=1)).sum(2, keepdim=True)
    coverage = assignment @ targets.coverage
    cell_weights = torch.maximum(targets.foreground, predicted)
    mask_losses = [
        _compute_object_loss(logits.flatten(2), coverage, cell_weights, seed_weights)
        for logits in proposals.mask_rounds
    ]

    with torch.no_grad():
        masks = (proposals.mask_rounds[-1].flatten(2) > 0) * predicted
        true_iou = _compute_best_iou(masks, targets)
        seed_is_labelled = targets.is_labelled[:, 0].gather(1, proposals.seeds)
        quality_weights = seed_is_labelled * torch.where(
            seed_coverage > 0, seed_weights[..., 0], FALSE_POSITIVE_WEIGHT * masks.amax(2)
        )
    quality_loss = compute_cross_entropy(proposals.quality, true_iou, quality_weights)
    centerness_loss = compute_cross_entropy(
        proposals.centerness.flatten(2),
        targets.centerness,
        (targets.coverage / (targets.areas + SMALL_AREA_CELLS).sqrt()).sum(1, keepdim=True),
    )
    mask_loss = torch.stack(mask_losses).mean()
    return mask_loss + quality_loss + centerness_loss


def _compute_best_iou(masks: Tensor, targets: InstanceTargets) -> Tensor:
    """Return (B, K): each of (B, K, N) masks' highest IoU with an object."""
    # A cell's predicted and true parts are taken to overlap as far as they can.
    object_fractions = targets.coverage / targets.foreground.clamp(min=1e-3)
    intersection = torch.minimum(masks, targets.foreground) @ object_fractions.mT
    union = masks.sum(2, keepdim=True) + targets.areas.mT - intersection
    return (intersection / union.clamp(min=1e-3)).amax(2).clamp(0, 1)


def _compute_object_loss(
    logits: Tensor, coverage: Tensor, cell_weights: Tensor, mask_weights: Tensor | float
) -> Tensor:
    """Return the mean IoU and cross-entropy loss of (B, K, N) masks, whatever their areas."""
    areas = coverage.sum(2, keepdim=True)
    target = (coverage / cell_weights.clamp(min=1e-3)).clamp(max=1)
    entropy = F.binary_cross_entropy_with_logits(logits, target, cell_weights, reduction="none")
    probability = logits.sigmoid()
    intersection = (probability * coverage).sum(2, keepdim=True)
    union = (probability * cell_weights).sum(2, keepdim=True) + areas - intersection
    entropy_per_cell = entropy.sum(2, keepdim=True) / areas.clamp(min=1)
    losses = 1 - intersection / (union + 1e-3) + CROSS_ENTROPY_WEIGHT * entropy_per_cell.log1p()
    weights = mask_weights * areas / (areas + SMALL_AREA_CELLS)
    return (losses * weights).sum() / weights.sum().clamp(min=1)
