"""The background around a work surface: floor, walls, panorama, furniture and clutter.

`half_width` and `half_length` give the rectangle, in meters around the origin, that stays free.
"""

from dataclasses import replace

import cv2
import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import objects
from dmp_training.scenes.assets import load_texture
from dmp_training.scenes.library import load_model
from dmp_training.scenes.library_models import make_textured_parts, recolor_parts
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    SQUARE,
    Mesh,
    make_box,
    make_cylinder,
    make_grid_faces,
    make_height_field,
    make_prism,
    make_ring,
    make_rotation,
    make_tube,
)
from dmp_training.scenes.parts import (
    IDENTITY,
    Camera,
    Material,
    Part,
    compute_size,
    ground_parts,
    make_part,
    transform_parts,
)

MIN_OPEN_GAP_M = 0.7  # the least distance to the wall that leaves space for furniture
PANORAMA_PROBABILITY = 0.75  # instead of walls, where the gap is open
# A panorama's angles are compressed by this factor. At their true scale it would be blurred, and
# the network would learn that what is sharp is an object.
PANORAMA_COMPRESSION = 2.0


def make_ground(material: Material, z: float) -> Part:
    """Return a floor whose top is at height `z`."""
    return make_part(make_box(14, 14, 0.01).translate(z=z - 0.01), material)


def make_room(
    palette: Palette, camera: Camera, half_width: float, half_length: float, floor_z: float
) -> list[Part]:
    """Return everything around a work surface. None of it is an object to pick."""
    rng = palette.rng
    gap = (
        rng.draw_uniform(0, 0.06)
        if rng.draw_bool(0.2 if camera.sees_room else 0.35)
        else rng.draw_uniform(MIN_OPEN_GAP_M, 2.5)
    )
    if palette.assets.backdrops and rng.draw_bool(0.35):
        parts, gap = [_make_backdrop(palette, camera, half_width, half_length)], 1.0
    else:
        parts = [make_ground(palette.sample_surface(), floor_z)]
        parts += make_surroundings(palette, camera, half_width, half_length, floor_z, gap)
    parts += make_furnishings(palette, camera, half_width, half_length, floor_z, gap)
    if floor_z < -0.3 and rng.draw_bool(0.15):
        neighboring_desk = make_cabinet(palette, 0.4, 0.6, floor_z, rng.draw_uniform(-0.25, 0.15))
        position = np.array([rng.draw_sign() * (half_width + 0.42), rng.draw_symmetric(0.4), 0])
        if (np.abs(camera.position - position)[:2] > (0.5, 0.7)).any():
            parts += transform_parts(neighboring_desk, IDENTITY, position)
    if gap > 1.1 and rng.draw_bool(0.4):
        y, z = half_length + gap - 0.3, floor_z + rng.draw_uniform(0.6, 0.95)
        parts.append(
            make_part(make_box(3, 0.6, 0.04).translate(0, y, z - 0.04), palette.sample_surface())
        )
        parts += transform_parts(
            _make_clutter(palette, rng.draw_integer(3, 9), 1.4), IDENTITY, (0, y, z)
        )
    return parts


def make_surroundings(
    palette: Palette,
    camera: Camera,
    half_width: float,
    half_length: float,
    floor_z: float,
    gap: float,
) -> list[Part]:
    """Return the panorama, or one or two walls, `gap` meters behind the free rectangle."""
    rng = palette.rng
    if (
        palette.panorama is not None
        and gap >= MIN_OPEN_GAP_M
        and rng.draw_bool(PANORAMA_PROBABILITY)
    ):
        corners = SQUARE * (half_width, half_length) - camera.position[:2]
        radius = np.linalg.norm(corners, axis=1).max() + gap / 2
        return [_make_panorama_shell(rng, palette.panorama.image, camera, radius, floor_z)]
    parts = transform_parts(_make_wall(palette, floor_z), IDENTITY, (0, half_length + gap, 0))
    if rng.draw_bool(0.35):
        side = -1 if camera.position[0] > 0 else 1
        position = side * (half_width + rng.choose_item([0, 0.8, 1.5])), 0, 0
        parts += transform_parts(
            _make_wall(palette, floor_z), make_rotation(z=-side * np.pi / 2), position
        )
    return parts


def _sample_relief(rng: Rng, image: np.ndarray) -> np.ndarray:
    """Return depth factors of 1 or more that follow the patches of an (H, W, 3) image."""
    brightness_bins = cv2.medianBlur(np.ascontiguousarray(image[..., 1]), 3).astype(int) // 32
    steps = rng.numpy.random(8)[brightness_bins] * rng.draw_uniform(0, 0.4)
    return np.asarray(1 + steps + 0.1 * np.abs(rng.draw_noise(image.shape, 12)))


def _make_panorama_shell(
    rng: Rng, image: np.ndarray, camera: Camera, radius: float, floor_z: float
) -> Part:
    """Return an uneven cylinder of at least `radius` meters around the camera, showing `image`."""
    azimuth, elevation = np.meshgrid(np.linspace(-2.2, 2.2, 72), np.linspace(-1.5, 1.0, 40))
    u = rng.draw_uniform(0, 2) + PANORAMA_COMPRESSION * azimuth / (2 * np.pi)
    # Tilted, so that a camera that looks down still sees the furniture near the horizon.
    compressed_elevation = PANORAMA_COMPRESSION * (
        elevation - rng.draw_uniform(0, 0.6) * camera.axes[2, 2]
    )
    v = 0.5 - compressed_elevation / np.pi
    map_x, map_y = (u * image.shape[1]).astype(np.float32), (v * image.shape[0]).astype(np.float32)
    samples = cv2.remap(image, map_x, map_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
    rays = np.stack([np.sin(azimuth), np.cos(azimuth), np.tan(elevation)], axis=-1)
    distances = radius * _sample_relief(rng, samples)
    if floor_z < -0.2 and rng.draw_bool(0.45):
        # The panorama covers the rendered floor too.
        height_above_floor = camera.position[2] - floor_z - 0.01
        distances = np.minimum(distances, height_above_floor / np.maximum(-rays[..., 2], 1e-3))
    vertices = camera.position + (rays * distances[..., None]).reshape(-1, 3)
    material = Material(image, gloss=0, dropout=rng.draw_uniform(0, 0.45), is_emissive=True)
    coordinates = np.stack([u, v, np.zeros_like(u)], axis=-1).reshape(-1, 3)
    return Part(Mesh(vertices, make_grid_faces(*u.shape, is_closed=False)), material, coordinates)


def _make_backdrop(palette: Palette, camera: Camera, half_width: float, half_length: float) -> Part:
    """Return a photograph of a room that fills the view behind the surface, with uneven depth."""
    rng = palette.rng
    image = load_texture(rng.choose_item(palette.assets.backdrops), 400)
    corners = np.column_stack([SQUARE * (half_width, half_length), np.zeros(4)])
    min_depth = camera.to_camera_frame(corners)[:, 2].max() + rng.draw_uniform(0.05, 0.5)
    depth = min_depth * _sample_relief(
        rng, cv2.resize(image, (48, 36), interpolation=cv2.INTER_AREA)
    )
    grid = make_height_field(np.zeros(depth.shape), 1, 1)
    rays = grid.vertices * 1.05 * (*camera.size, 0) / camera.focal + (0, 0, 1)
    vertices = camera.position + (rays * depth.reshape(-1, 1)) @ camera.axes
    material = Material(image, gloss=0, dropout=rng.draw_uniform(0, 0.5), is_emissive=True)
    return Part(Mesh(vertices, grid.faces), material, grid.vertices + np.array([0.5, 0.5, 0]))


def _make_wall(palette: Palette, floor_z: float) -> list[Part]:
    """Return a wall at y = 0 that faces -y, with skirting, doors, a curtain, sockets or posters."""
    rng = palette.rng
    material = palette.sample_surface() if rng.draw_bool(0.4) else palette.sample_plain(0.2)
    if rng.draw_bool(0.04 if palette.is_realistic else 0.2):
        material = palette.make_material(palette.sample_photo(), rng.draw_uniform(0.8, 2.5))
    parts = [
        make_part(make_box(10, 0.1, 4).translate(0, 0.05, floor_z), replace(material, dropout=0))
    ]
    if rng.draw_bool(0.5):
        skirting = make_box(10, rng.draw_log_uniform(0.01, 0.08), rng.draw_uniform(0.04, 0.14))
        parts.append(
            make_part(
                skirting.translate(z=rng.choose_item([floor_z, 0.0])), palette.sample_plain(0.2)
            )
        )
    if rng.draw_bool(0.2):
        parts += make_cabinet(
            palette, rng.draw_uniform(0.4, 1.5), 0.01, floor_z + 0.08, floor_z + 2
        )
    elif rng.draw_bool(0.14):
        folds = rng.draw_noise((12, 120), 12, 0.2) * rng.draw_uniform(0.004, 0.02) + 0.02
        parts.append(
            make_part(make_height_field(folds, 4, 4).rotate(x=np.pi / 2), palette.sample_plain(0.4))
        )
    for _ in range(rng.draw_integer(0, 3 if palette.is_realistic else 5)):
        panel = make_box(
            rng.draw_log_uniform(0.06, 0.7),
            rng.draw_log_uniform(0.004, 0.05),
            rng.draw_log_uniform(0.08, 0.8),
        )
        parts.append(
            make_part(
                panel.translate(rng.draw_symmetric(1.2), 0, rng.draw_uniform(0.06, 0.5)),
                palette.sample_product(),
            )
        )
    return parts


def make_furnishings(
    palette: Palette,
    camera: Camera,
    half_width: float,
    half_length: float,
    floor_z: float,
    gap: float,
) -> list[Part]:
    """Return furniture beside the free rectangle, and behind it if the wall's `gap` allows."""
    rng, parts = palette.rng, []
    for _ in range(rng.draw_integer(0, 7)):
        yaw = rng.draw_angle() if rng.draw_bool(0.6) else rng.draw_integer(0, 3) * np.pi / 2
        furniture = ground_parts(
            transform_parts(_make_furniture(palette, -floor_z), make_rotation(z=yaw))
        )
        half_size = compute_size(furniture) / 2
        if gap < MIN_OPEN_GAP_M or rng.draw_bool(0.45):
            x, y = (
                rng.draw_sign() * (half_width + half_size[0] + rng.draw_uniform(0, 0.4)),
                rng.draw_symmetric(half_length),
            )
        else:
            x, y = (
                rng.draw_symmetric(half_width + 0.7),
                half_length + half_size[1] + rng.draw_uniform(0, 0.5),
            )
        center = np.array([x, y, floor_z + half_size[2]])
        if _is_background(camera, center, half_size):
            parts += transform_parts(furniture, IDENTITY, (x, y, floor_z))
    return parts


def _is_background(camera: Camera, center: np.ndarray, half_size: np.ndarray) -> bool:
    """Return whether a box may be in view and is clear of the line of sight to the origin."""
    line_of_sight = np.outer(np.linspace(0.3, 1, 6), camera.position)
    is_clear = (np.abs(line_of_sight - center) > half_size + 0.15).any(1).all()
    *lateral, depth = camera.to_camera_frame(center)
    half_view = camera.size / 2 / camera.focal
    margin = np.linalg.norm(half_size) * np.hypot(1, half_view)
    return bool(is_clear and (np.abs(lateral) < depth * half_view + margin).all())


def _make_furniture(palette: Palette, table_height: float) -> list[Part]:
    """Return library furniture, or a procedural chair, cabinet, frame or pile of objects."""
    rng = palette.rng
    if "furniture" in palette.assets.library and rng.draw_bool(0.7):
        parts = make_textured_parts(
            palette, load_model(palette.assets.choose_library_file(rng, "furniture"))
        )
        return recolor_parts(palette, parts) if rng.draw_bool(0.4) else parts
    material = palette.sample_plain(0.25) if palette.is_realistic else palette.sample_product()
    category = rng.choose_item(["chair", "cabinet", "frame", "clutter"])
    if category == "chair":
        seat = make_prism(make_ring(16, 4), 0.44, 0.44, 0.06).translate(z=0.42)
        legs = [make_tube([(0, 0, 0.15), (x, y, 0.02)], 0.018) for x, y in SQUARE * 0.2]
        backrest = make_box(0.42, 0.05, 0.4).translate(0, 0.2, 0.55)
        return [
            make_part(mesh, material)
            for mesh in (seat, backrest, make_cylinder(0.025, 0.42), *legs)
        ]
    if category == "cabinet":
        return [
            make_part(
                make_box(
                    rng.draw_uniform(0.2, 0.5),
                    rng.draw_uniform(0.2, 0.5),
                    rng.draw_uniform(0.2, 1.4),
                ),
                material,
            )
        ]
    if category == "frame":
        positions = rng.numpy.uniform((-0.25, -0.25, 0), (0.25, 0.25, table_height + 0.3), (5, 3))
        bars = [
            make_box(*np.roll((0.04, 0.04, 0.5), rng.draw_integer(0, 2))).translate(*xyz)
            for xyz in positions
        ]
        return [make_part(bar, rng.choose_item([material, palette.sample_metal()])) for bar in bars]
    # On a floor that is the work surface, these would be objects to pick.
    return (
        _make_clutter(palette, rng.draw_integer(1, 4), 0.2)
        if table_height > 0.25
        else make_cabinet(palette, 0.3, 0.25, 0, rng.draw_uniform(0.6, 1.2))
    )


def _make_clutter(palette: Palette, count: int, half_width: float) -> list[Part]:
    """Return `count` background objects on z = 0, within `half_width` meters of x = 0."""
    rng, parts = palette.rng, []
    weights = objects.sample_object_weights(palette)
    for _ in range(count):
        object_parts = objects.sample_object(palette, weights, rng.draw_uniform(1, 1.5), 0.6)
        parts += transform_parts(
            object_parts, IDENTITY, (rng.draw_symmetric(half_width), rng.draw_symmetric(0.2), 0)
        )
    return parts


def make_cabinet(
    palette: Palette, half_width: float, half_length: float, bottom_z: float, top_z: float
) -> list[Part]:
    """Return a cabinet whose doors or drawers and their handles face -y."""
    rng = palette.rng
    material, metal, height = palette.sample_surface(), palette.sample_metal(), top_z - bottom_z
    parts = [
        make_part(make_box(2 * half_width, 2 * half_length, height).translate(z=bottom_z), material)
    ]
    columns, rows = (
        max(1, round(2 * half_width / rng.draw_uniform(0.3, 0.6))),
        rng.draw_integer(1, 3),
    )
    door_width, door_height = 2 * half_width / columns, height / rows
    door, handle = make_box(door_width - 0.02, 0.03, door_height - 0.02), make_box(0.1, 0.07, 0.012)
    for column, row in np.ndindex(columns, rows):
        x, z = (column + 0.5) * door_width - half_width, bottom_z + row * door_height
        parts.append(make_part(door.translate(x, -half_length, z), material))
        parts.append(make_part(handle.translate(x, -half_length, z + 0.7 * door_height), metal))
    return parts
