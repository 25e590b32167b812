"""The launch file under ROS's own launch tools, where those are installed."""

import shutil
import subprocess

import numpy as np
import pytest
from rcl_interfaces.srv import GetParameters

pytest.importorskip("launch_ros.actions")
if subprocess.run([shutil.which("ros2") or "false", "pkg", "prefix", "dmp_saliency"]).returncode:
    pytest.skip("ros2 does not find the package installed", allow_module_level=True)

LAUNCH_COMMAND = ["ros2", "launch", "dmp_saliency", "saliency.launch.py"]
# A robot's bring-up, with one driver's arguments before the include and another's after it.
PARENT_LAUNCH_FILE = """
from ament_index_python import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, LogInfo, OpaqueFunction
from launch.substitutions import LaunchConfiguration

def generate_launch_description():
    path = get_package_share_directory("dmp_saliency") + "/launch/saliency.launch.py"
    defaults = {"use_sim_time": "false", "params_file": "oak.yaml", "max_depth": "15"}
    include = IncludeLaunchDescription(path, launch_arguments=ARGUMENTS.items())
    return LaunchDescription([
        DeclareLaunchArgument("model", default_value="robot.urdf"),
        OpaqueFunction(function=lambda _: [include]) if IS_DEFERRED else include,
        *(DeclareLaunchArgument(name, default_value=value) for name, value in defaults.items()),
        *(LogInfo(msg=[f"driver {name}=", LaunchConfiguration(name)]) for name in defaults),
    ])
"""


@pytest.fixture
def params_file(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text("/**/saliency:\n  ros__parameters: {roi_right: 0.5, roi_top: 0.9}")
    return path


def assert_mask_is_left_half(rig, frame, expected):
    rig.subscribe_outputs("mask")
    mask = rig.request_mask(frame.color, frame.depth)
    assert np.array_equal(mask, expected & (np.arange(640) < 320))


def test_ros2_run_starts_the_node(start_rig, frame, expected):
    run = ["ros2", "run", "dmp_saliency", "saliency_node"]
    rig = start_rig(command=lambda _, arguments: [*run, *arguments], roi_right=0.5)
    assert_mask_is_left_half(rig.start_camera(), frame, expected)


def test_arguments_override_the_file_which_overrides_the_preset(start_rig, params_file):
    arguments = [
        "camera:=azure_kinect",
        f"params_file:={params_file}",
        "roi_top:=0",
        "max_dept:=1.2",
    ]
    arguments += ["size:=fast", "threads:=1", "workspace_min:=[-9, -9, 0]", "workspace_max:=9,9,9"]
    rig = start_rig(
        command=lambda namespace, _: [*LAUNCH_COMMAND, f"namespace:={namespace}", *arguments]
    )
    rig.wait_until(lambda: "'max_dept'; the nearest is 'max_depth'" in rig.log.read_text())
    assert rig.log.read_text().count("there is no argument") == 1
    request = GetParameters.Request(names=["roi_top", "roi_right", "color_topic", "workspace_max"])
    top, right, topic, corner = rig.call_service(GetParameters, "get_parameters", request).values
    assert (top.double_value, right.double_value, topic.string_value) == (0, 0.5, "rgb/image_raw")
    assert list(corner.double_array_value) == [9, 9, 9]


@pytest.mark.parametrize("is_deferred", [False, True], ids=["direct", "opaque_function"])
def test_no_argument_leaks_between_launch_files(
    start_rig, frame, expected, params_file, tmp_path, is_deferred
):
    def build_command(namespace, _):
        arguments = {"namespace": namespace, "params_file": str(params_file), "roi_top": "0"}
        arguments |= {"camera": "azure_kinect", "size": "fast", "threads": "1"}
        (tmp_path / "cell.launch.py").write_text(
            f"ARGUMENTS = {arguments}\nIS_DEFERRED = {is_deferred}\n{PARENT_LAUNCH_FILE}"
        )
        return ["ros2", "launch", tmp_path / "cell.launch.py"]

    rig = start_rig(command=build_command).start_camera(
        topics=("rgb/image_raw", "depth_to_rgb/image_raw")
    )
    assert_mask_is_left_half(rig, frame, expected)
    for assignment in "use_sim_time=false", "params_file=oak.yaml", "max_depth=15":
        assert f"driver {assignment}" in rig.log.read_text()
