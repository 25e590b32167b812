"""Settings, parameter files and presets."""

from contextlib import nullcontext

import pytest
from support import ROOT

from dmp_saliency import InputError, Settings
from dmp_saliency.io.parameter_file import check_node_is_addressed, read_parameter_file
from dmp_saliency.io.share import find_camera_presets
from dmp_saliency.io.topics import list_transport_topics
from dmp_saliency.ros.environment import build_isolated_environment, use_large_buffers
from dmp_saliency.settings import SPECS


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"treshold": 0.5}, "the nearest is 'threshold'"),
        ({"threshold": 1.5}, "from 0 to 1"),
        ({"threshold": float("nan")}, "from 0 to 1"),
        ({"threshold": True}, "float"),
        ({"threads": 1.5}, "int"),
        ({"target_rule": "best"}, "salient, nearest, largest, central"),
        ({"roi_left": 0.6, "roi_right": 0.5}, "less than roi_right"),
        ({"workspace_min": [0, 0]}, "three numbers"),
        ({"workspace_min": [0, 0, 1], "workspace_max": [1, 1, 1]}, "less than workspace_max"),
        ({"min_depth": 2, "max_depth": 1}, "less than max_depth"),
    ],
)
def test_invalid_settings_are_rejected_with_the_cause(values, cause):
    with pytest.raises(InputError, match=cause):
        Settings().replace_values(values)


@pytest.mark.parametrize("section", ["/**:", "saliency:", "/left/saliency:", "left:\n saliency:"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_node_section_is_read_in_any_encoding(tmp_path, section, encoding):
    text = "other:\n  ros__parameters: {x: 1}\n"
    text += section + "\n  ros__parameters: {max_depth: 2, use_sim_time: true}"
    (tmp_path / "parameters.yaml").write_text(text, encoding)
    assert read_parameter_file(tmp_path / "parameters.yaml") == Settings(max_depth=2.0)


def test_presets_are_distinct_and_realsense_is_the_default():
    presets = {name: read_parameter_file(path) for name, path in find_camera_presets().items()}
    assert len(set(presets.values())) == 8
    assert presets["realsense"] == Settings()


def test_node_reference_matches_the_parameter_specs():
    page = (ROOT / "docs/node.md").read_text()
    for name, spec in SPECS.items():
        default = getattr(Settings(), name)
        default_text = str(default).lower() if isinstance(default, bool) else default
        cells = [
            f"`{name}`",
            f"`{default_text}`" if default_text not in ("", ()) else "",
            spec.constraint,
        ]
        assert (
            f"| {' | '.join([*cells, 'yes' if spec.is_dynamic else 'no', spec.description])} |"
            in page
        )


def test_isolated_environment_drops_the_robots_discovery_settings():
    robot_environment = {
        "ROS_DOMAIN_ID": "70",
        "ROS_STATIC_PEERS": "robot",
        "CYCLONEDDS_URI": "x",
        "HOME": "h",
    }
    robot_environment |= {
        "ROS_DISCOVERY_SERVER": "robot",
        "FASTRTPS_DEFAULT_PROFILES_FILE": "robot.xml",
    }
    for _ in range(200):
        isolated = build_isolated_environment(robot_environment)
        assert not set(isolated.items()) & set(robot_environment.items()) - {("HOME", "h")}
    assert isolated["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
    assert isolated["FASTRTPS_DEFAULT_PROFILES_FILE"].endswith("fastdds_localhost.xml")


def test_existing_dds_profile_is_preserved():
    environment = {"FASTDDS_DEFAULT_PROFILES_FILE": "custom.xml"}
    use_large_buffers(environment)
    assert environment == {"FASTDDS_DEFAULT_PROFILES_FILE": "custom.xml"}


def test_unknown_parameter_is_a_warning_under_a_wildcard_and_else_an_error(tmp_path, caplog):
    (tmp_path / "parameters.yaml").write_text("/**: {ros__parameters: {treshold: 0.4}}")
    assert read_parameter_file(tmp_path / "parameters.yaml") == Settings()
    assert "the nearest is 'threshold'" in caplog.text
    (tmp_path / "parameters.yaml").write_text("saliency: {ros__parameters: {treshold: 0.4}}")
    with pytest.raises(InputError, match="the nearest is 'threshold'"):
        read_parameter_file(tmp_path / "parameters.yaml")


def test_scalars_and_repeated_sections_follow_rcl(tmp_path):
    (tmp_path / "parameters.yaml").write_text(
        "/**:\n  ros__parameters: {min_depth: 1e-2, model: '1e-2', enabled: n}\n"
        "/**:\n  ros__parameters: {workspace_min: [0, -1e-1, 0.5]}"
    )
    expected = Settings(min_depth=0.01, model="1e-2", enabled=False, workspace_min=(0, -0.1, 0.5))
    assert read_parameter_file(tmp_path / "parameters.yaml") == expected


@pytest.mark.parametrize(
    ("section", "is_addressed"),
    [
        ("/**", True),
        ("/left/saliency", True),
        ("/*/saliency", True),
        ("saliency", False),
        ("/*", False),
        ("/left/salient", False),
    ],
)
def test_section_must_address_the_node(tmp_path, section, is_addressed):
    (tmp_path / "parameters.yaml").write_text(f"{section}:\n  ros__parameters: {{max_depth: 1.0}}")
    with (
        nullcontext()
        if is_addressed
        else pytest.raises(InputError, match="not this node, /left/saliency")
    ):
        check_node_is_addressed(tmp_path / "parameters.yaml", "/left/saliency")


def test_default_preset_finds_the_d405_topic():
    assert "/camera/camera/color/image_rect_raw" in list_transport_topics(
        Settings().color_topic, "colour"
    )


@pytest.mark.parametrize("line", ["  max_depth: 1.0", "saliency: {ros_parameters: {max_depth: 1}}"])
def test_setting_outside_ros_parameters_is_rejected(tmp_path, line):
    (tmp_path / "parameters.yaml").write_text(f"/**:\n  ros__parameters: {{threads: 1}}\n{line}")
    with pytest.raises(InputError, match="'max_depth' on line 3 is not under ros__parameters"):
        read_parameter_file(tmp_path / "parameters.yaml")
