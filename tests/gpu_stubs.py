"""Stubs of CUDA and TensorRT, on which the real runner copies real bytes.

Device memory is host memory, a stream is a list of deferred calls, and an engine is an ONNX
Runtime session. They show that the runner's logic is right, not that TensorRT accepts its calls.
"""

import ctypes
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
from cuda.bindings import runtime as real_runtime

from dmp_saliency.benchmark.baseline_model import INPUT_DTYPES
from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.backends.tensorrt import backend
from dmp_saliency.inference.backends.tensorrt.cuda import Cuda

SUCCESS = real_runtime.cudaError_t.cudaSuccess
STREAM = 7


class StubCudaRuntime:
    cudaError_t, cudaMemcpyKind = real_runtime.cudaError_t, real_runtime.cudaMemcpyKind
    cudaStreamCaptureMode = real_runtime.cudaStreamCaptureMode
    cudaStreamNonBlocking = real_runtime.cudaStreamNonBlocking

    def __init__(self):
        self.resources, self.queue, self.captured_work = {}, [], None
        self.allocations = []
        self.threads, self.graph_launches, self.can_capture = set(), 0, True

    def enqueue_work(self, stream, work):
        assert stream == STREAM
        self.threads.add(threading.get_ident())
        (self.queue if self.captured_work is None else self.captured_work).append(work)
        return (SUCCESS,)

    def _register_resource(self, handle, resource):
        self.resources[handle] = resource
        return SUCCESS, handle

    def _release_resource(self, handle):
        del self.resources[handle]
        return (SUCCESS,)

    def cudaMalloc(self, size, memory_space="Device"):
        block = ctypes.create_string_buffer(size)
        self.allocations.append(
            (range(ctypes.addressof(block), ctypes.addressof(block) + size), memory_space)
        )
        return self._register_resource(ctypes.addressof(block), block)

    def cudaMallocHost(self, size):
        return self.cudaMalloc(size, "Host")

    def get_memory_space(self, address, count=1):
        """Return 'Host' or 'Device' for the allocation that holds these bytes."""
        return next(
            memory_space
            for addresses, memory_space in reversed(self.allocations)
            if address in addresses and address + count - 1 in addresses
        )

    cudaFree = cudaFreeHost = cudaStreamDestroy = cudaGraphDestroy = cudaGraphExecDestroy = (
        _release_resource
    )

    def cudaGetDeviceCount(self):
        return SUCCESS, 1

    def cudaMemGetInfo(self):
        used_bytes = sum(
            len(item) for item in self.resources.values() if isinstance(item, ctypes.Array)
        )
        return SUCCESS, 10**9 - used_bytes, 10**9

    def cudaGetDevice(self):
        return SUCCESS, 0

    def cudaGetLastError(self):
        return (SUCCESS,)

    def cudaGetDeviceProperties(self, device):
        return SUCCESS, SimpleNamespace(name=b"Stub\0\0", major=8, minor=7)

    def cudaStreamCreateWithFlags(self, flags):
        return self._register_resource(STREAM, None)

    def cudaMemcpyAsync(self, target, source, count, direction, stream):
        source_space, target_space = (self.get_memory_space(a, count) for a in (source, target))
        assert direction.name == f"cudaMemcpy{source_space}To{target_space}"
        return self.enqueue_work(stream, lambda: ctypes.memmove(target, source, count))

    def cudaStreamSynchronize(self, stream):
        while self.queue:
            self.queue.pop(0)()
        return (SUCCESS,)

    def cudaStreamBeginCapture(self, stream, mode):
        self.captured_work = []
        return (SUCCESS,)

    def cudaStreamEndCapture(self, stream):
        recorded, self.captured_work = self.captured_work, None
        if not self.can_capture:
            return real_runtime.cudaError_t.cudaErrorStreamCaptureInvalidated, None
        return self._register_resource("graph", recorded)

    def cudaGraphInstantiate(self, graph, flags):
        return self._register_resource("executable", self.resources[graph])

    def cudaGraphLaunch(self, executable, stream):
        self.graph_launches += 1
        return self.enqueue_work(stream, lambda: [work() for work in self.resources[executable]])


class StubEngine:
    """Also its own execution context."""

    def __init__(self, plan, runtime):
        self.session, self.runtime, self.addresses = OnnxRuntimeRunner(plan, 1).session, runtime, {}
        # Outputs first, as TensorRT promises no order.
        self.tensors = {t.name: t for t in self.session.get_outputs() + self.session.get_inputs()}
        self.num_io_tensors = len(self.tensors)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return "input" if name in [t.name for t in self.session.get_inputs()] else "output"

    def get_tensor_dtype(self, name):
        return np.dtype(INPUT_DTYPES[self.tensors[name].type])

    def create_execution_context(self):
        return self

    def get_tensor_shape(self, name):
        return self.tensors[name].shape

    def set_tensor_address(self, name, address):
        assert self.runtime.get_memory_space(address) == "Device"
        self.addresses[name] = address
        return True

    def execute_async_v3(self, stream_handle):
        return self.runtime.enqueue_work(stream_handle, self._run_session)

    def _get_tensor_array(self, name):
        dtype, shape = self.get_tensor_dtype(name), tuple(self.tensors[name].shape)
        buffer = ctypes.c_uint8 * (int(np.prod(shape)) * dtype.itemsize)
        return np.ndarray(shape, dtype, buffer.from_address(self.addresses[name]))

    def _run_session(self):
        feeds = {t.name: self._get_tensor_array(t.name) for t in self.session.get_inputs()}
        for tensor, values in zip(
            self.session.get_outputs(), self.session.run(None, feeds), strict=True
        ):
            self._get_tensor_array(tensor.name)[:] = values


def create_tensorrt_stub(runtime):
    module = mock.Mock(__name__="tensorrt", __version__="10.3.0", nptype=lambda dtype: dtype)
    module.TensorIOMode.INPUT = "input"
    module.Runtime.return_value.deserialize_cuda_engine = lambda plan: StubEngine(plan, runtime)
    return module


def install_stubs():
    """Make this process use the stubs, with an ONNX file as its own serialised engine."""

    def load_libraries():
        runtime = StubCudaRuntime()
        return create_tensorrt_stub(runtime), Cuda(runtime)

    backend.load_libraries = load_libraries
    backend.build_engine = lambda trt, graph, timings: graph
