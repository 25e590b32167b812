"""Work surfaces and their surroundings. The surface is at z = 0, and the camera towards -y."""

from dataclasses import replace

import numpy as np

from dmp_training.scenes.containers import make_cage, make_container, make_dividers
from dmp_training.scenes.library import load_model
from dmp_training.scenes.library_models import (
    load_supports,
    make_textured_parts,
    recolor_parts,
)
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    SQUARE,
    Mesh,
    make_box,
    make_height_field,
    make_loft,
    make_prism,
    make_ring,
)
from dmp_training.scenes.parts import (
    IDENTITY,
    OPEN_HEADROOM_M,
    Camera,
    Environment,
    Material,
    Part,
    Support,
    compute_bounds,
    make_part,
    transform_parts,
)
from dmp_training.scenes.piles import RigidBody
from dmp_training.scenes.rooms import (
    make_cabinet,
    make_furnishings,
    make_ground,
    make_room,
    make_surroundings,
)


def _sample_top_material(palette: Palette) -> Material:
    rng = palette.rng
    return replace(
        palette.sample_surface(),
        mirror=rng.draw_log_uniform(0.04, 0.3) if rng.draw_bool(0.3) else 0.0,
    )


def make_table(palette: Palette, camera: Camera) -> Environment:
    """Return a table, a desk or a workbench, bare or under a cloth."""
    rng = palette.rng
    scale = camera.distance**0.7
    half_width, half_length = (
        scale * rng.draw_uniform(0.35, 1.1),
        scale * rng.draw_log_uniform(0.25, 0.8),
    )
    floor_z, thickness = -rng.draw_uniform(0.4, 0.95), rng.draw_uniform(0.015, 0.06)
    is_round, material = rng.draw_bool(0.1), _sample_top_material(palette)
    outline = make_ring(48) if is_round else rng.choose_item([SQUARE, SQUARE, make_ring(48, 24)])
    top = make_prism(outline, 2 * half_width, 2 * half_length, thickness).translate(z=-thickness)
    usable_fraction = 0.72 if is_round else 0.96
    support = Support(half_width * usable_fraction, half_length * usable_fraction)
    parts = [
        make_part(top, material),
        *_make_table_base(palette, support, floor_z, -thickness, material),
    ]
    if not is_round:
        cover, wrinkle_height = _make_table_cover(palette, half_width, half_length, -floor_z)
        parts += cover + _make_table_fixtures(palette, half_width, half_length, material)
        support = replace(support, wrinkle_height=wrinkle_height)
    return Environment(
        parts + make_room(palette, camera, half_width, half_length, floor_z), [support], floor_z
    )


def _make_table_base(
    palette: Palette, support: Support, floor_z: float, top_z: float, top_material: Material
) -> list[Part]:
    """Return legs and, in most cases, a vertical front: drawers, an apron or a full panel."""
    rng, (half_width, half_length) = palette.rng, support.half_size
    frame = palette.sample_plain(0.2)
    leg = make_box(0.05, 0.05, top_z - floor_z)
    parts = [
        make_part(leg.translate(x, y, floor_z), frame) for x, y in SQUARE * support.half_size * 0.9
    ]
    front = rng.choose_weighted({"none": 3, "drawers": 3, "apron": 2, "panel": 2})
    if front == "drawers":
        cabinet_half_width = half_width * rng.choose_item([1, 0.3])
        cabinet = make_cabinet(palette, cabinet_half_width, half_length - 0.02, floor_z, top_z)
        parts += transform_parts(
            cabinet, IDENTITY, (rng.draw_sign() * (half_width - cabinet_half_width), 0, 0)
        )
    elif front != "none":
        height = rng.draw_uniform(0.05, 0.16) if front == "apron" else top_z - floor_z
        body = make_box(2 * half_width, 2 * half_length, height).translate(z=top_z - height)
        parts.append(
            make_part(body, rng.choose_item([top_material, frame, palette.sample_surface()]))
        )
    return [replace(part, material=replace(part.material, mirror=0)) for part in parts]


def _make_table_cover(
    palette: Palette, half_width: float, half_length: float, table_height: float
) -> tuple[list[Part], float]:
    """Return a tablecloth, a mat or nothing, and the height of its wrinkles in meters."""
    rng = palette.rng
    cover = rng.choose_weighted({"none": 64, "cloth": 23, "mat": 13})
    if cover == "none":
        return [], 0.0
    if cover == "mat":
        mat = make_box(
            half_width * rng.draw_uniform(1.1, 1.9),
            half_length * rng.draw_uniform(1.2, 1.9),
            0.0005,
        )
        return [
            make_part(
                mat, palette.sample_plain(0.7) if rng.draw_bool(0.4) else palette.sample_surface()
            )
        ], 0.0
    material = palette.sample_fabric() if rng.draw_bool(0.6) else palette.sample_surface()
    wrinkles = rng.draw_noise((48, 48), rng.draw_uniform(2, 8), rng.draw_log_uniform(0.3, 3))
    heights = (wrinkles - wrinkles.min()) * rng.draw_log_uniform(0.0002, 0.0015) + 0.0002
    meshes = [make_height_field(heights, 2 * half_width, 2 * half_length)]
    if rng.draw_bool(0.75):
        drop = table_height * rng.draw_uniform(0.2, 1)
        for side, (half_span, distance) in enumerate(
            [(half_width, half_length), (half_length, half_width)] * 2
        ):
            # Vertical folds, which deepen towards the hem.
            folds = np.abs(
                rng.draw_noise((8, 64), 8, rng.draw_uniform(0.25, 0.7))
            ) * rng.draw_uniform(0.005, 0.035)
            offsets = 0.002 + folds * np.linspace(1, 0, 8)[:, None]
            skirt = make_height_field(offsets, 2 * half_span + 0.004, drop).rotate(x=np.pi / 2)
            meshes.append(
                skirt.translate(0, -distance, heights.mean() - drop / 2).rotate(z=side * np.pi / 2)
            )
    return [make_part(mesh, material) for mesh in meshes], float(np.percentile(heights, 97))


def _make_table_fixtures(
    palette: Palette, half_width: float, half_length: float, material: Material
) -> list[Part]:
    """Return an upper shelf, the posts of a frame, both or nothing."""
    rng, parts = palette.rng, []
    if rng.draw_bool(0.1):
        height = rng.draw_uniform(0.35, 0.6)
        side_panel = make_box(0.02, 0.2, height).translate(rng.draw_sign() * half_width * 0.97)
        board = make_box(2 * half_width, 0.2, 0.02).translate(z=height)
        parts += [
            make_part(mesh.translate(y=half_length - 0.05), material)
            for mesh in (side_panel, board)
        ]
    if rng.draw_bool(0.14):
        frame = palette.sample_metal() if rng.draw_bool(0.6) else palette.sample_plain(0.2)
        meshes = [make_box(0.04, 0.04, 1.5).translate(side * half_width) for side in (-1, 1)]
        meshes.append(make_box(2 * half_width, 0.04, 0.04))
        parts += [make_part(mesh.translate(y=half_length), frame) for mesh in meshes]
    return parts


def make_library_table(palette: Palette, camera: Camera) -> Environment:
    """Return library furniture with an open top, or else a procedural table."""
    return _place_furniture(palette, camera, is_open=True) or make_table(palette, camera)


def make_library_shelf(palette: Palette, camera: Camera) -> Environment:
    """Return a library rack or shelf unit, or else a procedural shelf."""
    return _place_furniture(palette, camera, is_open=False) or make_shelf(palette, camera)


def _place_furniture(palette: Palette, camera: Camera, is_open: bool) -> Environment | None:
    """Center an open or a covered support of a random library model on the origin."""
    rng = palette.rng
    for _ in range(20 if "furniture" in palette.assets.library else 0):
        path = palette.assets.choose_library_file(rng, "furniture")
        supports = load_supports(path)
        if is_open:
            candidates = [
                top
                for top in supports[:1]
                if top.headroom >= OPEN_HEADROOM_M
                and top.half_size.min() > 0.16
                and 0.25 < top.center[2] < 1.3
            ]
        else:
            candidates = [
                board for board in supports[1:] if len(supports) > 2 and board.center[2] > 0.25
            ]
        if not candidates:
            continue
        main = rng.choose_item(candidates)
        offset = -np.array(main.center)
        parts = transform_parts(make_textured_parts(palette, load_model(path)), IDENTITY, offset)
        lower, upper = compute_bounds(parts)
        if ((lower < camera.position) & (camera.position < upper)).all():
            continue
        if rng.draw_bool(0.5):
            parts = recolor_parts(palette, parts)
        if rng.draw_bool(0.55):
            material = palette.sample_surface()
            parts = [make_part(part.mesh, material) for part in parts]
        others = (
            []
            if is_open
            else [board for board in supports if 0 < abs(board.center[2] - main.center[2]) < 0.55]
        )
        supports = [
            replace(board, center=tuple(board.center + offset)) for board in (main, *others[:2])
        ]
        half_width, half_length = np.maximum(-lower, upper)[:2]
        return Environment(
            parts + make_room(palette, camera, half_width, half_length, offset[2]),
            supports,
            offset[2],
        )
    return None


def make_seat(palette: Palette, camera: Camera) -> Environment:
    """Return a sofa, an armchair or a chair, whose seat is the support."""
    rng, floor_z = palette.rng, -0.45
    half_width, half_length, fabric = (
        rng.draw_log_uniform(0.22, 0.8),
        rng.draw_uniform(0.2, 0.35),
        palette.sample_fabric(),
    )
    outline = make_ring(32, rng.draw_log_uniform(5, 20))

    def make_cushion(width: float, length: float, height: float) -> Mesh:
        bevel = min(rng.draw_uniform(0.01, 0.05), height / 3)
        insets = [
            (bevel, 0),
            (0, bevel),
            (0, height - bevel),
            (bevel / 3, height - bevel / 3),
            (bevel, height),
        ]
        profile = [(width / 2 - inset, length / 2 - inset, z) for inset, z in insets]
        return make_loft(outline, [(0, 0, 0), *profile, (0, 0, height)])

    cushion_count, thickness = max(1, round(half_width / 0.3)), rng.draw_uniform(0.06, 0.3)
    cushion_width, meshes = 2 * half_width / cushion_count, []
    for x in (np.arange(cushion_count) + 0.5) * cushion_width - half_width:
        seat = make_cushion(cushion_width, 2 * half_length, thickness)
        backrest = make_cushion(cushion_width, 0.14, 0.5).rotate(x=-0.2)
        meshes += [
            seat.translate(x, 0, -thickness),
            backrest.translate(x, half_length + 0.05, -0.05),
        ]
    if rng.draw_bool(0.7):
        armrest = make_cushion(
            rng.draw_uniform(0.06, 0.2), 2 * half_length + 0.1, rng.draw_uniform(0.4, 0.55)
        )
        meshes += [armrest.translate(side * (half_width + 0.06), 0.05, -0.3) for side in (-1, 1)]
    leg = make_box(0.04, 0.04, 0.4)
    meshes += [leg.translate(x, y, floor_z) for x, y in SQUARE * (half_width, half_length) * 0.8]
    parts = [make_part(mesh, fabric) for mesh in meshes]
    parts += make_room(palette, camera, half_width + 0.2, half_length + 0.25, floor_z)
    return Environment(parts, [Support(half_width * 0.92, half_length * 0.88)], floor_z)


def make_floor(palette: Palette, camera: Camera) -> Environment:
    """Return a floor, or a surface whose edges are out of view."""
    rng = palette.rng
    half_length = camera.distance * rng.draw_uniform(0.35, 1.2)
    half_width = 1.4 * half_length
    parts = [make_ground(_sample_top_material(palette), 0)]
    if rng.draw_bool(0.8):
        gap = rng.choose_item([0, 0, 1.0, 2.0])
        parts += make_surroundings(palette, camera, half_width, half_length, 0, gap)
        parts += make_furnishings(palette, camera, half_width, half_length, 0, gap)
    return Environment(parts, [Support(half_width, half_length)])


def _make_open_box(
    palette: Palette, size: tuple[float, float, float], weights: dict[str, float]
) -> list[Part]:
    """Return a container of this inner half width, half length and height, by type `weights`."""
    container_type = palette.rng.choose_weighted(weights)
    if container_type == "scan" and (parts := _make_library_container(palette, *size)):
        return parts
    if container_type == "cage":
        return make_cage(palette, *size)
    return make_container(palette, *size, is_carton=container_type == "carton")


def _make_library_container(
    palette: Palette, half_width: float, half_length: float, height: float
) -> list[Part]:
    """Return a library tray, basket or rack stretched to this inner size, or [] if it is closed."""
    rng = palette.rng
    if "containers" not in palette.assets.library:
        return []
    model = load_model(palette.assets.choose_library_file(rng, "containers"))
    body = RigidBody(recolor_parts(palette, make_textured_parts(palette, model)))
    rows, columns = body.top.shape
    interior = body.top[rows // 5 : -rows // 5, columns // 5 : -columns // 5]
    inner_floor_z = max(float(np.percentile(interior, 80)), 0)
    if inner_floor_z > 0.4 * body.size[2] or body.size[2] > 0.7 * body.size[:2].max():
        return []
    # Sloping walls and rims take about a quarter of the outer size.
    scales = np.array([2.6 * half_width, 2.6 * half_length, height]) / body.size
    return transform_parts(
        body.parts, np.diag(scales), (0, 0, -min(inner_floor_z * scales[2], 0.005))
    )


def make_tote(palette: Palette, camera: Camera) -> Environment:
    """Return a tote, a carton or a tray, on a bench or in a rack, at times among others."""
    rng = palette.rng
    half_width = max(0.09, camera.view_width / 2 * rng.draw_uniform(0.25, 0.85))
    half_length = max(0.11, half_width * rng.draw_log_uniform(0.55, 1.4))
    height = rng.draw_uniform(0.015, 0.06) if rng.draw_bool(0.3) else rng.draw_uniform(0.08, 0.28)
    height = min(height, camera.position[2] * 0.42)
    type_weights = {"plastic": 6, "carton": 2.4, "cage": 1, "scan": 1}
    container = _make_open_box(palette, (half_width, half_length, height), type_weights)
    pitch = 2.2 * half_width + height * 0.6 + rng.draw_uniform(0.06, 0.2)
    neighbor_sides = [side for side in (-1, 1) if rng.draw_bool(0.2)]
    parts = [
        part
        for side in (0, *neighbor_sides)
        for part in transform_parts(container, IDENTITY, (side * pitch, 0, 0))
    ]
    floor_z = -rng.draw_uniform(0.3, 0.9)
    supports = [Support(half_width, half_length, headroom=max(height + 0.08, 0.2), has_walls=True)]
    outer_half_width, outer_half_length = half_width, half_length
    if rng.draw_bool(0.7):
        margin = rng.draw_uniform(0.1, 0.8)
        outer_half_width, outer_half_length = (
            half_width + margin,
            half_length + rng.draw_uniform(0.1, 0.5),
        )
        bench = make_box(2 * outer_half_width, 2 * outer_half_length, 0.03).translate(z=-0.036)
        parts.append(make_part(bench, palette.sample_surface()))
        if not neighbor_sides and margin > 0.3 and rng.draw_bool(0.6):
            # Objects stand on the bench beside the container too.
            side_half_width = min(0.2, (margin - 0.1) / 2)
            center = rng.draw_sign() * (half_width + 0.1 + side_half_width), 0, -0.006
            supports.append(Support(side_half_width, half_length, center))
    else:
        parts += _make_rack_beams(palette, half_width, half_length, height)
    parts += make_room(palette, camera, outer_half_width, outer_half_length, floor_z)
    return Environment(parts, supports, floor_z)


def _make_rack_beams(
    palette: Palette, half_width: float, half_length: float, height: float
) -> list[Part]:
    """Return horizontal beams around a container of this size."""
    rng, parts = palette.rng, []
    for _ in range(rng.draw_integer(2, 8)):
        thickness, gap = rng.draw_uniform(0.02, 0.06), height * 0.3 + rng.draw_uniform(0.05, 0.3)
        beam = make_box(2.5, thickness, thickness).translate(
            z=rng.draw_uniform(-0.3, height * 0.8) - thickness
        )
        if rng.draw_bool(0.5):
            beam = beam.translate(y=rng.draw_sign() * (half_length + gap))
        else:
            beam = beam.rotate(z=np.pi / 2).translate(rng.draw_sign() * (half_width + gap))
        parts.append(
            make_part(
                beam, palette.sample_metal() if rng.draw_bool(0.5) else palette.sample_plain(0.15)
            )
        )
    return parts


def make_small_box(palette: Palette, camera: Camera) -> Environment:
    """Return a table with a box, a tray or a rack so small that its contents protrude."""
    rng, table = palette.rng, make_table(palette, camera)
    half_width, half_length, height = (
        rng.draw_uniform(0.09, 0.2),
        rng.draw_uniform(0.08, 0.14),
        rng.draw_log_uniform(0.015, 0.12),
    )
    # A container that is small in the image could not be told from a box to pick.
    enlargement = max(1, 0.12 * camera.view_width / half_width)
    half_width, half_length = enlargement * half_width, enlargement * half_length
    z = table.supports[0].wrinkle_height + 0.006
    support = Support(half_width, half_length, (0, 0, z), headroom=0.26, has_walls=True)
    supports = [support]
    if rng.draw_bool(0.15):
        # A tray with a row of compartments.
        height, count = min(height, 0.05), rng.draw_integer(2, 3)
        parts = make_container(palette, half_width, half_length, height, is_carton=False)
        parts += make_dividers(parts[0].material, half_width, half_length, height, count)
        centers = half_width * ((2 * np.arange(count) + 1) / count - 1)
        supports = [
            replace(support, half_width=half_width / count, center=(x, 0, z), headroom=0.12)
            for x in centers
        ]
    else:
        type_weights = {"plastic": 3.0, "carton": 3.0, "cage": 2.0, "scan": 3.0}
        parts = _make_open_box(palette, (half_width, half_length, height), type_weights)
    free_width = table.supports[0].half_width - 1.3 * half_width - 0.04
    if free_width > 0.14 and rng.draw_bool(0.5):
        side_half_width = min(free_width, 0.3) / 2
        center = rng.draw_sign() * (1.3 * half_width + 0.04 + side_half_width), 0, 0
        supports.append(Support(side_half_width, min(table.supports[0].half_length, 0.2), center))
    return Environment(
        table.parts + transform_parts(parts, IDENTITY, (0, 0, z)), supports, table.floor_z
    )


def make_platform(palette: Palette, camera: Camera) -> Environment:
    """Return a plinth, a board or a turntable on a larger surface."""
    rng = palette.rng
    half_width, height, is_round = (
        camera.view_width / 2 * rng.draw_uniform(0.45, 0.85),
        rng.draw_log_uniform(0.015, 0.25),
        rng.draw_bool(0.2),
    )
    half_length = half_width if is_round else half_width * rng.draw_log_uniform(0.6, 1.3)
    top = make_prism(make_ring(48) if is_round else SQUARE, 2 * half_width, 2 * half_length, height)
    material = rng.choose_weighted({palette.sample_surface: 2, palette.sample_cardboard: 1})()
    parts = [
        make_part(top.translate(z=-height), material),
        make_ground(palette.sample_surface(), -height),
    ]
    usable_fraction = 0.7 if is_round else 0.92
    return Environment(
        parts, [Support(usable_fraction * half_width, usable_fraction * half_length)], -height
    )


def make_shelf(palette: Palette, camera: Camera) -> Environment:
    """Return a shelf unit, of which three boards are supports."""
    rng, floor_z = palette.rng, -1.2
    half_width, half_length = rng.draw_uniform(0.2, 0.7), rng.draw_uniform(0.12, 0.22)
    spacing, thickness = rng.draw_uniform(0.26, 0.5), rng.draw_uniform(0.01, 0.04)
    material = rng.choose_weighted(
        {palette.sample_surface: 6, palette.sample_cardboard: 1, palette.sample_metal: 1}
    )()
    material = replace(material, dropout=material.dropout * 0.3)
    levels = [0.0, -spacing, spacing]
    board = make_box(2 * half_width, 2 * half_length, thickness)
    meshes = [board.translate(z=z - thickness) for z in (*levels, 2 * spacing)]
    # Each side is one panel or two posts, given by y and length.
    uprights = (
        [(0, 2 * half_length)]
        if rng.draw_bool(0.7)
        else [(-half_length, 0.03), (half_length, 0.03)]
    )
    for x in -half_width, half_width:
        meshes += [
            make_box(thickness, length, 3).translate(x, y, floor_z) for y, length in uprights
        ]
    parts = [make_part(mesh, material) for mesh in meshes]
    if rng.draw_bool(0.7):
        back = make_box(2 * half_width, 0.01, 3).translate(0, half_length, floor_z)
        parts.append(make_part(back, material if rng.draw_bool(0.6) else palette.sample_surface()))
    if rng.draw_bool(0.35):
        lip, paint = make_box(2 * half_width, 0.006, thickness + 0.02), palette.sample_plain()
        parts += [make_part(lip.translate(0, -half_length, z - thickness), paint) for z in levels]
    supports = [Support(half_width, half_length, (0, 0, z), spacing - thickness) for z in levels]
    return Environment(
        parts + make_room(palette, camera, half_width, half_length + 0.02, floor_z),
        supports,
        floor_z,
    )
