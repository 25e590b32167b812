"""A robot description as convex polytopes, and its pose in one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

AXIS_NORMALS = np.vstack([np.eye(3), -np.eye(3)])
"""The first six normals of every polytope. Their support distances are its bounding box."""
CORNERS = np.array(list(np.ndindex(2, 2, 2)), bool)
"""(8, 3): for each corner of a box, whether it has the upper x, y and z."""
CAMERA_HOUSING_MARGIN_M = 0.012
"""A polytope this close to the optical centre is the camera's housing, mount or enclosure."""


@dataclass(frozen=True, eq=False)
class ConvexPolytope:
    """The points p of its own frame for which `normals @ p <= support_distances`."""

    link: str
    origin: np.ndarray
    """4x4: the polytope's frame in the link's."""
    normals: np.ndarray
    """(P, 3) unit vectors, starting with `AXIS_NORMALS`."""
    support_distances: np.ndarray
    """(P,) metres."""
    face_areas: np.ndarray
    """(P,) square metres of flat face in each plane; 0 where the plane is only tangent."""

    @property
    def bounding_corners(self) -> np.ndarray:
        """(8, 3) metres: the corners of the bounding box, in the order of `CORNERS`."""
        return np.where(CORNERS, self.support_distances[:3], -self.support_distances[3:6])


@dataclass(frozen=True, eq=False)
class RobotModel:
    """Every shape of one description, including tables, trays and other fixtures."""

    name: str
    """The `name` attribute of <robot>."""
    polytopes: tuple[ConvexPolytope, ...]
    moving_links: frozenset[str]
    """The links below a joint that is not fixed."""
    shape_errors: tuple[str, ...] = ()
    """One message for each shape that could not be used as it is described."""

    @property
    def links(self) -> list[str]:
        """The links that have a shape."""
        return list(dict.fromkeys(polytope.link for polytope in self.polytopes))


@dataclass(frozen=True, eq=False)
class PosedPolytope:
    """A polytope in the optical frame or the target frame."""

    polytope: ConvexPolytope
    pose: np.ndarray
    """4x4: the polytope's frame in that frame."""

    @cached_property
    def normals(self) -> np.ndarray:
        """float32 (P, 3)."""
        return np.asarray(self.polytope.normals @ self.pose[:3, :3].T, np.float32)

    @cached_property
    def support_distances(self) -> np.ndarray:
        """float32 (P,) metres."""
        shifts = self.normals @ self.pose[:3, 3]
        return np.asarray(self.polytope.support_distances + shifts, np.float32)

    def compute_plane_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the (P, N) signed distances in metres of (N, 3) points, negative inside."""
        return np.asarray(self.normals @ points.T - self.support_distances[:, None])


@dataclass(frozen=True, eq=False)
class PosedRobot:
    """A robot at one frame's stamp."""

    model: RobotModel
    poses: Mapping[str, np.ndarray]
    """4x4 by link name: the link in the optical frame. Links without an entry are ignored."""

    def get_posed_polytopes(self) -> list[PosedPolytope]:
        """Return the polytopes in the optical frame, except those that contain the camera.

        A shape that contains the camera would otherwise exclude or block the whole scene.
        """
        posed_polytopes = (
            PosedPolytope(polytope, self.poses[polytope.link] @ polytope.origin)
            for polytope in self.model.polytopes
            if polytope.link in self.poses
        )
        return [
            posed
            for posed in posed_polytopes
            if posed.support_distances.min() < -CAMERA_HOUSING_MARGIN_M
        ]


def merge_robots(robots: Sequence[PosedRobot]) -> PosedRobot:
    """Combine one or more robots that are posed in the same optical frame.

    A link name that an earlier robot already has gets the suffix '#<position in robots>'.
    """
    if len(robots) == 1:
        return robots[0]
    polytopes: list[ConvexPolytope] = []
    poses: dict[str, np.ndarray] = {}
    moving_links: set[str] = set()
    for number, robot in enumerate(robots, 1):
        names = {link: f"{link}#{number}" if link in poses else link for link in robot.poses}
        poses |= {names[link]: pose for link, pose in robot.poses.items()}
        moving_links |= {names[link] for link in robot.model.moving_links if link in names}
        polytopes += [
            replace(polytope, link=names[polytope.link])
            for polytope in robot.model.polytopes
            if polytope.link in names
        ]
    model = RobotModel(
        ", ".join(robot.model.name for robot in robots),
        tuple(polytopes),
        frozenset(moving_links),
        tuple(error for robot in robots for error in robot.model.shape_errors),
    )
    return PosedRobot(model, poses)
