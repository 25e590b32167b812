"""ONNX Runtime on the CPU. It supports every platform."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from dmp_saliency.errors import BackendError
from dmp_saliency.inference.backends.base import Backend
from dmp_saliency.inference.backends.cpu import has_vnni, open_cpu_backend, resolve_thread_count
from dmp_saliency.inference.model_folder import ModelFolder


class OnnxRuntimeRunner:
    """One graph in an ONNX Runtime session. Raises BackendError if it cannot be loaded."""

    def __init__(self, graph: bytes | str, threads: int) -> None:
        """`graph` is an ONNX file's content or its path."""
        # It sends telemetry unless this is set before the import.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import onnxruntime
        except ImportError as error:
            raise BackendError(
                f"ONNX Runtime cannot be imported ({error}): pip install onnxruntime"
            ) from error

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = resolve_thread_count(threads)
        # Threads spin between the operators of a frame, and sleep between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Mode 1 prevents int8 overflow. It is 20% slower on CPUs with VNNI, which do not need it.
        options.add_session_config_entry("session.x64quantprecision", "0" if has_vnni() else "1")
        try:
            # MatMulAddFusion would run before, and so prevent, the fusion into int8 products.
            self.session = onnxruntime.InferenceSession(
                graph, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
            )
        except Exception as error:  # its errors share no base class
            raise BackendError(f"ONNX Runtime cannot load the graph: {error}") from error
        self._output_names = [output.name for output in self.session.get_outputs()]

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """See `Runner.run`."""
        return dict(zip(self._output_names, self.session.run(None, inputs), strict=True))

    def close(self) -> None:
        """See `Runner.close`."""
        self.session = None


def open_onnxruntime(
    model: ModelFolder,
    size: tuple[int, int],
    threads: int,
    precisions: Sequence[str] = ("int8", "fp32"),
) -> Backend:
    """Return the model in ONNX Runtime, verified against its reference. Raises BackendError."""
    return open_cpu_backend(
        "onnxruntime",
        model,
        size,
        threads,
        precisions,
        lambda graph, _: OnnxRuntimeRunner(graph, threads),
    )
