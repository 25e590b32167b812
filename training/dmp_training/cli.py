"""The dmp-train command. Subcommands import lazily, as torch takes seconds to load."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from dmp_saliency.console.shell import create_app, run_app
from dmp_saliency.errors import InputError
from dmp_saliency.io.images import read_color, read_depth, write_image
from dmp_training.command_line import OutputDirectoryOption, print_next_command
from dmp_training.config.recipe import MAX_SIDE_LENGTH, MIN_SIDE_LENGTH, Export
from dmp_training.config.recipe_file import load_stages
from dmp_training.scenes import commands as scene_commands

app = create_app("Render scenes, train DMP-Net and export a model directory.")
DataDirectoryOption = Annotated[
    Path, typer.Option("--data", help="The directory to which the recipe's paths are relative.")
]
WeightsArgument = Annotated[
    str,
    typer.Argument(
        help="A run directory, a checkpoint, a model directory, 'shipped' or 'shipped-fast'."
    ),
]

app.command("render")(scene_commands.render_scenes)
app.command("pack")(scene_commands.pack_assets)
app.command("pose")(scene_commands.pose_models)


@app.command("pick-duts")
def select_duts_photographs(
    duts: Annotated[Path, typer.Argument(help="The DUTS-TR directory.")],
    output_directory: OutputDirectoryOption,
    subject: Annotated[
        Literal["objects", "people", "scenery"],
        typer.Option(help="Graspable objects, or people or scenery with nothing to pick."),
    ] = "objects",
) -> None:
    """Copy some of DUTS-TR's photographs into a directory of frames."""
    from dmp_training.data.duts import copy_photographs

    count = copy_photographs(duts, output_directory, subject)
    print(f"{count} photographs are in {output_directory}")


@app.command("orient")
def orient_frames(
    frames: Annotated[Path, typer.Argument(help="A directory of labelled frames.")],
    output_directory: OutputDirectoryOption,
) -> None:
    """Copy labelled frames in eight orientations, for a steadier score on a small set."""
    from dmp_training.data.orientations import write_orientations

    count = write_orientations(frames, output_directory)
    print(f"{count} frames are in {output_directory}.", end=" ")
    print_next_command("dmp-saliency", "eval", output_directory, "--out", "REPORT_DIRECTORY")


@app.command("fit")
def fit_recipe(
    recipe: Annotated[Path, typer.Argument(help="A YAML recipe.")],
    run_directory: Annotated[
        Path | None, typer.Option("--out", help="The run directory. Default: runs/<recipe>.")
    ] = None,
    data_directory: DataDirectoryOption = Path("data"),
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="section.key=value. Repeatable.")
    ] = None,
    workers: Annotated[int, typer.Option(min=0, help="Loader processes; a GPU needs several.")] = 0,
) -> None:
    """Train, or resume a stopped run. The recipe's test sets are scored at the end."""
    stages = load_stages(recipe, overrides or ())
    run_directory = run_directory or Path("runs", recipe.stem)
    from dmp_training.engine.fit import fit_stages

    has_trained = fit_stages(stages, data_directory, run_directory, workers)
    if os.environ.get("RANK", "0") == "0":
        print("Trained." if has_trained else "This run was complete already.", end=" ")
        print_next_command("dmp-train", "export", run_directory, "--out", "MODEL_DIRECTORY")
        if stages[-1].test:
            score_weights(str(run_directory), data_directory)


@app.command("score")
def score_weights(
    weights: WeightsArgument, data_directory: DataDirectoryOption = Path("data")
) -> None:
    """Print S, F, E and MAE on the test sets of the recipe that made the weights."""
    from dmp_training.data.sources import list_examples
    from dmp_training.engine.score import COLUMN_TITLES, score_network
    from dmp_training.engine.weights import load_network, parse_history_entry

    network, history = load_network(weights)
    recipe = parse_history_entry(history[-1])
    if not recipe.test:
        raise InputError(f"the recipe of {weights} has no test sets: try dmp-saliency eval")
    print(f"{'':16}" + "".join(f"{title:>8}" for title in COLUMN_TITLES.values()))
    for name, source in recipe.test.items():
        examples = list_examples(source, data_directory)
        metrics = score_network(network, examples, recipe.export.sizes["default"])
        print(f"{name:16}" + "".join(f"{metrics[key]:8.3f}" for key in COLUMN_TITLES))


@app.command("export")
def export_weights(
    weights: WeightsArgument,
    output_directory: OutputDirectoryOption,
    size: Annotated[
        tuple[int, int] | None,
        typer.Option(help="Width and height, instead of the recipe's sizes."),
    ] = None,
) -> None:
    """Write a model directory for the node, checked against PyTorch."""
    if size and not all(MIN_SIDE_LENGTH <= side <= MAX_SIDE_LENGTH for side in size):
        raise InputError(
            f"--size {size[0]} {size[1]}: each side must be from {MIN_SIDE_LENGTH} "
            f"to {MAX_SIDE_LENGTH}"
        )
    from dmp_training.engine.weights import load_network
    from dmp_training.export.model_directory import export_model

    network, history = load_network(weights)
    size_override = {"sizes": {"default": size}} if size else {}
    export_model(
        network, history, Export(**history[-1]["export"] | size_override), output_directory
    )
    print("Exported.", end=" ")
    model_argument = f"model:={output_directory.resolve()}"
    print_next_command("ros2", "launch", "dmp_saliency", "saliency.launch.py", model_argument)


@app.command("walks")
def draw_pixel_walks(
    color: Path,
    depth: Path,
    pixel: Annotated[tuple[int, int], typer.Option(help="x and y.")],
    output_path: Annotated[Path, typer.Option("--out", help="A new PNG file.")],
    weights: Annotated[str, typer.Option(help="As for export.")] = "shipped",
) -> None:
    """Draw the endpoints of a pixel's learned walks."""
    from dmp_training.engine.weights import load_network
    from dmp_training.model.walks import draw_walks

    if output_path.exists() or output_path.suffix != ".png":
        raise InputError(f"--out must name a .png file that does not exist yet, not {output_path}")
    network, history = load_network(weights)
    width, height = history[-1]["export"]["sizes"]["default"]
    image = draw_walks(network, read_color(color), read_depth(depth), (width, height), pixel)
    write_image(output_path, image)


def main() -> None:
    """Run `dmp-train`."""
    # The hub's client reports usage otherwise.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    run_app(app)
