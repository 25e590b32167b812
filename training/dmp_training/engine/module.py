"""The Lightning module: training and validation steps, and what is logged."""

from collections.abc import Sequence
from typing import Any

import lightning
import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor, nn

from dmp_training.config.recipe import Recipe
from dmp_training.engine.loss import compute_soft_iou
from dmp_training.engine.objective import Objective
from dmp_training.engine.schedule import RunProgress, compute_rate_factor, create_optimiser
from dmp_training.engine.targets import Batch
from dmp_training.engine.weights import History, check_finite
from dmp_training.model import DMPNet

DIVERGENCE_CHECK_INTERVAL = 20
"""In batches. Each check waits for the device."""
LOGGED_IMAGE_COUNT = 4


class SaliencyModule(lightning.LightningModule):
    """Trains a network by a recipe."""

    def __init__(
        self,
        network: DMPNet,
        recipe: Recipe,
        history: History,
        objective: Objective,
        progress: RunProgress,
    ) -> None:
        super().__init__()
        self.network, self.recipe, self.history = network, recipe, history
        self._objective, self.progress = objective, progress
        self._validation_ious: dict[int, list[Tensor]] = {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the recipes, so that a checkpoint describes its own network.

        Raises ModelError for non-finite weights, which leaves the previous checkpoint in place.
        """
        check_finite(self.network.state_dict(), self._describe_step())
        checkpoint["history"] = self.history

    def on_train_epoch_start(self) -> None:
        """Freeze batch norm, if the recipe asks for it."""
        if self.recipe.optimiser.freeze_batch_norm:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()

    def training_step(self, samples: Sequence[Tensor], batch_index: int) -> Tensor:
        """Return the loss of one batch. Raises ModelError once it is not finite."""
        # Random draws on the device depend on the step alone, so that resuming is exact.
        step_key = self.recipe.seed, self.current_epoch, batch_index, self.global_rank
        torch.manual_seed(int(np.random.SeedSequence(step_key).generate_state(1)[0]))
        terms = self._objective.compute_losses(Batch.from_samples(samples))
        loss = torch.stack(list(terms.values())).sum()
        if batch_index % DIVERGENCE_CHECK_INTERVAL == 0:
            check_finite({"the loss": loss}, self._describe_step())
        self.log_dict({f"loss/{name}": term.detach() for name, term in terms.items()})
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(
        self, samples: Sequence[Tensor], batch_index: int, dataloader_idx: int = 0
    ) -> None:
        """Score one batch."""
        batch = Batch.from_samples(samples)
        logits = self.network(batch.color, batch.depth, self._objective.find_tokens(batch.color))
        probability = logits.final[:, :1].float().sigmoid()
        probability = F.interpolate(probability, batch.coverage.shape[2:], mode="bilinear")
        mask, true_mask = probability > self.recipe.export.threshold, batch.coverage > 0.5
        ious = compute_soft_iou(mask.float(), true_mask.float(), batch.weight)
        self._validation_ious.setdefault(dataloader_idx, []).append(ious)
        if batch_index == 0 and isinstance(self.logger, TensorBoardLogger):
            maps = [image.float().expand(-1, 3, -1, -1) for image in (probability, true_mask)]
            source_name = list(self.recipe.validation)[dataloader_idx]
            images = torch.cat([batch.color / 255, *maps], dim=2)[:LOGGED_IMAGE_COUNT]
            self.logger.experiment.add_images(source_name, images, self.global_step)

    def on_validation_epoch_end(self) -> None:
        """Log the epoch's mean IoU for each validation source."""
        means = [torch.cat(ious).mean() for ious in self._validation_ious.values()]
        for name, mean in zip(self.recipe.validation, means, strict=True):
            self.log(f"iou/{name}", mean, sync_dist=True)
        self.log("iou", torch.stack(means).mean(), prog_bar=True, sync_dist=True)
        self._validation_ious.clear()

    def configure_optimizers(self) -> Any:
        """Return the recipe's optimiser and schedule."""
        optimiser = create_optimiser(self.network, self.recipe)
        if self.recipe.optimiser.schedule == "constant":
            return optimiser
        step_count = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: compute_rate_factor(self.progress, step, step_count)
        )
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _describe_step(self) -> str:
        rate = self.recipe.optimiser.learning_rate
        return f"training diverged by step {self.global_step} at learning_rate={rate:g}"
