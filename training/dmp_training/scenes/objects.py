"""Procedural objects to pick. Each factory returns the parts of one object in a rest pose."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import machine_parts, patterns
from dmp_training.scenes.assets import load_mesh
from dmp_training.scenes.cutouts import inflate_cutout
from dmp_training.scenes.library_models import (
    make_library_object,
    make_library_tool,
    make_textured_parts,
    recolor_parts,
)
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    CIRCLE,
    RIGHT_ANGLE,
    Mesh,
    crumple_mesh,
    make_arc,
    make_blade,
    make_box,
    make_cylinder,
    make_height_field,
    make_lathe,
    make_pillow,
    make_prism,
    make_ring,
    make_rotation,
    make_sphere,
    make_tube,
)
from dmp_training.scenes.parts import Part, compute_size, ground_parts, make_part, transform_parts


def _topple_randomly(rng: Rng, parts: list[Part], probability: float) -> list[Part]:
    """Return `parts` lying on their side with `probability`, and else unchanged."""
    is_toppled = rng.draw_bool(probability)
    return transform_parts(parts, make_rotation(y=RIGHT_ANGLE)) if is_toppled else parts


def make_carton(palette: Palette, rng: Rng) -> list[Part]:
    """Return a box, plain or printed."""
    sides = [
        rng.draw_log_uniform(0.02, 0.1),
        rng.draw_log_uniform(0.04, 0.18),
        rng.draw_log_uniform(0.06, 0.28),
    ]
    material = rng.choose_weighted(
        {palette.sample_print: 6, palette.sample_product: 3, palette.sample_cardboard: 1}
    )()
    return [make_part(make_box(*rng.numpy.permutation(sides)), material)]


def make_book(palette: Palette, rng: Rng) -> list[Part]:
    """Return a book."""
    width, thickness = rng.draw_log_uniform(0.05, 0.22), rng.draw_log_uniform(0.004, 0.035)
    length = width * rng.draw_uniform(1.1, 1.8)
    cover = palette.sample_print() if rng.draw_bool(0.75) else palette.sample_plain()
    pages = palette.make_paint(np.full(3, 225)) if rng.draw_bool(0.5) else cover
    return [
        make_part(make_box(width, length, thickness), pages),
        make_part(make_box(width + 0.002, length + 0.002, 0.001).translate(z=thickness), cover),
    ]


def make_gadget(palette: Palette, rng: Rng) -> list[Part]:
    """Return a phone, a remote control, a sponge or an eraser."""
    width = rng.draw_log_uniform(0.02, 0.08)
    sides = width, width * rng.draw_uniform(1.2, 3.5), rng.draw_log_uniform(0.006, 0.03)
    material = (
        palette.make_material(patterns.make_keyboard_texture(rng))
        if rng.draw_bool(0.2)
        else palette.sample_product()
    )
    return [make_part(make_prism(make_ring(20, rng.draw_log_uniform(3, 12)), *sides), material)]


def make_can(palette: Palette, rng: Rng) -> list[Part]:
    """Return a can."""
    radius, height = rng.draw_log_uniform(0.015, 0.06), rng.draw_log_uniform(0.03, 0.22)
    lid = palette.sample_metal() if rng.draw_bool(0.5) else palette.sample_plain()
    parts = [
        make_part(make_cylinder(radius, height), palette.sample_product()),
        make_part(
            make_cylinder(radius * rng.draw_uniform(0.9, 1.05), 0.005).translate(z=height), lid
        ),
    ]
    return _topple_randomly(rng, parts, 0.3)


def make_bottle(palette: Palette, rng: Rng) -> list[Part]:
    """Return a bottle with its cap."""
    radius, height = rng.draw_log_uniform(0.018, 0.048), rng.draw_log_uniform(0.08, 0.28)
    neck, shoulder = radius * rng.draw_uniform(0.3, 0.7), height * rng.draw_uniform(0.5, 0.85)
    outline = make_ring(20, rng.choose_item([2, 2, 4])) * (1, rng.choose_item([1, 1, 0.6]))
    profile = [(0, 0), (radius, 0), (radius, shoulder), (neck, (shoulder + height) / 2)]
    body = palette.sample_glass() if rng.draw_bool(0.33) else palette.sample_plain()
    parts = [
        make_part(make_lathe([*profile, (neck, height)], outline), body),
        make_part(
            make_cylinder(neck * 1.15, 0.018).translate(z=height - 0.005), palette.sample_plain()
        ),
    ]
    if rng.draw_bool(0.75):
        band = [
            (radius * 1.02, shoulder * fraction) for fraction in (rng.draw_uniform(0.05, 0.5), 0.9)
        ]
        parts.append(make_part(make_lathe(band, outline), palette.sample_print()))
    return _topple_randomly(rng, parts, 0.3)


def _make_vessel(radius: float, height: float, base_ratio: float, wall_exponent: float) -> Mesh:
    """Return an open vessel. `base_ratio` is of `radius`; an exponent below 1 curves the wall."""
    height_fractions = np.linspace(0, 1, 5)
    radii = radius * (base_ratio + (1 - base_ratio) * height_fractions**wall_exponent)
    outer_wall = list(zip(radii, height * height_fractions, strict=True))
    inner_wall = [(wall_radius - 0.004, max(z, 0.004)) for wall_radius, z in reversed(outer_wall)]
    return make_lathe([(0, 0), *outer_wall, *inner_wall, (0, 0.004)], make_ring(28))


def make_dish(palette: Palette, rng: Rng, may_invert: bool = True) -> list[Part]:
    """Return a bowl or a plate, often white, and at times upside down if `may_invert`."""
    radius = rng.draw_uniform(0.05, 0.125)
    height = rng.draw_uniform(0.012, 0.025) if rng.draw_bool(0.45) else rng.draw_uniform(0.04, 0.08)
    mesh = _make_vessel(radius, height, rng.draw_uniform(0.4, 0.7), rng.draw_uniform(0.5, 1))
    white = np.full(3, rng.draw_uniform(190, 245))
    material = palette.make_paint(white) if rng.draw_bool(0.45) else palette.sample_product()
    return [make_part(mesh.rotate(x=np.pi * (may_invert and rng.draw_bool(0.1))), material)]


def make_cup(palette: Palette, rng: Rng) -> list[Part]:
    """Return a cup or a mug."""
    radius, height = rng.draw_uniform(0.028, 0.048), rng.draw_uniform(0.06, 0.13)
    material = palette.sample_glass() if rng.draw_bool(0.22) else palette.sample_product()
    mesh = _make_vessel(radius, height, rng.draw_uniform(0.65, 1), 1)
    parts = [make_part(mesh, material)]
    if rng.draw_bool(0.55):
        handle = make_tube(make_arc(height * 0.3, -1.9, 1.9, 8), 0.006).rotate(x=RIGHT_ANGLE)
        parts.append(make_part(handle.translate(radius, 0, height / 2), material))
    if not material.transparent and rng.draw_bool(0.4):
        lining = make_lathe([(radius - 0.005, height + 0.001), (radius * 0.55, 0.02), (0, 0.02)])
        parts.append(make_part(lining, palette.sample_plain(0.15)))
    return _topple_randomly(rng, parts, 0.12)


def make_fruit(palette: Palette, rng: Rng) -> list[Part]:
    """Return a fruit, a ball, a mouse or another small rounded object."""
    size = rng.draw_log_uniform(0.025, 0.11)
    mesh = make_pillow(
        CIRCLE, size * rng.draw_log_uniform(1, 1.7), size, size * rng.draw_uniform(0.55, 1.05)
    )
    material = palette.sample_plain(0.85) if rng.draw_bool(0.7) else palette.sample_product()
    return [make_part(crumple_mesh(rng, mesh, size * rng.draw_uniform(0, 0.03)), material)]


def make_banana(palette: Palette, rng: Rng) -> list[Part]:
    """Return a long curved fruit."""
    half_angle, length = rng.draw_uniform(0.3, 1.1), rng.draw_uniform(0.1, 0.22)
    radii = rng.draw_uniform(0.01, 0.022) * np.sin(np.linspace(0.25, np.pi - 0.25, 12)) ** 0.5
    centerline = make_arc(length / half_angle / 2, -half_angle, half_angle)
    return [make_part(make_tube(centerline, radii), palette.sample_plain(0.9))]


def make_bag(palette: Palette, rng: Rng) -> list[Part]:
    """Return a pouch, a packet or crumpled cloth."""
    sides = (
        rng.draw_log_uniform(0.06, 0.2),
        rng.draw_log_uniform(0.08, 0.26),
        rng.draw_log_uniform(0.015, 0.08),
    )
    mesh = make_pillow(make_ring(32, rng.draw_log_uniform(2.5, 12)), *sides)
    material = palette.sample_print() if rng.draw_bool(0.5) else palette.sample_product()
    parts = [make_part(crumple_mesh(rng, mesh, rng.draw_log_uniform(0.001, 0.007)), material)]
    return _topple_randomly(rng, parts, 0.1)


def make_pen(palette: Palette, rng: Rng) -> list[Part]:
    """Return a pen or a marker: two collinear rods."""
    radius, length = rng.draw_log_uniform(0.004, 0.013), rng.draw_uniform(0.1, 0.2)
    joint = length * rng.draw_uniform(0.4, 0.8)
    tip = radius * rng.draw_uniform(0.35, 1.15)
    return [
        make_part(make_tube([(0, 0, 0), (joint, 0, 0)], radius), palette.sample_plain()),
        make_part(make_tube([(joint, 0, 0), (length, 0, 0)], tip), palette.sample_product()),
    ]


def make_utensil(palette: Palette, rng: Rng) -> list[Part]:
    """Return a piece of cutlery, a brush or a spatula."""
    length, handle_width, head_width = (
        rng.draw_uniform(0.08, 0.16),
        rng.draw_log_uniform(0.008, 0.022),
        rng.draw_uniform(0.018, 0.045),
    )
    head_material = palette.sample_metal() if rng.draw_bool(0.6) else palette.sample_plain()
    head_profile = [head_width * ratio for ratio in (0.9, 1, 0.9, rng.draw_uniform(0.2, 1))]
    handle_profile = [handle_width * ratio for ratio in (0.7, 1, 1, 0.6)]
    handle = make_blade(length, handle_profile, rng.draw_log_uniform(0.004, 0.016))
    handle_material = head_material if rng.draw_bool(0.5) else palette.sample_plain()
    head = make_blade(rng.draw_uniform(0.04, 0.11), [handle_profile[-1], *head_profile], 0.005)
    return [
        make_part(handle, handle_material),
        make_part(head.translate(length, 0, 0.002), head_material),
    ]


def make_scissors(palette: Palette, rng: Rng) -> list[Part]:
    """Return scissors or pliers."""
    length, half_opening = rng.draw_uniform(0.05, 0.11), rng.draw_uniform(0.03, 0.3)
    plastic, steel, has_loops = palette.sample_plain(), palette.sample_metal(), rng.draw_bool(0.65)
    blade = make_blade(length + 0.03, [0.01, 0.015, 0.011, 0.004], 0.004).translate(-0.03)
    loop = make_tube(make_arc(0.015, 0, 2 * np.pi), 0.0045).scale(x=1.5)
    parts = []
    for side in (-1, 1):
        lever_path = [(-0.02, 0, 0), (-0.06, side * 0.012, 0), (-0.11, side * 0.015, 0)]
        handle = loop.translate(-0.045, side * 0.014) if has_loops else make_tube(lever_path, 0.007)
        half = [make_part(handle, plastic), make_part(blade, steel)]
        parts += transform_parts(half, make_rotation(z=-side * half_opening))
    return parts


def make_tool(palette: Palette, rng: Rng) -> list[Part]:
    """Return a hammer or a similar tool, with a head across its handle."""
    length, radius, head_length = (
        rng.draw_uniform(0.1, 0.26),
        rng.draw_uniform(0.008, 0.022),
        rng.draw_uniform(0.03, 0.08),
    )
    head_path = [(length, -head_length, 0), (length, head_length * rng.draw_uniform(0.3, 1.5), 0)]
    parts = [make_part(make_tube([(0, 0, 0), (length, 0, 0)], radius), palette.sample_plain())]
    head = make_tube(head_path, radius * rng.draw_uniform(1, 1.5), make_ring(12, 4))
    parts.append(make_part(head, palette.sample_product()))
    if rng.draw_bool(0.3):
        base = make_box(0.04, 0.08, 2 * radius).translate(z=-radius)
        parts.append(make_part(base, palette.sample_plain(0.2)))
    return parts


def make_roll(palette: Palette, rng: Rng) -> list[Part]:
    """Return a roll of tape or paper."""
    outer, height = rng.draw_uniform(0.025, 0.06), rng.draw_log_uniform(0.012, 0.1)
    inner = outer * rng.draw_uniform(0.35, 0.8)
    profile = [(inner, 0), (outer, 0), (outer, height), (inner, height), (inner, 0)]
    return [make_part(make_lathe(profile), palette.sample_plain())]


def make_computer(palette: Palette, rng: Rng) -> list[Part]:
    """Return a keyboard, a laptop or a monitor."""
    width, housing = rng.draw_uniform(0.27, 0.45), palette.sample_plain(0.05)
    device = rng.choose_item(["keyboard", "laptop", "monitor"])
    keys = palette.make_material(patterns.make_keyboard_texture(rng))
    if device == "keyboard":
        return [make_part(make_box(width, width * 0.33, rng.draw_uniform(0.01, 0.03)), keys)]
    height, is_on = width * 0.65, rng.draw_bool(0.2)
    image = (
        palette.sample_print() if is_on else palette.make_paint(np.full(3, rng.draw_uniform(8, 40)))
    )
    panel = make_box(width * 0.93, 0.002, height * 0.9).translate(0, -0.007, height * 0.05)
    screen = [make_part(make_box(width, 0.012, height), housing), make_part(panel, image)]
    if device == "monitor":
        screen = transform_parts(
            screen, rng.draw_uniform(1, 1.3) * make_rotation(x=-0.1), (0, 0, 0.08)
        )
        stand = [make_prism(CIRCLE, 0.2, 0.16, 0.012), make_box(0.05, 0.02, 0.15).translate(y=0.02)]
        return screen + [make_part(mesh, housing) for mesh in stand]
    hinge_rotation = make_rotation(x=-rng.draw_uniform(0.1, 0.6))
    screen = transform_parts(screen, hinge_rotation, (0, height / 2, 0.012))
    keyboard = make_box(width * 0.88, height * 0.45, 0.016).translate(y=height * 0.17)
    return [*screen, make_part(make_box(width, height, 0.014), housing), make_part(keyboard, keys)]


def make_whisk(palette: Palette, rng: Rng) -> list[Part]:
    """Return wire loops on a handle, which are too thin for a depth camera."""
    material, radius, elongation = (
        palette.sample_product(),
        rng.draw_uniform(0.018, 0.035),
        rng.draw_uniform(1, 2.2),
    )
    loop = make_tube(make_arc(radius, 0, 2 * np.pi), 0.002, make_ring(5)).scale(x=elongation)
    angles = np.linspace(0, np.pi, rng.draw_integer(2, 5))[1:]
    parts = [make_part(loop.rotate(x=angle), material) for angle in angles]
    handle_x = loop.vertices[:, 0].max()
    handle_path = [(handle_x, 0, 0), (handle_x + rng.draw_uniform(0.06, 0.14), 0, 0)]
    handle = make_tube(handle_path, rng.draw_log_uniform(0.003, 0.012))
    return [*parts, make_part(handle, palette.sample_product())]


def make_spectacles(palette: Palette, rng: Rng) -> list[Part]:
    """Return two rims with their arms, open or folded, and often with lenses."""
    material, thickness = palette.sample_plain(0.3), rng.draw_log_uniform(0.0012, 0.004)
    lens = palette.sample_glass() if rng.draw_bool(0.6) else palette.sample_plain(0.1)
    fold, parts = rng.choose_item([0.1, 1.4]), []
    for side in (-1, 1):
        rim = make_tube(make_arc(0.02, 0, 2 * np.pi), thickness, make_ring(5)).scale(x=1.4)
        hinge = np.array([side * 0.06, 0.01, 0])
        arm = make_tube(
            [hinge, hinge - 0.13 * np.array([side * np.sin(fold), 0, np.cos(fold)])], thickness
        )
        parts += [make_part(rim.translate(side * 0.031), material), make_part(arm, material)]
        parts.append(
            make_part(make_prism(CIRCLE, 0.054, 0.038, 0.002).translate(side * 0.031), lens)
        )
    return transform_parts(parts, make_rotation(x=rng.choose_item([RIGHT_ANGLE, np.pi])))


def make_truss(palette: Palette, rng: Rng) -> list[Part]:
    """Return struts with gaps, as in a printed or a cast part. The gaps are background."""
    size, material = rng.draw_log_uniform(0.03, 0.09), palette.sample_product()
    corners = size * rng.numpy.uniform(-1, 1, (rng.draw_integer(3, 6), 3)) * (1, 0.7, 0.25)
    thickness, outline = size * rng.draw_uniform(0.07, 0.2), make_ring(8, rng.choose_item([2, 12]))
    struts = [*pairwise([*corners, corners[0]]), (corners[0], corners[2])]
    return [make_part(make_tube(ends, thickness, outline), material) for ends in struts]


def make_toy(palette: Palette, rng: Rng) -> list[Part]:
    """Return a random union of primitives, for the shapes that no other factory has."""
    size, material = rng.draw_log_uniform(0.025, 0.1), palette.sample_product()
    parts = []
    for _ in range(rng.draw_integer(2, 6)):
        solid = rng.choose_item(
            [make_box(1, 1, 1), make_cylinder(0.5, 1), make_sphere(0.5), make_sphere(0.5)]
        )
        solid = solid.scale(*size * rng.numpy.uniform(0.25, 1.3, 3))
        solid = solid.rotate(*rng.numpy.normal(0, 1, 3) * rng.draw_bool(0.6))
        material = palette.sample_product() if rng.draw_bool(0.4) else material
        parts.append(
            make_part(solid.translate(*size * rng.numpy.uniform(-0.45, 0.45, 3)), material)
        )
    return parts


def make_hardware(palette: Palette, rng: Rng) -> list[Part]:
    """Return a bolt, a pipe, a bracket or a flange, mostly of bare metal."""
    material = palette.sample_metal() if rng.draw_bool(0.6) else palette.sample_plain(0.3)
    length, thickness = rng.draw_log_uniform(0.03, 0.14), rng.draw_log_uniform(0.004, 0.018)
    part_type = rng.choose_item(["bolt", "pipe", "bracket", "flange"])
    if part_type == "bolt":
        meshes = [
            make_cylinder(thickness / 2 + 0.001, length),
            make_prism(make_ring(6), 2 * thickness, 2 * thickness, thickness),
        ]
    elif part_type == "pipe":
        bore = [
            (0.8 * thickness, 0),
            (thickness, 0),
            (thickness, length),
            (0.8 * thickness, length),
        ]
        meshes = [
            make_lathe([*bore, bore[0]]),
            make_cylinder(thickness / 2, length / 2).rotate(x=RIGHT_ANGLE),
        ]
        meshes = meshes[: rng.draw_integer(1, 2)]
    elif part_type == "bracket":
        meshes = [
            make_box(0.004, 3 * thickness, length),
            make_box(length / 2, 3 * thickness, 0.004).translate(length / 4),
        ]
    else:
        steps = [
            (thickness, 0),
            (3 * thickness, 0),
            (3 * thickness, thickness),
            (1.6 * thickness, thickness),
        ]
        meshes = [
            make_lathe(
                [*steps, (1.6 * thickness, 3 * thickness), (thickness, 3 * thickness), steps[0]]
            )
        ]
    parts = [make_part(mesh, material) for mesh in meshes]
    return _topple_randomly(rng, parts, 0.2 if part_type == "flange" else 0.9)


def make_rag(palette: Palette, rng: Rng) -> list[Part]:
    """Return a cloth, a tissue or crumpled paper: low, with folds and an irregular outline."""
    side, folds = (
        rng.draw_log_uniform(0.07, 0.22),
        rng.draw_noise((20, 20), rng.draw_uniform(2.5, 6)),
    )
    sheet = make_height_field(
        np.abs(folds) * rng.draw_log_uniform(0.002, 0.015), side, side * rng.draw_uniform(0.35, 1)
    )
    warp = np.column_stack(
        [rng.draw_noise((20, 20), rng.draw_uniform(6, 14)).ravel() for _ in range(2)]
    )
    sheet.vertices[:, :2] += warp * side * rng.draw_uniform(0.02, 0.09)
    sheet.vertices[:, :2] += rng.numpy.normal(0, side * rng.draw_uniform(0, 0.012), (400, 2))
    white = palette.make_paint(np.full(3, rng.draw_uniform(180, 245)))
    return [make_part(sheet, white if rng.draw_bool(0.45) else palette.sample_fabric())]


def make_clamp(palette: Palette, rng: Rng) -> list[Part]:
    """Return two curved levers on a pivot, as in a spring clamp, tongs or cutters."""
    size, thickness = rng.draw_uniform(0.05, 0.12), rng.draw_uniform(0.003, 0.008)
    body, trim = palette.sample_plain(0.25), palette.sample_plain(0.8)
    lever_positions = np.linspace(-0.7, 1, 9)
    spread = np.where(
        lever_positions < 0,
        rng.draw_uniform(0.05, 0.3) * np.sin(-lever_positions * 4.2),
        lever_positions * rng.draw_uniform(0.1, 0.5),
    )
    parts = [make_part(make_cylinder(2 * thickness, 2 * thickness).translate(z=-thickness), body)]
    for side in (-1, 1):
        path = size * np.column_stack([lever_positions, side * spread, 0 * lever_positions])
        parts += [make_part(make_tube(path, thickness, make_ring(8, 4)), body)]
        parts += [
            make_part(
                make_tube(rng.choose_item([path[:2], path[5:]]), 1.3 * thickness),
                rng.choose_item([body, trim]),
            )
        ]
    return parts


def make_segmented_rod(palette: Palette, rng: Rng) -> list[Part]:
    """Return one object in sections of different colors, such as a torch or a row of bricks."""
    radius, outline = rng.draw_log_uniform(0.003, 0.025), make_ring(12, rng.choose_item([2, 2, 12]))
    section_lengths = [rng.draw_log_uniform(0.015, 0.08) for _ in range(rng.draw_integer(2, 5))]
    parts = []
    for start_x, end_x in pairwise(np.cumsum([0, *section_lengths])):
        section_radius = radius * rng.choose_item([1, 1, 0.7])
        section = make_tube([(start_x, 0, 0), (end_x, 0, 0)], section_radius, outline)
        parts.append(make_part(section, palette.sample_product()))
    can_stand = radius > 0.012
    return _topple_randomly(rng, parts, 0.2 if can_stand else 0)


def make_basket(palette: Palette, rng: Rng) -> list[Part]:
    """Return a small basket, pot, pan or kettle, with a thin handle above it or at its side."""
    radius, material = rng.draw_uniform(0.04, 0.1), palette.sample_product()
    height = radius * rng.draw_uniform(0.5, 1.6)
    handle = make_tube(
        [(radius, 0, height), (radius * rng.draw_uniform(2, 3), 0, height)],
        rng.draw_uniform(0.004, 0.012),
    )
    if rng.draw_bool(0.5):
        arch = make_tube(make_arc(radius, 0, np.pi), rng.draw_uniform(0.002, 0.006)).scale(
            y=rng.draw_uniform(1, 1.8)
        )
        handle = arch.rotate(x=RIGHT_ANGLE).translate(z=height)
    vessel = _make_vessel(radius, height, rng.draw_uniform(0.65, 1), rng.draw_uniform(0.5, 1))
    return [
        make_part(vessel, material),
        make_part(handle, material if rng.draw_bool(0.6) else palette.sample_plain()),
    ]


def make_cutout(palette: Palette, rng: Rng) -> list[Part]:
    """Return an inflated photograph of an object."""
    files = rng.choose_item(palette.assets.cutouts)
    parts = inflate_cutout(
        palette, files, rng.draw_log_uniform(0.05, 0.22), rng.draw_uniform(0.2, 0.9)
    )
    return transform_parts(parts, make_rotation(x=-RIGHT_ANGLE)) if rng.draw_bool(0.3) else parts


def make_user_mesh(palette: Palette, rng: Rng) -> list[Part]:
    """Return one of the user's meshes, 5 to 25 cm long, mostly in its own texture if it has one."""
    parts = make_textured_parts(palette, load_mesh(rng.choose_item(palette.assets.meshes)))
    axis_scales = rng.draw_log_uniform(0.05, 0.25) * rng.numpy.uniform(0.8, 1.2, 3)
    parts = transform_parts(parts, np.diag(axis_scales))
    is_untextured = all(len(part.material.texture) == 1 for part in parts)
    if is_untextured or rng.draw_bool(0.25):
        material = palette.sample_product()
        parts = [make_part(part.mesh, material) for part in parts]
    elif rng.draw_bool(0.5):
        parts = recolor_parts(palette, parts)
    return _topple_randomly(rng, parts, 0.45)


ObjectFactory = Callable[[Palette, Rng], list[Part]]
OBJECT_WEIGHTS: dict[ObjectFactory, float] = {
    make_carton: 11, make_book: 6, make_gadget: 5, make_can: 8, make_bottle: 8, make_dish: 7,
    make_cup: 8, make_fruit: 6, make_banana: 2, make_bag: 6, make_pen: 6, make_utensil: 8,
    make_scissors: 5, make_tool: 4, make_roll: 2, make_computer: 6, make_whisk: 2, make_toy: 5,
    make_hardware: 7, make_rag: 6, make_clamp: 5, make_segmented_rod: 5, make_basket: 3,
    make_spectacles: 2, make_truss: 4, machine_parts.make_gear: 3, machine_parts.make_nut: 2,
    machine_parts.make_extrusion: 2, machine_parts.make_brick: 4,
    machine_parts.make_screwdriver: 4, machine_parts.make_power_tool: 4,
}  # fmt: skip
LIBRARY_WEIGHT, LIBRARY_TOOL_WEIGHT = 150, 30  # together about half of all objects
# In a heap of these, the support shows through the gaps.
SLENDER_FACTORIES = (
    make_truss, make_hardware, make_clamp, make_utensil, make_scissors, make_pen,
    machine_parts.make_extrusion, machine_parts.make_screwdriver, machine_parts.make_gear,
    make_library_tool,
)  # fmt: skip


def sample_object_weights(palette: Palette) -> dict[ObjectFactory, float]:
    """Return the object mix of one scene: real tables hold mostly boxes, or mostly tools."""
    rng, assets = palette.rng, palette.assets
    weights = dict(OBJECT_WEIGHTS)
    weights[make_cutout] = 30 if assets.cutouts else 0
    weights[make_user_mesh] = 35 if assets.meshes else 0
    weights[make_library_object] = LIBRARY_WEIGHT if "objects" in assets.library else 0
    weights[make_library_tool] = LIBRARY_TOOL_WEIGHT if "tools" in assets.library else 0
    # The library is varied in itself, so its weight varies less.
    shapes = dict.fromkeys(weights, 0.6) | {make_library_object: 2.0}
    return {
        factory: weight * rng.numpy.gamma(shapes[factory], 1 / shapes[factory])
        for factory, weight in weights.items()
    }


def sample_object(
    palette: Palette, weights: dict[ObjectFactory, float], scale: float, max_size: float
) -> list[Part]:
    """Return an object on z = 0 at a random yaw, times `scale`, at most `max_size` meters long."""
    rng = palette.rng
    # Prefer an object that fits in its real size, and shrink the last attempt if none does.
    for _ in range(3):
        parts = rng.choose_weighted(weights)(palette, rng)
        max_scale = max_size / compute_size(parts).max()
        if scale <= max_scale:
            break
    scale = min(scale * rng.draw_log_uniform(0.9, 1.1), max_scale)
    return ground_parts(transform_parts(parts, scale * make_rotation(z=rng.draw_angle())))
