"""Turns a finished run's checkpoints into its result: averaged, checked and calibrated."""

import io
from collections.abc import Sequence
from pathlib import Path

import torch

from dmp_saliency.console.progress import track_progress
from dmp_saliency.io.atomic import write_atomically
from dmp_training.config.recipe import Recipe
from dmp_training.data.augment import make_evaluation_sample
from dmp_training.data.sources import Example
from dmp_training.engine.averaging import get_averaged_state, interpolate_states
from dmp_training.engine.calibration import calibrate_thresholds
from dmp_training.engine.weights import (
    FINAL_CHECKPOINT,
    LAST_CHECKPOINT,
    check_finite,
    load_checkpoint,
    load_network,
)
from dmp_training.model import DMPNet
from dmp_training.model.stored_weights import decode_state_dict, encode_state_dict


def finalise_run(
    recipe: Recipe,
    run_directory: Path,
    initial_network: DMPNet | None,
    validation: Sequence[Example],
    probe: Example,
) -> None:
    """Write final.ckpt, if the recipe averages or calibrates and the run has none yet.

    Raises ModelError if the result, rounded as for export, gives NaN for the `probe` example.
    """
    if (run_directory / FINAL_CHECKPOINT).exists():
        return
    network, history = load_network(run_directory)
    averaging, size = recipe.averaging, recipe.export.sizes["default"]
    state = network.state_dict()
    if averaging.last_fraction:
        state = get_averaged_state(load_checkpoint(run_directory / LAST_CHECKPOINT))
    if averaging.initial_weight:
        assert initial_network is not None
        state = interpolate_states(
            initial_network.state_dict(), state, 1 - averaging.initial_weight
        )
    network.load_state_dict(decode_state_dict(encode_state_dict(state)))

    # Finite weights can still overflow, in FP16 storage or in the activations.
    color, depth = (torch.tensor(image[None]) for image in make_evaluation_sample(probe, size)[:2])
    with torch.no_grad():
        outputs = network.eval().compute_graph_outputs(color, depth)
    check_finite(outputs, f"{run_directory} holds a diverged run, whose outputs are unusable")

    if recipe.calibrate:
        examples = track_progress(validation, "Calibrating")
        samples = (make_evaluation_sample(example, size) for example in examples)
        calibrated = calibrate_thresholds(network, samples, recipe.export)
        history[-1]["export"] = calibrated.model_dump(mode="json")
    if recipe.calibrate or averaging.last_fraction or averaging.initial_weight:
        content = io.BytesIO()
        torch.save({"state_dict": network.cpu().state_dict(), "history": history}, content)
        write_atomically(run_directory / FINAL_CHECKPOINT, content.getvalue())
