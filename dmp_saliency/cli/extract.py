"""The extract command."""

import shlex
from contextlib import closing
from typing import Annotated

import typer

from dmp_saliency.cli import options
from dmp_saliency.errors import InputError
from dmp_saliency.evaluation.replay import (
    analyse_frames,
    iterate_frames,
    map_valid_frames,
    raise_for_faults,
)
from dmp_saliency.frame import InvalidFrame
from dmp_saliency.io.atomic import is_empty_directory, stage_directory
from dmp_saliency.io.recording import Recording, open_recording
from dmp_saliency.labelling.export import write_pseudo_labels
from dmp_saliency.labelling.refinement import HUB_MODEL, SamSegmenter
from dmp_saliency.labelling.selection import describe_frame, select_diverse_frames
from dmp_saliency.pipeline import GraspScope, Pipeline


def extract(
    context: typer.Context,
    path: options.Source,
    output_directory: options.OutputDirectory,
    count: Annotated[int, typer.Option(min=1, help="The number of frames to extract.")] = 20,
    refine: Annotated[
        bool, typer.Option("--sharpen", help="Refine the masks with SAM 2.1 (the sam extra).")
    ] = False,
    sam_model: Annotated[str, typer.Option(help="SAM's directory or hub name.")] = HUB_MODEL,
    no_depth: options.NoDepth = False,
    params_file: options.ParamsFile = None,
    model: options.Model = None,
    backend: options.Backend = None,
    color_topic: options.ColorTopic = None,
    depth_topic: options.DepthTopic = None,
    depth_scale: options.DepthScale = None,
    tf_topic: options.TfTopic = None,
    frame_prefix: options.FramePrefix = None,
    robot_description_topic: options.RobotDescriptionTopic = None,
) -> None:
    """Extract diverse and uncertain frames, with pseudo-labels to correct and train on."""
    if not is_empty_directory(output_directory):
        raise InputError(
            f"{output_directory} is not empty and may hold corrected labels: choose another --out"
        )
    settings = options.load_settings(context)
    recording = open_recording(path, settings, use_depth=not no_depth)
    sam = SamSegmenter(sam_model) if refine else None
    faults: list[InvalidFrame] = []
    with closing(Pipeline(settings)) as pipeline:
        if names := _select_frame_names(recording, pipeline, count, faults):
            frames = (f for f in iterate_frames(recording, "Writing") if f.name in names)
            analyses = analyse_frames(frames, pipeline, faults, GraspScope.NONE)
            with stage_directory(output_directory) as staging_directory:
                frame_count = write_pseudo_labels(analyses, staging_directory, sam)
            color_directory = shlex.quote(str(output_directory / "RGB"))
            print(f"{frame_count} frames written to {output_directory}. They are model-labelled:")
            print(f"correct the labels with `labelme {color_directory}`, or edit GT/.")
    raise_for_faults(faults)


def _select_frame_names(
    recording: Recording, pipeline: Pipeline, count: int, faults: list[InvalidFrame]
) -> set[str]:
    frames = iterate_frames(recording, "Selecting")
    descriptors = {
        segmentation.frame.name: describe_frame(segmentation)
        for segmentation in map_valid_frames(frames, pipeline.segment, faults)
    }
    if not descriptors:
        return set()
    names, indices = list(descriptors), select_diverse_frames(list(descriptors.values()), count)
    if len(indices) < count:
        print(f"--count is {count}, but the input has only {len(indices)} distinct valid frames.")
    return {names[index] for index in indices}
