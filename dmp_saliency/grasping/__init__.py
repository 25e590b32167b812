"""Grasps from geometry, for a parallel jaw or a suction cup."""

from dmp_saliency.grasping.grasp import GraspResult, NoGraspReason
from dmp_saliency.grasping.gripper import create_gripper
from dmp_saliency.grasping.planning import plan_grasps
from dmp_saliency.grasping.scene import GraspScene

__all__ = ["GraspResult", "GraspScene", "NoGraspReason", "create_gripper", "plan_grasps"]
