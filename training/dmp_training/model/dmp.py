"""The dynamic message propagation module: depth determines how colour features are mixed.

A walk is the paper's name for the learned offset of one tap of a 3x3 neighbourhood.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmp_training.config.network import NetworkConfig
from dmp_training.model.layers import get_spatial_size, make_conv_relu, resize_like

TAP_COUNT = 9
"""K in the paper."""


def compute_walk_endpoints(walks: Tensor) -> Tensor:
    """Map (B, 2K, H, W) offsets, dy and dx for each tap, to (B, K, H, W, 2) positions, x and y."""
    height, width = get_spatial_size(walks)
    ranges = (-1, 2), (-1, 2), (0, height), (0, width)
    axes = [torch.arange(start, stop, device=walks.device) for start, stop in ranges]
    tap_y, tap_x, y, x = torch.meshgrid(*axes, indexing="ij")
    origins = torch.stack([x + tap_x, y + tap_y], dim=-1).reshape(TAP_COUNT, height, width, 2)
    # Half precision cannot represent a position on a wide map to within a pixel.
    offsets = walks.float().reshape(-1, TAP_COUNT, 2, height, width)
    return origins.float() + torch.stack([offsets[:, :, 1], offsets[:, :, 0]], dim=-1)


def sample_nodes(features: Tensor, walks: Tensor) -> Tensor:
    """Sample (B, C, H, W) bilinearly at the walks' endpoints, zero outside: (B, C, K, H, W)."""
    height, width = get_spatial_size(features)
    endpoints = compute_walk_endpoints(walks).reshape(-1, TAP_COUNT * height, width, 2)
    pixel_size = torch.tensor([2 / width, 2 / height]).to(features.device, non_blocking=True)
    grid = endpoints * pixel_size + (pixel_size / 2 - 1)
    nodes = F.grid_sample(features.float().contiguous(), grid, align_corners=False)
    return nodes.to(features.dtype).reshape(-1, int(features.shape[1]), TAP_COUNT, height, width)


class Walks(nn.Conv2d):
    """Predicts each pixel's 2K offsets, initially zero, and within `max_offset` pixels if given.

    A walk that leaves the map samples zero and has no gradient to return it. At the mobile recipe's
    learning rate every unbounded walk leaves the map, and the module's messages become zero.
    """

    def __init__(self, channels: int, max_offset: float | None) -> None:
        super().__init__(channels, 2 * TAP_COUNT, 3, padding=1)
        self.max_offset = max_offset
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:
        """Predict the walks from (B, C, h, w) features."""
        offsets, limit = super().forward(input), self.max_offset
        return offsets if limit is None else limit * F.softsign(offsets / limit)


def _make_projection(in_channels: int, out_channels: int, batch_norm: bool) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, 1, bias=not batch_norm)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels)) if batch_norm else conv


class DepthGuide(nn.Module):
    """Computes one depth level's affinities times its filter weights."""

    def __init__(self, in_channels: int, config: NetworkConfig) -> None:
        super().__init__()
        channels, self.groups = config.dmp_guide_channels or config.dmp_channels, config.dmp_groups
        self.project = _make_projection(in_channels, channels, config.batch_norm)
        self.walks = Walks(channels, config.walk_reach)
        # A 1x1 over the stacked nodes is a 3x3 over the taps. The last K outputs are the filter.
        self.affinity_and_filter = nn.Conv2d(channels * TAP_COUNT, (self.groups + 1) * TAP_COUNT, 1)

    def forward(self, depth: Tensor, color: Tensor) -> Tensor:
        """Return (B, G, K, H, W) weights at the size of `color`."""
        depth = self.project(resize_like(depth, color))
        nodes = sample_nodes(depth, self.walks(depth))
        scores = self.affinity_and_filter(nodes.flatten(1, 2))
        scores = scores.reshape(-1, self.groups + 1, TAP_COUNT, *get_spatial_size(color))
        # An explicit softmax, as ONNX Runtime's is slow along any axis but the last.
        affinities = (scores[:, :-1] - scores[:, :-1].amax(2, keepdim=True)).exp()
        return affinities * (scores[:, -1:].sigmoid() / affinities.sum(2, keepdim=True))


class DMP(nn.Module):
    """Refines one colour level by one round of messages, guided by neighbouring depth levels."""

    def __init__(
        self, color_width: int, depth_widths: Sequence[int], config: NetworkConfig
    ) -> None:
        super().__init__()
        self.groups = config.dmp_groups
        self.project = _make_projection(color_width, config.dmp_channels, config.batch_norm)
        self.walks = Walks(config.dmp_channels, config.walk_reach)
        self.guides = nn.ModuleList(DepthGuide(width, config) for width in depth_widths)
        self.update = make_conv_relu(2 * config.dmp_channels, color_width, 1, config.batch_norm)

    def forward(self, color: Tensor, depths: Sequence[Tensor]) -> Tensor:
        """Map (B, C, H, W) and depth levels of any size to (B, C, H, W)."""
        features = self.project(color)
        channels, (height, width) = int(features.shape[1]), get_spatial_size(features)
        guide_weights = [
            guide(depth, features) for guide, depth in zip(self.guides, depths, strict=True)
        ]
        weight = sum(guide_weights[1:], guide_weights[0])
        weight = weight.reshape(-1, self.groups, 1, TAP_COUNT, height * width)
        nodes = sample_nodes(features, self.walks(features))
        nodes = nodes.reshape(-1, self.groups, channels // self.groups, TAP_COUNT, height * width)
        message = (nodes * weight).sum(dim=3).reshape(-1, channels, height, width)
        refined: Tensor = self.update(torch.cat([features, message.to(features.dtype)], dim=1))
        return refined
