"""dmp-saliency demo."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from dmp_saliency.cli import options
from dmp_saliency.errors import SaliencyError
from dmp_saliency.evaluation.overlap import compute_overlap
from dmp_saliency.evaluation.replay import raise_for_faults
from dmp_saliency.frame import Frame, InvalidFrame
from dmp_saliency.io.atomic import replace_results
from dmp_saliency.io.images import write_image
from dmp_saliency.io.labels import find_labels
from dmp_saliency.io.recording import Recording, open_recording
from dmp_saliency.ros.environment import confine_this_process, require_ros

SAMPLE = Path(__file__).parents[1] / "sample"
SAMPLE_REPEAT_COUNT = 10
# Frames are decoded ahead, so that decoding is excluded from the timings.
MAX_PRELOADED_BYTES = 400e6


def demo(
    context: typer.Context,
    path: Annotated[
        Path | None, typer.Argument(help="A directory of frames or a bag. Default: the sample.")
    ] = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="For the overlays. Default: new, in demo-output/.")
    ] = None,
    rate: Annotated[float, typer.Option(min=0.1, max=1000, help="Frames a second.")] = 30,
    overwrite: options.Overwrite = False,
    params_file: options.ParamsFile = None,
    model: options.Model = None,
    backend: options.Backend = None,
    size: options.Size = None,
    color_topic: options.ColorTopic = None,
    depth_topic: options.DepthTopic = None,
) -> None:
    """Start the real node, play frames to it over DDS on this host alone, and save overlays."""
    require_ros()
    settings = options.load_settings(context)
    recording = open_recording(path or SAMPLE / "bag", settings)
    labels = find_labels(path or SAMPLE) if (path or SAMPLE).is_dir() else {}
    output_directory = output_directory or Path("demo-output", time.strftime("%Y-%m-%d_%H-%M-%S"))
    options.check_outputs_absent(output_directory.glob("*.jpg"), overwrite)
    confine_this_process()
    from dmp_saliency.demo.player import FramePlayer
    from dmp_saliency.ros.node_process import start_node_process

    invalid_frames: list[InvalidFrame] = []
    sent_count, latencies, intervals, ious = 0, [], [], {}
    # No robot is played, so the node need not wait for DDS to discover a description.
    parameters = {**settings.get_non_default_values(), "robot_description_topic": ""}
    with (
        start_node_process(parameters) as process,
        process.collect_images("mask") as masks,
        replace_results(output_directory, "demo") as staging_directory,
    ):
        player = FramePlayer(process, masks)
        for frames in _read_batches(recording, invalid_frames):
            played_frames = frames * (1 if path else SAMPLE_REPEAT_COUNT)
            timings = [timing for timing in player.play_frames(played_frames, rate) if timing]
            sent_count += len(played_frames)
            latencies += [timing.latency for timing in timings]
            intervals += np.diff([timing.arrival_time for timing in timings]).tolist()
            # Sequential and untimed, so that a slow machine also saves every frame's overlay.
            for frame, mask, overlay in player.collect_results(frames):
                write_image(staging_directory / f"{frame.name}.jpg", overlay)
                if frame.name in labels:
                    truth = labels[frame.name].read(mask.shape)
                    is_scored = np.ones_like(mask) if truth.ignore is None else ~truth.ignore
                    ious[frame.name] = compute_overlap(mask[is_scored], truth.mask[is_scored]).iou
    if not latencies:
        raise_for_faults(invalid_frames)
        raise SaliencyError("the node answered no frame; its log above says why")
    print(f"\nAnswered  {len(latencies)} of {sent_count} frames")
    if len(latencies) < sent_count:
        print(f"          This machine is slower than {rate:g} Hz, so the node dropped some.")
        print("          For more, try --size fast.")
    if intervals:
        print(f"Rate      {1 / np.mean(intervals):.1f} Hz")
    median_ms, p95_ms = 1000 * np.percentile(latencies, (50, 95))
    print(f"Latency   {median_ms:.1f} ms median, {p95_ms:.1f} ms 95th percentile")
    if ious:
        print(f"IoU       {np.mean(list(ious.values())):.3f} on {len(ious)} labelled frames")
    print(f"Overlays  {output_directory}")
    raise_for_faults(invalid_frames)


def _read_batches(
    recording: Recording, invalid_frames: list[InvalidFrame]
) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    for frame in recording:
        if isinstance(frame, InvalidFrame):
            invalid_frames.append(frame)
            continue
        batch.append(frame)
        if 2 * frame.color.nbytes * len(batch) > MAX_PRELOADED_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch
