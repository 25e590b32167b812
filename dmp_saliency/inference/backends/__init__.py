"""The inference runtimes, and the selection among them."""

import logging
from dataclasses import replace

from dmp_saliency.errors import BackendError, InputError
from dmp_saliency.inference.backends.base import Backend
from dmp_saliency.inference.backends.cpu import has_vnni
from dmp_saliency.inference.backends.onnxruntime import open_onnxruntime
from dmp_saliency.inference.backends.openvino import open_openvino
from dmp_saliency.inference.backends.tensorrt.backend import open_tensorrt
from dmp_saliency.inference.backends.tensorrt.cuda import has_nvidia_gpu
from dmp_saliency.inference.model_folder import ModelFolder, get_graph_filename
from dmp_saliency.settings import BACKENDS

# Fastest first. Each imports its library when it is called, because the imports are slow.
BACKEND_FACTORIES = {
    "tensorrt": open_tensorrt,
    "openvino": open_openvino,
    "onnxruntime": open_onnxruntime,
}
log = logging.getLogger(__name__)


def open_backend(name: str, model: ModelFolder, size: tuple[int, int], threads: int) -> Backend:
    """Return a backend that reproduces the model's reference outputs, or raise BackendError.

    Only the name 'auto' falls back from one runtime to the next.
    """
    if name not in BACKENDS:
        raise InputError(f"backend '{name}' is not one of {', '.join(BACKENDS)}")
    if name != "auto":
        return BACKEND_FACTORIES[name](model, size, threads)
    errors: list[str] = []
    for candidate_name in _rank_backends(model, size):
        try:
            backend = BACKEND_FACTORIES[candidate_name](model, size, threads)
        except BackendError as error:
            errors.append(str(error))
            continue
        explanation = f", because {' and '.join(errors)}" if errors else ""
        log.info("Using %s%s", backend.description, explanation)
        if errors and has_nvidia_gpu():
            warning = f"the NVIDIA GPU is not used, because {errors[0]}"
            log.warning("%s. Set backend to a CPU runtime to silence this warning", warning)
            return replace(backend, warning=warning)
        return backend
    raise BackendError(f"no backend works: {'; '.join(errors)}")


def _rank_backends(model: ModelFolder, size: tuple[int, int]) -> list[str]:
    if get_graph_filename(size, "int8") in model.files and not has_vnni():
        # Without VNNI only ONNX Runtime can run the int8 graph, which makes it the faster one.
        return ["tensorrt", "onnxruntime", "openvino"]
    return list(BACKEND_FACTORIES)
