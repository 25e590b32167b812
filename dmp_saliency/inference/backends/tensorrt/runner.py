"""Runs one engine: pinned buffers, a dedicated stream, and a CUDA graph."""

import ctypes
import logging
import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from dmp_saliency.errors import BackendError
from dmp_saliency.inference.backends.tensorrt.builder import get_logger
from dmp_saliency.inference.backends.tensorrt.cuda import Cuda

ALIGNMENT_BYTES = 256
"""TensorRT requires this alignment of tensor addresses."""
log = logging.getLogger(__name__)


class EngineRunner:
    """One loaded engine. Every call, construction included, must come from one thread."""

    def __init__(self, trt: Any, cuda: Cuda, plan: bytes) -> None:
        self._cuda = cuda
        with ExitStack() as resources:
            self._runtime = trt.Runtime(get_logger(trt))
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            if self._engine is None:
                raise BackendError("TensorRT cannot load the engine")
            self._context = self._engine.create_execution_context()
            if self._context is None:
                raise BackendError(
                    "TensorRT cannot create an execution context: is GPU memory full?"
                )
            self._stream = cuda("cudaStreamCreateWithFlags", cuda.runtime.cudaStreamNonBlocking)
            resources.callback(cuda.runtime.cudaStreamDestroy, self._stream)
            self._allocate_buffers(trt, resources)
            # TensorRT initialises itself in the first run, which a CUDA graph cannot capture.
            self._enqueue_inference()
            cuda("cudaStreamSynchronize", self._stream)
            self._graph = self._capture_cuda_graph(resources)
            self._resources = resources.pop_all()

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """See `Runner.run`."""
        for name, values in inputs.items():
            self._host_arrays[name][...] = values
        if self._graph is None:
            self._enqueue_inference()
        else:
            self._cuda("cudaGraphLaunch", self._graph, self._stream)
        self._cuda("cudaStreamSynchronize", self._stream)
        return {name: np.array(self._host_arrays[name]) for name in self._output_names}

    def close(self) -> None:
        """See `Runner.close`."""
        self._host_arrays.clear()
        self._resources.close()
        self._context = self._engine = self._runtime = None

    def _allocate_buffers(self, trt: Any, resources: ExitStack) -> None:
        """Allocate a pinned and a device buffer, with each tensor at the same offset in both."""
        engine = self._engine
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        input_names = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self._output_names = [name for name in names if name not in input_names]
        dtypes = {name: np.dtype(trt.nptype(engine.get_tensor_dtype(name))) for name in names}
        shapes = {name: tuple(engine.get_tensor_shape(name)) for name in names}
        offsets, self._total_bytes = {}, 0
        # Inputs first and adjacent, so that one copy uploads them all.
        for name in input_names + self._output_names:
            offsets[name] = self._total_bytes
            byte_count = math.prod(shapes[name]) * dtypes[name].itemsize
            self._total_bytes += math.ceil(byte_count / ALIGNMENT_BYTES) * ALIGNMENT_BYTES
        self._input_bytes = offsets[self._output_names[0]]
        self._host_address = int(self._cuda("cudaMallocHost", self._total_bytes))
        resources.callback(self._cuda.runtime.cudaFreeHost, self._host_address)
        self._device_address = int(self._cuda("cudaMalloc", self._total_bytes))
        resources.callback(self._cuda.runtime.cudaFree, self._device_address)
        ctypes.memset(self._host_address, 0, self._total_bytes)
        buffer = memoryview((ctypes.c_uint8 * self._total_bytes).from_address(self._host_address))
        self._host_arrays: dict[str, np.ndarray] = {}
        for name, offset in offsets.items():
            self._host_arrays[name] = np.ndarray(shapes[name], dtypes[name], buffer, offset)
            if not self._context.set_tensor_address(name, self._device_address + offset):
                raise BackendError(f"TensorRT refuses the address of tensor '{name}'")

    def _enqueue_inference(self) -> None:
        directions, input_bytes = self._cuda.runtime.cudaMemcpyKind, self._input_bytes
        host, device = self._host_address, self._device_address
        upload = device, host, input_bytes, directions.cudaMemcpyHostToDevice
        self._cuda("cudaMemcpyAsync", *upload, self._stream)
        if not self._context.execute_async_v3(stream_handle=int(self._stream)):
            raise BackendError("TensorRT could not run the engine")
        download = host + input_bytes, device + input_bytes, self._total_bytes - input_bytes
        self._cuda("cudaMemcpyAsync", *download, directions.cudaMemcpyDeviceToHost, self._stream)

    def _capture_cuda_graph(self, resources: ExitStack) -> Any:
        cuda, runtime = self._cuda, self._cuda.runtime
        mode = runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        try:
            cuda("cudaStreamBeginCapture", self._stream, mode)
            try:
                self._enqueue_inference()
            finally:
                graph = cuda("cudaStreamEndCapture", self._stream)
                resources.callback(runtime.cudaGraphDestroy, graph)
            executable = cuda("cudaGraphInstantiate", graph, 0)
        except BackendError as error:
            runtime.cudaGetLastError()
            log.warning("Running without a CUDA graph, which adds launch latency: %s", error)
            return None
        resources.callback(runtime.cudaGraphExecDestroy, executable)
        return executable
