"""Loads networks from checkpoints, model directories and pretrained backbones."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from dmp_saliency.errors import InputError, ModelError
from dmp_saliency.inference.model_folder import ModelFolder
from dmp_training.config.recipe import Recipe
from dmp_training.model import DMPNet, NetworkConfig
from dmp_training.model.encoder import PretrainedWeights
from dmp_training.model.stored_weights import decode_state_dict

FORMAT_1_WEIGHTS = "weights.safetensors"
FINAL_CHECKPOINT, BEST_CHECKPOINT, LAST_CHECKPOINT = "final.ckpt", "best.ckpt", "last.ckpt"
NETWORK_PREFIX = "network."
"""Of the network's entries in a checkpoint's state dict."""
ADDABLE_PREFIXES = ("matting.", "embed.", "instance_head.")
"""Modules that start without changing the mask, and so may be added to trained weights."""
DATA_KEY = "data"
"""The key of the frames' fingerprint in an entry of a history."""
History = list[dict[str, Any]]
"""The recipes that made a network, oldest first."""


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint that `fit` wrote, unpickling nothing. Raises ModelError otherwise."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ModelError(f"{path} is not a readable checkpoint: {error}") from error
    if not isinstance(checkpoint, dict) or "history" not in checkpoint:
        raise ModelError(f"{path} was not written by dmp-train fit: it has no 'history' key")
    return checkpoint


def extract_network_state(module_state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the network's state dict from that of its Lightning module."""
    return {name.removeprefix(NETWORK_PREFIX): tensor for name, tensor in module_state.items()}


def check_finite(tensors: Mapping[str, Tensor], context: str) -> None:
    """Raise ModelError, starting with `context`, if a tensor holds NaN or infinity."""
    if names := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        others = f" and {len(names) - 1} other tensors" if len(names) > 1 else ""
        raise ModelError(
            f"{context}: NaN or infinity in {names[0]}{others}. "
            "Train with a lower optimiser.learning_rate, into another --out"
        )


def load_network(location: str | Path) -> tuple[DMPNet, History]:
    """Load a checkpoint, a run directory, a model directory, 'shipped' or 'shipped-fast'.

    Raises ModelError if it is unreadable, or if its weights are not finite.
    """
    checkpoint_names = FINAL_CHECKPOINT, BEST_CHECKPOINT, LAST_CHECKPOINT
    candidates = (Path(location, name) for name in checkpoint_names)
    path = next((candidate for candidate in candidates if candidate.is_file()), Path(location))
    if path.is_file():
        checkpoint = load_checkpoint(path)
        history, state = checkpoint["history"], extract_network_state(checkpoint["state_dict"])
    else:
        model = ModelFolder.open(location)
        history = model.history
        if FORMAT_1_WEIGHTS in model.files:
            state = safetensors.torch.load(model.read_file(FORMAT_1_WEIGHTS))
        else:
            state = decode_state_dict(model.load_weights())
    check_finite(state, f"{path} is from a diverged run")
    network = DMPNet(NetworkConfig.model_validate(history[-1]["network"]))
    network.load_state_dict(state)
    return network, history


def parse_history_entry(entry: dict[str, Any]) -> Recipe:
    """Return one entry of a history as a recipe."""
    return Recipe.model_validate({key: value for key, value in entry.items() if key != DATA_KEY})


def create_initial_network(
    recipe: Recipe, data_directory: Path, previous_checkpoint: Path | None = None
) -> tuple[DMPNet, History]:
    """Return the network that a stage starts from, and its history.

    The recipe's `network` applies to stored weights too. Raises InputError if they do not fit it.
    """
    if previous_checkpoint is None and recipe.start_from == "random":
        return DMPNet(recipe.network), []
    if previous_checkpoint is None and recipe.start_from == "imagenet":
        paths = recipe.backbone_weights, recipe.stem_weights
        pretrained = PretrainedWeights(*(path and data_directory / path for path in paths))
        return DMPNet(recipe.network, pretrained), []
    location = previous_checkpoint or recipe.start_from
    stored, history = load_network(location)
    if "network" not in recipe.model_fields_set or recipe.network == stored.config:
        return stored, history
    network = DMPNet(recipe.network)
    added_state = {
        name: tensor
        for name, tensor in network.state_dict().items()
        if name.startswith(ADDABLE_PREFIXES)
    }
    try:
        network.load_state_dict(added_state | stored.state_dict())
    except RuntimeError as error:
        keys = [key for key, value in recipe.network if value != getattr(stored.config, key)]
        raise InputError(
            f"the weights of {location} do not fit a network that differs in "
            f"{', '.join(keys)}: leave the network section out to take the model's own"
        ) from error
    return network, history
