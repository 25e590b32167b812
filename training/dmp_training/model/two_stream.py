"""The default network's encoder: ViT tokens beside a light CNN stream for depth and detail."""

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from dmp_saliency.errors import InputError
from dmp_training.config.network import NetworkConfig
from dmp_training.model.encoder import Features, PretrainedWeights, create_timm_model
from dmp_training.model.layers import get_spatial_size, make_conv_relu, resize_like
from dmp_training.model.vit import POSITION_GRID, ViTEncoder

INPUT_CHANNELS = 8
"""Three of colour and five of geometry."""
DETAIL_WIDTH = 16
"""Channels at stride 2, where each one costs the most time."""
TOKEN_DROPOUT = 0.1
"""The probability of dropping a token channel, against overfitting to cached tokens."""


class TwoStreamEncoder(nn.Module):
    """Outputs levels 3 to 6, each `channels` wide. Level 3 has the light stream only."""

    def __init__(self, config: NetworkConfig, pretrained: PretrainedWeights | None) -> None:
        super().__init__()
        if "patch14_reg4_dinov2" not in config.backbone:
            raise InputError(
                f"backbone={config.backbone} is not supported: a ViT must be DINOv2 with registers"
            )
        image_size = [14 * side for side in POSITION_GRID]
        model = create_timm_model(config.backbone, pretrained, "backbone", img_size=image_size)
        self.vit = ViTEncoder(model, config.token_share)
        channels, width = config.channels, config.token_width
        self.channels = [channels] * len(config.levels)

        def make_conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
            return make_conv_relu(in_channels, out_channels, 3, config.batch_norm, stride=stride)

        self.stages = nn.ModuleList(
            [
                make_conv(INPUT_CHANNELS, DETAIL_WIDTH, 2),
                nn.Sequential(make_conv(DETAIL_WIDTH, 32, 2), make_conv(32, channels)),
                nn.Sequential(make_conv(channels, channels, 2), make_conv(channels, channels)),
                make_conv(channels, channels, 2),
                make_conv(channels, channels),
            ]
        )
        self.embed_color = nn.Linear(self.vit.width, width)
        self.embed_depth = nn.Linear(channels, width)
        blocks = (Block(width, width // 64, 3, True) for _ in range(config.attention_blocks))
        self.attention = nn.Sequential(*blocks, nn.LayerNorm(width))
        # A token gives separate colour features to each of the four level 4 pixels that it covers.
        self.color_levels = nn.ModuleList(
            make_conv_relu(width, out_channels, 1, config.batch_norm)
            for out_channels in (4 * channels, channels, channels)
        )

    def forward(self, color: Tensor, geometry: Tensor, tokens: Tensor) -> Features:
        """Encode (B, 3, H, W) colour, (B, 5, H, W) geometry and the output of `vit`."""
        if self.training:
            tokens = tokens * F.dropout(torch.ones_like(tokens[:, :1]), TOKEN_DROPOUT)
        inputs = torch.cat([color, geometry], dim=1)
        maps = [inputs.to(self.embed_depth.weight.dtype, memory_format=torch.channels_last)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        _, detail, finest_level, *depth_levels = maps
        token_grid = get_spatial_size(depth_levels[-1])

        def reshape_to_map(sequence: Tensor) -> Tensor:
            return sequence.reshape(-1, *token_grid, int(sequence.shape[2])).permute(0, 3, 1, 2)

        color_tokens = self.embed_color(tokens)
        # As a convolution: OpenVINO 2026.5 reads a permuted map's channels in the wrong order.
        depth_kernel = self.embed_depth.weight[..., None, None]
        depth_tokens = F.conv2d(depth_levels[-1], depth_kernel, self.embed_depth.bias)
        depth_tokens = depth_tokens.flatten(2).transpose(1, 2)
        context = reshape_to_map(self.attention(color_tokens + depth_tokens))
        to_level_4, to_level_5, to_level_6 = self.color_levels
        color_levels = [
            F.pixel_shuffle(to_level_4(context), 2),
            to_level_5(reshape_to_map(color_tokens)),
            to_level_6(context),
        ]
        stacked_levels = [
            torch.cat([resize_like(color_level, depth_level), depth_level])
            for color_level, depth_level in zip(color_levels, depth_levels, strict=True)
        ]
        return Features([finest_level, *stacked_levels], detail)
