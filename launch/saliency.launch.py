"""Starts the saliency node. Arguments override the parameter file, which overrides the preset.

Launch files that include each other share one set of launch configurations. So this one declares
its own in a scope, and reads a commonly used name only if its own include action passes it.
"""

import inspect
import sys
from dataclasses import asdict
from pathlib import Path

import yaml
from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
)
from launch.conditions import IfCondition
from launch.logging import get_logger
from launch.substitutions import LaunchConfiguration
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from dmp_saliency.errors import describe_unknown_name
from dmp_saliency.io.share import find_camera_presets, find_config_directory
from dmp_saliency.settings import SPECS, Settings

ARGUMENTS = {
    "camera": f"A preset of topic names: {', '.join(find_camera_presets())}. Empty: realsense.",
    "params_file": "A parameter file.",
    "namespace": "The node's namespace.",
    "rviz": "Also open RViz.",
    "rviz_frame": "RViz's fixed frame. Empty: target_frame, or else the camera's root frame.",
    "use_sim_time": "Follow /clock.",
    **{name: spec.description for name, spec in SPECS.items()},
}
COMMON_NAMES = {
    "camera", "params_file", "namespace", "rviz", "model", "size", "backend", "threads",
    "autostart", "enabled", "threshold", "gripper", "target_frame", "frame_prefix",
}  # fmt: skip
ROOT_FRAMES = {
    "zed": "zed_camera_link",
    "zed_legacy": "zed_camera_link",
    "oakd": "oak-d-base-frame",
    "oakd_v3": "oak_parent_frame",
    "azure_kinect": "camera_base",
}
MIN_TYPO_SIMILARITY = 0.85
"""A parent launch file may pass any names, so only those this similar to ours get a warning."""


def find_include_arguments(context):
    """Return the substitutions, by name, that the include action of this file passes.

    launch has no public way to get them (checked from Humble to Rolling; see ros2/launch#689).
    The context merges them with the configurations of all other files, and the event's launch
    description lacks every include action that an OpaqueFunction creates. So the action is taken
    from the stack frame of launch's visitor. Without one, every configuration counts as passed.
    """
    for frame_info in inspect.stack(0):
        entity = frame_info.frame.f_locals.get("entity")
        if isinstance(entity, IncludeLaunchDescription):
            arguments = (
                map(normalize_to_list_of_substitutions, pair) for pair in entity.launch_arguments
            )
            return {perform_substitutions(context, name): value for name, value in arguments}
    return dict.fromkeys(context.launch_configurations, ())


def read_arguments(context):
    """Return the non-empty values that are meant for this file, and warn of misspelt names."""
    logger, passed_names = get_logger("saliency"), set(find_include_arguments(context))
    is_top_level = Path(__file__).name in (Path(word).name for word in sys.argv)
    min_similarity = 0 if is_top_level else MIN_TYPO_SIMILARITY
    for name in passed_names - set(ARGUMENTS) - {"launch-prefix", "launch-prefix-filter"}:
        if warning := describe_unknown_name("argument", name, ARGUMENTS, min_similarity):
            logger.warning(warning)
    configurations = context.launch_configurations
    arguments = {name: configurations[name] for name in ARGUMENTS if configurations.get(name)}
    for name in sorted((COMMON_NAMES & set(arguments)) - passed_names):
        logger.info(f"{name}:={arguments.pop(name)} was not passed to this file: ignored")
    return arguments


def list_parameter_files(camera, params_file):
    """Return the paths of the camera's preset and, unless it is None, of `params_file`."""
    presets = find_camera_presets()
    if camera not in presets:
        raise ValueError(describe_unknown_name("camera", camera, presets))
    if params_file is None:
        return [str(presets[camera])]
    path = Path(params_file).expanduser()
    # launch_ros would only warn, and the robot would run without its workspace limits.
    if not path.is_file():
        raise FileNotFoundError(f"params_file {path} does not exist")
    return [str(presets[camera]), str(path)]


def build_parameter_overrides(arguments):
    """Return the arguments that are node parameters, each with its setting's type."""
    overrides = {}
    for name, default in {**asdict(Settings()), "use_sim_time": False}.items():
        if name in arguments and default == ():
            numbers = yaml.safe_load(f"[{arguments[name].strip('[] ')}]")
            overrides[name] = [float(number) for number in numbers]
        elif name in arguments:
            overrides[name] = ParameterValue(LaunchConfiguration(name), value_type=type(default))
    return overrides


def create_nodes(context):
    """Return the actions for the node and, with rviz:=true, for RViz."""
    arguments = read_arguments(context)
    camera = arguments.get("camera", "realsense")
    parameter_files = list_parameter_files(camera, arguments.get("params_file"))
    # Never None: the overrides outrank a file's named section only if the full name is known.
    namespace = arguments.get("namespace", "")
    fixed_frame = (
        arguments.get("rviz_frame")
        or arguments.get("target_frame")
        or ROOT_FRAMES.get(camera, "camera_link")
    )
    return [
        # RViz is first: if it is not installed, launch aborts and would leave the node running.
        Node(
            package="rviz2",
            executable="rviz2",
            namespace=namespace,
            arguments=["-d", str(find_config_directory() / "saliency.rviz"), "-f", fixed_frame],
            condition=IfCondition(arguments.get("rviz", "false")),
        ),
        Node(
            package="dmp_saliency",
            executable="saliency_node",
            name="saliency",
            namespace=namespace,
            parameters=[*parameter_files, build_parameter_overrides(arguments)],
            output="screen",
        ),
    ]


def unset_params_file(context):
    """Keep a `params_file` that was passed to this file from leaking into the next include."""
    substitutions = find_include_arguments(context).get("params_file")
    # A parent that forwards its own params_file still needs it.
    if substitutions and not any("params_file" in part.describe() for part in substitutions):
        del context.launch_configurations["params_file"]


def generate_launch_description():
    """Return the launch description."""
    declarations = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in ARGUMENTS.items()
    ]
    return LaunchDescription(
        [
            GroupAction([*declarations, OpaqueFunction(function=create_nodes)]),
            OpaqueFunction(function=unset_params_file),
        ]
    )
