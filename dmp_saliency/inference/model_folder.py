"""Reads a model directory: ONNX graphs, weights, reference outputs, and the manifest."""

import hashlib
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmp_saliency.errors import InputError, ModelError
from dmp_saliency.inference.instances.parameters import HeuristicParameters
from dmp_saliency.inference.instances.proposals import ProposalParameters
from dmp_saliency.inference.linking import link_weights

FORMAT_VERSION = 3
MANIFEST_FILE = "model.json"
WEIGHTS_FILE, ENCODER_FILE = "weights.npz", "encoder.npz"
MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
SHIPPED_MODELS = {
    "shipped": MODELS_DIRECTORY / "default",
    "shipped-fast": MODELS_DIRECTORY / "fast",
}
"""The directories of the packaged models, by the names that `model` accepts for them."""
# Every graph takes uint8 RGB (1, H, W, 3), and float32 depth (1, H, W) with 0 where invalid.
COLOR_INPUT, DEPTH_INPUT = "color", "depth"
PROBABILITY_OUTPUT = "probability"
"""float32 (C, h, w) in 0..1: saliency and, if C is 2, the boundaries between objects."""
EMBEDDING_OUTPUT = "embedding"
"""float32 (E, h', w'): vectors that lie within distance 1 of their object's mean."""
DISTRACTOR_OUTPUT = "distractor"
"""float32 (1, h', w') in 0..1: the probability of a robot or a person."""
INSTANCE_MASKS_OUTPUT, INSTANCE_QUALITY_OUTPUT = "instance_masks", "instance_quality"
"""float32 (K, h', w') logits of K instance proposals, and their (K,) predicted IoUs."""
FP32_BOUNDARY_PREFIX = "fp32_boundary/"
"""Starts the names of the tensors at which a graph's unlearned FP32 preprocessing ends."""

NetworkOutputs = dict[str, np.ndarray]
"""A graph's outputs for one frame, by name, without the batch axis."""


class Reference(NamedTuple):
    """A frame at the network's input size, and PyTorch's outputs for it."""

    color: np.ndarray
    depth: np.ndarray
    outputs: NetworkOutputs


def get_graph_filename(size: tuple[int, int], precision: str, for_gpu: bool = False) -> str:
    """Return the graph's filename for a width and height, in 'fp32', 'fp16' or 'int8'."""
    return f"{_get_file_stem(size, for_gpu)}.{precision}.onnx"


def get_links_filename(graph_filename: str) -> str:
    """Return the name of the file that lists the stored weights of a graph."""
    return graph_filename.replace(".onnx", ".links.npz")


def get_reference_filename(size: tuple[int, int], for_gpu: bool = False) -> str:
    """Return the reference frame's filename for a width and height."""
    return f"{_get_file_stem(size, for_gpu)}.reference.npz"


def _get_file_stem(size: tuple[int, int], for_gpu: bool) -> str:
    return f"{size[0]}x{size[1]}" + (".gpu" if for_gpu else "")


def compute_sha256(content: bytes) -> str:
    """Return the SHA-256 in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class ModelFolder:
    """An opened model directory. Every file is verified against its checksum when it is read."""

    path: Path
    format_version: int
    threshold: float
    """The saliency probability above which a pixel is in the mask."""
    distractor_threshold: float
    """The same for the distractor output, where the model has one."""
    decoder_parameters: HeuristicParameters | ProposalParameters
    """Their type selects the instance decoder."""
    sizes: dict[str, tuple[int, int]]
    """Input width and height by name. 'default' and 'fast' always exist."""
    files: dict[str, str]
    """SHA-256 by filename."""
    history: list[dict[str, Any]]
    """The recipes that trained the model, oldest first."""
    any_roll: bool
    """Whether it was trained on rotated images, so that a portrait image may be transposed."""

    @classmethod
    def open(cls, path: str | Path | None = None, size: str = "default") -> "ModelFolder":
        """Read a directory's manifest. Raises ModelError if it is missing, damaged or too new.

        None and 'shipped' select the shipped model, which is another network if `size` is 'fast'.
        """
        name = path or "shipped"
        name = "shipped-fast" if (name, size) == ("shipped", "fast") else name
        directory = SHIPPED_MODELS[name] if name in SHIPPED_MODELS else Path(name).expanduser()
        manifest_path = directory / MANIFEST_FILE
        try:
            return cls._parse_manifest(directory, json.loads(manifest_path.read_bytes()))
        except OSError as error:
            raise ModelError(
                f"{directory} is not a model directory ({MANIFEST_FILE}: {error.strerror}); "
                "`dmp-train export` writes one"
            ) from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"{manifest_path} is damaged: {error!r}") from error

    @classmethod
    def _parse_manifest(cls, directory: Path, manifest: dict[str, Any]) -> "ModelFolder":
        if manifest["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"{directory} has format {manifest['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}: upgrade dmp_saliency"
            )
        sizes = {
            name: (int(width), int(height)) for name, (width, height) in manifest["sizes"].items()
        }
        sizes.setdefault("fast", sizes["default"])
        # Formats 1 and 2 declare neither outputs nor decoder values, and get the defaults.
        has_proposals = INSTANCE_MASKS_OUTPUT in manifest.get("outputs", ())
        parameter_class = ProposalParameters if has_proposals else HeuristicParameters
        return cls(
            path=directory,
            format_version=manifest["format_version"],
            threshold=float(manifest["threshold"]),
            distractor_threshold=float(manifest.get("distractor_threshold", 0.5)),
            decoder_parameters=parameter_class(**manifest.get("instance_decoder", {})),
            sizes=sizes,
            files=dict(manifest["files"]),
            history=manifest["history"],
            any_roll=manifest.get("any_roll", False),
        )

    @property
    def marks_fp32_boundary(self) -> bool:
        """Whether the graphs name their FP32 boundary, without which BF16 would round depth."""
        return self.format_version >= 3

    def get_input_size(self, name: str) -> tuple[int, int]:
        """Return the input width and height of this name. Raises InputError if it is unknown."""
        if name not in self.sizes:
            raise InputError(f"size '{name}' is not one of this model's: {', '.join(self.sizes)}")
        return self.sizes[name]

    def read_file(self, filename: str) -> bytes:
        """Return a file's content. Raises ModelError if it is missing or its checksum differs."""
        path = self.path / filename
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        if compute_sha256(content) != self.files.get(filename):
            raise ModelError(
                f"{path} is truncated or modified: its checksum differs from {MANIFEST_FILE}'s"
            )
        return content

    def graph(self, size: tuple[int, int], precision: str, for_gpu: bool = False) -> bytes:
        """Return a self-contained ONNX file for an input width and height.

        With `for_gpu`, and in 'fp16', which only GPUs run, the graph does not merge tokens.
        """
        is_gpu_graph = (for_gpu or precision == "fp16") and self._has_gpu_graphs(size)
        filename = get_graph_filename(size, precision, is_gpu_graph)
        graph, links_filename = self.read_file(filename), get_links_filename(filename)
        if links_filename not in self.files:
            return graph  # format 1 stores self-contained graphs
        links = self._load_arrays(links_filename)
        return link_weights(graph, links, self.load_weights(), precision)

    def load_weights(self) -> dict[str, np.ndarray]:
        """Return the stored weights by name, the encoder's included. Format 1 has none."""
        weights: dict[str, np.ndarray] = {}
        for filename in WEIGHTS_FILE, ENCODER_FILE:
            if filename in self.files:
                weights |= self._load_arrays(filename)
        return weights

    def load_reference(self, size: tuple[int, int], for_gpu: bool = False) -> Reference:
        """Return the frame and outputs that the CPU's or the GPU's graphs must reproduce."""
        filename = get_reference_filename(size, for_gpu and self._has_gpu_graphs(size))
        arrays = self._load_arrays(filename)
        if self.format_version < 3:
            arrays[PROBABILITY_OUTPUT] = arrays.pop("output")
        return Reference(arrays.pop(COLOR_INPUT), arrays.pop(DEPTH_INPUT), arrays)

    def _has_gpu_graphs(self, size: tuple[int, int]) -> bool:
        return get_reference_filename(size, for_gpu=True) in self.files

    def _load_arrays(self, filename: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO(self.read_file(filename))) as arrays:
            return dict(arrays)
