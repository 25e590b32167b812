"""Loads or builds a TensorRT engine that reproduces the model's reference outputs."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from dmp_saliency.errors import BackendError
from dmp_saliency.inference.backends.base import Backend, Runner
from dmp_saliency.inference.backends.tensorrt.builder import build_engine
from dmp_saliency.inference.backends.tensorrt.cache import CachedFile
from dmp_saliency.inference.backends.tensorrt.cuda import load_libraries
from dmp_saliency.inference.backends.tensorrt.runner import EngineRunner
from dmp_saliency.inference.model_folder import ModelFolder, get_graph_filename

PRECISIONS = ("fp16", "fp32")
# The bindings raise TypeError when a constructor returns a null pointer.
ENGINE_ERRORS = (BackendError, RuntimeError, TypeError)
log = logging.getLogger(__name__)


class SingleThreadRunner:
    """Makes every call to a runner on one thread, because CUDA's state is per thread."""

    def __init__(self, create_runner: Callable[[], Runner]) -> None:
        self._executor = ThreadPoolExecutor(1, "tensorrt")
        self._runner = self._executor.submit(create_runner).result()

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """See `Runner.run`."""
        return self._executor.submit(self._runner.run, inputs).result()

    def close(self) -> None:
        """See `Runner.close`."""
        self._executor.submit(self._runner.close).result()
        self._executor.shutdown()


class Gpu:
    """The current GPU. Raises BackendError if it, TensorRT or the CUDA bindings are missing."""

    def __init__(self) -> None:
        self._trt, self.cuda = load_libraries()
        self.name = self.cuda.get_gpu_name()
        self.library = f"{self._trt.__name__} {self._trt.__version__}"

    def build_plan(self, graph: bytes) -> bytes:
        """Return a serialised engine for the content of an ONNX file."""
        log.info("Building an engine for %s: it can take minutes", self.name)
        return build_engine(self._trt, graph, CachedFile("layers.timings", self.name, self.library))

    def create_runner(self, plan: bytes) -> Runner:
        """Load a serialised engine."""
        return SingleThreadRunner(partial(EngineRunner, self._trt, self.cuda, plan))

    def create_backend(self, plan: bytes, precision: str) -> Backend:
        """Load a model's serialised engine, without verifying it."""
        description = f"{self.library} ({self.name}, {precision.upper()})"
        return Backend("tensorrt", precision, description, self.create_runner(plan))


def open_tensorrt(
    model: ModelFolder, size: tuple[int, int], threads: int, precisions: Sequence[str] = PRECISIONS
) -> Backend:
    """Return a cached or new engine that reproduces the model's reference. Raises BackendError."""
    gpu, reference = Gpu(), model.load_reference(size, for_gpu=True)
    cache_keys = str(sorted(model.files.items())), gpu.name, gpu.library
    cache_files = {
        precision: CachedFile(
            f"{Path(get_graph_filename(size, precision)).stem}.engine", *cache_keys
        )
        for precision in precisions
    }
    # Cached engines first: a cached FP32 engine means that FP16 has failed on this GPU before.
    attempts = [(name, plan) for name in precisions if (plan := cache_files[name].load())]
    attempts += [(name, b"") for name in precisions]
    errors = []
    for precision, cached_plan in attempts:
        try:
            plan = cached_plan or gpu.build_plan(model.graph(size, precision, for_gpu=True))
            backend = gpu.create_backend(plan, precision)
            backend.verify_output(reference)
        except ENGINE_ERRORS as error:
            errors.append(f"{'cached' if cached_plan else 'new'} {precision} engine: {error}")
            log.warning("Rejected the %s", errors[-1])
            continue
        if not cached_plan:
            cache_files[precision].store(plan)
        return backend
    raise BackendError(
        f"backend='tensorrt' failed for {' and '.join(precisions)} ({'; '.join(errors)})"
    )
