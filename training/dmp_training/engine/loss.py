"""Per-pixel losses. With weights 1, 0 and 0 the mask loss is the paper's over the pixel count."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dmp_training.config.recipe import LossWeights
from dmp_training.model import Logits
from dmp_training.model.layers import get_spatial_size

CONTACT_WEIGHT = 2.0
"""Relative to other object pixels: contacts are rare, and a missed one merges two objects."""
UNREFINED_WEIGHT = 0.5
IOU_SMOOTHING_PIXELS = 10.0
"""Added to both terms of the IoU loss. Less makes a few false pixels in an empty frame dominate."""


def compute_mask_loss(
    logits: Logits, target: Tensor, weight: Tensor, weights: LossWeights
) -> Tensor:
    """Score the dense maps. `target` and `weight` are (B, 2, H, W): saliency and boundaries.

    The paper sums cross-entropy over pixels and multiplies the 20x20 maps' by 256 = 320^2 / 20^2,
    which is three mean losses of equal weight.
    """
    final, coarse = logits.final.float(), logits.coarse.float()
    if final.shape[2:] != target.shape[2:]:
        size = get_spatial_size(final)
        target, weight = F.adaptive_avg_pool2d(target, size), F.adaptive_avg_pool2d(weight, size)
    saliency, mask_target, mask_weight = final[:, :1], target[:, :1], weight[:, :1]
    loss = compute_cross_entropy(saliency, mask_target, mask_weight)
    loss = loss + weights.iou * _compute_iou_loss(saliency, mask_target, mask_weight)
    if logits.unrefined is not None:
        # Matting takes its reference colours from these logits, which must be a mask too.
        unrefined = logits.unrefined[:, :1].float()
        loss = loss + UNREFINED_WEIGHT * compute_cross_entropy(unrefined, mask_target, mask_weight)

    coarse_target = F.adaptive_avg_pool2d(mask_target, get_spatial_size(coarse))
    for modality in coarse.split(1, dim=1):
        loss = loss + weights.coarse * F.binary_cross_entropy_with_logits(modality, coarse_target)

    if final.shape[1] > 1:
        boundary_loss = _compute_boundary_loss(final[:, 1:], target[:, 1:], weight[:, 1:])
        loss = loss + weights.boundary * boundary_loss
    return loss


def compute_distractor_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Score (B, 1, h, w) logits of robots and people against (B, 1, H, W) labels."""
    size = get_spatial_size(logits)
    target, weight = F.adaptive_avg_pool2d(target, size), F.adaptive_avg_pool2d(weight, size)
    iou_loss = _compute_pooled_iou_loss(logits, target, weight)
    return compute_cross_entropy(logits, target, weight) + 0.25 * iou_loss


def compute_mirror_loss(final: Tensor) -> Tensor:
    """Return 1 - IoU between the masks of a batch's first half and its mirrored second half."""
    original, mirrored = final[:, :1].float().sigmoid().chunk(2)
    weight = torch.ones_like(original)
    return 1 - compute_soft_iou(original, mirrored.flip(3), weight, IOU_SMOOTHING_PIXELS).mean()


def compute_cross_entropy(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted mean of the binary cross-entropy."""
    summed = F.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum")
    return summed / weight.sum().clamp(min=1)


def compute_soft_iou(
    prediction: Tensor, target: Tensor, weight: Tensor, smoothing: float = 1e-6
) -> Tensor:
    """Return (B,): each frame's IoU, which is 1 where both masks are empty."""
    intersection = (torch.minimum(prediction, target) * weight).flatten(1).sum(1)
    union = (torch.maximum(prediction, target) * weight).flatten(1).sum(1)
    return (intersection + smoothing) / (union + smoothing)


def _compute_boundary_loss(logits: Tensor, contact: Tensor, weight: Tensor) -> Tensor:
    contact_weight = weight * (1 + (CONTACT_WEIGHT - 1) * contact)
    iou_loss = _compute_pooled_iou_loss(logits, contact, weight)
    return compute_cross_entropy(logits, contact, contact_weight) + iou_loss


def _compute_pooled_iou_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Treat the batch as one image, for targets that are empty in most frames."""
    return _compute_iou_loss(*(tensor.reshape(1, -1) for tensor in (logits, target, weight)))


def _compute_iou_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return 1 - compute_soft_iou(logits.sigmoid(), target, weight, IOU_SMOOTHING_PIXELS).mean()
