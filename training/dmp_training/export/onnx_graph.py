"""Converts a network to the ONNX graph that the runtime executes."""

import copy
from typing import NamedTuple

import numpy as np
import onnx
import onnxslim
import torch
from torch import Tensor, nn

from dmp_saliency.errors import ModelError
from dmp_saliency.inference.linking import Arrays
from dmp_saliency.inference.model_folder import COLOR_INPUT, DEPTH_INPUT, NetworkOutputs
from dmp_training.export.unlinking import unlink_kernels
from dmp_training.model import DMPNet
from dmp_training.model.precision_boundary import mark_fp32_boundary
from dmp_training.model.tracing import OPSET, trace_to_onnx

MAX_IR_VERSION = 10
"""ONNX Runtime for Python 3.10 refuses files with a newer IR version."""
MIN_MERGED_CONSTANT_BYTES = 4000
"""Merging smaller constants saves little, and sharing them can prevent a runtime's fusions."""


class UnlinkedGraph(NamedTuple):
    """A serialised ONNX graph without its kernels, and the links that restore them."""

    graph: bytes
    links: Arrays


class OnnxWrapper(nn.Module):
    """A copy of a network that takes images in camera layout and returns probabilities."""

    def __init__(self, network: DMPNet, half: bool = False) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval()
        if half:
            # Only the learned layers: depth arithmetic and the sampling grids stay in FP32.
            for module in self.network.modules():
                if list(module.parameters(recurse=False)):
                    module.half()
        self.eval()

    def forward(self, color: Tensor, depth: Tensor) -> tuple[Tensor, ...]:
        """Map uint8 (1, H, W, 3) and float32 (1, H, W) to the network's `output_names`."""
        # The cast comes first, because TensorRT cannot transpose uint8.
        outputs = self.network.compute_graph_outputs(
            color.float().permute(0, 3, 1, 2), depth[:, None]
        )
        return tuple(outputs[name] for name in self.network.output_names)

    @torch.no_grad()
    def run_frame(self, color: np.ndarray, depth: np.ndarray) -> NetworkOutputs:
        """Run uint8 (H, W, 3) colour and float32 (H, W) depth, as `Backend.run` does."""
        batches = self(torch.tensor(color)[None], torch.tensor(depth)[None])
        arrays = (batch[0].float().numpy() for batch in batches)
        return dict(zip(self.network.output_names, arrays, strict=True))


def export_onnx(
    network: DMPNet, weights: Arrays, size: tuple[int, int], half: bool = False
) -> UnlinkedGraph:
    """Return the graph for an input width and height. `weights` is the network's stored state."""
    width, height = size
    example_inputs = {
        COLOR_INPUT: torch.zeros(1, height, width, 3, dtype=torch.uint8),
        DEPTH_INPUT: torch.ones(1, height, width),
    }
    wrapper = OnnxWrapper(network, half)
    traced = trace_to_onnx(wrapper, example_inputs, network.output_names, fold_constants=False)
    model = onnx.load_from_string(traced)
    _strip_wrapper_prefix(model)
    links = unlink_kernels(model, weights)
    # As a Gemm between two reshapes, a transformer's layers would miss the runtimes' own fusions.
    model = onnxslim.slim(model, skip_fusion_patterns=["FusionGemm"])
    model.ir_version = min(model.ir_version, MAX_IR_VERSION)
    opsets = [(entry.domain, entry.version) for entry in model.opset_import]
    if opsets != [("", OPSET)]:
        raise ModelError(f"the exporter wrote opsets {opsets}, but only {OPSET} is supported")
    onnx.checker.check_model(model, full_check=True)
    mark_fp32_boundary(model, links)
    _merge_equal_constants(model)
    _declare_inputs(model, {name: tensor.numpy() for name, tensor in example_inputs.items()})
    del model.graph.value_info[:]
    return UnlinkedGraph(model.SerializeToString(), links)


def _strip_wrapper_prefix(model: onnx.ModelProto) -> None:
    """Give the parameters their names in the network's state dict."""
    for initializer in model.graph.initializer:
        initializer.name = initializer.name.removeprefix("network.")
    for node in model.graph.node:
        node.input[:] = [name.removeprefix("network.") for name in node.input]
        node.output[:] = [name.removeprefix("network.") for name in node.output]


def _merge_equal_constants(model: onnx.ModelProto) -> None:
    """Store each large constant once: every DMP guide has a copy of the same sampling grid."""
    first_names: dict[tuple[object, ...], str] = {}
    new_names = {}
    for tensor in list(model.graph.initializer):
        if len(tensor.raw_data) >= MIN_MERGED_CONSTANT_BYTES:
            content = tensor.data_type, tuple(tensor.dims), tensor.raw_data
            new_names[tensor.name] = first_names.setdefault(content, tensor.name)
            if new_names[tensor.name] != tensor.name:
                model.graph.initializer.remove(tensor)
    for node in model.graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]


def _declare_inputs(model: onnx.ModelProto, examples: dict[str, np.ndarray]) -> None:
    """Declare colour and depth alone, and both even if an ablation reads only one of them."""
    del model.graph.input[:]
    for name, example in examples.items():
        data_type = onnx.helper.np_dtype_to_tensor_dtype(example.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, data_type, example.shape))
