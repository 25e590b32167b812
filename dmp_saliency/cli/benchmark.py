"""dmp-saliency benchmark."""

import platform
from collections.abc import Mapping
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from dmp_saliency.benchmark.baseline_model import BaselineModel
from dmp_saliency.benchmark.replay import create_replay_backend, resize_frame
from dmp_saliency.benchmark.scene import BoxGridPredictor, create_box_grid_frame
from dmp_saliency.benchmark.tasks import OUTPUTS, create_network_tasks, create_pipeline_task
from dmp_saliency.benchmark.timing import Task, time_interleaved
from dmp_saliency.cli import options
from dmp_saliency.console.progress import track_progress
from dmp_saliency.errors import BackendError, InputError
from dmp_saliency.frame import Frame, check_image_size
from dmp_saliency.inference.backends import BACKEND_FACTORIES
from dmp_saliency.inference.model_folder import ModelFolder
from dmp_saliency.inference.predictor import Predictor
from dmp_saliency.io.recording import open_recording
from dmp_saliency.pipeline import Pipeline
from dmp_saliency.settings import Settings

# Width, height and object count.
SWEEP_CASES = (
    (320, 240, 10),
    (640, 480, 1),
    (640, 480, 10),
    (640, 480, 50),
    (1280, 720, 10),
    (2048, 1536, 10),
    (2048, 1536, 50),
)
MAX_REPLAYED_FRAMES = 100
"""All of them are held in memory, at 5 MB each for 1280x720."""
GroupedTasks = dict[tuple[str, str], Task]
"""Tasks by the title of their table and of their row."""


def benchmark(
    context: typer.Context,
    against: Annotated[
        list[Path] | None, typer.Option(help="An ONNX file to time for comparison. Repeatable.")
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Time each output over frame sizes and object counts.")
    ] = False,
    replay: Annotated[
        Path | None,
        typer.Option(help="Time all but the network on these frames, by replaying its outputs."),
    ] = None,
    width: int = 640,
    height: int = 480,
    round_count: Annotated[
        int, typer.Option("--turns", min=1, help="The number of interleaved timing rounds.")
    ] = 20,
    model: options.Model = None,
    backend: options.Backend = None,
    threads: options.Threads = None,
) -> None:
    """Time each of the model's sizes on each backend, interleaved with any other networks."""
    check_image_size(width, height, "the frame")
    settings = options.load_settings(context)
    if sweep and (against or replay):
        raise typer.BadParameter("it excludes --against and --replay", param_hint="--sweep")
    if sweep:
        _run_sweep(settings, round_count)
        return
    baselines = [BaselineModel(path, settings.threads) for path in against or ()]
    print(f"{width}x{height} frames on {platform.machine()}")
    if replay:
        tasks = _create_replay_tasks(settings, baselines, replay, (width, height))
    else:
        tasks = _create_comparison_tasks(settings, baselines, (width, height))
    _print_tables(time_interleaved(tasks, track_progress(range(round_count), "Timing")))


def _print_tables(durations: Mapping[tuple[str, str], list[float]]) -> None:
    first_median = np.median(next(iter(durations.values())))
    for table in dict.fromkeys(table for table, _ in durations):
        print(f"\n{table:44}{'median ms':>10}{'p95 ms':>9}{'times the first':>17}")
        for row in (row for row_table, row in durations if row_table == table):
            median, p95 = np.percentile(durations[table, row], (50, 95))
            print(f"  {row:42}{median:10.2f}{p95:9.2f}{median / first_median:17.2f}")


def _create_comparison_tasks(
    settings: Settings, baselines: list[BaselineModel], frame_size: tuple[int, int]
) -> GroupedTasks:
    tasks: GroupedTasks = {}
    frame, size_names = (
        create_box_grid_frame(*frame_size, 10),
        ModelFolder.open(settings.model).sizes,
    )
    is_auto = settings.backend == "auto"
    for backend_name in reversed(BACKEND_FACTORIES) if is_auto else [settings.backend]:
        try:
            predictors = {
                name: Predictor(settings.model, backend_name, name, settings.threads)
                for name in size_names
            }
        except BackendError as error:
            if not is_auto:
                raise
            print(f"Not timed: {error}")
            continue
        tasks |= _create_baseline_tasks(baselines, predictors["default"])
        for size_name, predictor in predictors.items():
            prefix = "{} ({}x{})".format(size_name, *predictor.input_size)
            for title, task in create_network_tasks(predictor, frame).items():
                tasks[predictor.backend, f"{prefix}: {title}"] = task
    if not tasks:
        raise BackendError("no backend works")
    return tasks


def _create_baseline_tasks(baselines: list[BaselineModel], predictor: Predictor) -> GroupedTasks:
    tasks = {}
    for baseline in baselines:
        try:
            tasks[predictor.backend, str(baseline.path)] = baseline.create_task(predictor.network)
        except BackendError as error:
            print(f"Not timed: {baseline.path} in {predictor.network.name}: {error}")
    return tasks


def _create_replay_tasks(
    settings: Settings, baselines: list[BaselineModel], path: Path, frame_size: tuple[int, int]
) -> GroupedTasks:
    valid_frames = (frame for frame in open_recording(path, settings) if isinstance(frame, Frame))
    frames = [
        resize_frame(frame, *frame_size) for frame in islice(valid_frames, MAX_REPLAYED_FRAMES)
    ]
    if not frames:
        raise InputError(f"--replay: {path} has no valid frame")
    predictor = Predictor(settings.model, settings.backend, settings.size, settings.threads)
    tasks = _create_baseline_tasks(baselines, predictor)
    predictor.network = create_replay_backend(predictor.network)
    for frame in track_progress(frames, "Running the network"):
        predictor.predict(frame.color, frame.depth)
    table, images = (
        f"{len(frames)} frames, without the network",
        cycle((frame.color, frame.depth) for frame in frames),
    )
    tasks[table, "frame to mask"] = lambda: predictor.predict(*next(images))
    rows = {"labels and the target's grasp": ["labels", "target_grasp"], "all outputs": [*OUTPUTS]}
    for row, output_names in rows.items():
        tasks[table, row] = create_pipeline_task(
            Pipeline(settings, predictor), frames, output_names
        )
    return tasks


def _run_sweep(settings: Settings, round_count: int) -> None:
    segmenter = BoxGridPredictor(settings.model, settings.backend, settings.size, settings.threads)
    tasks, object_counts = {}, []
    rows = {**{name: [name] for name in OUTPUTS}, "all": list(OUTPUTS)}
    for case in SWEEP_CASES:
        pipeline, frame = Pipeline(settings, segmenter), create_box_grid_frame(*case)
        object_counts.append(len(pipeline.process(frame).objects))
        for row, output_names in rows.items():
            tasks[row, case] = create_pipeline_task(pipeline, [frame], output_names)
    durations = time_interleaved(tasks, track_progress(range(round_count), "Timing"))
    print(f"{segmenter.backend}: median ms from a frame to each output alone")
    print(f"{'':16}" + "".join(f"{f'{width}x{height}':>10}" for width, height, _ in SWEEP_CASES))
    print(f"{'objects found':16}" + "".join(f"{count:10}" for count in object_counts))
    for row in rows:
        medians = (np.median(durations[row, case]) for case in SWEEP_CASES)
        print(f"{row:16}" + "".join(f"{median:10.1f}" for median in medians))
