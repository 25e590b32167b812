"""Regular layouts: goods packed edge to edge, and small parts in rows."""

from dataclasses import replace

import numpy as np

from dmp_training.scenes import machine_parts, objects
from dmp_training.scenes.library_models import make_library_object
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    SQUARE,
    make_box,
    make_cylinder,
    make_prism,
    make_ring,
    make_rotation,
    make_sphere,
)
from dmp_training.scenes.parts import (
    IDENTITY,
    Part,
    Support,
    compute_size,
    ground_parts,
    make_part,
    transform_parts,
)

MIN_SMALL_PART_FRACTION = 0.014  # of the image's width; about five pixels at the network's input


def _make_package(palette: Palette, width: float, height: float) -> list[Part]:
    rng = palette.rng
    if rng.draw_bool(0.55 if "objects" in palette.assets.library else 0.3):
        factories = [
            objects.make_can,
            objects.make_bottle,
            objects.make_bag,
            objects.make_cup,
            objects.make_fruit,
        ]
        if "objects" in palette.assets.library and rng.draw_bool(0.7):
            factories = [make_library_object]
        parts = rng.choose_item(factories)(palette, rng)
        size = compute_size(parts)
        scale = min(width / np.sqrt(size[0] * size[1]), 1.5 * height / size[2])
        return ground_parts(transform_parts(parts, scale * IDENTITY))
    mesh = make_prism(
        rng.choose_item([SQUARE, make_ring(24, 30)]),
        width,
        width * rng.draw_log_uniform(0.45, 2.2),
        height,
    )
    material = rng.choose_weighted(
        {palette.sample_print: 7, palette.sample_cardboard: 1.5, palette.sample_plain: 1}
    )()
    return [make_part(mesh, replace(material, dropout=0))]


def pack_objects(palette: Palette, support: Support) -> list[list[Part]]:
    """Return objects that fill `support`, or a block of it, row by row."""
    rng, half_size = palette.rng, support.half_size
    if not support.has_walls:
        half_size = np.minimum(half_size, rng.numpy.uniform(0.08, 0.22, 2))
    width = max(0.035, np.sqrt(4 * half_size.prod() / rng.draw_log_uniform(6, 44)))
    height = min(rng.draw_log_uniform(0.04, 0.2), support.headroom - 0.08)
    gap, height_jitter = rng.draw_log_uniform(0.001, 0.008), rng.draw_log_uniform(0.001, 0.02)
    new_product_probability, vacancy_probability = (
        rng.choose_item([0, 0, 0.3, 0.9]),
        rng.choose_item([0, 0, 0.1, 0.3]),
    )
    package, y = _make_package(palette, width, height), -half_size[1]
    object_list = []
    while y < half_size[1] - 0.02:
        x, row_length = -half_size[0] + rng.draw_uniform(0, 0.01), 0.02
        while True:
            if rng.draw_bool(new_product_probability):
                sides = np.array([width, height]) * rng.numpy.uniform(0.65, 1.35, 2)
                package = _make_package(palette, *sides)
            size = compute_size(package) + gap
            if x + size[0] > half_size[0] + 0.01 or y + size[1] > half_size[1] + 0.015:
                break
            position = np.add(
                (x + size[0] / 2, y + size[1] / 2, rng.draw_uniform(0, height_jitter)),
                support.center,
            )
            rotation = make_rotation(*rng.numpy.normal(0, 0.015, 3))
            if not rng.draw_bool(vacancy_probability):
                object_list.append(transform_parts(package, rotation, position))
            x, row_length = x + size[0], max(row_length, size[1])
        y += row_length
    return object_list


def _make_small_part(palette: Palette, size: float) -> list[Part]:
    rng = palette.rng
    if rng.draw_bool(0.4):
        solid = rng.choose_item(
            [
                make_box(1, 1, 1),
                make_box(1, 1, 1),
                make_cylinder(0.5, rng.draw_log_uniform(0.4, 1.5)),
                make_sphere(0.5),
            ]
        )
        parts = [make_part(solid, palette.sample_plain(0.7))]
    else:
        factories = [
            objects.make_hardware,
            machine_parts.make_gear,
            machine_parts.make_nut,
            machine_parts.make_brick,
            objects.make_can,
            objects.make_toy,
        ]
        parts = rng.choose_item(factories)(palette, rng)
    return ground_parts(transform_parts(parts, IDENTITY * size / compute_size(parts).max()))


def place_small_parts(
    palette: Palette, support: Support, center: np.ndarray, view_width: float
) -> list[list[Part]]:
    """Return parts of 8 mm or more in a grid around `center`, an (x, y) on `support`.

    `view_width` is the width of the camera's view in meters, in which the parts must be resolved.
    """
    rng = palette.rng
    size = max(0.008, view_width * rng.draw_log_uniform(MIN_SMALL_PART_FRACTION, 0.07))
    row_count, column_count = rng.draw_integer(1, 6), rng.draw_integer(2, 8)
    pitch = size * rng.draw_log_uniform(1.15, 4)
    yaw = rng.draw_symmetric(0.1) if rng.draw_bool(0.6) else rng.draw_angle()
    # Rows are exact, or the parts are spilled around their grid positions.
    disorder = rng.choose_item([0.03, 0.03, 0.2, 1.0]) * (pitch > 1.5 * size)
    jitter = max(pitch - 1.42 * size, 0) / 2 * disorder
    new_part_probability = rng.choose_item([0, 0, 0.2, 1])
    parts, object_list = _make_small_part(palette, size), []
    for row, column in np.ndindex(row_count, column_count):
        if rng.draw_bool(new_part_probability):
            parts = _make_small_part(palette, size)
        offset = pitch * np.array([column - (column_count - 1) / 2, row - (row_count - 1) / 2])
        position = center + make_rotation(z=yaw)[:2, :2] @ (
            offset + rng.numpy.uniform(-jitter, jitter, 2)
        )
        if (np.abs(position) < support.half_size - size).all() and rng.draw_bool(0.94):
            translation = np.append(position, support.wrinkle_height) + support.center
            rotation = make_rotation(z=yaw + disorder * rng.draw_angle())
            object_list.append(transform_parts(parts, rotation, translation))
    return object_list
