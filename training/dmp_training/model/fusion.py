"""Converts the encoder's levels to the decoder's: message passing, compression and fusion."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dmp_training.config.network import NetworkConfig
from dmp_training.model.dmp import DMP
from dmp_training.model.layers import make_conv_relu

# Kernel size, width and dilation by level.
SIDE_PATHS = {
    1: (3, 128, 1),
    2: (3, 128, 1),
    3: (5, 256, 1),
    4: (5, 256, 1),
    5: (5, 512, 1),
    6: (7, 512, 2),
}


def split_streams(level: Tensor, batch_size: int) -> tuple[Tensor, ...]:
    """Split a level that stacks colour's batch on depth's into one (B, C, h, w) map for each."""
    return tuple(torch.split(level, batch_size))


class MessagePassing(nn.ModuleDict):
    """A DMP module for each configured level, under the level's number."""

    def __init__(self, config: NetworkConfig, widths: Sequence[int]) -> None:
        super().__init__()
        self.first_level = config.first_level
        for level in config.dmp_levels:
            index = level - config.first_level
            self[str(level)] = DMP(widths[index], widths[_get_neighbour_slice(index)], config)

    def forward(self, levels: Sequence[Tensor], batch_size: int) -> list[Tensor]:
        """Return the levels with their colour halves refined, guided by the depth around them."""
        refined = list(levels)
        for name, module in self.items():
            index = int(name) - self.first_level
            color, depth = split_streams(levels[index], batch_size)
            guides = [
                split_streams(level, batch_size)[-1]
                for level in levels[_get_neighbour_slice(index)]
            ]
            refined[index] = torch.cat([module(color, guides), depth])
        return refined


def _get_neighbour_slice(index: int) -> slice:
    return slice(max(index - 1, 0), index + 2)


class Compression(nn.ModuleList):
    """Each level's side path, where the model has them, and its feature compression (FCC)."""

    def __init__(self, config: NetworkConfig, widths: Sequence[int]) -> None:
        # The two-stream encoder compresses each stream by itself.
        super().__init__(
            nn.Identity() if config.has_vit else _make_compression(level, width, config)
            for level, width in zip(config.levels, widths, strict=True)
        )

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Project every level to the decoder's width."""
        return [compress(level) for compress, level in zip(self, levels, strict=True)]


def _make_compression(level: int, in_channels: int, config: NetworkConfig) -> nn.Sequential:
    layers = []
    if config.side_paths:
        kernel_size, width, dilation = SIDE_PATHS[level]
        layers = [
            make_conv_relu(count, width, kernel_size, config.batch_norm, dilation)
            for count in (in_channels, width)
        ]
        in_channels = width
    fcc = make_conv_relu(in_channels, config.channels, config.fcc_kernel, config.batch_norm)
    return nn.Sequential(*layers, fcc)


class CrossModalFusion(nn.Module):
    """Joins each level's streams as colour + depth + colour * depth."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.is_fused = [
            config.fuse_dmp_levels or level not in config.dmp_levels for level in config.levels
        ]

    def forward(self, levels: Sequence[Tensor], batch_size: int) -> list[Tensor]:
        """Return one (B, k, h, w) map for each level."""
        fused = []
        for level, is_fused in zip(levels, self.is_fused, strict=True):
            color, *depth = split_streams(level, batch_size)
            fused.append(color + depth[0] + color * depth[0] if depth and is_fused else color)
        return fused
