"""Averages the weights over the end of a run, which reduces the variance between checkpoints."""

from collections.abc import Mapping
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from dmp_training.engine.schedule import RunProgress
from dmp_training.engine.weights import extract_network_state

SNAPSHOT_INTERVAL_STEPS = 10
"""Nearer snapshots add time and little else, as their weights are almost equal."""


class WeightAveraging(Callback):
    """Keeps the uniform mean of snapshots from the last `last_fraction` of a run.

    Lightning's callback of this name copies the whole module and cannot follow a time limit.
    """

    def __init__(self, last_fraction: float, progress: RunProgress) -> None:
        self._start_fraction, self._progress = 1 - last_fraction, progress
        self._mean: dict[str, Tensor] = {}
        self._snapshot_count = self._snapshot_step = 0

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        """Add a snapshot at every interval within the averaged fraction, and at the end."""
        step = trainer.global_step
        fraction = self._progress.compute_fraction(step, trainer.estimated_stepping_batches)
        is_due = step % SNAPSHOT_INTERVAL_STEPS == 0 or fraction == 1
        if fraction < self._start_fraction or not is_due or step == self._snapshot_step:
            return
        self._snapshot_count, self._snapshot_step = self._snapshot_count + 1, step
        snapshot = extract_network_state(module.state_dict())
        self._mean = interpolate_states(self._mean or snapshot, snapshot, 1 / self._snapshot_count)

    def state_dict(self) -> dict[str, Any]:
        """Return the mean so far, for the checkpoint."""
        return {"mean": self._mean, "count": self._snapshot_count, "step": self._snapshot_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._mean = state_dict["mean"]
        self._snapshot_count, self._snapshot_step = state_dict["count"], state_dict["step"]


def get_averaged_state(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the network's averaged state from the last checkpoint of a run with averaging."""
    return dict(checkpoint["callbacks"][WeightAveraging.__qualname__]["mean"])


def interpolate_states(
    start: Mapping[str, Tensor], end: Mapping[str, Tensor], end_weight: float
) -> dict[str, Tensor]:
    """Return new tensors between two state dicts. Counters are copied from `end`."""
    return {
        name: start[name].to(tensor.device).lerp(tensor, end_weight)
        if tensor.is_floating_point()
        else tensor.clone()
        for name, tensor in end.items()
    }
