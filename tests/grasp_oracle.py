"""An exact collision oracle for grasps among blocks. It imports no geometry from the package.

Solids are convex prisms, and penetration is the minimum translation that separates two of them,
by the separating axis theorem.

For the long run:  python tests/grasp_oracle.py parallel 5000
"""

import sys
from collections import Counter
from dataclasses import replace
from itertools import count, product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from dmp_saliency import Frame, Intrinsics, Pipeline, Saliency, Settings
from dmp_saliency.pipeline import GraspScope

CAMERA = Intrinsics(320, 240, 285.0, 285.0, 159.5, 119.5)
MAX_PENETRATION_M = 0.002
ROOM_CLEARANCE_M, ROOM_GRIP_M = 0.008, 0.012
"""An object has room if a grasp from above with this grip has this clearance all round."""
FRAMES_PER_SCENE = 3


class Solid(NamedTuple):
    vertices: np.ndarray
    normals: np.ndarray
    edges: np.ndarray


class Cuboid(NamedTuple):
    """An upright block whose bottom face is centred at `position`."""

    position: tuple
    size: tuple
    yaw: float = 0.0

    @property
    def pose(self):
        centre = np.add(self.position, (0, 0, self.size[2] / 2))
        return build_pose(Rotation.from_euler("z", self.yaw).as_matrix(), centre)

    @property
    def solid(self):
        x, y, z = np.divide(self.size, 2)
        return build_prism(self.pose, build_rectangle(x, -y, y), -z, z)


def build_pose(rotation, translation):
    return np.vstack([np.column_stack([rotation, translation]), (0, 0, 0, 1)])


def build_rectangle(half_x, min_y, max_y):
    return np.array([(-half_x, min_y), (half_x, min_y), (half_x, max_y), (-half_x, max_y)])


def build_circle(radius):
    angles = np.arange(24) * np.pi / 12
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


def build_prism(pose, outline, min_z, max_z):
    """Extrude a centrally symmetric convex outline."""
    vertices = np.array([(x, y, z) for x, y in outline for z in (min_z, max_z)])
    sides = np.diff(outline, axis=0)[: len(outline) // 2]
    edges = np.array([(0, 0, 1), *((x, y, 0) for x, y in sides)])
    normals = np.array([(0, 0, 1), *((-y, x, 0) for x, y in sides)])
    rotation = pose[:3, :3].T
    return Solid(vertices @ rotation + pose[:3, 3], normals @ rotation, edges @ rotation)


def build_swept_gripper(pose, width, settings, inflation=0.0):
    """Return the solids that the gripper sweeps. The first are the fingers or the cup."""
    if settings.gripper == "suction":
        wrist_front = settings.shaft_length
        parts = [(build_circle(settings.cup_radius + inflation), 0, wrist_front)]
    else:
        wrist_front = settings.finger_length + settings.palm_length
        half_x = settings.finger_width / 2 + inflation
        inner, outer = width / 2, width / 2 + settings.finger_thickness + inflation
        half_width = (settings.palm_width or 2.6 * settings.max_opening) / 2 + inflation
        half_thickness = (settings.palm_thickness or 3.2 * settings.finger_width) / 2 + inflation
        palm = build_rectangle(half_thickness, -half_width, half_width)
        parts = [
            (build_rectangle(half_x, inner, outer), 0, settings.finger_length),
            (build_rectangle(half_x, -outer, -inner), 0, settings.finger_length),
            (palm, settings.finger_length - inflation, wrist_front),
        ]
    wrist = build_circle(settings.wrist_radius + inflation)
    parts.append((wrist, wrist_front - inflation, wrist_front + settings.wrist_length))
    return [
        build_prism(pose, outline, -rear - settings.approach_distance, -front)
        for outline, front, rear in parts
    ]


def compute_overlap(first, second):
    low = np.maximum(first.vertices.min(0), second.vertices.min(0))
    if (low > np.minimum(first.vertices.max(0), second.vertices.max(0))).any():
        return 0.0
    edge_normals = np.cross(first.edges[:, None], second.edges).reshape(-1, 3)
    axes = np.vstack([first.normals, second.normals, edge_normals])
    lengths = np.linalg.norm(axes, axis=1)
    axes = axes[lengths > 1e-12] / lengths[lengths > 1e-12, None]
    a, b = first.vertices @ axes.T, second.vertices @ axes.T
    return max(0.0, np.minimum(a.max(0) - b.min(0), b.max(0) - a.min(0)).min())


def compute_penetration(parts, cuboids):
    """Return the deepest penetration in metres into any cuboid, or into the table at z = 0."""
    solids = [cuboid.solid for cuboid in cuboids]
    overlaps = [compute_overlap(part, solid) for part, solid in product(parts, solids)]
    return max(0.0, *overlaps, *(-part.vertices[:, 2].min() for part in parts))


def has_room(target, cuboids, settings):
    """Whether a central grasp from above fits, whatever the camera can see of it."""
    top = target.position[2] + target.size[2]
    for quarter_turns in range(2):
        rotation = Rotation.from_euler("xz", (np.pi, target.yaw + quarter_turns * np.pi / 2))
        width = target.size[1 - quarter_turns] + 2 * ROOM_CLEARANCE_M
        if settings.gripper == "suction":
            fits, grip = min(target.size[:2]) >= 2 * (settings.cup_radius + ROOM_CLEARANCE_M), 0
        else:
            fits, grip = width <= settings.max_opening, ROOM_GRIP_M
        pose = build_pose(rotation.as_matrix(), (*target.position[:2], top - grip))
        parts = build_swept_gripper(pose, width, settings, ROOM_CLEARANCE_M)
        if fits and compute_penetration(parts, cuboids) < 1e-9:
            return True
    return False


def is_holding(grasp, cuboid, settings):
    """Whether the cuboid lies between the fingers, or under the cup's lip."""
    if settings.gripper == "suction":
        volume = build_prism(grasp.pose, build_circle(0.001), 0, 0.005)
    else:
        outline = build_rectangle(settings.finger_width / 2, -grasp.width / 2, grasp.width / 2)
        volume = build_prism(grasp.pose, outline, -settings.finger_length, 0)
    return compute_overlap(volume, cuboid.solid) > 0


def render_cuboids(cuboids, camera_pose, camera=CAMERA):
    """Return each pixel's cuboid, counted from 1, and its exact depth."""
    pixels = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)))
    slopes = cv2.undistortPoints(
        pixels.reshape(-1, 1, 2).astype(float),
        camera.matrix,
        np.array(camera.distortion or [0] * 4),
    )[:, 0]
    rays = camera_pose[:3, :3] @ np.vstack([slopes.T, np.ones(len(slopes))])
    depth = -camera_pose[2, 3] / np.minimum(rays[2], -1e-3)
    ids = np.zeros(len(depth), np.uint8)
    for cuboid_id, cuboid in enumerate(cuboids, 1):
        origin = (np.linalg.inv(cuboid.pose) @ camera_pose)[:3, 3:]
        inverse_rays = 1 / (cuboid.pose[:3, :3].T @ rays + 1e-12)
        middle = -origin * inverse_rays
        half_span = np.reshape(cuboid.size, (3, 1)) / 2 * np.abs(inverse_rays)
        near, far = (middle - half_span).max(0), (middle + half_span).min(0)
        is_hit = (near < far) & (near > 0) & (near < depth)
        ids[is_hit], depth[is_hit] = cuboid_id, near[is_hit]
    return ids.reshape(pixels.shape[:2]), depth.reshape(pixels.shape[:2]).astype(np.float32)


def build_camera_pose(distance, tilt, azimuth=0.0, roll=0.0):
    """Return the pose of a camera that faces the origin, `tilt` radians from straight above."""
    rotation = Rotation.from_euler("zxz", (roll, np.pi + tilt, azimuth)).as_matrix()
    return build_pose(rotation, -distance * rotation[:, 2])


class GroundTruthPipeline:
    """A Pipeline whose segmenter returns the true mask and boundaries."""

    def __init__(self, settings=None, camera=CAMERA):
        self.pipeline, self.camera = Pipeline(settings or Settings(), self), camera

    def predict(self, rgb, depth):
        return self.saliency

    def process_images(self, ids, depth, camera_pose, object_count=255, **frame_fields):
        """Process a render in which only the ids up to `object_count` are in the mask."""
        color = np.random.default_rng(1).integers(0, 255, (256, 3), np.uint8)[ids]
        self.ids = ids = ids * (ids <= object_count)
        kernel = np.ones((3, 3))
        boundary = cv2.dilate(ids, kernel) > cv2.erode(np.where(ids > 0, ids, 255), kernel)
        self.saliency = Saliency(ids > 0, (ids > 0) * np.float32(0.97), np.float32(boundary))
        frame = Frame("", color, depth, self.camera, pose=camera_pose, **frame_fields)
        return self.pipeline.process(frame, GraspScope.ALL)

    def process_scene(self, objects, camera_pose, obstacles=(), **frame_fields):
        """Process cuboids of which only `objects` are in the mask."""
        ids, depth = render_cuboids([*objects, *obstacles], camera_pose, self.camera)
        return self.process_images(ids, depth, camera_pose, len(objects), **frame_fields)


def sample_settings(rng, gripper):
    max_opening, finger_thickness = rng.uniform(0.06, 0.14), rng.uniform(0.005, 0.018)
    return Settings(
        gripper=gripper,
        max_opening=max_opening,
        finger_length=rng.uniform(0.035, 0.09),
        finger_width=rng.uniform(0.012, 0.03),
        finger_thickness=finger_thickness,
        palm_width=max_opening + 2 * finger_thickness + rng.uniform(0, 0.11),
        palm_thickness=rng.uniform(0.03, 0.08),
        palm_length=rng.uniform(0.04, 0.1),
        cup_radius=rng.uniform(0.005, 0.015),
        shaft_length=rng.uniform(0.05, 0.2),
        wrist_radius=rng.uniform(0.025, 0.05),
        wrist_length=rng.uniform(0.05, 0.15),
        approach_distance=rng.uniform(0.05, 0.2),
    )


def sample_cuboid(rng, others, min_size, max_size, extent):
    """Return a cuboid on the table that intersects none of `others`."""
    while True:
        position, size = (*rng.uniform(-extent, extent, 2), 0), rng.uniform(min_size, max_size)
        cuboid = Cuboid(position, tuple(size), rng.uniform(0, np.pi))
        if compute_penetration([cuboid.solid], others) < 1e-9:
            return cuboid


def sample_object(rng, others):
    return sample_cuboid(rng, others, (0.025, 0.015, 0.015), (0.11, 0.06, 0.1), 0.13)


def sample_obstacle(rng, others):
    """Return a wall, a carton or a post."""
    min_size, max_size = [
        ((0.25, 0.005, 0.05), (0.5, 0.015, 0.32)),
        ((0.08, 0.08, 0.05), (0.16, 0.16, 0.22)),
        ((0.008, 0.008, 0.03), (0.02, 0.02, 0.2)),
    ][rng.integers(3)]
    return sample_cuboid(rng, others, min_size, max_size, 0.22)


def change_scene(rng, objects, obstacles):
    """Rotate or displace one object if there is room, and perhaps add an obstacle."""
    index = rng.integers(len(objects))
    old, others = objects[index], objects[:index] + objects[index + 1 :] + obstacles
    position = np.add(old.position, (*rng.normal(0, 0.004, 2), 0))
    new = old._replace(position=tuple(position), yaw=old.yaw + rng.choice([0, 0.15, np.pi / 2]))
    if compute_penetration([new.solid], others) < 1e-9:
        objects[index] = new
    if rng.random() < 0.5:
        obstacles.append(sample_obstacle(rng, objects + obstacles))


def check_random_scene(seed, gripper):
    """Return counts over the frames of one random scene, and its deepest penetration in metres."""
    rng = np.random.default_rng(seed)
    settings, objects, obstacles = sample_settings(rng, gripper), [], []
    for _ in range(rng.integers(2, 6)):
        objects.append(sample_object(rng, objects))
    for _ in range(rng.integers(3)):
        obstacles.append(sample_obstacle(rng, objects + obstacles))
    camera_pose = build_camera_pose(*rng.uniform((0.55, 0, 0, 0), (1.0, 0.7, 6.3, 6.3)))
    camera = replace(CAMERA, distortion=(-0.15, 0.03, 0, 0)) if seed % 5 == 0 else CAMERA
    pipeline, counts, max_penetration = GroundTruthPipeline(settings, camera), Counter(), 0.0
    for _ in range(FRAMES_PER_SCENE):
        analysis, held = pipeline.process_scene(objects, camera_pose, obstacles), set()
        for grasp in list_all_grasps(analysis):
            parts = build_swept_gripper(grasp.pose, grasp.width, settings)
            penetration = compute_penetration(parts, objects + obstacles)
            max_penetration = max(max_penetration, penetration)
            holding = {n for n, cuboid in enumerate(objects) if is_holding(grasp, cuboid, settings)}
            counts.update(grasps=1, collisions=int(penetration > MAX_PENETRATION_M))
            counts.update(empty_grasps=int(not holding))
            held |= holding
        for index, cuboid in enumerate(objects):
            visible_area = np.count_nonzero(pipeline.ids == index + 1)
            unoccluded_area = np.count_nonzero(render_cuboids([cuboid], camera_pose, camera)[0])
            is_visible = 2 * visible_area > unoccluded_area
            if is_visible and has_room(cuboid, objects + obstacles, settings):
                counts.update(with_room=1, with_room_and_grasp=int(index in held))
        change_scene(rng, objects, obstacles)
    return counts, max_penetration


def list_all_grasps(analysis):
    results = (analysis.get_grasp_result(region.id) for region in analysis.objects)
    return [grasp for result in results for grasp in result.grasps]


def run_long_check(gripper, grasp_count, first_seed=0):
    totals, max_penetration = Counter(), 0.0
    for seed in count(first_seed):
        counts, penetration = check_random_scene(seed, gripper)
        totals.update(counts, scenes=1)
        max_penetration = max(max_penetration, penetration)
        if counts["collisions"] or counts["empty_grasps"]:
            print(f"seed={seed}: {dict(counts)}, penetration {1000 * penetration:.1f} mm")
        if totals["grasps"] >= grasp_count:
            print(f"{dict(totals)}, deepest penetration {1000 * max_penetration:.2f} mm")
            return


if __name__ == "__main__":
    run_long_check(sys.argv[1], *map(int, sys.argv[2:]))
