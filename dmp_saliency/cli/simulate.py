"""dmp-saliency simulate."""

import ctypes.util
import os
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from dmp_saliency.cli import options
from dmp_saliency.errors import SaliencyError
from dmp_saliency.inference.predictor import Predictor
from dmp_saliency.ros.environment import confine_this_process, require_ros


def simulate(
    context: typer.Context,
    gripper: Literal["parallel", "suction"] = "parallel",
    layout: Annotated[
        Literal["scattered", "packed", "pile", "deep-pile"] | None,
        typer.Option(help="Default: scattered, or every layout in a benchmark."),
    ] = None,
    camera: Literal["fixed", "wrist"] = "fixed",
    objects: Annotated[int, typer.Option(min=0, max=12, help="How many objects.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same cell.")] = 0,
    output_path: Annotated[Path, typer.Option("--out", help="For the animation.")] = Path(
        "demo-output/cell.gif"
    ),
    overwrite: options.Overwrite = False,
    benchmark: Annotated[
        int, typer.Option(min=0, help="Count picks over this many rounds of each layout instead.")
    ] = 0,
    tuning: Annotated[
        bool, typer.Option("--tuning", help="Benchmark on the shapes that are for tuning planners.")
    ] = False,
    baselines: Annotated[bool, typer.Option(help="Benchmark the two baseline methods too.")] = True,
    model: options.Model = None,
    backend: options.Backend = None,
    size: options.Size = None,
) -> None:
    """Let a simulated Panda clear a table through the real node, and save an animation."""
    if os.environ.setdefault("MUJOCO_GL", "osmesa") == "osmesa" and not ctypes.util.find_library(
        "OSMesa"
    ):
        raise SaliencyError(
            "rendering without a display needs OSMesa: sudo apt install libosmesa6. With a GPU, "
            "MUJOCO_GL=egl does without it"
        )
    from dmp_saliency.simulation.benchmark import run_benchmark
    from dmp_saliency.simulation.scenery import LAYOUTS
    from dmp_saliency.simulation.world import CellConfig, PickOutcome

    settings = options.load_settings(context)
    layouts = [layout] if layout else LAYOUTS
    if benchmark:
        with closing(Predictor(settings.model, settings.backend, settings.size)) as predictor:
            run_benchmark(predictor, gripper, layouts, objects, benchmark, tuning, baselines)
        return
    options.check_outputs_absent([output_path], overwrite)
    require_ros()
    confine_this_process()
    from dmp_saliency.simulation.simulated_cell import run_cell

    statistics = run_cell(
        CellConfig(gripper, layouts[0], camera, objects, seed), settings, output_path
    )
    print(
        f"{statistics.cleared_count} of {statistics.object_count} objects cleared; "
        f"{statistics.outcomes[PickOutcome.HELD]} of {statistics.pick_count} grasps held; "
        f"{statistics.outcomes[PickOutcome.CONTACT]} contacts during the approach"
    )
    print(statistics.format_reasons())
    print(f"Animation: {output_path}")
