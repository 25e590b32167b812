"""The interface that every inference runtime implements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dmp_saliency.errors import BackendError
from dmp_saliency.inference.model_folder import COLOR_INPUT, DEPTH_INPUT, NetworkOutputs, Reference
from dmp_saliency.inference.reference_check import ERROR_LIMITS, compute_output_error


class Runner(Protocol):
    """One ONNX graph of fixed shapes, loaded into one runtime. Any thread may call it."""

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the graph's outputs by name, as new arrays."""

    def close(self) -> None:
        """Free the graph and its buffers."""


@dataclass(frozen=True)
class Backend:
    """A model's graph in a runner."""

    name: str
    precision: str
    description: str
    runner: Runner
    warning: str = ""
    """The reason why an installed GPU is not used, if any."""

    def run(self, color: np.ndarray, depth: np.ndarray) -> NetworkOutputs:
        """Run uint8 (H, W, 3) colour and float32 (H, W) depth of the network's input size."""
        outputs = self.runner.run({COLOR_INPUT: color[None], DEPTH_INPUT: depth[None]})
        return {name: batch[0] for name, batch in outputs.items()}

    def measure_error(self, reference: Reference) -> float:
        """Return the RMS error of this backend on the reference frame, in logits."""
        return compute_output_error(self.run(reference.color, reference.depth), reference.outputs)

    def verify_output(self, reference: Reference) -> None:
        """Close this backend and raise BackendError unless it reproduces the reference outputs."""
        try:
            error, limit = self.measure_error(reference), ERROR_LIMITS[self.precision]
            if not error <= limit:  # NaN fails too
                raise BackendError(
                    f"its output differs from the model's reference by {error:.2g} logits RMS, "
                    f"over the {self.precision} limit of {limit}"
                )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the runner."""
        self.runner.close()
