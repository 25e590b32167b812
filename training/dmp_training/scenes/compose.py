"""Samples an environment and a camera, and adds markings, objects, robots and people."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import environments, kernels, markings, people, robots
from dmp_training.scenes.layouts import arrange_objects
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import make_rotation
from dmp_training.scenes.parts import (
    DISTRACTOR_ID,
    OPEN_HEADROOM_M,
    Camera,
    Environment,
    Part,
    compute_size,
    make_look_at_axes,
    stack_faces,
    stack_vertices,
)


class EnvironmentType(NamedTuple):
    """How often an environment is drawn, and from where the camera sees it."""

    weight: float
    pitch_range_deg: tuple[float, float]
    """Below the horizon. Values over 90 are clipped, which makes vertical views common."""
    distance_range_m: tuple[float, float]
    """From the center of the work surface."""
    low_camera_probability: float = 0.0
    """Of a camera at about table height instead."""


ENVIRONMENT_TYPES = {
    environments.make_table: EnvironmentType(44, (15, 102), (0.4, 1.45), 0.17),
    environments.make_library_table: EnvironmentType(10, (15, 80), (0.55, 1.6), 0.2),
    environments.make_floor: EnvironmentType(10, (12, 100), (0.4, 1.9), 0.05),
    environments.make_tote: EnvironmentType(20, (40, 105), (0.4, 1.2)),
    environments.make_small_box: EnvironmentType(10, (25, 95), (0.4, 0.95)),
    environments.make_shelf: EnvironmentType(3, (3, 30), (0.5, 1.3)),
    environments.make_library_shelf: EnvironmentType(3, (3, 30), (0.6, 1.4)),
    environments.make_seat: EnvironmentType(4, (20, 70), (0.6, 1.4)),
    environments.make_platform: EnvironmentType(5, (30, 110), (0.35, 1.1)),
}
LOW_CAMERA_HEIGHT_RANGE_M = (0.03, 0.25)  # above the work surface
EMPTY_PROBABILITY, CLOSE_UP_PROBABILITY, ROLLED_PROBABILITY = 0.085, 0.04, 0.2
MARKING_PROBABILITIES = {
    markings.make_fiducials: 0.17, markings.make_tape_and_stains: 0.2, markings.make_cable: 0.15,
    markings.make_sheets: 0.17, markings.make_taped_zone: 0.08,
}  # fmt: skip
# A robot or a person must be visible, but must not hide the scene.
DISTRACTOR_IMAGE_FRACTION_RANGE = (0.004, 0.3)
VISIBILITY_DOWNSAMPLING = 16


def compose_scene(palette: Palette, width: int, height: int) -> tuple[list[Part], Camera]:
    """Return the parts of a random scene, with their instance IDs, and a camera of this size."""
    rng = palette.rng
    make_environment = rng.choose_weighted(
        {factory: entry.weight for factory, entry in ENVIRONMENT_TYPES.items()}
    )
    is_empty = rng.draw_bool(EMPTY_PROBABILITY)
    camera = _sample_camera(rng, ENVIRONMENT_TYPES[make_environment], is_empty, width, height)
    environment = make_environment(palette, camera)
    parts, main_support = environment.parts, environment.supports[0]
    is_open_surface = not main_support.has_walls and make_environment is not environments.make_seat
    for make_marking, probability in MARKING_PROBABILITIES.items():
        if rng.draw_bool(probability * (1 if is_open_surface else 0.3)):
            parts += make_marking(palette, main_support)
    object_list = []
    for support in [] if is_empty else environment.supports:
        object_list += arrange_objects(palette, camera, support)
    for instance, object_parts in enumerate(object_list, 1):
        parts += [replace(part, instance=instance) for part in object_parts]
    if object_list and rng.draw_bool(CLOSE_UP_PROBABILITY):
        return parts, _move_camera_close(rng, camera, rng.choose_item(object_list))
    distractor_parts = _sample_distractors(palette, camera, environment, not object_list)
    return parts + [replace(part, instance=DISTRACTOR_ID) for part in distractor_parts], camera


def _sample_distractors(
    palette: Palette, camera: Camera, environment: Environment, is_empty: bool
) -> list[Part]:
    rng, support, parts = palette.rng, environment.supports[0], []
    if rng.draw_bool(0.6 if is_empty else 0.38):
        parts += _sample_visible(camera, lambda: robots.make_robot(palette, camera, support))
    for _ in range(rng.choose_weighted({0: 8, 1: 1.5, 2: 0.5})):
        parts += _sample_visible(camera, lambda: people.make_reaching_arm(palette, camera))
    is_shelf = support.headroom < OPEN_HEADROOM_M and not support.has_walls
    if rng.draw_bool(0.55 if camera.sees_room and not is_shelf else 0.15):
        parts += _sample_visible(
            camera, lambda: people.make_bystander(palette, camera, support, environment.floor_z)
        )
    return parts


def _sample_visible(camera: Camera, make_parts: Callable[[], list[Part]]) -> list[Part]:
    """Return the first of four attempts that covers an acceptable fraction of the image, or []."""
    min_fraction, max_fraction = DISTRACTOR_IMAGE_FRACTION_RANGE
    for _ in range(4):
        if parts := make_parts():
            _, face_indices = kernels.rasterize_faces(
                camera.to_camera_frame(stack_vertices(parts)),
                stack_faces(parts),
                camera.focal / VISIBILITY_DOWNSAMPLING,
                *np.maximum(camera.size // VISIBILITY_DOWNSAMPLING, 1),
            )
            if min_fraction < np.mean(face_indices >= 0) < max_fraction:
                return parts
    return []


def _sample_camera(
    rng: Rng, environment_type: EnvironmentType, is_empty: bool, width: int, height: int
) -> Camera:
    distance = rng.draw_log_uniform(*environment_type.distance_range_m) * (
        rng.draw_uniform(1, 1.5) if is_empty else 1
    )
    is_low = rng.draw_bool(environment_type.low_camera_probability)
    pitch_deg = (
        rng.draw_uniform(-3, 12)
        if is_low
        else min(rng.draw_uniform(*environment_type.pitch_range_deg), 89.5)
    )
    pitch, yaw = (
        np.radians(pitch_deg),
        rng.draw_symmetric(0.7) if rng.draw_bool(0.5) else rng.draw_symmetric(0.1),
    )
    forward = make_rotation(z=yaw) @ np.array([0, np.cos(pitch), -np.sin(pitch)])
    position = -forward * distance + (0, 0, rng.draw_uniform(0, 0.1))
    if is_low:
        position[2] = rng.draw_uniform(*LOW_CAMERA_HEIGHT_RANGE_M)
    roll = rng.draw_symmetric(0.4) if rng.draw_bool(0.15) else rng.draw_symmetric(0.06)
    if rng.draw_bool(ROLLED_PROBABILITY):
        roll += rng.choose_item([rng.draw_angle(), np.pi, rng.draw_sign() * np.pi / 2])
    aiming_error = make_rotation(rng.draw_symmetric(0.1), rng.draw_symmetric(0.12))
    axes = make_rotation(z=roll) @ aiming_error @ make_look_at_axes(forward)
    field_of_view = np.radians(rng.draw_uniform(42, 88))
    return Camera(position, axes, max(width, height) / 2 / np.tan(field_of_view / 2), width, height)


def _move_camera_close(rng: Rng, camera: Camera, object_parts: list[Part]) -> Camera:
    """Return the camera moved to 10 cm or more from an object, which may then fill the image."""
    vertices = stack_vertices(object_parts)
    center, size = vertices.mean(0), compute_size(object_parts).max()
    front_offset = ((center - vertices) @ camera.axes[2]).max()
    distance = front_offset + max(0.1, size * rng.draw_log_uniform(0.4, 1.6))
    position = center + rng.numpy.normal(0, 0.1 * size, 3) - distance * camera.axes[2]
    position[2] = max(position[2], vertices[:, 2].min() + 0.02)  # above the support
    return replace(camera, position=position)
