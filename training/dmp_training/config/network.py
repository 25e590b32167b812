"""The settings that make the one network class the paper's, the default or the mobile model."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dmp_training.config.strict import Section

LAST_LEVEL = 6


class NetworkConfig(Section):
    """The architecture. Levels are numbered as in the paper: 1 has the input's size, 6 is deepest.

    The defaults are the mobile network's. They must not change, since stored models omit the keys
    that did not exist when they were made.
    """

    backbone: str = "mobilenetv4_conv_small"
    """A timm model. A CNN encodes both modalities; a `vit_` model encodes colour only."""
    depth_encoding: Literal["geometry", "isotropic", "minmax"] = "geometry"
    """`geometry` assumes an upright camera and `isotropic` does not; `minmax` is the paper's."""
    modalities: Literal["both", "color", "depth"] = "both"
    """Which inputs the network reads."""
    first_level: int = Field(default=3, ge=1, le=5)
    """The finest level that is decoded."""
    dilate_last_stage: bool = False
    """Keep level 6 at level 5's size."""
    side_paths: bool = False
    """Put the paper's two wide convolutions before each level's compression."""
    channels: int = Field(default=64, gt=0, multiple_of=4)
    """The decoder's width, k in the paper."""
    fcc_kernel: Literal[1, 3] = 1
    """The kernel size of the feature compression."""
    batch_norm: bool = True
    """Normalise after each convolution outside the backbone."""
    dmp_levels: tuple[int, ...] = (5, 6)
    """The colour levels that a DMP module refines."""
    dmp_channels: PositiveInt = 32
    """The width of the messages, C in the paper."""
    dmp_guide_channels: PositiveInt | None = None
    """The width of the depth nodes. None: `dmp_channels`."""
    walk_reach: PositiveFloat | None = 3.0
    """The maximum sampling offset, in pixels of the level. None: unbounded."""
    dmp_groups: PositiveInt = 4
    """The channel groups that have separate affinities, G in the paper."""
    fuse_dmp_levels: bool = True
    """Fuse depth into the levels that DMP has refined too."""
    inception: bool = True
    """Decode with FF blocks."""
    dense_links: bool = True
    """Add every higher level's output to each level."""
    boundary: bool = True
    """Also predict where objects touch."""
    embedding: NonNegativeInt = 0
    """The length of a per-pixel vector that is similar within an object. 0: none."""
    proposal_count: int = Field(default=0, ge=0, le=256)
    """The instance head's proposals per frame. 0: no instance head, and no distractor map."""
    proposal_width: int = Field(default=128, gt=0, multiple_of=16)
    """The width of the instance head's queries."""
    subpixel: PositiveInt = 2
    """The output pixels per pixel of the mask head's input, along a side."""
    token_share: float = Field(default=1.0, ge=0.3, le=1)
    """With a ViT: its tokens as a fraction of the patches. Below 1, similar neighbours merge."""
    token_width: int = Field(default=128, gt=0, multiple_of=64)
    """With a ViT: the width of the attention blocks that follow it."""
    attention_blocks: NonNegativeInt = 3
    """With a ViT: the number of those blocks."""
    matting: bool = False
    """With a ViT: align the mask's edges with the colour edges. A later stage may enable it."""

    @property
    def levels(self) -> range:
        """The numbers of the levels that are decoded."""
        return range(self.first_level, LAST_LEVEL + 1)

    @property
    def has_vit(self) -> bool:
        """Whether a vision transformer encodes colour."""
        return self.backbone.startswith("vit_")

    @model_validator(mode="after")
    def _validate_combination(self) -> "NetworkConfig":
        dmp_levels = list(self.dmp_levels)
        if not set(dmp_levels) <= set(self.levels):
            raise ValueError(
                f"dmp_levels={dmp_levels} must lie in {self.first_level}..{LAST_LEVEL}"
            )
        if dmp_levels and self.modalities != "both":
            raise ValueError(
                f"DMP needs colour and depth: with modalities={self.modalities}, set dmp_levels=[]"
            )
        if self.dmp_channels % self.dmp_groups:
            raise ValueError(
                f"dmp_channels={self.dmp_channels} must be a multiple of "
                f"dmp_groups={self.dmp_groups}"
            )
        if self.embedding == 1:
            raise ValueError("embedding must be 0, or 2 or more, not 1")
        if self.proposal_count and not (self.embedding and self.first_level == 3):
            raise ValueError(
                f"proposal_count={self.proposal_count} needs an embedding and first_level=3, "
                f"not embedding={self.embedding} and first_level={self.first_level}"
            )
        if self.matting and not (self.has_vit and self.subpixel == 2):
            raise ValueError(
                "matting needs a ViT backbone and subpixel=2, "
                f"not backbone={self.backbone} and subpixel={self.subpixel}"
            )
        layout = self.depth_encoding, self.modalities, self.first_level
        if self.has_vit and (layout != ("isotropic", "both", 3) or 3 in dmp_levels):
            raise ValueError(
                f"backbone={self.backbone} needs depth_encoding=isotropic, modalities=both, "
                "first_level=3, and dmp_levels from 4"
            )
        return self
