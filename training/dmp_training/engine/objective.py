"""Runs the network on a batch and computes every term of a recipe's loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dmp_training.config.recipe import Recipe
from dmp_training.engine.instance_loss import (
    InstanceTargets,
    compute_embedding_loss,
    compute_proposal_loss,
)
from dmp_training.engine.loss import compute_distractor_loss, compute_mask_loss, compute_mirror_loss
from dmp_training.engine.targets import Batch
from dmp_training.engine.teacher import Teacher, resize_inputs
from dmp_training.engine.token_cache import TokenCache
from dmp_training.model import DMPNet, Logits
from dmp_training.model.layers import get_spatial_size


class Objective:
    """The training objective. It is not a module, so that checkpoints omit the other networks.

    `token_cache` holds the teacher's tokens if there is a teacher, and otherwise the network's.
    `initial_network` gives the targets of the sources with `replay`.
    """

    def __init__(
        self,
        network: DMPNet,
        recipe: Recipe,
        token_cache: TokenCache | None = None,
        teacher: Teacher | None = None,
        initial_network: DMPNet | None = None,
    ) -> None:
        self._network, self._recipe, self._token_cache = network, recipe, token_cache
        self._teacher, self._initial_network = teacher, initial_network
        self._forward = torch.compile(network) if recipe.compile else network

    def find_tokens(self, color: Tensor) -> Tensor | None:
        """Return the cached output of the network's own ViT for this colour, if it is cached."""
        return self._token_cache(color) if self._token_cache and not self._teacher else None

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted terms of the loss by name."""
        weights = self._recipe.loss
        if weights.mirror:
            batch = batch.append_mirror_image()
        color, depth = batch.color, batch.depth
        if self._teacher:
            color, depth = resize_inputs(color, depth, self._recipe.export.sizes["default"])
        tokens = self.find_tokens(color)
        instance_targets = self._make_instance_targets(batch, color)
        seeds = None
        if instance_targets and self._network.config.proposal_count:
            seeds = instance_targets.sample_seeds()
        logits: Logits = self._forward(color, depth, tokens, seeds)

        target, weight = batch.make_mask_targets()
        if self._initial_network:
            target = self._replace_replay_targets(target, batch.is_replay, color, depth, tokens)
        terms = {"mask": compute_mask_loss(logits, target, weight, weights)}
        if weights.mirror:
            terms["mirror"] = weights.mirror * compute_mirror_loss(logits.final)
        if instance_targets:
            # Squared distances and sums over masks need FP32.
            with torch.autocast(color.device.type, enabled=False):
                terms |= self._compute_instance_losses(logits, batch, instance_targets)
        if self._teacher:
            teacher_tokens = self._token_cache(batch.color) if self._token_cache else None
            loss = self._teacher.compute_loss(logits, batch.color, batch.depth, teacher_tokens)
            terms["teacher"] = weights.teacher * loss
        return terms

    def _make_instance_targets(self, batch: Batch, color: Tensor) -> InstanceTargets | None:
        config = self._network.config
        if not config.embedding:
            return None
        stride = 2 ** (config.first_level - 1)
        height, width = (-(-side // stride) for side in get_spatial_size(color))
        return InstanceTargets(batch.instances, batch.make_instance_validity(), (height, width))

    def _compute_instance_losses(
        self, logits: Logits, batch: Batch, targets: InstanceTargets
    ) -> dict[str, Tensor]:
        assert logits.embedding is not None
        weights = self._recipe.loss
        terms = {"embedding": weights.embedding * compute_embedding_loss(logits.embedding, targets)}
        if proposals := logits.instances:
            mask_coverage = F.adaptive_avg_pool2d((logits.final[:, :1] > 0).float(), targets.size)
            proposal_loss = compute_proposal_loss(proposals, mask_coverage, targets)
            distractor_loss = compute_distractor_loss(
                proposals.distractor, batch.distractor.float(), batch.make_distractor_weight()
            )
            terms["proposals"] = weights.proposals * proposal_loss
            terms["distractor"] = weights.distractor * distractor_loss
        return terms

    @torch.no_grad()
    def _replace_replay_targets(
        self, target: Tensor, is_replay: Tensor, color: Tensor, depth: Tensor, tokens: Tensor | None
    ) -> Tensor:
        """Put the initial network's probabilities into the replayed frames' (B, 2, H, W) target."""
        assert self._initial_network is not None
        rows = is_replay.flatten().nonzero()[:, 0]
        if len(rows):
            network = self._initial_network.to(color.device)
            logits = network(color[rows], depth[rows], None if tokens is None else tokens[rows])
            probability = logits.final.float().sigmoid()
            resized = F.interpolate(probability, get_spatial_size(target), mode="bilinear")
            target[rows, : resized.shape[1]] = resized
        return target
