"""What the two CPU runtimes share: thread count, CPU features, and the choice of precision."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from dmp_saliency.errors import BackendError
from dmp_saliency.inference.backends.base import Backend, Runner
from dmp_saliency.inference.model_folder import ModelFolder, get_graph_filename

CPU_INFO = Path("/proc/cpuinfo")
DEFAULT_THREAD_COUNT = 2
"""More threads shorten a frame, but take cores from the robot's other nodes."""
log = logging.getLogger(__name__)


def resolve_thread_count(threads: int) -> int:
    """Return the number of CPU threads for a value of the `threads` setting."""
    return threads or min(DEFAULT_THREAD_COUNT, os.cpu_count() or 1)


def has_vnni() -> bool:
    """Return whether the CPU has VNNI, without which x86's fastest int8 products overflow."""
    return CPU_INFO.exists() and "vnni" in CPU_INFO.read_text()


def open_cpu_backend(
    name: str,
    model: ModelFolder,
    size: tuple[int, int],
    threads: int,
    precisions: Sequence[str],
    create_runner: Callable[[bytes, str], Runner],
) -> Backend:
    """Return a backend in the first of `precisions` that reproduces the model's reference.

    `create_runner` takes an ONNX file and a precision. Raises BackendError if all precisions fail.
    """
    errors, reference = [], model.load_reference(size)
    for precision in precisions:
        graph_precision = "int8" if precision == "int8" else "fp32"
        if precision == "int8" and get_graph_filename(size, "int8") not in model.files:
            continue
        description = f"{name} (CPU, {precision.upper()}, {resolve_thread_count(threads)} threads)"
        try:
            runner = create_runner(model.graph(size, graph_precision), precision)
            backend = Backend(name, precision, description, runner)
            backend.verify_output(reference)
        except (BackendError, RuntimeError) as error:
            errors.append(f"{description}: {error}")
            log.warning("Rejected %s", errors[-1])
        else:
            return backend
    raise BackendError("; ".join(errors))
