"""The Siamese encoder: one timm backbone, through which colour and depth pass as one batch."""

from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn

from dmp_saliency.errors import InputError, ModelError
from dmp_training.config.network import LAST_LEVEL, NetworkConfig


class PretrainedWeights(NamedTuple):
    """Pretrained weights: from these files where given, otherwise from the hub."""

    backbone: Path | None = None
    stem: Path | None = None


class Features(NamedTuple):
    """An encoder's outputs."""

    levels: list[Tensor]
    """Finest first. Each stacks colour's batch on depth's where it has both: (2B or B, C, h, w)."""
    detail: Tensor | None = None
    """(B, C, H/2, W/2), for refining edges."""


class SiameseEncoder(nn.Module):
    """Outputs the configured levels, finest first. `channels` holds their widths."""

    def __init__(self, config: NetworkConfig, pretrained: PretrainedWeights | None) -> None:
        super().__init__()
        self.modalities = config.modalities
        self.backbone = _create_backbone(config, pretrained)
        backbone_level_count = len(self.backbone.feature_info.channels())
        self.stem: nn.Module | None = None
        if config.first_level == 1 and backbone_level_count == LAST_LEVEL - 1:
            # The paper takes level 1 from VGG-16's first block where the backbone has none.
            vgg = create_timm_model(
                "vgg16", pretrained, "stem", features_only=True, out_indices=[0]
            )
            self.stem = nn.Sequential(*list(vgg.children())[:4])
        elif backbone_level_count < len(config.levels):
            raise InputError(
                f"{config.backbone} has {backbone_level_count} feature levels: "
                f"set first_level to {LAST_LEVEL + 1 - backbone_level_count} or more"
            )
        self.level_count = len(config.levels)
        with torch.no_grad():
            probe_levels = self.eval()._compute_levels(torch.zeros(1, 3, 64, 64))
        self.channels = [int(level.shape[1]) for level in probe_levels]
        self.train()

    def forward(self, color: Tensor, geometry: Tensor, tokens: None = None) -> Features:
        """Encode normalised colour and encoded depth, each (B, 3, H, W)."""
        images = {"both": [color, geometry], "color": [color], "depth": [geometry]}[self.modalities]
        dtype = next(self.parameters()).dtype
        return Features(
            self._compute_levels(torch.cat(images).to(dtype, memory_format=torch.channels_last))
        )

    def _compute_levels(self, images: Tensor) -> list[Tensor]:
        levels: list[Tensor] = self.backbone(images)
        if self.stem is not None:
            levels = [self.stem(images), *levels]
        return levels[-self.level_count :]


def create_timm_model(
    name: str, pretrained: PretrainedWeights | None, role: str, **options: Any
) -> Any:
    """Create a timm model, with the weights for `role` if given. Raises ModelError without them."""
    if not timm.is_model(name):
        raise InputError(f"timm has no backbone named '{name}'")
    if pretrained is None:
        return timm.create_model(name, **options)
    path = getattr(pretrained, role)
    overlay = {"file": str(path)} if path else None
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # the hub's client, torch and timm each raise their own types
        raise ModelError(
            f"cannot load pretrained weights for {name} from {path or 'the hub'}: {error}\n"
            f"Set {role}_weights to a file that holds them, or start_from to 'random'."
        ) from error


def _create_backbone(config: NetworkConfig, pretrained: PretrainedWeights | None) -> Any:
    name = config.backbone
    # timm has no output_stride option for these, so their layers are replaced below.
    is_dilated_manually = name.startswith(("densenet", "vgg"))
    stride_options: Any = (
        {"output_stride": 16} if config.dilate_last_stage and not is_dilated_manually else {}
    )
    backbone = create_timm_model(name, pretrained, "backbone", features_only=True, **stride_options)
    if name.startswith(("mobilenetv3", "mobilenetv4")):
        # Their last stage only widens the features for a classifier.
        backbone.blocks[-1] = nn.Identity()
    if config.dilate_last_stage and name.startswith("vgg"):
        setattr(backbone, list(backbone.keys())[-1], nn.MaxPool2d(3, stride=1, padding=1))
    if config.dilate_last_stage and name.startswith("densenet"):
        backbone.features_transition3.pool = nn.Identity()
        for layer in backbone.features_denseblock4.values():
            layer.conv2.dilation = layer.conv2.padding = (2, 2)
    return backbone
