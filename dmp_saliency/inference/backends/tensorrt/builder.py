"""Builds a serialised engine from an ONNX graph, whose tensor types set the precision."""

from functools import cache
from typing import Any

from dmp_saliency.errors import BackendError
from dmp_saliency.inference.backends.tensorrt.cache import CachedFile
from dmp_saliency.inference.backends.tensorrt.cuda import RTX_MODULE

WORKSPACE_BYTES = 1 << 30
"""Scratch memory that a layer may use. More allows more tactics, but a Jetson has little."""


@cache
def get_logger(trt: Any) -> Any:
    """Return a single logger, because TensorRT keeps the first one for the whole process."""
    return trt.Logger(trt.Logger.WARNING)


def build_engine(
    trt: Any, graph: bytes, timings: CachedFile, rtx_architecture: str = "CURRENT"
) -> bytes:
    """Build a serialised engine from an ONNX file's content. Raises BackendError on failure.

    `trt` is the tensorrt or tensorrt_rtx module. `timings` caches layer timings, so that a
    fine-tuned model builds faster. TensorRT-RTX needs no GPU if `rtx_architecture` is, say, 'SM86'.
    """
    builder = trt.Builder(get_logger(trt))
    # The flag's value differs between releases.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, get_logger(trt))
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse the graph: {errors}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    # TF32 would round the plane fit's sums to 10 bits, which is millimetres of height.
    config.clear_flag(trt.BuilderFlag.TF32)
    timing_cache = config.create_timing_cache(timings.load())
    # TensorRT refuses a damaged timing cache, or one from another device.
    if timing_cache is None or not config.set_timing_cache(timing_cache, ignore_mismatch=False):
        timing_cache = config.create_timing_cache(b"")
        config.set_timing_cache(timing_cache, ignore_mismatch=False)
    if trt.__name__ == RTX_MODULE:
        # By default it builds one larger engine for all RTX architectures.
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, rtx_architecture), 0)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BackendError("TensorRT could not build an engine; see its log for the cause")
    timings.store(bytes(timing_cache.serialize()))
    return bytes(plan)
