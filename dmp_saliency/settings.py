"""Every setting, defined once: the node's parameters, the launch arguments and the docs' table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast

from dmp_saliency.errors import InputError, describe_unknown_name

BACKENDS = ("auto", "tensorrt", "openvino", "onnxruntime")
TARGET_RULES = ("salient", "nearest", "largest", "central")
GRIPPERS = ("parallel", "suction")


@dataclass(frozen=True)
class Spec:
    """The description and the valid values of one setting."""

    description: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    is_dynamic: bool = True
    """False if a change takes effect only when the node is configured."""

    @property
    def constraint(self) -> str:
        """The limits or the choices, as text."""
        return "{} to {}".format(*self.limits) if self.limits else ", ".join(self.choices)


def _declare_setting(default: Any, description: str, **spec: Any) -> Any:
    return field(default=default, metadata={"spec": Spec(description, **spec)})


@dataclass(frozen=True)
class Settings:
    """The node's parameters, as docs/node.md lists them. A bad value raises InputError."""

    color_topic: str = _declare_setting(
        "/camera/camera/color/image_raw", "Colour images, raw or compressed."
    )
    depth_topic: str = _declare_setting(
        "/camera/camera/aligned_depth_to_color/image_raw",
        "Depth, raw or compressed. With its own camera info and TF, it is registered to colour.",
    )
    camera_info_topic: str = _declare_setting(
        "", "Intrinsics for the 3D outputs. Empty: camera_info beside the colour topic."
    )
    max_stamp_skew: float = _declare_setting(
        0.03,
        "Seconds by which a pair's stamps may differ. It never reaches half a frame period.",
        limits=(0, 1),
    )
    trust_stamps: bool = _declare_setting(
        False, "Pair by stamp even when one stream arrives long before the other."
    )
    assume_registered: bool = _declare_setting(
        False, "Use depth as it comes, whatever its frame_id and camera info say."
    )
    depth_scale: float = _declare_setting(
        0.001, "Metres in one unit of integer depth.", limits=(1e-06, 1)
    )
    target_frame: str = _declare_setting(
        "", "The TF frame of the 3D outputs, with z up. Empty: the camera's."
    )
    tf_topic: str = _declare_setting(
        "/tf",
        "Moving transforms. Static ones come from the same name with _static appended.",
    )
    frame_prefix: str = _declare_setting(
        "", "robot_state_publisher's frame_prefix. Empty: found from the TF frames."
    )
    robot_description_topic: str = _declare_setting(
        "/robot_description", "The URDF of the robot to leave out. Empty: none."
    )
    exclusion_topic: str = _declare_setting(
        "", "Masks from another node, stamped like the colour images, of what to leave out."
    )
    model: str = _declare_setting(
        "", "A model directory. Empty: the shipped model.", is_dynamic=False
    )
    size: str = _declare_setting(
        "default", "default, or fast for the mobile network.", is_dynamic=False
    )
    backend: str = _declare_setting(
        "auto", "What runs the network.", choices=BACKENDS, is_dynamic=False
    )
    threads: int = _declare_setting(
        0, "CPU threads for the network. 0: two.", limits=(0, 256), is_dynamic=False
    )
    autostart: bool = _declare_setting(True, "Configure and activate at start.", is_dynamic=False)
    enabled: bool = _declare_setting(True, "Process frames. The enable service sets it.")
    threshold: float = _declare_setting(
        0.0, "The probability above which a pixel is in the mask. 0: the model's.", limits=(0, 1)
    )
    roi_left: float = _declare_setting(
        0.0, "The region of interest, in image widths.", limits=(0, 1)
    )
    roi_right: float = _declare_setting(
        1.0, "The region of interest, in image widths.", limits=(0, 1)
    )
    roi_top: float = _declare_setting(
        0.0, "The region of interest, in image heights.", limits=(0, 1)
    )
    roi_bottom: float = _declare_setting(
        1.0, "The region of interest, in image heights.", limits=(0, 1)
    )
    min_depth: float = _declare_setting(
        0.0, "Leave out what is nearer, in metres.", limits=(0, 100)
    )
    max_depth: float = _declare_setting(
        0.0, "Leave out what is farther, in metres. 0: no limit.", limits=(0, 100)
    )
    workspace_min: Sequence[float] = _declare_setting(
        (),
        "The minimum x, y and z, in the target frame, of a box outside which nothing is an object.",
    )
    workspace_max: Sequence[float] = _declare_setting((), "That box's maximum x, y and z.")
    min_object_pixels: int = _declare_setting(
        0, "Leave out smaller objects.", limits=(0, 32_000_000)
    )
    exclusion_image: str = _declare_setting(
        "", "A mask file, white where a fixed gripper is to be left out."
    )
    target_rule: str = _declare_setting(
        "salient", "How the target is chosen.", choices=TARGET_RULES
    )
    target_id: int = _declare_setting(
        0, "Locks the target to this object. 0: by the rule.", limits=(0, 65535)
    )
    gripper: str = _declare_setting(
        "parallel", "The gripper for which grasps are planned.", choices=GRIPPERS
    )
    max_opening: float = _declare_setting(
        0.08, "The jaw's widest opening, in metres.", limits=(0.01, 0.5)
    )
    finger_length: float = _declare_setting(
        0.05, "From the palm to the fingers' ends, in metres.", limits=(0.015, 0.3)
    )
    finger_width: float = _declare_setting(
        0.02, "Across a finger's pad, in metres.", limits=(0.002, 0.1)
    )
    finger_thickness: float = _declare_setting(
        0.01, "Along the closing direction, in metres.", limits=(0.001, 0.1)
    )
    palm_width: float = _declare_setting(
        0.0,
        "The palm along the closing direction, in metres. 0: 2.6 times max_opening.",
        limits=(0, 1),
    )
    palm_thickness: float = _declare_setting(
        0.0,
        "The palm across the closing direction, in metres. 0: 3.2 times finger_width.",
        limits=(0, 0.5),
    )
    palm_length: float = _declare_setting(
        0.066, "The palm along the approach, in metres.", limits=(0.01, 0.5)
    )
    cup_radius: float = _declare_setting(
        0.01, "The suction cup's radius, in metres.", limits=(0.002, 0.1)
    )
    shaft_radius: float = _declare_setting(
        0.0, "The radius of the suction cup's shaft, in metres. 0: cup_radius.", limits=(0, 0.1)
    )
    shaft_length: float = _declare_setting(
        0.1, "From the cup's lip to the wrist, in metres.", limits=(0.03, 0.5)
    )
    wrist_radius: float = _declare_setting(
        0.045,
        "The radius of the wrist behind the palm or the shaft, in metres.",
        limits=(0.005, 0.2),
    )
    wrist_length: float = _declare_setting(
        0.1, "The wrist along the approach, in metres.", limits=(0, 0.5)
    )
    approach_distance: float = _declare_setting(
        0.15,
        "The length of the straight approach that must be free of collisions, in metres.",
        limits=(0, 0.5),
    )
    cloud_stride: int = _declare_setting(
        2, "The clouds take every nth row and column.", limits=(1, 16)
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            name = setting.name
            value = _validate_value(name, getattr(self, name), type(setting.default))
            object.__setattr__(self, name, value)
        self._require_less_than("roi_left", "roi_right")
        self._require_less_than("roi_top", "roi_bottom")
        if self.max_depth:
            self._require_less_than("min_depth", "max_depth")
        corner_coordinates = zip(self.workspace_min, self.workspace_max, strict=False)
        if any(minimum >= maximum for minimum, maximum in corner_coordinates):
            raise InputError(
                "workspace_min must be less than workspace_max in x, y and z, but they are "
                f"{list(self.workspace_min)} and {list(self.workspace_max)}"
            )

    def _require_less_than(self, lower_name: str, upper_name: str) -> None:
        lower, upper = getattr(self, lower_name), getattr(self, upper_name)
        if lower >= upper:
            raise InputError(
                f"{lower_name} must be less than {upper_name}, but they are {lower} and {upper}"
            )

    @property
    def workspace(self) -> tuple[Sequence[float], Sequence[float]]:
        """The minimum and maximum corner of the workspace box, in metres. Unset: 100 m away."""
        return self.workspace_min or (-100.0,) * 3, self.workspace_max or (100.0,) * 3

    def get_non_default_values(self) -> dict[str, Any]:
        """Return the values that differ from their defaults, by name."""
        return {
            setting.name: getattr(self, setting.name)
            for setting in fields(self)
            if getattr(self, setting.name) != setting.default
        }

    def list_changed_static_settings(self, other: "Settings") -> list[str]:
        """Return the names of the settings that differ from `other` and are not dynamic."""
        return [
            name
            for name, spec in SPECS.items()
            if not spec.is_dynamic and getattr(self, name) != getattr(other, name)
        ]

    def replace_values(self, values: Mapping[str, Any]) -> "Settings":
        """Return a copy with these values. An unknown name raises InputError."""
        for name in values:
            if name not in SPECS:
                raise InputError(describe_unknown_setting(name))
        return replace(self, **values)


SPECS: dict[str, Spec] = {setting.name: setting.metadata["spec"] for setting in fields(Settings)}


def _validate_value(name: str, value: Any, expected_type: type) -> Any:
    spec = SPECS[name]
    if expected_type is tuple:
        return _validate_point(name, value)
    if expected_type in (float, int) and isinstance(
        value, Real if expected_type is float else Integral
    ):
        value = value if isinstance(value, bool) else expected_type(cast(Any, value))
    if expected_type is str and isinstance(value, Path):
        value = str(value)
    if not isinstance(value, expected_type) or isinstance(value, bool) != (expected_type is bool):
        raise InputError(f"{name} must be of type {expected_type.__name__}, not {value!r}")
    if spec.limits and not spec.limits[0] <= cast(float, value) <= spec.limits[1]:
        raise InputError(f"{name} must be from {spec.constraint}, not {value}")
    if spec.choices and value not in spec.choices:
        raise InputError(f"{name} must be one of {spec.constraint}, not {value!r}")
    return value


def _validate_point(name: str, value: Any) -> tuple[float, ...]:
    is_list = hasattr(value, "__len__") and not isinstance(value, str)
    coordinates = list(value) if is_list else [] if value is None else [value]
    is_finite = all(isinstance(number, Real) and math.isfinite(number) for number in coordinates)
    if len(coordinates) not in (0, 3) or not is_finite:
        raise InputError(f"{name} must be three numbers, such as [0.2, -0.3, 0.0], not {value!r}")
    return tuple(map(float, coordinates))


def describe_unknown_setting(name: str) -> str:
    """Return the error message for an unknown setting, with the most similar valid name."""
    return str(describe_unknown_name("parameter", name, SPECS))
