"""A suction cup, which MuJoCo lacks: a test of the seal and the load, and then a weld."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from dmp_saliency.geometry.transforms import (
    convert_matrix_to_quaternion,
    invert_transform,
    make_transform,
)
from dmp_saliency.simulation.arm import CUP_RADIUS_M

VACUUM_PA, LIP_FRICTION = 60e3, 0.5
BELLOWS_TRAVEL_M, MAX_LIP_UNEVENNESS_M = 0.008, 0.008
LIP_SAMPLE_COUNT = 12
RAY_OFFSET_M = 0.02
"""The rays that measure the gaps under the lip start this far behind it."""


def add_welds(spec: Any, object_names: Sequence[str]) -> None:
    """Give each object a weld to the cup, which is inactive until `attach_object`."""
    weld = {"type": mujoco.mjtEq.mjEQ_WELD, "objtype": mujoco.mjtObj.mjOBJ_BODY}
    for name in object_names:
        spec.add_equality(name=name, name1="cup", name2=name, active=False, **weld)


def is_on_patch(positions: np.ndarray, grasp_pose: np.ndarray) -> np.ndarray:
    """Return which (N, 3) contact positions lie where the cup is meant to touch."""
    x, y, z = ((positions - grasp_pose[:3, 3]) @ grasp_pose[:3, :3]).T
    return np.asarray((np.hypot(x, y) < 1.2 * CUP_RADIUS_M) & (np.abs(z) < BELLOWS_TRAVEL_M))


def attach_object(model: Any, data: Any, object_names: Sequence[str]) -> None:
    """Weld an object to the cup, if the whole lip meets it and the vacuum can bear its weight."""
    name = _find_sealed_body(model, data)
    if name not in object_names:
        return
    tool = data.site("tool")
    approach = tool.xmat.reshape(3, 3)[:, 2]
    weight = model.body(name).mass[0] * model.opt.gravity
    normal_force = VACUUM_PA * np.pi * CUP_RADIUS_M**2 - weight @ approach
    shear = np.linalg.norm(np.cross(weight, approach))
    moment = np.linalg.norm(np.cross(data.body(name).xipos - tool.xpos, weight))
    if shear > LIP_FRICTION * normal_force or moment > normal_force * CUP_RADIUS_M / 2:
        return
    cup_pose, object_pose = (
        make_transform(body.xmat.reshape(3, 3), body.xpos)
        for body in (data.body("cup"), data.body(name))
    )
    relative_pose, weld = invert_transform(cup_pose) @ object_pose, model.equality(name)
    *xyz, w = convert_matrix_to_quaternion(relative_pose[:3, :3])
    weld.data[:11] = 0, 0, 0, *relative_pose[:3, 3], w, *xyz, 1
    data.eq_active[weld.id] = True


def _find_sealed_body(model: Any, data: Any) -> str | None:
    """Return the name of the one body that lies under the whole lip, or None."""
    tool, cup_id = data.site("tool"), model.body("cup").id
    x_axis, y_axis, approach = tool.xmat.reshape(3, 3).T.copy()
    geom_id, gaps, body_names = np.zeros(1, np.int32), [], set()
    for angle in np.linspace(0, 2 * np.pi, LIP_SAMPLE_COUNT, endpoint=False):
        lip_point = tool.xpos + CUP_RADIUS_M * (np.cos(angle) * x_axis + np.sin(angle) * y_axis)
        start = lip_point - RAY_OFFSET_M * approach
        distance = mujoco.mj_ray(model, data, start, approach, None, True, cup_id, geom_id)
        gaps.append(distance - RAY_OFFSET_M)
        body_names.add(model.body(model.geom_bodyid[geom_id[0]]).name if geom_id[0] >= 0 else None)
    is_sealed = max(gaps) <= BELLOWS_TRAVEL_M and np.ptp(gaps) <= MAX_LIP_UNEVENNESS_M
    return body_names.pop() if is_sealed and len(body_names) == 1 else None
