"""Marks where an ONNX graph's unlearned preprocessing ends, which must always run in FP32."""

from collections.abc import Collection

import onnx

from dmp_saliency.inference.model_folder import FP32_BOUNDARY_PREFIX


def mark_fp32_boundary(model: onnx.ModelProto, parameter_names: Collection[str]) -> None:
    """Rename, in place, the tensors that pass from preprocessing into the learned layers.

    Preprocessing depends on the graph's inputs and on none of the trained `parameter_names`.
    """
    learned = set(parameter_names)
    preprocessed = {tensor.name for tensor in model.graph.input} - learned
    new_names: dict[str, str] = {}
    for node in model.graph.node:  # ONNX orders nodes topologically
        if learned.intersection(node.input):
            learned.update(node.output)
            new_names |= {n: FP32_BOUNDARY_PREFIX + n for n in node.input if n in preprocessed}
        elif preprocessed.intersection(node.input):
            preprocessed.update(node.output)
    for node in model.graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]
