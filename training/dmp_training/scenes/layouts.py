"""Arranges objects on a support: scattered, touching, occluding, stacked, heaped or in bowls."""

import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import objects
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import make_rotation
from dmp_training.scenes.packing import pack_objects, place_small_parts
from dmp_training.scenes.parts import Camera, Part, Support, compute_bounds, transform_parts
from dmp_training.scenes.piles import Pile, RigidBody

OPEN_LAYOUT_WEIGHTS = {
    "scattered": 36, "touching": 19, "occluding": 9, "stacked": 12, "heap": 9, "bowls": 7,
    "packed": 3, "small parts": 5,
}  # fmt: skip
WALLED_LAYOUT_WEIGHTS = {
    "scattered": 20, "touching": 14, "stacked": 8, "heap": 38, "packed": 15, "small parts": 5,
}  # fmt: skip
MAX_OBJECT_COUNT = 48  # per support
MIN_CAMERA_CLEARANCE_M = 0.12  # between the lens and an object's bounding box
MAX_STACK_HEIGHT_M = 0.3
SLIDE_STEP_M = 0.01  # trades the gap between touching objects against placement time


def arrange_objects(palette: Palette, camera: Camera, support: Support) -> list[list[Part]]:
    """Return the parts of each object on `support`, in a random layout."""
    rng = palette.rng
    layout = rng.choose_weighted(
        WALLED_LAYOUT_WEIGHTS if support.has_walls else OPEN_LAYOUT_WEIGHTS
    )
    if layout == "packed":
        object_list = pack_objects(palette, support)
    elif layout == "small parts":
        center = _sample_visible_position(rng, camera, support, 0.35)
        object_list = place_small_parts(palette, support, center, camera.view_width)
    else:
        object_list = _drop_objects(palette, camera, support, layout)
    return [parts for parts in object_list[:MAX_OBJECT_COUNT] if _clears_camera(parts, camera)]


def _clears_camera(parts: list[Part], camera: Camera) -> bool:
    nearest_point = np.clip(camera.position, *compute_bounds(parts))
    return bool(np.linalg.norm(nearest_point - camera.position) > MIN_CAMERA_CLEARANCE_M)


def _drop_objects(
    palette: Palette, camera: Camera, support: Support, layout: str
) -> list[list[Part]]:
    rng, pile = palette.rng, Pile(support)
    count = round(
        rng.draw_log_uniform(1, 4)
        if rng.draw_bool(0.2) and layout != "heap"
        else rng.draw_log_uniform(5, 22)
    )
    spread = rng.draw_uniform(0.03, 0.12)
    weights = objects.sample_object_weights(palette)
    if layout == "stacked" and rng.draw_bool(0.7):
        weights |= {objects.make_carton: 70, objects.make_book: 35, objects.make_can: 30}
    if layout == "heap" and rng.draw_bool(0.3):
        weights = {factory: weights[factory] for factory in objects.SLENDER_FACTORIES}
    if layout == "heap" and support.has_walls and rng.draw_bool(0.45):
        count, spread = count + 14, 0.2  # full from wall to wall
    # Real objects are more often well inside the image than at its border.
    image_fraction = rng.choose_item([0.55, 0.7, 0.85, 1.1])
    focus = _sample_visible_position(rng, camera, support, 0.45)
    max_size = camera.view_width * rng.draw_uniform(0.28, 0.5)
    if support.has_walls:
        max_size = min(max_size, 1.5 * support.half_size.min())
    scale = (
        1.0
        if palette.is_realistic
        else float(np.clip(camera.distance, 0.7, 1.2)) * rng.draw_uniform(0.7, 1.4)
    )
    if layout == "bowls":
        _drop_filled_bowl(palette, pile, focus)
        if rng.draw_bool(0.4):
            _drop_filled_bowl(palette, pile, _sample_visible_position(rng, camera, support, 0.8))
        layout, count = "scattered", count // 2

    repeat_probability = 1.0 if rng.draw_bool(0.22 if support.has_walls else 0.05) else 0.08
    parts: list[Part] = []
    position = focus
    for _ in range(count):
        if not parts or not rng.draw_bool(repeat_probability):
            parts = objects.sample_object(palette, weights, scale, max_size)
        body = RigidBody(transform_parts(parts, make_rotation(z=rng.draw_angle())))
        limits = pile.get_position_limits(body)
        if (limits < 0).any():
            continue
        if layout == "heap" and rng.draw_bool(0.9):
            # An object rolls off the top of a heap, so take the lowest of several positions.
            candidates = np.clip(focus + rng.numpy.normal(0, spread, (3, 2)), -limits, limits)
            position = candidates[
                np.argmin([pile.compute_rest_height(body, xy) for xy in candidates])
            ]
            pile.drop_body(pile.tilt_body(body, position), position)
            continue
        if layout == "stacked" and rng.draw_bool(0.75):
            position = np.clip(position + rng.numpy.normal(0, 0.012, 2), -limits, limits)
            is_low = pile.compute_rest_height(body, position) + body.size[2] < MAX_STACK_HEIGHT_M
            is_stable = is_low and not pile.compute_tilt(body, position).any()
            if is_stable and pile.drop_body(body, position):
                continue
        heading = rng.draw_angle()
        if layout in ("scattered", "heap") or rng.draw_bool(0.15):
            start = _sample_visible_position(rng, camera, support, image_fraction)
        else:
            start = focus + rng.numpy.normal(0, spread / 2, 2)
        if layout == "occluding":
            line_of_sight = start + support.center[:2] - camera.position[:2]
            heading = (
                np.arctan2(line_of_sight[1], line_of_sight[0])
                + np.pi * rng.draw_bool(0.4)
                + rng.draw_symmetric(0.4)
            )
        free_position = _slide_until_free(pile, body, np.clip(start, -limits, limits), heading)
        if free_position is not None and pile.drop_body(body, free_position):
            position = free_position
    return pile.objects


def _slide_until_free(
    pile: Pile, body: RigidBody, start: np.ndarray, heading: float
) -> np.ndarray | None:
    """Return the first position along `heading`, or else against it, that no object occupies."""
    limits = pile.get_position_limits(body)
    forward = np.arange(0, 0.35, SLIDE_STEP_M)
    offsets = np.concatenate([forward, -forward[1:]])
    path = start + np.outer(offsets, (np.cos(heading), np.sin(heading)))
    supported = path[(np.abs(path) <= limits).all(1)]
    return next((xy for xy in supported if pile.compute_rest_height(body, xy) == 0), None)


def _drop_filled_bowl(palette: Palette, pile: Pile, position: np.ndarray) -> None:
    """Add a bowl or a plate and its contents, each as an instance of its own."""
    rng = palette.rng
    bowl = RigidBody(objects.make_dish(palette, rng, may_invert=False))
    limits = pile.get_position_limits(bowl)
    position = np.clip(position, -limits, limits)
    if (
        (limits < 0).any()
        or pile.compute_rest_height(bowl, position) > 0
        or not pile.drop_body(bowl, position)
    ):
        return
    diameter = bowl.size[0]
    weights = objects.sample_object_weights(palette) | {
        objects.make_fruit: rng.choose_item([10, 300])
    }
    for _ in range(rng.draw_integer(1, 5)):
        body = RigidBody(
            objects.sample_object(palette, weights, 1.0, diameter * rng.draw_uniform(0.3, 0.65))
        )
        radius = (diameter - body.size[:2].max()) / 4
        candidates = position + rng.numpy.uniform(-radius, radius, (4, 2))
        lowest = candidates[np.argmin([pile.compute_rest_height(body, xy) for xy in candidates])]
        if pile.compute_rest_height(body, lowest) < bowl.size[2] + 0.02:
            pile.drop_body(pile.tilt_body(body, lowest), lowest)


def _sample_visible_position(
    rng: Rng, camera: Camera, support: Support, image_fraction: float
) -> np.ndarray:
    """Return (x, y) on `support`, uniform over the central `image_fraction` of the image."""
    for _ in range(16):
        ray = camera.compute_ray(
            rng.draw_symmetric(image_fraction), rng.draw_symmetric(image_fraction)
        )
        depth = (support.center[2] - camera.position[2]) / ray[2]
        position = (camera.position + depth * ray - support.center)[:2]
        if depth > 0.25 * camera.distance and (np.abs(position) < support.half_size).all():
            return np.asarray(position)
    return np.asarray(
        np.minimum(support.half_size, camera.view_width / 2) * rng.numpy.uniform(-1, 1, 2)
    )
