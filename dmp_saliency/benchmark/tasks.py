"""The tasks that the benchmark times: networks, and the pipeline up to each output."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from operator import attrgetter
from typing import Any

from dmp_saliency.benchmark.timing import Task
from dmp_saliency.frame import Frame
from dmp_saliency.inference.predictor import Predictor
from dmp_saliency.outputs.images import IMAGES
from dmp_saliency.pipeline import Pipeline
from dmp_saliency.results import Analysis

NON_IMAGE_OUTPUTS = ("boxes", "target_grasp", "grasps", "points", "obstacle_points")
OUTPUTS: dict[str, Callable[[Analysis], Any]] = {
    **IMAGES,
    **{name: attrgetter(name) for name in NON_IMAGE_OUTPUTS},
}


def create_network_tasks(predictor: Predictor, frame: Frame) -> dict[str, Task]:
    """Return tasks, by title, for the network alone and for `predict` on this frame."""
    color, depth, _ = predictor.model.load_reference(predictor.input_size)
    return {
        "bare network": partial(predictor.network.run, color, depth),
        "frame to mask": partial(predictor.predict, frame.color, frame.depth),
    }


def create_pipeline_task(
    pipeline: Pipeline, frames: Sequence[Frame], output_names: Sequence[str]
) -> Task:
    """Return a task that processes the next of `frames` and computes these of `OUTPUTS`."""
    frame_cycle = cycle(frames)

    def compute_outputs() -> list[Any]:
        analysis = pipeline.process(next(frame_cycle))
        # The node too skips the 3D outputs of a frame for which they are withheld.
        return [
            OUTPUTS[name](analysis)
            for name in output_names
            if name in IMAGES or not analysis.why_no_3d
        ]

    return compute_outputs
