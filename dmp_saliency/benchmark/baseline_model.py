"""Runs any other network on random inputs, in the runtime and precision of one of our backends."""

from functools import partial
from pathlib import Path

import numpy as np

from dmp_saliency.benchmark.timing import Task
from dmp_saliency.errors import BackendError, InputError
from dmp_saliency.inference.backends.base import Backend, Runner
from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.backends.openvino import OpenVinoRunner, list_float_precisions
from dmp_saliency.inference.backends.tensorrt.backend import Gpu

INPUT_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(uint8)": np.uint8,
}


class BaselineModel:
    """An ONNX file to time. Raises InputError unless its inputs are images of a fixed size."""

    def __init__(self, path: Path, threads: int) -> None:
        self.path, self._threads = path, threads
        self._onnxruntime_runner = OnnxRuntimeRunner(str(path), threads)
        self._inputs: dict[str, np.ndarray] = {}
        self._has_fixed_batch_size = True
        for tensor in self._onnxruntime_runner.session.get_inputs():
            shape = list(tensor.shape)
            if shape and not isinstance(shape[0], int):
                shape[0], self._has_fixed_batch_size = 1, False
            is_fixed = all(isinstance(length, int) for length in shape)
            if tensor.type not in INPUT_DTYPES or not is_fixed:
                raise InputError(
                    f"{path}: input '{tensor.name}' must be an image of a fixed size, "
                    f"but is {tensor.type} {tensor.shape}"
                )
            values = np.random.default_rng(0).random(shape)
            self._inputs[tensor.name] = values.astype(INPUT_DTYPES[tensor.type])

    def create_task(self, backend: Backend) -> Task:
        """Return a task that runs the model in this backend's runtime.

        OpenVINO uses the backend's float precision, and the other runtimes the file's own types.
        """
        return partial(self._create_runner(backend).run, self._inputs)

    def _create_runner(self, backend: Backend) -> Runner:
        if backend.name == "onnxruntime":
            return self._onnxruntime_runner
        if not self._has_fixed_batch_size:
            raise BackendError("its batch size is not fixed, which would slow it unfairly")
        if backend.name == "openvino":
            is_int8 = backend.precision == "int8"
            precision = list_float_precisions()[0] if is_int8 else backend.precision
            return OpenVinoRunner(str(self.path), self._threads, precision)
        gpu = Gpu()
        return gpu.create_runner(gpu.build_plan(self.path.read_bytes()))
