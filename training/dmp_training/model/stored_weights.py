"""A network's state as a model directory stores it: kernels in FP16, and a ViT in 8 bits."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dmp_training.model.vit import is_quantised, quantise_weight

VIT_PREFIX = "encoder.vit."
"""The prefix of the names of the ViT's entries."""
SCALE_SUFFIX = ".scale"


def encode_state_dict(state: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Round a state dict for storage. Vectors stay in FP32, as variances can overflow FP16."""
    stored = {}
    for name, tensor in state.items():
        if name.startswith(VIT_PREFIX) and is_quantised(name, tensor):
            stored[name], stored[name + SCALE_SUFFIX] = quantise_weight(tensor)
        else:
            stored[name] = tensor.half() if tensor.ndim > 1 else tensor
    return {name: tensor.contiguous().numpy() for name, tensor in stored.items()}


def decode_state_dict(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """Return the state dict that `encode_state_dict` stored."""
    return {
        name: torch.tensor(array * arrays[name + SCALE_SUFFIX] if array.dtype == np.int8 else array)
        for name, array in arrays.items()
        if not name.endswith(SCALE_SUFFIX)
    }
