"""Aligns the mask's edges with the colour edges, for which the ViT's tokens are too coarse."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmp_training.config.network import NetworkConfig
from dmp_training.model.layers import get_spatial_size, make_conv_relu, resize_like

# Brightness, red against green, and yellow against blue. Hue weighs most, as shadows preserve it.
OPPONENT_COLORS = ((1.0, 1.0, 1.0), (2.0, -2.0, 0.0), (1.0, 1.0, -2.0))
SCALE_COUNT = 3
"""Colours are averaged over windows of 12, 24 and 48 pixels."""
COLOR_NOISE = 0.2
"""In normalised colour units. Smaller differences are attenuated as noise."""


class Matting(nn.Module):
    """Corrects the logits by each pixel's similarity to the nearby object and background colours.

    A convolution cannot make that comparison, and it transfers from rendered images to real ones.
    """

    opponent: Tensor

    def __init__(self, config: NetworkConfig, width: int) -> None:
        super().__init__()
        # Outputs each opponent colour at each of a 2x2 block's four pixels.
        kernel = torch.einsum("oc,pq->opcq", torch.tensor(OPPONENT_COLORS), torch.eye(4))
        self.register_buffer("opponent", kernel.reshape(12, 3, 2, 2), persistent=False)
        self.mix = make_conv_relu(width + 4 * (SCALE_COUNT + 1), width, 1, config.batch_norm)
        self.blend = make_conv_relu(width, width, 3, config.batch_norm)
        self.correct = nn.Conv2d(width, 4 * (1 + config.boundary), 1)
        # Initially zero, so that the module can be added to a trained network.
        for parameter in self.correct.parameters():
            nn.init.zeros_(parameter)

    def forward(self, logits: Tensor, features: Tensor, color: Tensor) -> Tensor:
        """Correct (B, 4 or 8, h, w) logits, given (B, width, h, w) features and the colour.

        Each 2x2 block of pixels is stored as channels, which the runtimes process much faster.
        """
        with torch.autocast(color.device.type, enabled=False):
            saliency = logits[:, :4].detach().float().sigmoid()
            opponent_color = resize_like(F.conv2d(color, self.opponent, stride=2), saliency)
            affinity = compute_color_affinity(saliency, opponent_color)
            evidence = torch.cat([2 * saliency, affinity], dim=1)
        mixed = self.mix(torch.cat([features, evidence.to(features.dtype)], dim=1))
        return logits + 3 * self.correct(self.blend(mixed))  # type: ignore[no-any-return]


def compute_color_affinity(saliency: Tensor, color: Tensor) -> Tensor:
    """Compare (B, 3 * 4, h, w) colour with the means inside and outside a (B, 4, h, w) soft mask.

    Returns (B, SCALE_COUNT * 4, h, w) in -4..4: positive where a pixel is nearer the inside's
    colour, and 0 where its window contains only one of the two.
    """
    height, width = get_spatial_size(color)
    # Reshaped first, since OpenVINO is slow to split a convolution's interleaved channels.
    planes = color.reshape(-1, 3, 4, height, width)
    masked_color = (saliency[:, None] * planes).flatten(1, 2)
    pooled = F.avg_pool2d(torch.cat([saliency, masked_color, color], dim=1), 2)
    pooled = pooled.reshape(-1, 7, 4, *get_spatial_size(pooled)).mean(2)
    statistics = []
    for scale in range(SCALE_COUNT):
        pooled = F.avg_pool2d(pooled, 2) if scale else pooled
        window = F.avg_pool2d(pooled, 3, stride=1, padding=1, count_include_pad=False)
        mask_fraction, masked_mean, total_mean = torch.split(window, [1, 3, 3], dim=1)
        inside_mean = masked_mean / (mask_fraction + 1e-3)
        outside_mean = (total_mean - masked_mean) / (1.01 - mask_fraction)
        contains_both = (80 * mask_fraction * (1 - mask_fraction)).clamp(0, 4)
        statistics.append(torch.cat([inside_mean, outside_mean, contains_both], dim=1))
    stacked = torch.cat([resize_like(level, statistics[0]) for level in statistics], dim=1)
    stacked = resize_like(stacked, color).reshape(-1, SCALE_COUNT, 7, height, width)
    *means, contains_both = torch.split(stacked, 1, dim=2)
    channels = torch.split(planes, 1, dim=1)
    errors = [(channel - mean).abs() for channel, mean in zip(2 * channels, means, strict=True)]
    inside_distance = errors[0] + errors[1] + errors[2]
    outside_distance = errors[3] + errors[4] + errors[5]
    total_distance = outside_distance + inside_distance + COLOR_NOISE
    affinity = contains_both * (outside_distance - inside_distance) / total_distance
    return affinity.reshape(-1, SCALE_COUNT * 4, height, width)
