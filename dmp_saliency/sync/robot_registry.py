"""The robot descriptions that have arrived, and their link poses from TF."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dmp_saliency.errors import InputError
from dmp_saliency.robot.model import PosedRobot, RobotModel
from dmp_saliency.robot.urdf import read_robot_name
from dmp_saliency.robot.urdf_process import read_urdf_in_subprocess
from dmp_saliency.sync.transform_buffer import TransformBuffer
from dmp_saliency.sync.transform_history import DataPendingError, TransformError

DISCOVERY_TIMEOUT_S = 3.0
"""Fast DDS repeats its announcements at this interval, so a running publisher can stay
undiscovered for this long."""
MAX_SHAPE_WARNINGS = 3
"""For each description: a missing package would otherwise give one for every mesh."""


class DescriptionKey(NamedTuple):
    """A later description with the same key replaces the earlier one."""

    topic: str
    robot_name: str


@dataclass(eq=False)
class _Robot:
    """One description, and the TF frames that its links have been matched to."""

    model: RobotModel
    links_by_prefix: dict[str, list[str]] = field(default_factory=dict)
    """A link stays listed if its frame expires, so that it is a fault and not a silent omission."""
    match_inputs: tuple[int, str, str] | None = None

    def match_frames(self, transforms: TransformBuffer, camera_frame: str, prefix: str) -> None:
        """Update `links_by_prefix` from the frames that TF connects to `camera_frame`."""
        inputs = transforms.topology_version, camera_frame, prefix
        if inputs == self.match_inputs:
            return
        if self.match_inputs and self.match_inputs[1:] != inputs[1:]:
            self.links_by_prefix = {}
        self.match_inputs = inputs
        frames = {f for f in transforms.frames if transforms.are_connected(f, camera_frame)}
        frames.add(camera_frame.lstrip("/"))
        frames.update(p + link for p, links in self.links_by_prefix.items() for link in links)
        self.links_by_prefix = _match_links(self.model, frames, prefix.lstrip("/"))


class RobotRegistry:
    """Keeps one description for each robot name, since camera drivers also publish theirs.

    One thread may call `add_description` while another calls the other methods.
    """

    def __init__(self, transforms: TransformBuffer) -> None:
        self.state = "off: no description"
        """The robot filter's state at the last frame."""
        self._transforms = transforms
        self._urdfs: dict[DescriptionKey, str] = {}
        # These two are replaced and never modified, which makes them safe to read without a lock.
        self._robots: dict[DescriptionKey, _Robot] = {}
        self._load_errors: dict[DescriptionKey, str] = {}

    @property
    def frames(self) -> list[str]:
        """The TF frames of all links that were matched at the last frame."""
        return [
            prefix + link
            for robot in self._robots.values()
            for prefix, links in robot.links_by_prefix.items()
            for link in links
        ]

    def add_description(self, urdf: str, topic: str = "") -> bool:
        """Load `urdf` with its meshes, and return whether that added or replaced a model.

        An empty `urdf` removes the descriptions from `topic`. One that cannot be loaded becomes a
        warning, and leaves the robot's earlier model in use.
        """
        if not urdf.strip():
            self._remove_descriptions({key for key in self._urdfs if key.topic == topic})
            return False
        if any(key.topic == topic and text == urdf for key, text in self._urdfs.items()):
            return False
        key = unnamed_key = DescriptionKey(topic, "")
        try:
            key = DescriptionKey(topic, read_robot_name(urdf))
            model = read_urdf_in_subprocess(urdf)
        except InputError as error:
            self._load_errors = {**self._load_errors, key: str(error)}
            return False
        finally:
            self._urdfs[key] = urdf
        obsolete_keys = {
            other_key
            for other_key, other in self._robots.items()
            if other_key.topic == topic and _is_same_robot(other.model, model)
        }
        # A camera's description does not replace an unreadable one, which may be the arm's.
        if model.moving_links:
            obsolete_keys.add(unnamed_key)
        self._robots = {**self._robots, key: _Robot(model)}
        self._load_errors = {k: error for k, error in self._load_errors.items() if k != key}
        self._remove_descriptions(obsolete_keys - {key})
        return True

    def are_all_connected(self, camera_frame: str, frame_prefix: str) -> bool:
        """Return whether TF connects every description that has a shape to `camera_frame`."""
        robots = [robot for robot in self._robots.values() if robot.model.links]
        for robot in robots:
            robot.match_frames(self._transforms, camera_frame, frame_prefix)
        return all(robot.links_by_prefix for robot in robots)

    def compute_posed_robots(
        self, camera_frame: str, stamp: int, frame_prefix: str, warnings: list[str]
    ) -> list[PosedRobot]:
        """Return each robot that TF connects to `camera_frame`, posed in that frame at `stamp`.

        Appends to `warnings` what is not filtered. Raises TransformError if a connected robot has
        no pose at `stamp`.
        """
        robots, causes = list(self._robots.values()), list(self._load_errors.values())
        warnings += causes
        for robot in robots:
            robot.match_frames(self._transforms, camera_frame, frame_prefix)
            warnings += robot.model.shape_errors[:MAX_SHAPE_WARNINGS]
            if not robot.links_by_prefix:
                cause = "its description has no usable shape"
                if robot.model.links:
                    cause = f"TF does not join its links to '{camera_frame}'"
                    cause += f" with frame_prefix '{frame_prefix}'" if frame_prefix else ""
                causes.append(cause)
                warnings.append(f"robot '{robot.model.name}' is not filtered: {cause}")
        instances = [(r.model, *match) for r in robots for match in r.links_by_prefix.items()]
        if not instances:
            self.state = f"off: {causes[0] if causes else 'no description'}"
            return []
        self.state = "on, without a pose"
        moving_frames = {p + link for model, p, _ in instances for link in model.moving_links}
        posed_robots = []
        for model, prefix, links in instances:
            posed_robot = self._pose_robot(model, prefix, links, camera_frame, stamp)
            # TF never has the links of a joint without a published state, such as a passive wheel.
            if absent_links := [link for link in model.links if link not in links]:
                warnings.append(
                    f"these links are not filtered, as TF lacks them: {', '.join(absent_links)}"
                )
            # A gripper or a wrist camera with a description of its own moves with the arm.
            carrier_frames = moving_frames - {prefix + link for link in model.moving_links}
            if carrier_frames & self._transforms.get_ancestors([prefix + links[0]]):
                carried_model = replace(model, moving_links=frozenset(model.links))
                posed_robot = replace(posed_robot, model=carried_model)
            posed_robots.append(posed_robot)
        self.state = f"on, {sum(len(robot.poses) for robot in posed_robots)} links"
        return posed_robots

    def _remove_descriptions(self, keys: set[DescriptionKey]) -> None:
        self._urdfs = {key: urdf for key, urdf in self._urdfs.items() if key not in keys}
        self._robots = {key: robot for key, robot in self._robots.items() if key not in keys}
        self._load_errors = {k: error for k, error in self._load_errors.items() if k not in keys}

    def _pose_robot(
        self, model: RobotModel, prefix: str, links: list[str], camera_frame: str, stamp: int
    ) -> PosedRobot:
        moving_links = model.moving_links.intersection(model.links)
        if moving_links and moving_links.isdisjoint(links):
            raise DataPendingError(
                f"the robot has no pose: TF has none of the moving links of '{model.name}'"
            )
        try:
            poses = {
                link: self._transforms.lookup_transform(camera_frame, prefix + link, stamp)
                for link in links
            }
        except TransformError as error:
            raise type(error)(f"the robot has no pose: {error}") from error
        return PosedRobot(model, poses)


def _is_same_robot(first: RobotModel, second: RobotModel) -> bool:
    """Return whether two models, whatever their names, have a fixed and a moving link in common.

    Moving links alone would let a gripper's own description replace the arm's, which includes it.
    """
    first_fixed, second_fixed = (set(m.links) - m.moving_links for m in (first, second))
    return bool(first_fixed & second_fixed and first.moving_links & second.moving_links)


def _match_links(model: RobotModel, frames: set[str], frame_prefix: str) -> dict[str, list[str]]:
    """Return, for each prefix under which `frames` contains the robot, the links that it has.

    Several prefixes mean several robots with one description.
    """

    def list_links(prefix: str) -> list[str]:
        return [link for link in model.links if (prefix + link).lstrip("/") in frames]

    if frame_prefix and (links := list_links(frame_prefix)):
        return {frame_prefix: links}
    plain_links = list_links("")
    prefixes = {f.removesuffix(link) for f in frames for link in model.links if f.endswith(link)}
    matches = {}
    for prefix in [] if frame_prefix else sorted(prefixes):
        links = list_links(prefix)
        # One frame such as 'other_base_link' does not show that 'other_' is a prefix.
        is_plausible = prefix.endswith("/") or len(links) > 1
        if is_plausible and len(links) > max(len(plain_links), len(model.links) / 2):
            matches[prefix] = links
    return matches or ({"": plain_links} if plain_links else {})
