"""The predict command."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dmp_saliency.cli import options
from dmp_saliency.errors import InputError
from dmp_saliency.evaluation.replay import analyse_frames, iterate_frames, raise_for_faults
from dmp_saliency.frame import Frame, InvalidFrame
from dmp_saliency.io.atomic import find_previous_outputs, replace_results
from dmp_saliency.io.images import write_image
from dmp_saliency.io.recording import open_recording
from dmp_saliency.outputs.images import IMAGES
from dmp_saliency.outputs.messages import TOPICS, get_grasp_scope
from dmp_saliency.outputs.summary import build_summary_fields
from dmp_saliency.pipeline import GraspScope, Pipeline
from dmp_saliency.results import Analysis

OBJECTS_OUTPUT, OBJECTS_FILE, BAG_DIRECTORY = "objects", "objects.jsonl", "bag"
OUTPUT_NAMES = [*(name for name in IMAGES if name != "depth"), OBJECTS_OUTPUT]
# The bag writer has only the message types that come with every ROS distribution.
OBJECT_TOPICS = [name for name, topic in TOPICS.items() if topic.is_3d and name != "detections"]
DEFAULT_FRAME_PERIOD_NS = 33_333_333
"""Between the frames of a directory, which have no stamps."""


def predict(
    context: typer.Context,
    path: options.Source,
    output_directory: options.OutputDirectory,
    save: Annotated[
        str, typer.Option(help=f"Comma-separated outputs: {', '.join(OUTPUT_NAMES)}.")
    ] = "mask,objects",
    bag: Annotated[bool, typer.Option("--bag", help="Also write them as a ROS 2 bag.")] = False,
    overwrite: options.Overwrite = False,
    no_depth: options.NoDepth = False,
    params_file: options.ParamsFile = None,
    model: options.Model = None,
    backend: options.Backend = None,
    size: options.Size = None,
    threshold: options.Threshold = None,
    color_topic: options.ColorTopic = None,
    depth_topic: options.DepthTopic = None,
    depth_scale: options.DepthScale = None,
    tf_topic: options.TfTopic = None,
    frame_prefix: options.FramePrefix = None,
    robot_description_topic: options.RobotDescriptionTopic = None,
    target_frame: options.TargetFrame = None,
) -> None:
    """Write masks, objects and grasps for a frame directory or a bag."""
    output_names = list(dict.fromkeys(name.strip() for name in save.split(",")))
    if unknown_names := [name for name in output_names if name not in OUTPUT_NAMES]:
        raise InputError(f"--save takes {', '.join(OUTPUT_NAMES)}, not '{unknown_names[0]}'")
    entries = [OBJECTS_FILE if name == OBJECTS_OUTPUT else name for name in output_names]
    _check_output_paths(path, output_directory, entries + [BAG_DIRECTORY] * bag, overwrite)
    settings = options.load_settings(context)
    recording = open_recording(path, settings, use_depth=not no_depth)
    scope = GraspScope.ALL if OBJECTS_OUTPUT in output_names else get_grasp_scope(output_names)
    faults: list[InvalidFrame] = []
    with (
        closing(Pipeline(settings)) as pipeline,
        replace_results(output_directory, "predict") as staging_directory,
    ):
        frames = _add_missing_stamps(iterate_frames(recording, "Predicting"))
        analyses = analyse_frames(frames, pipeline, faults, scope)
        frame_count = _write_outputs(analyses, staging_directory, output_names, bag, faults)
        if not frame_count:
            raise_for_faults(faults)  # before the previous outputs are replaced
    print(f"{frame_count} of {len(recording)} frames written to {output_directory}")
    raise_for_faults(faults)


def _check_output_paths(
    input_path: Path, output_directory: Path, entries: list[str], overwrite: bool
) -> None:
    """Raise InputError if the `entries` of `output_directory` would replace something."""
    output_paths, resolved_input = [output_directory / e for e in entries], input_path.resolve()
    contains_input = any(resolved_input.is_relative_to(path.resolve()) for path in output_paths)
    if contains_input or resolved_input == output_directory.resolve():
        raise InputError(
            f"the outputs in {output_directory} would overlap the input {input_path}: choose "
            "another --out"
        )
    if not overwrite:
        previous_files = find_previous_outputs(output_directory, "predict")
        output_paths += [output_directory / file for file in previous_files]
    options.check_outputs_absent(output_paths, overwrite)


def _add_missing_stamps(frames: Iterable[Frame | InvalidFrame]) -> Iterator[Frame | InvalidFrame]:
    for frame_number, frame in enumerate(frames, 1):
        if isinstance(frame, Frame) and frame.stamp is None:
            frame = replace(frame, stamp=frame_number * DEFAULT_FRAME_PERIOD_NS)
        yield frame


def _write_outputs(
    analyses: Iterable[Analysis],
    directory: Path,
    output_names: list[str],
    with_bag: bool,
    faults: list[InvalidFrame],
) -> int:
    """Return the number of frames written. One without a requested 3D result is also a fault."""
    image_names = [name for name in output_names if name in IMAGES]
    with_objects, frame_count = OBJECTS_OUTPUT in output_names, 0
    with ExitStack() as stack:
        if with_bag:
            from dmp_saliency.io.bag_writer import BagWriter

            bag_writer = stack.enter_context(BagWriter(directory / BAG_DIRECTORY))
        if with_objects:
            objects_file = stack.enter_context((directory / OBJECTS_FILE).open("w"))
        for analysis in analyses:
            frame, topic_names = analysis.frame, image_names
            for name in image_names:
                image = IMAGES[name](analysis)
                suffix = ".jpg" if image.ndim == 3 else ".png"
                write_image(directory / name / f"{frame.name}{suffix}", image)
            if with_objects:
                record = {"frame": frame.name, **build_summary_fields(analysis)}
                print(json.dumps(record), file=objects_file)
                if not analysis.why_no_3d:
                    topic_names = image_names + OBJECT_TOPICS
                elif analysis.settings.target_frame:
                    cause = f"3D outputs are withheld: {analysis.why_no_3d}"
                    faults.append(InvalidFrame(frame.name, cause))
            for name in topic_names if with_bag else ():
                topic, stamp = TOPICS[name], frame.stamp or 0
                if fields := topic.build_fields(analysis):
                    bag_writer.add_message(f"/saliency/{name}", topic.message_type, stamp, fields)
            frame_count += 1
    return frame_count
