"""The pretrained vision transformer that encodes colour for the default network."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from dmp_training.model.layers import get_spatial_size, make_interpolation_matrix
from dmp_training.model.token_merging import (
    compute_attention_bias,
    group_patches,
    merge_tokens,
    unmerge_tokens,
)

TOKEN_STRIDE = 16
"""Input pixels per token along a side. The image is downsampled to the ViT's own patch size."""
POSITION_GRID = (18, 24)
"""The rows and columns of tokens for which positions are stored: those of a 384x288 input."""
OUTPUT_DEPTH_FRACTIONS = (0.5, 0.75, 1.0)
"""The blocks whose outputs are concatenated. The last ones carry most of the gain."""


def quantise_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Split a weight into int8 values and a scale for each output channel."""
    max_magnitude = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True).clamp(min=1e-12)
    # With a short mantissa the product is exact, so quantising it again gives the same file.
    mantissa, exponent = torch.frexp(max_magnitude / 127)
    scale = torch.ldexp((mantissa * 4096).round() / 4096, exponent)
    return (weight / scale).round().to(torch.int8), scale


def is_quantised(name: str, tensor: Tensor) -> bool:
    """Return whether this entry of the ViT's state is stored in 8 bits."""
    return name.endswith("weight") and tensor.ndim > 1


class ViTEncoder(nn.Module):
    """Wraps a timm ViT, frozen and rounded to the 8 bits in which its weights are stored."""

    def __init__(self, model: Any, token_fraction: float) -> None:
        super().__init__()
        self.token_fraction = token_fraction
        self.model = model.requires_grad_(False)
        self.output_blocks = [
            round(fraction * len(model.blocks)) - 1 for fraction in OUTPUT_DEPTH_FRACTIONS
        ]
        self.width = len(self.output_blocks) * model.embed_dim
        for name, parameter in model.named_parameters():
            if is_quantised(name, parameter):
                parameter.copy_(torch.mul(*quantise_weight(parameter)))

    def list_layer_parameters(self) -> list[list[nn.Parameter]]:
        """Return the parameters that `forward` uses, by layer: the embeddings, then each block."""
        model = self.model
        embeddings = [model.cls_token, model.reg_token, model.pos_embed]
        blocks = [list(block.parameters()) for block in model.blocks]
        return [[*embeddings, *model.patch_embed.parameters()], *blocks]

    def unfreeze_layers(self) -> None:
        """Make the parameters of `list_layer_parameters` trainable."""
        for parameters in self.list_layer_parameters():
            for parameter in parameters:
                parameter.requires_grad_(True)

    def forward(self, color: Tensor) -> Tensor:
        """Map normalised (B, 3, H, W) colour to (B, H/16 * W/16, width) normalised tokens."""
        rows, columns = (-(-side // TOKEN_STRIDE) for side in get_spatial_size(color))
        if (size := (rows * TOKEN_STRIDE, columns * TOKEN_STRIDE)) != get_spatial_size(color):
            color = F.interpolate(color, size, mode="bilinear")
        patches = self._embed_patches(color, rows, columns)
        if self.token_fraction == 1:
            return self._run_blocks(patches, None)
        with torch.autocast(color.device.type, enabled=False):
            groups = group_patches(color, TOKEN_STRIDE, self.token_fraction)
        head_count = self.model.blocks[0].attn.num_heads
        bias = compute_attention_bias(groups, self.model.num_prefix_tokens, head_count)
        tokens = self._run_blocks(merge_tokens(patches, groups), bias.to(patches.dtype))
        return unmerge_tokens(tokens, groups)

    def _embed_patches(self, color: Tensor, *grid: int) -> Tensor:
        project, positions = self.model.patch_embed.proj, self.model.pos_embed
        # Patch by patch, as two products, which take OpenVINO a fraction of a resize's time.
        patch_size = project.stride[0]
        resize_matrix = make_interpolation_matrix(TOKEN_STRIDE, patch_size, color)
        color = resize_matrix.T @ color.reshape(-1, TOKEN_STRIDE, get_spatial_size(color)[1])
        color = color.reshape(-1, TOKEN_STRIDE) @ resize_matrix
        color = color.reshape(-1, 3, *(patch_size * count for count in grid))
        if grid != POSITION_GRID:
            positions = resample_abs_pos_embed(
                positions, list(grid), list(POSITION_GRID), 0, "bilinear", False
            )
        patches: Tensor = project(color.to(project.weight.dtype)).flatten(2).transpose(1, 2)
        return torch.add(patches, positions)

    def _run_blocks(self, tokens: Tensor, attention_bias: Tensor | None) -> Tensor:
        model = self.model
        prefix = torch.cat([model.cls_token, model.reg_token], dim=1)
        tokens = torch.cat([prefix.expand(int(tokens.shape[0]), -1, -1), tokens], dim=1)
        outputs = []
        for index, block in enumerate(model.blocks):
            tokens = block(tokens, attn_mask=attention_bias)
            if index in self.output_blocks:
                patch_tokens = tokens[:, model.num_prefix_tokens :]
                outputs.append(F.layer_norm(patch_tokens, (model.embed_dim,)))
        return torch.cat(outputs, dim=2)
