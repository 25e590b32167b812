"""Replaces a traced graph's kernels with links to the stored weights, the inverse of linking."""

from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dmp_saliency.inference.linking import TRANSPOSED_SUFFIX, Arrays
from dmp_training.model.stored_weights import SCALE_SUFFIX


def unlink_kernels(model: onnx.ModelProto, weights: Arrays) -> dict[str, np.ndarray]:
    """Turn the kernels of convolutions and linear layers into graph inputs, and return their links.

    `model` is changed in place. It must be traced without constant folding, so that its
    initializers have their names in `weights`. As inputs, the kernels survive simplification.
    """
    graph = model.graph
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    consumer_counts = Counter(name for node in graph.node for name in node.input)
    consumers = {name: node for node in graph.node for name in node.input}
    links = {}
    for name, tensor in initializers.items():
        if name not in weights or weights[name].ndim < 2 or consumer_counts[name] != 1:
            continue
        node, shape = consumers[name], list(tensor.dims)
        channel_shape = (shape[0],) + (1,) * (len(shape) - 1)
        scale = weights.get(name + SCALE_SUFFIX, np.ones(channel_shape, np.float32))
        if node.op_type == "Transpose" and len(shape) == 2:
            link_name, shape = name + TRANSPOSED_SUFFIX, shape[::-1]
            _replace_with_identity(node, link_name)
        elif node.op_type == "Conv":
            link_name, next_node = name, consumers.get(node.output[0])
            has_one_consumer = consumer_counts[node.output[0]] == 1
            if next_node and next_node.op_type == "BatchNormalization" and has_one_consumer:
                gain = _fold_batch_norm(graph, node, next_node, weights, tensor.data_type)
                scale = scale * gain.reshape(channel_shape)
        else:
            continue
        links[link_name] = scale
        graph.initializer.remove(tensor)
        graph.input.append(helper.make_tensor_value_info(link_name, tensor.data_type, shape))
    return links


def _fold_batch_norm(
    graph: onnx.GraphProto,
    convolution: onnx.NodeProto,
    batch_norm: onnx.NodeProto,
    weights: Arrays,
    data_type: int,
) -> np.ndarray:
    """Move the batch norm's offset into the convolution's bias, and return its (C,) gain."""
    gamma, beta, mean, variance = (weights[name] for name in batch_norm.input[1:])
    epsilon = helper.get_node_attr_value(batch_norm, "epsilon")
    gain = gamma / np.sqrt(variance + np.float32(epsilon))
    old_bias = weights[convolution.input[2]] if len(convolution.input) > 2 else 0
    bias = (beta + (old_bias - mean) * gain).astype(helper.tensor_dtype_to_np_dtype(data_type))
    bias_name = f"{convolution.input[1]}/bias"
    graph.initializer.append(numpy_helper.from_array(bias, bias_name))
    convolution.input[2:] = [bias_name]
    _replace_with_identity(batch_norm, convolution.output[0])
    return np.asarray(gain)


def _replace_with_identity(node: onnx.NodeProto, input_name: str) -> None:
    node.CopyFrom(helper.make_node("Identity", [input_name], node.output[:1], node.name))
