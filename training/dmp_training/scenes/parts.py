"""The data types of a scene: meshes with materials, support surfaces and the camera."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from dmp_training.scenes.meshes import Mesh, make_rotation

DISTRACTOR_ID = 255
"""The instance ID of robots and people."""
IDENTITY = np.eye(3)
OPEN_HEADROOM_M = 0.6  # the headroom of a support with nothing above it


@dataclass(frozen=True)
class Material:
    """The appearance of a surface to the color camera and the depth camera."""

    texture: np.ndarray
    """(H, W, 3) uint8 RGB."""
    tile_size: float | None = None
    """Meters that one copy of the texture covers. None stretches it over the part."""
    gloss: float = 0.05
    """The strength of specular highlights."""
    shininess: float = 20.0
    """The specular exponent: highlights shrink as it grows."""
    dropout: float = 0.0
    """The approximate fraction of the surface on which a depth camera fails."""
    transparent: bool = False
    is_emissive: bool = False
    """Whether the texture is a photograph with its own lighting, which lamps leave unchanged."""
    mirror: float = 0.0
    """The strength of the objects' planar reflection. Only for surfaces at z = 0."""
    metalness: float = 0.0
    """The fraction of its radiance that is a reflection of the scene's panorama."""


@dataclass(frozen=True)
class Part:
    """A mesh with its material."""

    mesh: Mesh
    material: Material
    texture_coordinates: np.ndarray
    """(N, 3): each face is textured by the two coordinates in which it is widest."""
    instance: int = 0
    """0 for background, and DISTRACTOR_ID for a robot or a person."""


def make_part(mesh: Mesh, material: Material) -> Part:
    """Return a part whose texture is projected onto the mesh along the coordinate axes."""
    vertices = mesh.vertices
    if material.tile_size is not None:
        return Part(mesh, material, vertices / material.tile_size)
    return Part(mesh, material, (vertices - vertices.min(0)) / (np.ptp(vertices, axis=0) + 1e-9))


def transform_parts(
    parts: Sequence[Part], matrix: np.ndarray, translation: ArrayLike = (0, 0, 0)
) -> list[Part]:
    """Return the parts multiplied by a 3x3 matrix and then translated, in meters."""
    offset = np.asarray(translation)
    return [
        replace(part, mesh=Mesh(part.mesh.vertices @ matrix.T + offset, part.mesh.faces))
        for part in parts
    ]


def stack_vertices(parts: Sequence[Part]) -> np.ndarray:
    """Return the vertices of all parts, (N, 3)."""
    return np.concatenate([part.mesh.vertices for part in parts])


def stack_faces(parts: Sequence[Part]) -> np.ndarray:
    """Return the triangles of all parts, (F, 3), as indices into `stack_vertices(parts)`."""
    starts = np.cumsum([0] + [len(part.mesh.vertices) for part in parts])
    return np.concatenate(
        [part.mesh.faces + start for part, start in zip(parts, starts, strict=False)]
    )


def compute_bounds(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper corner of the parts' axis-aligned bounding box."""
    # numpy reduces contiguous rows several times faster than the columns of an (N, 3) array.
    coordinates = np.ascontiguousarray(stack_vertices(parts).T)
    return coordinates.min(1), coordinates.max(1)


def compute_size(parts: Sequence[Part]) -> np.ndarray:
    """Return the side lengths of the parts' axis-aligned bounding box."""
    lower, upper = compute_bounds(parts)
    return np.asarray(upper - lower)


def ground_parts(parts: Sequence[Part]) -> list[Part]:
    """Return the parts centered on the z axis and resting on z = 0."""
    lower, upper = compute_bounds(parts)
    return transform_parts(parts, IDENTITY, -np.append((lower + upper)[:2] / 2, lower[2]))


@dataclass(frozen=True)
class Camera:
    """A pinhole camera. The rows of `axes` are its right, down and forward in the world frame."""

    position: np.ndarray
    axes: np.ndarray
    focal: float
    """In pixels."""
    width: int
    height: int

    @property
    def distance(self) -> float:
        """Meters from the center of the work surface."""
        return float(np.linalg.norm(self.position))

    @property
    def size(self) -> np.ndarray:
        """Width and height in pixels."""
        return np.array([self.width, self.height])

    @property
    def sees_room(self) -> bool:
        """Whether it is pitched down by less than 30 degrees."""
        return bool(self.axes[2, 2] > -0.5)

    @property
    def view_width(self) -> float:
        """Meters that the image's width spans at the center of the work surface."""
        return self.distance * self.width / self.focal

    def to_camera_frame(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 3) world points into the optical frame."""
        return np.asarray((points - self.position) @ self.axes.T)

    def compute_ray(self, u: float, v: float) -> np.ndarray:
        """Return the world direction, of unit depth, through image coordinates in -1 to 1."""
        direction = np.array([u * self.width / 2, v * self.height / 2, self.focal]) / self.focal
        return np.asarray(direction @ self.axes)


def make_look_at_axes(forward: np.ndarray) -> np.ndarray:
    """Return the (3, 3) axes of an upright camera that looks along `forward`."""
    forward = forward / np.linalg.norm(forward)
    right = np.cross(forward, (0, 1e-6, 1))
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(forward, right), forward])


def make_alignment_rotation(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the smallest rotation, (3, 3), from the direction `source` to `target`."""
    axis = np.cross(source, target)
    angle = np.arctan2(np.linalg.norm(axis), source @ target)
    if np.linalg.norm(axis) < 1e-9:
        axis = make_look_at_axes(source)[0]  # parallel directions: any perpendicular axis
    return make_rotation(*axis / np.linalg.norm(axis) * angle)


@dataclass(frozen=True)
class Support:
    """A horizontal rectangle on which objects can rest. Lengths are in meters."""

    half_width: float
    half_length: float
    center: tuple[float, float, float] = (0.0, 0.0, 0.0)
    headroom: float = OPEN_HEADROOM_M
    wrinkle_height: float = 0.0
    """The height of its wrinkles, above which flat markings must lie."""
    has_walls: bool = False
    """Whether objects must fit inside it entirely, and tend to lie in a heap."""

    @property
    def half_size(self) -> np.ndarray:
        """The half extents along x and y."""
        return np.array([self.half_width, self.half_length])


@dataclass
class Environment:
    """The background geometry of a scene, and its supports. The first support is the main one."""

    parts: list[Part]
    supports: list[Support] = field(default_factory=list)
    floor_z: float = 0.0
    """The height of the ground on which people stand."""
