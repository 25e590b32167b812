"""Replays a network's outputs, so that the host's work can be timed as it would be beside a GPU."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from dmp_saliency.frame import Frame
from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.inference.backends.base import Backend, Runner
from dmp_saliency.inference.model_folder import COLOR_INPUT
from dmp_saliency.inference.resizing import resize_depth

KEY_STRIDE = 16
"""Pixels between the samples that identify an input image. Fewer samples are faster to compare."""


class ReplayRunner:
    """Runs each distinct image once, and afterwards returns copies of the stored outputs."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._outputs: dict[bytes, dict[str, np.ndarray]] = {}

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """See `Runner.run`."""
        key = inputs[COLOR_INPUT][0, ::KEY_STRIDE, ::KEY_STRIDE].tobytes()
        if key not in self._outputs:
            self._outputs[key] = self._runner.run(inputs)
        return {name: values.copy() for name, values in self._outputs[key].items()}

    def close(self) -> None:
        """See `Runner.close`."""
        self._runner.close()


def create_replay_backend(backend: Backend) -> Backend:
    """Return `backend` with its runner wrapped in a `ReplayRunner`."""
    return replace(backend, runner=ReplayRunner(backend.runner))


def resize_frame(frame: Frame, width: int, height: int) -> Frame:
    """Return the frame stretched to this size. Without intrinsics it gets typical ones."""
    old_height, old_width = frame.color.shape[:2]
    camera = frame.intrinsics or Intrinsics.create_default(old_width, old_height)
    scale_x, scale_y = width / old_width, height / old_height
    camera = replace(
        camera,
        width=width,
        height=height,
        fx=camera.fx * scale_x,
        fy=camera.fy * scale_y,
        cx=(camera.cx + 0.5) * scale_x - 0.5,
        cy=(camera.cy + 0.5) * scale_y - 0.5,
    )
    depth = None if frame.depth is None else resize_depth(frame.depth, (width, height))
    return Frame(frame.name, cv2.resize(frame.color, (width, height)), depth, camera)
