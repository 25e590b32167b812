"""Loads TensorRT and the CUDA runtime, whose status codes become exceptions."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from dmp_saliency.errors import BackendError

# The control devices of desktop and Jetson drivers. A container has them only with GPU access.
DEVICE_FILES = [Path("/dev", name) for name in ("nvidiactl", "nvgpu", "nvhost-gpu")]
RTX_MODULE = "tensorrt_rtx"
MIN_VERSIONS = {"tensorrt": (10, 3), RTX_MODULE: (1, 7)}
"""The oldest supported version of each TensorRT module, in order of preference."""


class Cuda:
    """Calls the CUDA runtime's functions by name, and raises BackendError when one fails."""

    def __init__(self, runtime: Any) -> None:
        self.runtime = runtime

    def __call__(self, function_name: str, *arguments: Any) -> Any:
        status, *results = getattr(self.runtime, function_name)(*arguments)
        if status != self.runtime.cudaError_t.cudaSuccess:
            raise BackendError(f"{function_name} failed with {status.name}")
        return results[0] if results else None

    def get_gpu_name(self) -> str:
        """Return the current GPU's name and compute capability."""
        properties = self("cudaGetDeviceProperties", self("cudaGetDevice"))
        name = properties.name.split(b"\0")[0].decode()
        return f"{name} sm{properties.major}{properties.minor}"


def has_nvidia_gpu() -> bool:
    """Return whether an NVIDIA GPU is present, even if TensorRT and CUDA are not installed."""
    return any(path.exists() for path in DEVICE_FILES)


def load_libraries() -> tuple[Any, Cuda]:
    """Return the tensorrt or else the tensorrt_rtx module, and the CUDA runtime.

    Raises BackendError if a library or the GPU is missing.
    """
    module_name = next(filter(importlib.util.find_spec, MIN_VERSIONS), None)
    if module_name is None:
        raise BackendError(
            f"TensorRT cannot be imported (neither {' nor '.join(MIN_VERSIONS)} is installed)"
        )
    # CUDA first, so that a machine without a GPU does not load TensorRT's large libraries.
    cuda = _load_cuda()
    return _load_tensorrt(module_name), cuda


def _load_cuda() -> Cuda:
    try:
        cuda = Cuda(importlib.import_module("cuda.bindings.runtime"))
        cuda("cudaGetDeviceCount")
    except ImportError as error:
        raise BackendError(
            "the CUDA bindings are missing: pip install cuda-bindings in the major version of "
            f"your CUDA, or 'cuda-bindings>=12,<12.9' on JetPack 6 ({error})"
        ) from error
    except (BackendError, RuntimeError) as error:
        raise BackendError(f"there is no usable GPU ({error})") from error
    return cuda


def _load_tensorrt(module_name: str) -> Any:
    try:
        trt = importlib.import_module(module_name)
    except (ImportError, OSError) as error:
        raise BackendError(f"TensorRT cannot be imported ({module_name}: {error})") from error
    min_version = MIN_VERSIONS[module_name]
    if tuple(map(int, trt.__version__.split(".")[:2])) < min_version:
        raise BackendError(
            "{} {} is older than {}.{}".format(module_name, trt.__version__, *min_version)
        )
    return trt
