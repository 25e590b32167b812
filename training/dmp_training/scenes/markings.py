"""Flat background on the work surface: fiducial markers, tape, stains, sheets and cables."""

import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import patterns
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    RIGHT_ANGLE,
    make_box,
    make_cylinder,
    make_height_field,
    make_ring,
    make_rotation,
    make_tube,
)
from dmp_training.scenes.parts import Part, Support, compute_size, make_part, transform_parts

# Heights in meters that keep overlapping markings from z-fighting.
SHEET_Z_M, MARKING_Z_M, LAYER_STEP_M = 3e-4, 6e-4, 1e-5


def _place_on_support(rng: Rng, support: Support, parts: list[Part], z: float) -> list[Part]:
    """Return `parts` at a random position and yaw, `z` meters above the wrinkles of `support`."""
    margin = compute_size(parts).max() / 2
    x, y = (rng.draw_symmetric(limit) for limit in np.clip(support.half_size - margin, 0, 0.5))
    rotation = make_rotation(z=rng.draw_angle() if rng.draw_bool(0.6) else 0)
    return transform_parts(
        parts, rotation, np.add((x, y, z + support.wrinkle_height), support.center)
    )


def make_fiducials(palette: Palette, support: Support) -> list[Part]:
    """Return single markers, one large board, or rigid 2x2 tiles that lie flat or lean."""
    rng = palette.rng
    grid_size, pitch = rng.choose_item([1, 1, 2, 2, 2, 4, 7]), rng.draw_log_uniform(0.035, 0.09)
    are_tiles = grid_size == 2 and not support.has_walls and rng.draw_bool(0.7)
    sheet = make_box(
        grid_size * pitch, grid_size * pitch, rng.draw_uniform(0.003, 0.012) if are_tiles else 3e-4
    )
    curl_height = rng.draw_uniform(0, 0.005) if grid_size == 1 and rng.draw_bool(0.6) else 0
    ink_color, parts = patterns.sample_marker_color(rng), []
    backing = palette.sample_cardboard() if rng.draw_bool(0.6) else palette.sample_plain(0.3)
    max_count = {1: 16, 2: 7}.get(grid_size, 1)
    for index in range(rng.draw_integer(1, max_count)):
        if curl_height:
            sheet = make_height_field(curl_height * rng.numpy.random((3, 3)), pitch, pitch)
        texture = patterns.make_markers(rng, grid_size, grid_size, ink_color)
        marker = [make_part(sheet, palette.make_material(texture))]
        if are_tiles:
            marker.append(make_part(sheet.scale(1.07, 1.07, 0.9), backing))
        if are_tiles and rng.draw_bool(0.3):
            position = (
                rng.draw_symmetric(support.half_width * 0.7),
                support.half_length - 0.02,
                pitch * 0.95,
            )
            parts += transform_parts(marker, make_rotation(x=rng.draw_uniform(1.1, 1.5)), position)
        else:
            parts += _place_on_support(rng, support, marker, MARKING_Z_M + index * LAYER_STEP_M)
    return parts


def make_tape_and_stains(palette: Palette, support: Support) -> list[Part]:
    """Return strips of tape or round stains."""
    rng, parts = palette.rng, []
    material, are_stains = palette.sample_plain(), rng.draw_bool(0.35)
    half_extent = min(*support.half_size, 0.5)
    for index in range(rng.draw_integer(1, 8 if are_stains else 4)):
        if are_stains:
            mesh = make_cylinder(rng.draw_log_uniform(0.002, 0.012), 1e-4)
        else:
            mesh = make_box(
                rng.draw_log_uniform(0.003, 0.045), half_extent * rng.draw_uniform(0.4, 2), 1e-4
            )
        z = MARKING_Z_M + index * LAYER_STEP_M
        parts += _place_on_support(rng, support, [make_part(mesh, material)], z)
    return parts


def make_taped_zone(palette: Palette, support: Support) -> list[Part]:
    """Return tape that outlines a rectangle: its sides, its corners, or both in two colors."""
    rng, parts = palette.rng, []
    half_size = min(*support.half_size, 0.4) * rng.numpy.uniform(0.3, 0.9, 2)
    # For each layer of tape, the fraction of a side that it covers.
    styles: list[list[float]] = [[1], [0.25], [1, 0.25]]
    for layer, fraction in enumerate(rng.choose_item(styles)):
        material, width = palette.sample_plain(0.8), rng.draw_uniform(0.008, 0.03)
        for side, (half_span, distance) in enumerate([half_size, half_size[::-1]] * 2):
            length = fraction * half_span + width
            for sign in (sign for sign in (-1, 1) if fraction == 1 or rng.draw_bool(0.6)):
                # Tape wrinkles, and so has shading of its own.
                strip = make_height_field(
                    rng.draw_uniform(0, 0.001) * rng.numpy.random((3, 8)), length, width
                )
                x = sign * (half_span + (width - length) / 2)
                strip = strip.translate(x, distance, layer * 0.001).rotate(z=side * RIGHT_ANGLE)
                parts.append(make_part(strip, material))
    return _place_on_support(rng, support, parts, MARKING_Z_M) if parts else []


def make_sheets(palette: Palette, support: Support) -> list[Part]:
    """Return table mats, sheets of paper or carpet tiles, on which objects may stand."""
    rng, parts = palette.rng, []
    for index in range(rng.draw_integer(1, 2)):
        width, length = np.minimum(rng.numpy.uniform(0.2, 0.5, 2), 1.5 * support.half_size.min())
        material = palette.sample_surface() if rng.draw_bool(0.5) else palette.sample_plain(0.4)
        sheet = make_part(make_box(width, length, 1e-4), material)
        parts += _place_on_support(rng, support, [sheet], SHEET_Z_M + index * LAYER_STEP_M)
    return parts


def make_cable(palette: Palette, support: Support) -> list[Part]:
    """Return a cable of 1 m that trails over `support` and hangs down from its edges."""
    rng = palette.rng
    headings = rng.draw_angle() + np.cumsum(rng.draw_noise((1, 50), 7)[0]) * 0.22
    steps = 0.02 * np.column_stack([np.cos(headings), np.sin(headings)])
    path = np.cumsum(steps, axis=0) + support.half_size * rng.numpy.uniform(-0.7, 0.7, 2)
    radius = rng.draw_uniform(0.0015, 0.0035)
    overhang = np.maximum(np.abs(path) - support.half_size, 0).sum(axis=1)
    cable = make_tube(np.column_stack([path, radius - 8 * overhang]), radius, make_ring(6))
    return [make_part(cable, palette.sample_plain(0.05))]
