"""Reads a URDF's collision geometry into a `RobotModel`."""

from xml.etree.ElementTree import Element, ParseError

import numpy as np
from scipy.spatial.transform import Rotation

from dmp_saliency.errors import InputError
from dmp_saliency.geometry.transforms import make_transform
from dmp_saliency.robot.lenient_xml import parse_xml
from dmp_saliency.robot.model import ConvexPolytope, RobotModel

MIN_SHAPE_SIZE_M = 1e-4
"""A smaller shape is a placeholder, such as a sphere of radius 0 on a tool frame."""


def read_robot_name(text: str) -> str:
    """Return the description's name, without loading a mesh. Raises InputError if not a URDF."""
    return _parse_robot_element(text).get("name", "")


def read_urdf(text: str) -> RobotModel:
    """Build the model of every link that has a shape. Raises InputError if `text` is not a URDF.

    As in urdfdom, an invalid shape does not invalidate the description. It is reported in
    `shape_errors`.
    """
    robot = _parse_robot_element(text)
    moving_links = _find_moving_links(robot)
    reader = _ShapeReader(robot.get("version", "1.0"))
    polytopes = [polytope for link in robot.iterfind("link") for polytope in reader.read_link(link)]
    errors = tuple(dict.fromkeys(reader.errors))
    return RobotModel(robot.get("name", ""), tuple(polytopes), moving_links, errors)


def _parse_robot_element(text: str) -> Element:
    try:
        robot = parse_xml(text).find("robot")
        if robot is None:
            raise ParseError("it has no top-level <robot> element")
    except ParseError as error:
        raise InputError(f"the robot description is not a readable URDF: {error}") from error
    return robot


def _find_moving_links(robot: Element) -> frozenset[str]:
    parents: dict[str, str] = {}
    moving_links: set[str] = set()
    for joint in robot.iterfind("joint"):
        parent, child = (_get_joint_link(joint, role) for role in ("parent", "child"))
        parents[child] = parent
        if joint.get("type") != "fixed":
            moving_links.add(child)
    while added := {c for c, parent in parents.items() if parent in moving_links} - moving_links:
        moving_links |= added
    return frozenset(moving_links)


def _get_joint_link(joint: Element, role: str) -> str:
    element = joint.find(f"{role}[@link]")
    if element is None:
        raise InputError(
            f"the robot description is not a readable URDF: joint '{joint.get('name', '')}' has "
            f"no <{role} link=...>"
        )
    return element.attrib["link"]


class _ShapeReader:
    """Converts links to polytopes, and collects a message for each shape that it cannot use."""

    def __init__(self, version: str) -> None:
        self._supports_quaternions = version != "1.0"
        self.errors: list[str] = []

    def read_link(self, link: Element) -> list[ConvexPolytope]:
        """Return the collision shapes, or the visual ones if no collision shape can be read."""
        name = link.get("name", "")
        for role in "collision", "visual":
            shapes = []
            for element in link.iterfind(role):
                try:
                    shapes.append(self._read_shape(name, element))
                except InputError as error:
                    self.errors.append(f"a <{role}> of link '{name}' is ignored: {error}")
            if shapes:
                return [polytope for polytopes in shapes for polytope in polytopes]
        return []

    def _read_shape(self, link: str, element: Element) -> list[ConvexPolytope]:
        # trimesh takes 0.5 s and 70 MB to import, which `read_robot_name` must not cost.
        from dmp_saliency.robot.decomposition import decompose_mesh
        from dmp_saliency.robot.meshes import PRIMITIVES, load_mesh
        from dmp_saliency.robot.polytopes import build_polytope

        origin = self._read_origin(link, element.find("origin"))
        geometry = element.find("geometry/*")
        if geometry is None:
            raise InputError("its <geometry> is missing or empty")
        if geometry.tag == "mesh":
            scale = _read_numbers(geometry, "scale", 3, default="1 1 1", allow_scalar=True)
            parts = decompose_mesh(load_mesh(geometry.get("filename", ""), scale))
        elif geometry.tag in PRIMITIVES:
            create_primitive, attributes = PRIMITIVES[geometry.tag]
            sizes = [_read_numbers(geometry, name, count) for name, count in attributes.items()]
            magnitudes = np.abs(np.concatenate(sizes))
            parts = [create_primitive(*magnitudes).vertices] if magnitudes.any() else []
        else:
            raise InputError(f"<{geometry.tag}> is not one of mesh, {', '.join(PRIMITIVES)}")
        return [
            build_polytope(link, origin, vertices)
            for vertices in parts
            if np.ptp(vertices, axis=0).max() >= MIN_SHAPE_SIZE_M
        ]

    def _read_origin(self, link: str, origin: Element | None) -> np.ndarray:
        if origin is None:
            return np.eye(4)
        rotation = Rotation.from_euler("xyz", _read_numbers(origin, "rpy", 3, default="0 0 0"))
        if "quat_xyzw" in origin.attrib and not self._supports_quaternions:
            self.errors.append(
                f"quat_xyzw in link '{link}' is ignored, as it is by urdfdom, because <robot> "
                'lacks version="1.1"'
            )
        elif "quat_xyzw" in origin.attrib:
            if "rpy" in origin.attrib:
                raise InputError("its <origin> has both rpy and quat_xyzw")
            quaternion = _read_numbers(origin, "quat_xyzw", 4)
            # urdfdom normalises a zero quaternion to the identity.
            rotation = Rotation.from_quat(quaternion if quaternion.any() else (0, 0, 0, 1))
        translation = _read_numbers(origin, "xyz", 3, default="0 0 0")
        return make_transform(rotation.as_matrix(), translation)


def _read_numbers(
    element: Element, attribute: str, count: int, default: str = "", allow_scalar: bool = False
) -> np.ndarray:
    text = element.get(attribute) or default
    try:
        numbers = np.array(text.split(), float)
    except ValueError:
        numbers = np.empty(0)
    has_valid_count = len(numbers) == count or (allow_scalar and len(numbers) == 1)
    if not (has_valid_count and np.isfinite(numbers).all()):
        raise InputError(f'<{element.tag} {attribute}="{text}"> must be {count} finite number(s)')
    return numbers
