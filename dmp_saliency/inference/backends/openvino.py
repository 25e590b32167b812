"""OpenVINO on the CPU: BF16, and an int8 encoder, on processors that support them."""

import sys
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from dmp_saliency.errors import BackendError
from dmp_saliency.inference.backends.base import Backend
from dmp_saliency.inference.backends.cpu import has_vnni, open_cpu_backend, resolve_thread_count
from dmp_saliency.inference.model_folder import (
    FP32_BOUNDARY_PREFIX,
    ModelFolder,
    get_graph_filename,
)

CONVERTER_MODULE = "openvino.tools.ovc"
PRECISION_HINTS = {"fp32": "f32", "bf16": "bf16"}


@cache
def _load_openvino() -> tuple[Any, Any]:
    """Return the openvino module and its Core."""
    # Importing the model converter sends telemetry, and inference does not need it.
    sys.modules.setdefault(CONVERTER_MODULE, None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise BackendError(f"OpenVINO cannot be imported ({error})") from error
    finally:
        if sys.modules[CONVERTER_MODULE] is None:
            del sys.modules[CONVERTER_MODULE]
    return openvino, openvino.Core()


def list_float_precisions() -> tuple[str, ...]:
    """Return this CPU's float precisions, fastest first. BF16 is listed only if it is native."""
    openvino, core = _load_openvino()
    prefers_bf16 = core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16
    return ("bf16", "fp32") if prefers_bf16 else ("fp32",)


class OpenVinoRunner:
    """One graph compiled by OpenVINO. Raises BackendError if it cannot be loaded."""

    def __init__(self, graph: bytes | str, threads: int, precision: str) -> None:
        """`graph` is an ONNX file or its path. All before its FP32 boundary runs in FP32."""
        _, core = _load_openvino()
        # Pinning would put every node's threads on the same two cores.
        options = {
            "INFERENCE_NUM_THREADS": resolve_thread_count(threads),
            "ENABLE_CPU_PINNING": False,
        }
        try:
            network = core.read_model(graph)
            self._output_names = [output.get_any_name() for output in network.outputs]
            self._requests = [
                core.compile_model(
                    stage, "CPU", {**options, "INFERENCE_PRECISION_HINT": PRECISION_HINTS[hint]}
                ).create_infer_request()
                for stage, hint in _split_by_precision(network, precision)
            ]
        except Exception as error:  # the front ends' errors share no base class
            raise BackendError(f"OpenVINO cannot load the graph: {error}") from error
        # A request has one set of buffers.
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """See `Runner.run`."""
        values: Any = inputs
        with self._lock:
            for request in self._requests:
                values = request.infer(values, share_inputs=True, share_outputs=True).to_tuple()
            return dict(zip(self._output_names, map(np.array, values), strict=True))

    def close(self) -> None:
        """See `Runner.close`."""
        self._requests = []


def _split_by_precision(network: Any, precision: str) -> list[tuple[Any, str]]:
    """Return consecutive stages with their precisions. BF16 would round 1 m of depth to 4 mm."""
    boundary_tensors = [
        tensor
        for operation in network.get_ordered_ops()
        for tensor in operation.outputs()
        if any(name.startswith(FP32_BOUNDARY_PREFIX) for name in tensor.get_names())
    ]
    if precision == "fp32" or not boundary_tensors:
        return [(network, precision)]
    openvino, _ = _load_openvino()
    preprocessing = openvino.Model(boundary_tensors, network.get_parameters()).clone()
    parameters = []
    for tensor in boundary_tensors:
        parameters.append(openvino.op.Parameter(tensor.get_element_type(), tensor.get_shape()))
        for consumer in tensor.get_target_inputs():
            consumer.replace_source_output(parameters[-1].output(0))
    learned_layers = openvino.Model(network.get_results(), parameters)
    return [(preprocessing, "fp32"), (learned_layers, precision)]


def open_openvino(model: ModelFolder, size: tuple[int, int], threads: int) -> Backend:
    """Return the model in the fastest precision that reproduces its reference.

    Raises BackendError if none does.
    """
    float_precisions = list_float_precisions()
    if not model.marks_fp32_boundary:
        float_precisions = ("fp32",)

    def create_runner(graph: bytes, precision: str) -> OpenVinoRunner:
        # The unquantised layers of the int8 graph run in the fastest float precision.
        float_precision = float_precisions[0] if precision == "int8" else precision
        return OpenVinoRunner(graph, threads, float_precision)

    # Quantisation error could hide a miscompiled layer, so a float graph is verified first.
    backend = open_cpu_backend("openvino", model, size, threads, float_precisions, create_runner)
    if get_graph_filename(size, "int8") not in model.files or not has_vnni():
        return backend
    backend.close()
    precisions = ("int8", *float_precisions)
    return open_cpu_backend("openvino", model, size, threads, precisions, create_runner)
