"""Totes, cartons, trays and wire baskets, by inner size in meters, with the floor at z = 0."""

from dataclasses import replace

import numpy as np

from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    RIGHT_ANGLE,
    SQUARE,
    make_box,
    make_loft,
    make_ring,
    make_rotation,
    make_sphere,
    make_tube,
)
from dmp_training.scenes.parts import Material, Part, make_part, transform_parts


def make_container(
    palette: Palette, half_width: float, half_length: float, height: float, is_carton: bool
) -> list[Part]:
    """Return an open cardboard box or a plastic tote. The first part is its shell."""
    rng = palette.rng
    if is_carton:
        material = palette.sample_print() if rng.draw_bool(0.15) else palette.sample_cardboard()
        outline, flare, lip, fillet = SQUARE, 0.0, 0.004, 0.0
    else:
        material = replace(palette.sample_plain(0.55), dropout=0)
        outline = make_ring(96, rng.draw_log_uniform(7, 40))
        flare, lip = height * rng.draw_uniform(0, 0.28), rng.draw_uniform(0.004, 0.03)
        fillet = min(rng.draw_uniform(0.002, 0.025), height / 3)
    ledge_fraction, ledge = rng.draw_uniform(0.55, 0.9), rng.choose_item([0, lip / 2])
    # The wall's cross section, as outward offset and z.
    wall_profile = [
        (-fillet, 0),
        (0, fillet),
        (flare * ledge_fraction, height * ledge_fraction),
        (flare * ledge_fraction + ledge, height * ledge_fraction),
        (flare + ledge, height),
        (flare + ledge + lip, height),
        (flare + ledge + lip, height - 0.015),
        (0.004, -0.005),
    ]
    rings = [(half_width + offset, half_length + offset, z) for offset, z in wall_profile]
    parts = [make_part(make_loft(outline, [(0, 0, 0), *rings]), material)]
    if rng.draw_bool(0.4 if height < 0.07 else 0.12):
        liner = make_box(2 * (half_width - fillet), 2 * (half_length - fillet), 0.0004)
        parts.append(make_part(liner, palette.sample_surface()))
    for side, (half_span, distance) in enumerate(
        [(half_width, half_length), (half_length, half_width)] * 2
    ):
        details = (
            [] if is_carton else _make_wall_details(palette, material, half_span, height, flare)
        )
        if is_carton and height > 0.07 and rng.draw_bool(0.7):
            flap = make_box(2 * half_span, 0.004, min(half_width, half_length))
            details.append(
                make_part(flap.rotate(x=-rng.draw_uniform(0.2, 2.6)).translate(z=height), material)
            )
        if rng.draw_bool(0.15):
            handle = make_box(0.09, 0.004, min(0.03, height / 4))
            handle = handle.translate(0, flare * 0.65 - 0.002, height * 0.65)
            details.append(make_part(handle, palette.sample_plain(0.1)))
        rotation = make_rotation(z=side * RIGHT_ANGLE)
        parts += transform_parts(details, rotation, rotation @ (0, distance, 0))
    if not is_carton and rng.draw_bool(0.4):
        for x in np.linspace(-0.7, 0.7, rng.draw_integer(2, 5)) * half_width:
            ridge = make_box(
                rng.draw_log_uniform(0.003, 0.02), 1.6 * half_length, rng.draw_uniform(0.001, 0.003)
            )
            parts.append(make_part(ridge.translate(x), material))
    return parts


def _make_wall_details(
    palette: Palette, material: Material, half_span: float, height: float, flare: float
) -> list[Part]:
    """Return the ribs and rivets of a wall along x, whose top leans out to y = `flare`."""
    rng, parts = palette.rng, []
    if rng.draw_bool(0.4):
        rib = make_tube([(0, 0, 0), (0, flare, height - 0.005)], rng.draw_uniform(0.004, 0.018))
        offsets = np.linspace(-0.7, 0.7, rng.draw_integer(2, 6)) * half_span
        parts += [make_part(rib.translate(x), material) for x in offsets]
    if rng.draw_bool(0.15):
        rivet, metal = make_sphere(rng.draw_uniform(0.002, 0.005)), palette.sample_plain(0.05)
        positions = rng.numpy.uniform(
            (-half_span, 0), (half_span, height), (rng.draw_integer(2, 8), 2)
        )
        parts += [make_part(rivet.translate(x, flare * z / height, z), metal) for x, z in positions]
    return parts


def make_cage(palette: Palette, half_width: float, half_length: float, height: float) -> list[Part]:
    """Return a wire basket, a rack or a slatted crate."""
    rng = palette.rng
    material = palette.sample_metal() if rng.draw_bool(0.5) else palette.sample_plain(0.6)
    bar_size = rng.draw_log_uniform(0.002, 0.012)
    pitch = max(bar_size * rng.draw_uniform(2, 8), max(half_width, half_length) / 16)
    post, parts = make_box(bar_size, bar_size, height), []
    for yaw, half_span, distance in (
        (0, half_width, half_length),
        (RIGHT_ANGLE, half_length, half_width),
    ):
        bars, rail = [], make_box(2 * half_span, bar_size, bar_size)
        for x in np.arange(-half_span, half_span, pitch):
            bars += [post.translate(x, y) for y in (-distance, distance)]
            if yaw == 0 or bar_size > 0.005:
                bars.append(make_box(bar_size, 2 * distance, 0.003).translate(x, 0, -0.003))
        for z in np.linspace(height, 0, rng.draw_integer(2, 4)):
            bars += [rail.translate(0, y, z) for y in (-distance, distance)]
        parts += [make_part(bar.rotate(z=yaw), material) for bar in bars]
    return parts


def make_dividers(
    material: Material, half_width: float, half_length: float, height: float, compartment_count: int
) -> list[Part]:
    """Return the walls that divide a container along x into equal compartments."""
    wall = make_box(0.003, 2 * half_length, height)
    offsets = np.linspace(-half_width, half_width, compartment_count + 1)[1:-1]
    return [make_part(wall.translate(x), material) for x in offsets]
