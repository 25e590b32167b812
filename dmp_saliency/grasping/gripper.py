"""The grippers' geometry: the volume that each sweeps during its approach, in the grasp's frame."""

from dataclasses import dataclass, replace

import numpy as np

from dmp_saliency.settings import Settings

# A Franka hand's palm, in multiples of max_opening and finger_width, for settings that are 0.
PALM_WIDTH_RATIO, PALM_THICKNESS_RATIO = 2.6, 3.2
CUP_LIP_LENGTH_M = 0.014
"""The compliant front of a cup. It touches the object, so the seal test covers it instead."""
MAX_CUP_TIP_LENGTH_M = 0.06
"""So much of the cup and its shaft is validated finely. More enters deeper cavities, slowly."""


@dataclass(frozen=True)
class Prism:
    """A box or a cylinder about the approach axis, in metres. It spans z from -rear to -front."""

    half_x: float
    half_y: float
    front: float
    rear: float
    is_cylinder: bool = False


@dataclass(frozen=True)
class ParallelGripper:
    """Two flat fingers on a palm and a wrist, in metres, as the settings of the same names."""

    max_opening: float
    finger_length: float
    finger_width: float
    finger_thickness: float
    palm_width: float
    palm_thickness: float
    palm_length: float
    wrist_radius: float
    wrist_length: float
    approach_distance: float

    @property
    def tip(self) -> Prism:
        """One finger, centred on the axis. The swept palm contains the rest of its sweep."""
        return Prism(self.finger_width / 2, self.finger_thickness / 2, 0, self.finger_length)

    @property
    def body(self) -> tuple[Prism, ...]:
        """The palm, which is at least as large as the open fingers, and the wrist, both swept."""
        half_x = max(self.palm_thickness, self.finger_width) / 2
        half_y = max(self.palm_width / 2, self.max_opening / 2 + self.finger_thickness)
        wrist_front = self.finger_length + self.palm_length
        palm = Prism(half_x, half_y, self.finger_length, wrist_front + self.approach_distance)
        return palm, _sweep_wrist(self, wrist_front)

    @property
    def tip_reach(self) -> float:
        """How far a finger can extend horizontally beyond the object."""
        return self.max_opening / 2 + self.finger_thickness

    def compute_tip_poses(self, poses: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Return the (K, 2, 4, 4) poses of both fingers, for (K, 4, 4) grasps and (K,) openings."""
        offsets = poses[:, :3, 1] * ((widths + self.finger_thickness) / 2)[:, None]
        tip_poses = np.repeat(poses[:, None], 2, axis=1)
        tip_poses[:, 0, :3, 3] -= offsets
        tip_poses[:, 1, :3, 3] += offsets
        return tip_poses


@dataclass(frozen=True)
class SuctionGripper:
    """A round cup on a shaft and a wrist, in metres, as the settings of the same names."""

    cup_radius: float
    shaft_radius: float
    shaft_length: float
    wrist_radius: float
    wrist_length: float
    approach_distance: float

    @property
    def tip(self) -> Prism:
        """The cup behind its lip and the front of the shaft, with the larger of their radii."""
        radius = max(self.shaft_radius, self.cup_radius)
        rear = min(self.shaft_length, MAX_CUP_TIP_LENGTH_M)
        return Prism(radius, radius, CUP_LIP_LENGTH_M, rear, is_cylinder=True)

    @property
    def body(self) -> tuple[Prism, ...]:
        """The rest of the shaft, and the wrist, both swept."""
        tip = self.tip
        shaft = replace(tip, front=tip.rear, rear=self.shaft_length + self.approach_distance)
        return shaft, _sweep_wrist(self, self.shaft_length)

    @property
    def tip_reach(self) -> float:
        """How far the cup can extend horizontally beyond the object."""
        return self.tip.half_x + self.tip.rear

    def compute_tip_poses(self, poses: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Return the (K, 1, 4, 4) poses of the cup, for (K, 4, 4) grasps."""
        return poses[:, None]


Gripper = ParallelGripper | SuctionGripper


def create_gripper(settings: Settings) -> Gripper:
    """Return the gripper that `settings` describes."""
    wrist_and_approach = settings.wrist_radius, settings.wrist_length, settings.approach_distance
    if settings.gripper == "suction":
        return SuctionGripper(
            settings.cup_radius, settings.shaft_radius, settings.shaft_length, *wrist_and_approach
        )
    return ParallelGripper(
        settings.max_opening,
        settings.finger_length,
        settings.finger_width,
        settings.finger_thickness,
        settings.palm_width or PALM_WIDTH_RATIO * settings.max_opening,
        settings.palm_thickness or PALM_THICKNESS_RATIO * settings.finger_width,
        settings.palm_length,
        *wrist_and_approach,
    )


def _sweep_wrist(gripper: Gripper, front: float) -> Prism:
    radius, rear = gripper.wrist_radius, front + gripper.wrist_length + gripper.approach_distance
    return Prism(radius, radius, front, rear, is_cylinder=True)
