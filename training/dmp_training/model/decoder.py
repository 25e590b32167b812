"""Decodes the fused levels into one feature map: FF blocks and dense links."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dmp_training.config.network import NetworkConfig
from dmp_training.model.layers import make_conv_relu, resize_like


class FeatureFusion(nn.Module):
    """The FF block: four inception branches, each a quarter of the channels."""

    def __init__(self, channels: int, batch_norm: bool) -> None:
        super().__init__()
        half, quarter = channels // 2, channels // 4

        def make_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
            return make_conv_relu(in_channels, out_channels, kernel_size, batch_norm)

        self.branches = nn.ModuleList(
            [
                make_conv(channels, quarter, 1),
                nn.Sequential(make_conv(channels, half, 1), make_conv(half, quarter, 3)),
                nn.Sequential(make_conv(channels, quarter, 1), make_conv(quarter, quarter, 5)),
                nn.Sequential(
                    nn.MaxPool2d(3, stride=1, padding=1), make_conv(channels, quarter, 1)
                ),
            ]
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map (B, k, h, w) to the same shape."""
        return torch.cat([branch(features) for branch in self.branches], dim=1)


class Decoder(nn.Module):
    """Y_l = FF(X_l + every higher Y, upsampled), starting from Y5 = FF(X5 + X6)."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.dense_links = config.dense_links
        self.blocks = nn.ModuleList(
            FeatureFusion(config.channels, config.batch_norm) if config.inception else nn.Identity()
            for _ in config.levels[:-1]
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """Map the fused levels, finest first and each (B, k, h, w), to the finest Y."""
        decoded = higher_sum = levels[-1]
        for index, (block, level) in enumerate(zip(self.blocks, levels[-2::-1], strict=True)):
            # The dense links are a running sum, so each level upsamples one map and not all.
            higher_sum = resize_like(higher_sum, level)
            decoded = block(level + higher_sum)
            higher_sum = decoded + higher_sum if self.dense_links and index > 0 else decoded
        return decoded
