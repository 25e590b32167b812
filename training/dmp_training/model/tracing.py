"""Traces a module into an ONNX graph of fixed shapes."""

import io
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

# From opset 20 many TensorRT parsers silently turn bilinear GridSample into nearest.
OPSET = 17


def trace_to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    fold_constants: bool = True,
) -> bytes:
    """Return the serialised graph, with these names for its inputs and outputs."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns that sizes become constants, which is the intent.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET,
            do_constant_folding=fold_constants,
            dynamo=False,  # the newer exporter may write opset 18 when asked for 17
        )
    return buffer.getvalue()
