"""The options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from dmp_saliency.errors import InputError
from dmp_saliency.io.parameter_file import read_parameter_file
from dmp_saliency.settings import SPECS, Settings


def _create_setting_option(name: str) -> Any:
    spec = SPECS[name]
    choices = f" One of {spec.constraint}." if spec.choices else ""
    return typer.Option(help=spec.description + choices, show_default=False)


Source = Annotated[Path, typer.Argument(help="A frame directory or a bag.", show_default=False)]
OutputDirectory = Annotated[
    Path, typer.Option("--out", help="The output directory.", show_default=False)
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace the previous outputs in --out.")
]
NoDepth = Annotated[bool, typer.Option("--no-depth", help="Read only a directory's colour images.")]
ParamsFile = Annotated[Path | None, typer.Option(help="The node's parameter file.")]
Model = Annotated[str | None, _create_setting_option("model")]
Backend = Annotated[str | None, _create_setting_option("backend")]
Size = Annotated[str | None, _create_setting_option("size")]
Threads = Annotated[int | None, _create_setting_option("threads")]
Threshold = Annotated[float | None, _create_setting_option("threshold")]
ColorTopic = Annotated[str | None, _create_setting_option("color_topic")]
DepthTopic = Annotated[str | None, _create_setting_option("depth_topic")]
DepthScale = Annotated[float | None, _create_setting_option("depth_scale")]
TargetFrame = Annotated[str | None, _create_setting_option("target_frame")]
TfTopic = Annotated[str | None, _create_setting_option("tf_topic")]
FramePrefix = Annotated[str | None, _create_setting_option("frame_prefix")]
RobotDescriptionTopic = Annotated[str | None, _create_setting_option("robot_description_topic")]


def load_settings(context: typer.Context) -> Settings:
    """Return the defaults, overridden by the parameter file and then by the command's options."""
    arguments = {name: value for name, value in context.params.items() if value is not None}
    parameter_file = arguments.get("params_file")
    settings = read_parameter_file(Path(parameter_file)) if parameter_file else Settings()
    overrides = {name: value for name, value in arguments.items() if name in SPECS}
    return settings.replace_values(overrides)


def check_outputs_absent(paths: Iterable[Path], overwrite: bool) -> None:
    """Raise InputError if one of the paths exists, unless `overwrite`."""
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists: choose another --out, or pass --overwrite")
