"""Distillation: a mobile network learns from the default one, beside the labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dmp_saliency.errors import InputError
from dmp_training.config.recipe import Size
from dmp_training.model import DMPNet, Logits
from dmp_training.model.layers import get_spatial_size
from dmp_training.model.vit import TOKEN_STRIDE

RELATION_WEIGHT = 5.0
"""Of the feature similarities' mean squared error, relative to the masks' cross-entropy."""


class Teacher:
    """A trained network with a ViT. It is not a module, so that checkpoints omit it."""

    def __init__(self, network: DMPNet) -> None:
        if not network.config.has_vit:
            raise InputError(
                "a teacher must have a ViT backbone, as 'shipped' has, "
                f"not backbone={network.config.backbone}"
            )
        self.network = network.eval().requires_grad_(False)
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def compute_loss(
        self, student: Logits, color: Tensor, depth: Tensor, tokens: Tensor | None
    ) -> Tensor:
        """Score a student's outputs for a downsampled copy of (B, 3, H, W) colour and its depth.

        The student must match the teacher's probabilities and the pairwise similarities of the
        ViT's tokens, which transfers the ViT's knowledge of appearance.
        """
        network = self.network.to(color.device)
        if tokens is None:
            tokens = network.vit(network.normalise_color(color))
        saliency = student.final[:, :1].float()
        target = network(color, depth, tokens).final[:, :1].float().sigmoid()
        mask_loss = F.binary_cross_entropy_with_logits(
            saliency, F.adaptive_avg_pool2d(target, get_spatial_size(saliency))
        )
        row_count = -(-get_spatial_size(color)[0] // TOKEN_STRIDE)
        token_map = tokens.mT.unflatten(2, (row_count, -1))
        teacher_features = F.adaptive_avg_pool2d(token_map, get_spatial_size(student.appearance))
        relation_loss = F.mse_loss(
            _compute_similarities(student.appearance), _compute_similarities(teacher_features)
        )
        return mask_loss + RELATION_WEIGHT * relation_loss


def resize_inputs(color: Tensor, depth: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Return a batch's colour and depth at the student's width and height."""
    color = F.interpolate(color.float(), size[::-1], mode="area")
    return color, F.interpolate(depth, size[::-1], mode="nearest-exact")


def _compute_similarities(features: Tensor) -> Tensor:
    """Map (B, C, h, w) to the cosines between all the batch's cells, across images too."""
    cells = features.float().flatten(2).mT.flatten(0, 1)
    cells = F.normalize(cells - cells.mean(0), dim=1)
    return torch.mm(cells, cells.T).float()
