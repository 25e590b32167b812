"""Converts the decoder's features to the network's dense outputs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmp_training.config.network import NetworkConfig
from dmp_training.model.layers import make_conv_relu, resize_like
from dmp_training.model.plane_fit import make_image_coordinates

POSITION_GAIN = 4.0
"""Embedding units per half image side. More separates neighbours, and splits large objects."""


class EdgeRefiner(nn.Module):
    """Doubles the decoder's resolution and corrects it with the light stream's finest map."""

    def __init__(self, config: NetworkConfig, width: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(config.channels, 4 * width, 1)
        self.blend = make_conv_relu(width, width, 3, config.batch_norm)

    def forward(self, decoded: Tensor, detail: Tensor) -> Tensor:
        """Map (B, k, h, w) and (B, width, 2h, 2w) to (B, width, 2h, 2w)."""
        upsampled = resize_like(F.pixel_shuffle(self.expand(decoded), 2), detail)
        return upsampled + self.blend(upsampled + detail)


class MaskHead(nn.Conv2d):
    """Predicts logits of saliency, and of boundaries if configured, for each subpixel."""

    def __init__(self, config: NetworkConfig, in_channels: int) -> None:
        super().__init__(in_channels, (1 + config.boundary) * config.subpixel**2, 1)


class EmbeddingHead(nn.Conv2d):
    """Predicts vectors that lie within 1 of their object's mean, and further from the others'."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config.channels, config.embedding, 1)

    def forward(self, input: Tensor) -> Tensor:
        """Map (B, k, h, w) to (B, E, h, w) in FP32.

        The first two values are offsets from the pixel's position, which separates identical
        objects: a convolution alone cannot.
        """
        learned = super().forward(input).float()
        position = torch.cat(torch.broadcast_tensors(*make_image_coordinates(learned)), dim=1)
        return torch.cat([learned[:, :2] + POSITION_GAIN * position, learned[:, 2:]], dim=1)
