"""Selects mixed precision only on hardware where it is faster."""

from typing import Any

import torch
from torch import Tensor, nn


def choose_precision(requested: str) -> Any:
    """Return Lightning's name for the precision, resolving `auto` for this hardware."""
    if requested != "auto":
        return requested
    if torch.cuda.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    # Without these instructions bf16 is emulated, many times slower than FP32.
    return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"


class _DepthwiseInFP32(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def keep_depthwise_in_fp32(network: nn.Module) -> None:
    """Exempt grouped convolutions from CPU autocast: their bf16 backward is a third of a step."""
    for module in network.modules():
        if type(module) is nn.Conv2d and module.groups > 1:
            module.__class__ = _DepthwiseInFP32
