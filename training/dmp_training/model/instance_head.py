"""Instance proposals with their predicted IoU, and the map of robots and people.

Each proposal starts from a seed pixel, so its training target is the object under that seed and no
matching is needed. Every shape is fixed; the runtime suppresses duplicate proposals.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from dmp_training.config.network import NetworkConfig
from dmp_training.model.layers import get_spatial_size, make_conv_relu, resize_like
from dmp_training.model.plane_fit import make_image_coordinates

PIXEL_WIDTH = 32
"""Channels of the stride-4 mask features. The mask products' cost is proportional to it."""
ATTENTION_HEAD_COUNT = 4
REFINEMENT_COUNT = 2
"""Rounds of cross-attention. Each costs about 2% of the default network's time."""
FREQUENCY_COUNT = 4
STATISTIC_COUNT = 4
EMBEDDING_GAIN = 3.0
"""Initial mask logits per unit of squared embedding distance. The mask's edge is at distance 1."""
DISTRACTOR_BIAS = -4.0
"""Added to the distractor logits, so that an untrained head removes nothing from the mask."""
NON_PEAK_FACTOR = 0.01
"""Ranks pixels that are not local maxima of centerness after nearly all that are."""


class InstanceLogits(NamedTuple):
    """The head's outputs for K seeds on the (h, w) grid of stride 4."""

    mask_rounds: list[Tensor]
    """(B, K, h, w) after each refinement round. A mask is only meaningful inside the foreground."""
    quality: Tensor
    """(B, K): the IoU of each final mask's foreground part with one whole object."""
    seeds: Tensor
    """(B, K) flat pixel indices."""
    centerness: Tensor
    """(B, 1, h, w): peaks at the centre of each object."""
    distractor: Tensor
    """(B, 1, h, w): robots and people."""


class InstanceHead(nn.Module):
    """Refines the embedding's neighbourhood of each seed into a mask, and predicts its IoU."""

    def __init__(self, config: NetworkConfig, token_width: int) -> None:
        super().__init__()
        width, self.proposal_count = config.proposal_width, config.proposal_count
        position_width, summary_width = 4 * FREQUENCY_COUNT, PIXEL_WIDTH + STATISTIC_COUNT
        self.embed_tokens = nn.Linear(token_width, width)
        self.embed_decoded = nn.Conv2d(config.channels, width, 1)
        self.embed_position = nn.Linear(position_width, width)
        self.context = nn.Sequential(
            Block(width, ATTENTION_HEAD_COUNT, 2, True), nn.LayerNorm(width)
        )
        self.expand = nn.Conv2d(width, 4 * PIXEL_WIDTH, 1)
        self.lateral = nn.Conv2d(config.channels, PIXEL_WIDTH, 1)
        self.blend = make_conv_relu(PIXEL_WIDTH, PIXEL_WIDTH, 3, config.batch_norm)
        self.predict_maps = nn.Conv2d(PIXEL_WIDTH, 2, 1)
        self.embed_seed = nn.Linear(PIXEL_WIDTH + position_width, width)
        self.rounds = nn.ModuleList(
            RefinementRound(width, summary_width) for _ in range(REFINEMENT_COUNT)
        )
        self.predict_quality = Mlp(width + summary_width, width, 1)

    def forward(
        self,
        tokens: Tensor,
        decoded: Tensor,
        embedding: Tensor,
        foreground: Tensor,
        extra_seeds: Tensor | None = None,
    ) -> InstanceLogits:
        """Predict `proposal_count` proposals, and one more for each of (B, n) `extra_seeds`.

        `tokens` is (B, h/4 * w/4, C) colour features. The decoder's features, the embedding and
        the FP32 `foreground` probability are (B, channels, h, w).
        """
        memory, memory_positions, features = self._encode(tokens, decoded)
        centerness, distractor = torch.split(self.predict_maps(features).float(), 1, dim=1)
        seeds = find_seeds(centerness.detach(), foreground, self.proposal_count)
        if extra_seeds is not None:
            seeds = torch.cat([seeds, extra_seeds], dim=1)

        pixels = PixelFeatures(features, embedding, foreground)
        seed_features, centres = pixels.gather(seeds)
        seed_positions = _list_positions(foreground)[seeds]
        seed_inputs = torch.cat([seed_features, _encode_positions(seed_positions)], dim=2)
        queries = self.embed_seed(seed_inputs.to(memory.dtype))
        attention_bias = _compute_locality_bias(seed_positions, memory_positions)

        with torch.no_grad():
            logits = pixels.compute_logits(centres)
        mask_rounds = []
        for refine in self.rounds:
            summary, centres = pixels.summarise(logits)
            queries, kernels = refine(queries, summary, memory, attention_bias)
            logits = pixels.compute_logits(centres, kernels)
            mask_rounds.append(logits.unflatten(2, get_spatial_size(decoded)))
        summary = pixels.summarise(logits)[0].to(queries.dtype)
        quality = self.predict_quality(torch.cat([queries, summary], dim=2))[..., 0].float()
        return InstanceLogits(mask_rounds, quality, seeds, centerness, distractor + DISTRACTOR_BIAS)

    def _encode(self, tokens: Tensor, decoded: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (B, N, width) memory, its (N, 2) positions, and the stride-4 features."""
        coarse = self.embed_decoded(F.max_pool2d(decoded, 4, ceil_mode=True))
        positions = _list_positions(coarse)
        memory = self.embed_tokens(tokens) + coarse.flatten(2).transpose(1, 2)
        memory = memory + self.embed_position(_encode_positions(positions).to(memory.dtype))
        memory = self.context(memory)
        memory_map = memory.reshape(-1, *get_spatial_size(coarse), int(memory.shape[2]))
        upsampled = F.pixel_shuffle(self.expand(memory_map.permute(0, 3, 1, 2)), 2)
        features = self.lateral(decoded) + resize_like(upsampled, decoded)
        return memory, positions, features + self.blend(features)


class RefinementRound(nn.Module):
    """Updates each query from its current mask and from the image, and predicts a mask kernel."""

    def __init__(self, width: int, summary_width: int) -> None:
        super().__init__()
        self.embed_summary = nn.Linear(summary_width, width)
        self.query_norm, self.mlp_norm, self.kernel_norm = (nn.LayerNorm(width) for _ in range(3))
        self.query, self.key, self.value, self.project = (nn.Linear(width, width) for _ in range(4))
        self.mlp = Mlp(width, 2 * width)
        self.predict_kernel = nn.Linear(width, PIXEL_WIDTH + 2)
        # Zero kernels give the embedding's own masks, so the head can be added to trained weights.
        for parameter in self.predict_kernel.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, queries: Tensor, summary: Tensor, memory: Tensor, attention_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the updated (B, K, width) queries and (B, K, PIXEL_WIDTH + 2) kernels."""
        queries = queries + self.embed_summary(summary.to(queries.dtype))
        projections = self.query(self.query_norm(queries)), self.key(memory), self.value(memory)
        query, key, value = (
            projection.unflatten(2, (ATTENTION_HEAD_COUNT, -1)).transpose(1, 2)
            for projection in projections
        )
        scores = query @ key.transpose(2, 3) * int(key.shape[3]) ** -0.5 + attention_bias.to(
            key.dtype
        )
        attended = (scores.softmax(3) @ value).transpose(1, 2).flatten(2)
        queries = queries + self.project(attended)
        queries = queries + self.mlp(self.mlp_norm(queries))
        return queries, self.predict_kernel(self.kernel_norm(queries))


class PixelFeatures:
    """The stride-4 features as one matrix, so that all masks come from a single product.

    It works in FP32, since squared distances and sums over a mask overflow FP16.
    """

    def __init__(self, features: Tensor, embedding: Tensor, foreground: Tensor) -> None:
        squared_norm = embedding.square().sum(1, keepdim=True)
        channels = [features.float(), embedding, squared_norm, foreground]
        self._widths = [int(tensor.shape[1]) for tensor in channels]
        self._foreground = foreground.flatten(2)
        self._matrix = torch.cat(channels, dim=1).flatten(2)

    def gather(self, seeds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and the embedding at (B, K) flat indices, each (B, K, channels)."""
        indices = seeds[:, None].expand(-1, sum(self._widths), -1)
        features, embedding, *_ = torch.split(
            self._matrix.gather(2, indices).transpose(1, 2), self._widths, 2
        )
        return features, embedding

    def compute_logits(self, centres: Tensor, kernels: Tensor | None = None) -> Tensor:
        """Return (B, K, h * w) logits: gain * (1 - |embedding - centre|^2) + kernel . features."""
        if kernels is None:
            kernels = centres.new_zeros(*map(int, centres.shape[:2]), PIXEL_WIDTH + 2)
        weights, log_gain, bias = torch.split(kernels.float(), [PIXEL_WIDTH, 1, 1], dim=2)
        gain = EMBEDDING_GAIN * torch.exp(2 * torch.tanh(log_gain / 2))
        coefficients = torch.cat([weights, 2 * gain * centres, -gain, 0 * gain], dim=2)
        offset = bias + gain * (1 - centres.square().sum(2, keepdim=True))
        with torch.autocast(centres.device.type, enabled=False):
            return coefficients @ self._matrix + offset

    def summarise(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return each mask's mean features with its statistics, and its mean embedding."""
        masks = logits.detach().sigmoid() * self._foreground
        area = masks.sum(2, keepdim=True) + 1e-3
        with torch.autocast(logits.device.type, enabled=False):
            means = masks @ self._matrix.transpose(1, 2) / area
        features, centres, squared_norm, confidence = torch.split(means, self._widths, dim=2)
        variance = (squared_norm - centres.square().sum(2, keepdim=True)).clamp(0, 2)
        sharpness = masks.square().sum(2, keepdim=True) / area
        log_area_fraction = (area / int(logits.shape[2])).log()
        # Each is scaled to about unit variance.
        statistics = [
            log_area_fraction / 2 + 2,
            6 * sharpness - 4,
            8 * confidence - 7,
            4 * variance,
        ]
        return torch.cat([features, *statistics], dim=2), centres


def find_seeds(centerness: Tensor, foreground: Tensor, count: int) -> Tensor:
    """Return (B, count) flat indices of the highest foreground peaks of (B, 1, h, w) logits."""
    scores = centerness.sigmoid() * foreground
    is_peak = scores >= F.max_pool2d(scores, 3, stride=1, padding=1)
    return (scores * (is_peak.float() + NON_PEAK_FACTOR)).flatten(1).topk(count).indices


def _list_positions(features: Tensor) -> Tensor:
    """Return the (h * w, 2) x and y of a map's pixels, in -1..1."""
    xs, ys = torch.broadcast_tensors(*make_image_coordinates(features))
    return torch.stack([xs.flatten(), ys.flatten()], dim=1)


def _encode_positions(positions: Tensor) -> Tensor:
    """Map (..., 2) coordinates to (..., 4 * FREQUENCY_COUNT) Fourier features."""
    angles = torch.cat([positions * 1.5 * 2.5**index for index in range(FREQUENCY_COUNT)], dim=-1)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def _compute_locality_bias(seed_positions: Tensor, memory_positions: Tensor) -> Tensor:
    """Return (B, heads, K, N) logits that make each head attend nearer the seed than the last."""
    offsets = [seed_positions[..., axis, None] - memory_positions[:, axis] for axis in (0, 1)]
    squared_distance = offsets[0].square() + offsets[1].square()
    return torch.stack([-(4.0**head) * squared_distance for head in range(ATTENTION_HEAD_COUNT)], 1)
