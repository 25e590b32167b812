"""Merges similar neighbouring patches into one token, so that the ViT processes fewer.

As in ToMe (Bolya et al., 2023), a merged token is the mean of its patches and counts as all of
them in attention. Here the groups are chosen once, between neighbours, and from the pixels in FP32,
so every runtime and precision chooses the same ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dmp_training.model.layers import get_spatial_size

THUMBNAIL_SIZE = 4
"""Patches are compared as images of this many pixels a side. More would compare sensor noise."""


def group_patches(color: Tensor, patch_size: int, token_fraction: float) -> Tensor:
    """Group the patches of (B, 3, H, W) colour into `token_fraction` times as many tokens.

    Returns (B, tokens, patches), with 1 where a patch belongs to a token and 0 elsewhere. Every
    other patch of every other row is an anchor. The patches least similar to their adjacent anchors
    keep their own token, and each of the rest joins its most similar anchor.
    """
    rows, columns = (length // patch_size for length in get_spatial_size(color))
    anchor_table = _list_adjacent_anchors(rows, columns)
    patch_indices = torch.arange(rows * columns, device=color.device)
    adjacent_anchors, anchors = (
        torch.tensor(indices).to(color.device, non_blocking=True)
        for indices in (anchor_table, sorted({row[0] for row in anchor_table}))
    )

    downsampled = F.avg_pool2d(color, patch_size // THUMBNAIL_SIZE)
    thumbnails = downsampled.reshape(-1, 3, rows, THUMBNAIL_SIZE, columns, THUMBNAIL_SIZE)
    thumbnails = thumbnails.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
    differences = thumbnails[:, :, None] - thumbnails[:, adjacent_anchors]
    distance, nearest_slot = differences.square().sum(3).min(2)
    nearest_anchor = adjacent_anchors.flatten()[nearest_slot + 4 * patch_indices]
    # Runtimes break ties differently, and a uniform wall consists of ties.
    distance = distance + 1e-7 * (1 + patch_indices) * (adjacent_anchors[:, 0] != patch_indices)
    unmerged_count = max(1, round(token_fraction * rows * columns) - int(anchors.shape[0]))
    unmerged = (distance.topk(unmerged_count).indices[:, :, None] == patch_indices).float()
    is_nearest = (nearest_anchor[:, None] == anchors[:, None]).float()
    merged = is_nearest * (1 - unmerged.sum(1, keepdim=True))
    return torch.cat([merged, unmerged], dim=1)


def merge_tokens(patches: Tensor, groups: Tensor) -> Tensor:
    """Map (B, patches, C) to each group's mean, (B, tokens, C)."""
    return (groups / groups.sum(2, keepdim=True)).to(patches.dtype) @ patches


def unmerge_tokens(tokens: Tensor, groups: Tensor) -> Tensor:
    """Map (B, tokens, C) to (B, patches, C), in which each patch has its group's token."""
    batch_size, token_count, _ = map(int, groups.shape)
    token_indices = torch.arange(batch_size * token_count, device=groups.device)
    indices = (groups * token_indices.view(batch_size, token_count, 1)).sum(1).long()
    return tokens.flatten(0, 1)[indices]


def compute_attention_bias(groups: Tensor, prefix_count: int, head_count: int) -> Tensor:
    """Return (B, heads, 1, prefix_count + tokens) logits that weight tokens by group size."""
    log_sizes = F.pad(groups.sum(2).log(), (prefix_count, 0))
    # In BF16, OpenVINO 2026.5 misreads a bias that it has to broadcast over the heads too.
    return log_sizes[:, None, None].repeat(1, head_count, 1, 1)


def _list_adjacent_anchors(rows: int, columns: int) -> list[list[int]]:
    """Return the four anchors adjacent to each patch, with repeats. An anchor has only itself."""

    def list_even_neighbours(length: int) -> list[tuple[int, int]]:
        last_even = (length - 1) // 2 * 2
        return [(index - index % 2, min(index + index % 2, last_even)) for index in range(length)]

    return [
        [y * columns + x for y in ys for x in xs]
        for ys in list_even_neighbours(rows)
        for xs in list_even_neighbours(columns)
    ]
