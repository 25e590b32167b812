"""Procedural industrial parts and hand tools. Each factory returns one object in a rest pose."""

import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    CIRCLE,
    RIGHT_ANGLE,
    Mesh,
    make_box,
    make_cylinder,
    make_grid_faces,
    make_prism,
    make_ring,
    make_rotation,
    make_tube,
)
from dmp_training.scenes.parts import Material, Part, make_part, transform_parts


def _sample_part_material(palette: Palette) -> Material:
    return palette.sample_metal() if palette.rng.draw_bool(0.6) else palette.sample_plain(0.4)


def _make_bored_prism(outline: np.ndarray, bore_radius: float, height: float) -> Mesh:
    """Extrude an (N, 2) outline in meters, with a round hole along the z axis."""
    bore = outline / np.linalg.norm(outline, axis=1, keepdims=True) * bore_radius
    loops = [(bore, 0), (outline, 0), (outline, height), (bore, height), (bore, 0)]
    vertices = np.vstack([np.pad(xy, ((0, 0), (0, 1)), constant_values=z) for xy, z in loops])
    return Mesh(vertices, make_grid_faces(len(loops), len(outline)))


def make_gear(palette: Palette, rng: Rng) -> list[Part]:
    """Return a spur gear or a pulley, with or without a hub."""
    radius, tooth_count = rng.draw_log_uniform(0.012, 0.06), rng.draw_integer(8, 28)
    tooth_profile = np.tile([1, 1, 0, 0], tooth_count)[:, None] * rng.draw_bool(0.75)
    outline = make_ring(4 * tooth_count) * radius * (1 - 2 / tooth_count * tooth_profile)
    bore_radius, height = (
        radius * rng.draw_uniform(0.12, 0.5),
        radius * rng.draw_log_uniform(0.15, 0.7),
    )
    meshes = [_make_bored_prism(outline, bore_radius, height)]
    if rng.draw_bool(0.5):
        meshes.append(_make_bored_prism(CIRCLE * bore_radius * 1.5, bore_radius, 2 * height))
    material = _sample_part_material(palette)
    return [make_part(mesh, material) for mesh in meshes]


def make_nut(palette: Palette, rng: Rng) -> list[Part]:
    """Return a hexagonal nut, a washer or a bearing."""
    radius, outline = rng.draw_log_uniform(0.008, 0.035), rng.choose_item([make_ring(6), CIRCLE])
    mesh = _make_bored_prism(
        outline * radius, radius * rng.draw_uniform(0.4, 0.7), radius * rng.draw_uniform(0.3, 0.9)
    )
    return [make_part(mesh, _sample_part_material(palette))]


def make_extrusion(palette: Palette, rng: Rng) -> list[Part]:
    """Return a length of slotted aluminum profile, of square tube or of socket."""
    half_side, length = rng.draw_log_uniform(0.007, 0.022), rng.draw_log_uniform(0.04, 0.22)
    outline = make_ring(24, rng.choose_item([2, 20])) * half_side
    if rng.draw_bool(0.5):
        outline[np.isin(np.arange(24) % 6, (0, 5))] *= 0.6
    mesh = _make_bored_prism(outline, half_side * 0.45, length)
    return [make_part(mesh.rotate(y=RIGHT_ANGLE), palette.sample_metal())]


def make_brick(palette: Palette, rng: Rng) -> list[Part]:
    """Return a plain block, or a studded toy brick."""
    pitch, columns, rows = (
        rng.draw_log_uniform(0.008, 0.025),
        rng.draw_integer(2, 4),
        rng.draw_integer(1, 2),
    )
    height = pitch * rng.draw_uniform(1, 2)
    meshes = [make_box(columns * pitch, rows * pitch, height)]
    if rng.draw_bool(0.5):
        stud = make_cylinder(0.3 * pitch, 0.22 * pitch)
        for column, row in np.ndindex(columns, rows):
            meshes.append(
                stud.translate(
                    (column + 0.5 - columns / 2) * pitch, (row + 0.5 - rows / 2) * pitch, height
                )
            )
    material = palette.sample_plain(0.85)
    return [make_part(mesh, material) for mesh in meshes]


def make_screwdriver(palette: Palette, rng: Rng) -> list[Part]:
    """Return a screwdriver, a chisel or a brush: a two-color handle on a thin shaft."""
    radius, handle_length = rng.draw_uniform(0.008, 0.018), rng.draw_uniform(0.07, 0.12)
    path = np.outer(np.linspace(-handle_length, 0, 6), (1, 0, 0))
    handle = make_tube(path, radius * np.array([0.7, 1, 1, 0.9, 0.65, 0.9]))
    shaft = make_tube(
        [(0, 0, 0), (rng.draw_uniform(0.05, 0.16), 0, 0)], rng.draw_uniform(0.002, 0.0045)
    )
    parts = [make_part(handle, palette.sample_overmold()), make_part(shaft, palette.sample_metal())]
    return transform_parts(parts, make_rotation(y=0.06))


def make_power_tool(palette: Palette, rng: Rng) -> list[Part]:
    """Return a drill, a glue gun or a spray gun, whose components differ in color."""
    radius, length, grip_length = (
        rng.draw_uniform(0.018, 0.032),
        rng.draw_uniform(0.1, 0.18),
        rng.draw_uniform(0.09, 0.14),
    )
    housing, rubber = (
        palette.sample_overmold(),
        palette.make_paint(np.full(3, rng.draw_uniform(15, 60))),
    )
    outline = make_ring(16, rng.draw_uniform(2, 4))
    barrel = make_tube(
        np.outer([-0.45, -0.35, 0.3, 0.55], (length, 0, 0)),
        radius * np.array([0.75, 1, 1, 0.7]),
        outline,
    )
    chuck = make_tube(
        np.outer([0.55, 0.75, 0.85], (length, 0, 0)), radius * np.array([0.65, 0.6, 0.2])
    )
    grip_end = np.array([-rng.draw_uniform(0.15, 0.4) * length, 0, -grip_length])
    grip = make_tube(np.array([(-0.1 * length, 0, 0), grip_end]), 0.7 * radius, outline)
    trigger = make_box(0.025, 0.012, 0.025).translate(0.005, 0, -radius - 0.025)
    parts = [
        make_part(barrel, housing),
        make_part(chuck, rng.choose_item([rubber, palette.sample_metal()])),
        make_part(grip, rng.choose_item([rubber, housing])),
        make_part(trigger, palette.sample_plain()),
    ]
    has_battery = rng.draw_bool(0.65)
    if has_battery:
        battery = make_prism(make_ring(16, 8), rng.draw_uniform(0.07, 0.11), 2.2 * radius, 0.04)
        parts.append(
            make_part(
                battery.translate(*np.add(grip_end, (0.015, 0, -0.03))),
                rng.choose_item([rubber, housing]),
            )
        )
    is_standing = has_battery and rng.draw_bool(0.35)
    return parts if is_standing else transform_parts(parts, make_rotation(x=RIGHT_ANGLE))
