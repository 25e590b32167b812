"""Builds the CPU graph in which the ViT's linear layers multiply in int8.

A few of the ViT's channels are much larger than the rest, so one scale per tensor would lose the
others. As in SmoothQuant (Xiao et al., 2023), half of that imbalance is moved into the weights.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.linking import (
    COLUMNS_SUFFIX,
    Arrays,
    compute_linked_kernel,
    link_weights,
)
from dmp_training.export.onnx_graph import UnlinkedGraph
from dmp_training.model.stored_weights import VIT_PREFIX


def quantize_graph(
    fp32: UnlinkedGraph, weights: Arrays, calibration_inputs: Iterable[Arrays]
) -> UnlinkedGraph:
    """Return the int8 version of an FP32 graph, calibrated on these sets of graph inputs."""
    model, links = onnx.load_from_string(fp32.graph), dict(fp32.links)
    activation_names = {
        node.input[1]: node.input[0]
        for node in model.graph.node
        if node.op_type == "MatMul"
        and node.input[1].startswith(VIT_PREFIX)
        and node.input[1] in links
    }
    ranges = _measure_activation_ranges(
        link_weights(*fp32, weights, "fp32"), list(activation_names.values()), calibration_inputs
    )
    nodes = []
    for node in model.graph.node:
        if node.op_type == "MatMul" and (name := node.input[1]) in activation_names:
            kernel = compute_linked_kernel(name, links, weights)
            smoothing, constants = _compute_quantization(kernel, *ranges[node.input[0]])
            links[name] = links[name] / constants["kernel_scales"][:, None]
            links[name + COLUMNS_SUFFIX] = smoothing
            model.graph.initializer.extend(
                numpy_helper.from_array(np.asarray(value), f"{name}/{key}")
                for key, value in constants.items()
            )
            nodes += _insert_quantization_nodes(node, name)
        nodes.append(node)
    rebuilt_graph = helper.make_graph(
        nodes, model.graph.name, model.graph.input, model.graph.output, model.graph.initializer
    )
    model.graph.CopyFrom(rebuilt_graph)
    return UnlinkedGraph(model.SerializeToString(), links)


def _compute_quantization(
    kernel: np.ndarray, channel_min: np.ndarray, channel_max: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the (in,) smoothing factors of an (in, out) kernel, and the layer's constants."""
    # A channel's rounding error reaches the output by its weights' norm, not their maximum.
    channel_gain = np.linalg.norm(kernel, axis=1).clip(1e-6)
    smoothing = np.sqrt(np.maximum(-channel_min, channel_max).clip(1e-3) / channel_gain)
    kernel_scales = np.abs(kernel * smoothing[:, None]).max(0).clip(1e-9) / 127
    minimum, maximum = min((channel_min / smoothing).min(), 0), (channel_max / smoothing).max()
    return smoothing, {
        "inverse_smoothing": 1 / smoothing,
        "scale": np.float32((maximum - minimum) / 255),
        "zero_point": np.uint8(round(-255 * minimum / (maximum - minimum))),
        "kernel_scales": kernel_scales,
        "kernel_zero_points": np.zeros(len(kernel_scales), np.int8),
    }


def _insert_quantization_nodes(matmul: onnx.NodeProto, name: str) -> list[onnx.NodeProto]:
    """Return the nodes to put before `matmul`, whose inputs are changed to their outputs."""

    def create_node(
        op_type: str, source: str, constants: list[str], output: str, **attributes: Any
    ) -> onnx.NodeProto:
        inputs = [source, *(f"{name}/{constant}" for constant in constants)]
        return helper.make_node(
            op_type, inputs, [f"{name}/{output}"], f"{name}/to_{output}", **attributes
        )

    activation_constants = ["scale", "zero_point"]
    kernel_constants = ["kernel_scales", "kernel_zero_points"]
    nodes = [
        create_node("Mul", matmul.input[0], ["inverse_smoothing"], "smoothed"),
        create_node("QuantizeLinear", f"{name}/smoothed", activation_constants, "quantized"),
        create_node("DequantizeLinear", f"{name}/quantized", activation_constants, "input"),
        create_node("DequantizeLinear", name, kernel_constants, "kernel", axis=1),
    ]
    matmul.input[:] = f"{name}/input", f"{name}/kernel"
    return nodes


def _measure_activation_ranges(
    graph: bytes, tensor_names: list[str], calibration_inputs: Iterable[Arrays]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each tensor's minimum and maximum per channel, over all calibration inputs."""
    model = onnx.load_from_string(graph)
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in tensor_names)
    runner = OnnxRuntimeRunner(model.SerializeToString(), 0)
    extremes: dict[str, list[np.ndarray]] = {name: [] for name in tensor_names}
    for inputs in calibration_inputs:
        outputs = runner.run(inputs)
        for name in tensor_names:
            extremes[name] += [outputs[name].min((0, 1)), outputs[name].max((0, 1))]
    return {name: (np.min(rows, 0), np.max(rows, 0)) for name, rows in extremes.items()}
