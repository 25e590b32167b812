"""DMP-Net as a whole."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from dmp_training.config.network import NetworkConfig
from dmp_training.model.decoder import Decoder
from dmp_training.model.depth_encoding import GeometryEncoding, create_depth_encoding
from dmp_training.model.encoder import PretrainedWeights, SiameseEncoder
from dmp_training.model.fusion import Compression, CrossModalFusion, MessagePassing, split_streams
from dmp_training.model.heads import EdgeRefiner, EmbeddingHead, MaskHead
from dmp_training.model.instance_head import InstanceHead, InstanceLogits
from dmp_training.model.layers import resize_like
from dmp_training.model.matting import Matting
from dmp_training.model.two_stream import DETAIL_WIDTH, TwoStreamEncoder
from dmp_training.model.vit import ViTEncoder


class Logits(NamedTuple):
    """The network's outputs, before any sigmoid."""

    final: Tensor
    """(B, 1 or 2, h, w): saliency, then the boundaries of objects where the model has them."""
    coarse: Tensor
    """(B, modalities, h6, w6): the global head's saliency from each modality alone."""
    appearance: Tensor
    """(B, C, h5, w5): the encoder's colour features, to which a teacher's loss applies."""
    embedding: Tensor | None = None
    """(B, E, h3, w3): vectors that are similar within an object, where the model has them."""
    unrefined: Tensor | None = None
    """`final` before matting, where the model has that."""
    instances: InstanceLogits | None = None
    """The instance head's outputs, where the model has it."""


class DMPNet(nn.Module):
    """Takes raw colour and depth, so that training and the runtime cannot normalise differently."""

    color_mean: Tensor
    color_std: Tensor

    def __init__(self, config: NetworkConfig, pretrained: PretrainedWeights | None = None) -> None:
        super().__init__()
        self.config = config
        for name, values in ("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD):
            scaled = 255 * torch.tensor(values).view(1, 3, 1, 1)
            self.register_buffer(f"color_{name}", scaled, persistent=False)
        self.depth_encoding = create_depth_encoding(config)
        self.encoder = (TwoStreamEncoder if config.has_vit else SiameseEncoder)(config, pretrained)
        self.dmp = MessagePassing(config, self.encoder.channels)
        self.compress = Compression(config, self.encoder.channels)
        self.fuse = CrossModalFusion(config)
        self.decoder = Decoder(config)
        self.refine = EdgeRefiner(config, DETAIL_WIDTH) if config.has_vit else None
        self.head = MaskHead(config, DETAIL_WIDTH if config.has_vit else config.channels)
        self.matting = Matting(config, DETAIL_WIDTH) if config.matting else None
        self.global_head = nn.Conv2d(config.channels, 1, 1)
        self.embed = EmbeddingHead(config) if config.embedding else None
        token_width = self.vit.width if config.has_vit else self.encoder.channels[-2]
        self.instance_head = InstanceHead(config, token_width) if config.proposal_count else None

    def forward(
        self,
        color: Tensor,
        depth: Tensor,
        tokens: Tensor | None = None,
        extra_seeds: Tensor | None = None,
    ) -> Logits:
        """Predict from (B, 3, H, W) RGB in 0..255 and (B, 1, H, W) depth, 0 where invalid.

        Depth may be in any unit. `tokens` may hold the ViT's output for this colour, and
        `extra_seeds` (B, n) flat indices at stride 4 for which proposals are also predicted.
        """
        batch_size = int(color.shape[0])
        # Depth arithmetic needs FP32 at any precision.
        with torch.autocast(color.device.type, enabled=False):
            geometry = self.depth_encoding(depth)
        color = self.normalise_color(color)
        if self.config.has_vit and tokens is None:
            tokens = self.vit(color)
        levels, detail = self.encoder(color, geometry, tokens)
        appearance = levels[-2][:batch_size]
        levels = self.compress(self.dmp(levels, batch_size))
        decoded = self.decoder(self.fuse(levels, batch_size))
        features = self.refine(decoded, detail) if self.refine else decoded
        unrefined = self.head(features)
        final = self.matting(unrefined, features, color) if self.matting else unrefined
        embedding = self.embed(decoded) if self.embed else None

        instances, subpixel = None, self.config.subpixel
        if self.instance_head:
            saliency = final[:, : subpixel**2].detach().float().sigmoid()
            if self.refine:
                saliency = F.avg_pool2d(saliency, 2, ceil_mode=True)
            foreground = resize_like(saliency.mean(1, keepdim=True), decoded)
            tokens = appearance.flatten(2).transpose(1, 2) if tokens is None else tokens
            instances = self.instance_head(tokens, decoded, embedding, foreground, extra_seeds)
        return Logits(
            F.pixel_shuffle(final, subpixel),
            torch.cat(split_streams(self.global_head(levels[-1]), batch_size), dim=1),
            appearance,
            embedding,
            F.pixel_shuffle(unrefined, subpixel) if self.matting else None,
            instances,
        )

    @property
    def output_names(self) -> list[str]:
        """The names of the exported graph's outputs, in order."""
        if self.instance_head:
            return ["probability", "distractor", "instance_masks", "instance_quality"]
        return ["probability", "embedding"] if self.embed else ["probability"]

    def compute_graph_outputs(self, color: Tensor, depth: Tensor) -> dict[str, Tensor]:
        """Return the FP32 outputs of the exported graph by name, for `forward`'s inputs.

        `instance_masks` holds logits and `embedding` vectors. The others are in 0..1.
        """
        logits: Logits = self(color, depth)
        outputs = {"probability": logits.final.float().sigmoid()}
        if instances := logits.instances:
            outputs["distractor"] = instances.distractor.sigmoid()
            outputs["instance_masks"] = instances.mask_rounds[-1]
            outputs["instance_quality"] = instances.quality.sigmoid()
        elif logits.embedding is not None:
            outputs["embedding"] = logits.embedding
        return outputs

    @property
    def vit(self) -> ViTEncoder:
        """The colour encoder of a network that has a ViT."""
        assert isinstance(self.encoder, TwoStreamEncoder)
        return self.encoder.vit

    def normalise_color(self, color: Tensor) -> Tensor:
        """Scale (B, 3, H, W) RGB in 0..255 to the range that the backbone was trained on."""
        return (color.float() - self.color_mean) / self.color_std

    def set_wrong_plane_probability(self, probability: float) -> None:
        """Set how often a frame gets a wrong support plane in training mode, if a plane is used."""
        if isinstance(self.depth_encoding, GeometryEncoding):
            self.depth_encoding.plane.wrong_plane_probability = probability
