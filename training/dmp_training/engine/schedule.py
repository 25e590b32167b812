"""The run's progress, by steps or by time, and the optimiser that follows it."""

import time
from typing import Any

import timm.optim
import torch
from lightning import Callback, LightningModule, Trainer

from dmp_training.config.recipe import Recipe
from dmp_training.model import DMPNet

WARM_UP_FRACTION = 0.03
DECAY_FRACTION = 0.7
"""The final fraction of the run, over which the learning rate falls linearly to 0."""
TIMED_OUT_KEY = "timed_out"
"""The checkpoint's key that is True if `max_minutes` ended the run."""


class RunProgress(Callback):
    """Measures how much of a run is done, and stops it when its time limit is reached.

    With a time limit the schedule follows the clock, so a slow machine still ends at a low rate.
    """

    def __init__(self, max_minutes: float | None) -> None:
        self._time_limit_s = None if max_minutes is None else 60 * max_minutes
        self._time_fraction = 0.0
        self._last_step_time: float | None = None

    def compute_fraction(self, step: int, step_count: float) -> float:
        """Return the completed fraction in 0..1 after `step` of `step_count` optimiser steps."""
        return min(1.0, max(step / step_count, self._time_fraction))

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        """Add the time since the previous batch. Start-up is not counted."""
        if self._time_limit_s is None:
            return
        now = time.monotonic()
        elapsed_s = 0.0 if self._last_step_time is None else now - self._last_step_time
        self._last_step_time = now
        # All processes must use one learning rate and stop at one step.
        self._time_fraction += trainer.strategy.broadcast(elapsed_s) / self._time_limit_s
        trainer.should_stop |= self._time_fraction >= 1

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Record whether the time limit has ended the run."""
        checkpoint[TIMED_OUT_KEY] = self._time_fraction >= 1

    def state_dict(self) -> dict[str, Any]:
        """Return the state that a resumed run needs."""
        return {"time_fraction": self._time_fraction}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._time_fraction = state_dict["time_fraction"]


def compute_rate_factor(progress: RunProgress, step: int, step_count: float) -> float:
    """Return the learning rate's factor: a linear warm-up, a plateau and a linear decay."""
    warm_up = progress.compute_fraction(step + 1, step_count) / WARM_UP_FRACTION
    decay = (1 - progress.compute_fraction(step, step_count)) / DECAY_FRACTION
    return min(warm_up, 1, decay)


def create_optimiser(network: DMPNet, recipe: Recipe) -> torch.optim.Optimizer:
    """Return the recipe's optimiser. A trained ViT gets one rate for each of its layers."""
    settings = recipe.optimiser
    vit_layers = network.vit.list_layer_parameters() if recipe.trains_vit else []
    vit_parameters = {parameter for layer in vit_layers for parameter in layer}
    groups = timm.optim.param_groups_weight_decay(network, settings.weight_decay)
    for group in groups:
        group["params"] = [tensor for tensor in group["params"] if tensor not in vit_parameters]
    for depth_from_top, parameters in enumerate(reversed(vit_layers)):
        rate = settings.vit_learning_rate * settings.vit_layer_decay**depth_from_top
        # `use_muon` keeps Muon optimisers to their AdamW path, as the ViT was pretrained with it.
        groups.append({"params": parameters, "lr": rate, "weight_decay": 0.0, "use_muon": False})
    return timm.optim.create_optimizer_v2(groups, settings.name, settings.learning_rate)
