"""A recipe: every setting that determines a training run."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dmp_training.config.network import NetworkConfig
from dmp_training.config.strict import Section

MIN_SIDE_LENGTH, MAX_SIDE_LENGTH = 64, 2048
Probability = Annotated[float, Field(ge=0, le=1)]
Threshold = Annotated[float, Field(gt=0, lt=1)]
SideLength = Annotated[int, Field(ge=MIN_SIDE_LENGTH, le=MAX_SIDE_LENGTH)]
Size = tuple[SideLength, SideLength]
"""Width and height in pixels."""


class Source(Section):
    """A directory of labelled frames. Paths are relative to the data directory."""

    path: Path
    split: Path | None = None
    repeat: NonNegativeFloat = 1.0
    near: Literal["dark", "bright"] = "dark"
    has_depth: bool = True
    labels_need_depth: bool = False
    views: NonNegativeInt = 8
    """With a frozen ViT: the fixed crops of each frame, whose tokens are cached. 0: unlimited."""
    replay: bool = False
    """Use the initial network's probabilities as the mask targets, to stay close to it."""


class Augmentation(Section):
    """Random changes to the examples. Each probability applies to one example."""

    smallest_crop: Annotated[float, Field(gt=0, le=1)] = 0.6
    rotation_degrees: NonNegativeFloat = 8.0
    quarter_turns: Probability = 0.0
    color_jitter: NonNegativeFloat = 1.0
    drop_depth: Probability = 0.05
    shift_depth: Probability = 0.0
    smear_depth: Probability = 0.0
    sparse_depth: Probability = 0.0
    imagine_depth: Probability = 0.0
    erase_thin_depth: Probability = 0.0
    wrong_plane: Probability = 0.0
    small_object_weight: Annotated[float, Field(ge=1)] = 1.0
    never_weight: Annotated[float, Field(ge=1)] = 1.0


class Optimiser(Section):
    """The optimiser and its schedule. `name` is one of timm's optimisers."""

    name: str = "adamw"
    learning_rate: PositiveFloat = 2e-3
    vit_learning_rate: NonNegativeFloat = 0.0
    """The rate of the ViT's last block. 0 freezes the ViT."""
    vit_layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The factor between the rates of one ViT block and the next."""
    weight_decay: NonNegativeFloat = 0.02
    schedule: Literal["constant", "linear"] = "linear"
    batch_size: PositiveInt = 16
    accumulate: PositiveInt = 1
    gradient_clip: PositiveFloat | None = 5.0
    freeze_batch_norm: bool = False


class LossWeights(Section):
    """Weights relative to the final map's mean cross-entropy."""

    coarse: NonNegativeFloat = 0.1
    iou: NonNegativeFloat = 1.0
    boundary: NonNegativeFloat = 0.4
    embedding: NonNegativeFloat = 1.0
    proposals: NonNegativeFloat = 1.0
    distractor: NonNegativeFloat = 1.0
    mirror: NonNegativeFloat = 0.0
    """Above 0, each batch is extended by its mirror image, and the two masks must agree."""
    teacher: NonNegativeFloat = 1.0


class Averaging(Section):
    """Which weights are averaged into the run's result."""

    last_fraction: Probability = 0.0
    """The final fraction of the run over which the weights are averaged."""
    initial_weight: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The weight of the initial network in the result, which limits forgetting."""


class Export(Section):
    """The input sizes to export by name, the runtime's thresholds, and the data's terms of use."""

    sizes: dict[str, Size] = Field(default={"default": (384, 288), "fast": (192, 144)})
    threshold: Threshold = 0.5
    distractor_threshold: Threshold = 0.5
    min_instance_quality: Probability = 0.1
    max_instance_overlap: Threshold = 0.5
    terms: str = ""

    @model_validator(mode="after")
    def _validate_sizes(self) -> "Export":
        if "default" not in self.sizes:
            raise ValueError(f"sizes must have one named 'default', but has {list(self.sizes)}")
        return self


class Recipe(Section):
    """One stage of training. docs/training.md describes each key."""

    network: NetworkConfig = NetworkConfig()
    start_from: str = "imagenet"
    teacher: str | None = None
    backbone_weights: Path | None = None
    stem_weights: Path | None = None
    train: dict[str, Source]
    validation: dict[str, Source] = Field(default={})
    test: dict[str, Source] = Field(default={})
    sizes: tuple[Size, ...] = Field(default=((256, 192),), min_length=1)
    epochs: PositiveInt = 1
    max_minutes: PositiveFloat | None = None
    augmentation: Augmentation = Augmentation()
    optimiser: Optimiser = Optimiser()
    loss: LossWeights = LossWeights()
    averaging: Averaging = Averaging()
    calibrate: bool = False
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    compile: bool = False
    token_cache: Path | None = None
    seed: NonNegativeInt = 0
    export: Export = Export()

    @property
    def training_sources(self) -> list[Source]:
        """The sources of `train` that contribute examples."""
        return [source for source in self.train.values() if source.repeat > 0]

    @property
    def has_teacher(self) -> bool:
        """Whether a teacher contributes to the loss."""
        return self.teacher is not None and self.loss.teacher > 0

    @property
    def trains_vit(self) -> bool:
        """Whether the network has a ViT whose weights are trained."""
        return self.network.has_vit and self.optimiser.vit_learning_rate > 0

    @property
    def has_frozen_vit(self) -> bool:
        """Whether each example goes through a frozen ViT: the network's or its teacher's."""
        return self.has_teacher or (self.network.has_vit and not self.trains_vit)

    @model_validator(mode="after")
    def _validate_calibration(self) -> "Recipe":
        if self.calibrate and not self.validation:
            raise ValueError("calibrate: true needs at least one source in validation")
        return self
