"""Renders a composed scene into ideal radiance, depth and instance IDs, before any sensor."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_saliency.synthesis.sensors import View
from dmp_training.scenes import kernels
from dmp_training.scenes.library import Panorama
from dmp_training.scenes.parts import (
    Camera,
    Part,
    make_look_at_axes,
    stack_faces,
    stack_vertices,
    transform_parts,
)

SHADOW_MAP_SIDE_PX = 384  # trades the sharpness of shadows against rendering time
SHADOW_FOCAL_PX = 330.0  # trades the sharpness of shadows against the area that has them
PANORAMA_LIGHT_PROBABILITY = 0.6
BACKLIT_PROBABILITY, OVERHEAD_PROBABILITY, TINTED_PROBABILITY = 0.45, 0.45, 0.6
DIFFUSE_PROBABILITY, DAPPLED_PROBABILITY, HARSH_PROBABILITY = 0.2, 0.05, 0.13
BOUNCE_PROBABILITY, DARK_ROOM_PROBABILITY = 0.7, 0.15
# RGB ambient light is this (3, 4) matrix times (normal, 1). By default it is brightest from above.
SKY_IRRADIANCE = np.tile([0, 0, 0.2, 0.8], (3, 1))


class Lamp(NamedTuple):
    """A point light, aimed at the origin."""

    position: np.ndarray
    strength: float
    softness: float
    """The radius of its penumbra, in shadow map pixels."""
    is_behind: bool = False
    """Whether it is beyond or above the objects. The background then casts no shadow."""
    tint: tuple[float, ...] = (1.0, 1.0, 1.0)
    """RGB gains relative to the ambient light. Its shadows have the opposite hue."""


class Ambient(NamedTuple):
    """The light from all directions."""

    strength: float
    occlusion: float
    """The exponent of ambient occlusion. 0 disables it."""
    irradiance: np.ndarray = SKY_IRRADIANCE
    reflection_map: np.ndarray | None = None
    """An equirectangular uint8 RGB image that metal reflects."""


def sample_lighting(
    rng: Rng, camera: Camera, panorama: Panorama | None
) -> tuple[list[Lamp], Ambient]:
    """Return the lamps and the ambient light of a scene, from `panorama` or at random."""
    # With constant occlusion, the network would find edges by the dark halo around them.
    ambient = Ambient(
        rng.draw_uniform(0.2, 0.7), rng.draw_uniform(0.1, 1.1) if rng.draw_bool(0.75) else 0.0
    )
    if panorama is not None:
        ambient = ambient._replace(
            reflection_map=cv2.resize(panorama.image, (128, 64), interpolation=cv2.INTER_AREA)
        )
    if panorama is not None and rng.draw_bool(PANORAMA_LIGHT_PROBABILITY):
        radiance = np.roll(
            panorama.radiance, rng.draw_integer(0, panorama.radiance.shape[1] - 1), axis=1
        )
        lamps, irradiance = fit_panorama_lighting(rng, radiance)
        ambient = ambient._replace(irradiance=irradiance)
    else:
        lamps = _sample_lamps(rng, camera)
    if rng.draw_bool(HARSH_PROBABILITY):
        # Shadows so dark that they could be part of a black object.
        ambient = ambient._replace(
            strength=rng.draw_uniform(0.1, 0.4) * max(lamp.strength for lamp in lamps)
        )
    return lamps, ambient


def fit_panorama_lighting(rng: Rng, radiance: np.ndarray) -> tuple[list[Lamp], np.ndarray]:
    """Return lamps at bright spots of (H, 2H, 3) `radiance`, and its (3, 4) irradiance matrix."""
    rows, columns = radiance.shape[:2]
    azimuth, elevation = np.meshgrid(
        ((np.arange(columns) + 0.5) / columns - 0.5) * 2 * np.pi,
        (0.5 - (np.arange(rows) + 0.5) / rows) * np.pi,
    )
    solid_angles = np.cos(elevation).ravel()
    directions = np.column_stack(
        [
            np.sin(azimuth).ravel() * solid_angles,
            np.cos(azimuth).ravel() * solid_angles,
            np.sin(elevation).ravel(),
        ]
    )
    power = radiance.reshape(-1, 3) * solid_angles[:, None] + 1e-9
    # A camera's white balance removes most of the room's color cast.
    power = power / power.sum(0) ** 0.8
    power /= power.sum() / 3
    # First-order spherical harmonics. The directional term is reduced, as the lamps carry the rest.
    irradiance = np.column_stack([0.8 * power.T @ directions, 0.9 * power.sum(0)])

    # Lamps near the horizon would cast shadows longer than the shadow map.
    weights = power.sum(1) ** 1.5 * (directions[:, 2] > 0.3)
    lamps = []
    for index in rng.numpy.choice(len(weights), rng.draw_integer(2, 3), p=weights / weights.sum()):
        position = directions[index] * rng.draw_uniform(1.6, 2.4)
        tint = np.sqrt(power[index] / power[index].mean())
        lamps.append(
            Lamp(
                position,
                rng.draw_log_uniform(0.1, 0.6),
                rng.draw_log_uniform(1.5, 9),
                position[1] > -0.5,
                tuple(tint.tolist()),
            )
        )
    return lamps, irradiance


def _sample_lamps(rng: Rng, camera: Camera) -> list[Lamp]:
    lamps = []
    # Under a diffuse ceiling a box has no shadow, and only depth tells it from a print.
    gain = 0.1 if rng.draw_bool(DIFFUSE_PROBABILITY) else 1.0
    for _ in range(rng.draw_integer(1, 2)):
        is_behind = rng.draw_bool(BACKLIT_PROBABILITY)
        position = np.array(
            [
                rng.draw_symmetric(1.2),
                rng.draw_uniform(0, 1.3) if is_behind else rng.draw_uniform(-1.5, 0.3),
                rng.draw_uniform(0.9, 2.2),
            ]
        )
        if not is_behind and rng.draw_bool(0.15):
            position = camera.position * 1.3 + rng.numpy.uniform((-0.15, -0.15, 0), 0.15)
        lamps.append(
            Lamp(
                position,
                gain * rng.draw_log_uniform(0.15, 1.0),
                rng.draw_log_uniform(0.7, 7),
                is_behind,
            )
        )
    if rng.draw_bool(OVERHEAD_PROBABILITY):
        # A ceiling panel, whose soft shadow lies under bowls and fruit and resembles their base.
        position = np.array(
            [rng.draw_symmetric(0.4), rng.draw_uniform(-0.2, 0.6), rng.draw_uniform(1.3, 2)]
        )
        lamps.append(
            Lamp(position, rng.draw_log_uniform(0.3, 1.2), rng.draw_log_uniform(1.5, 7), True)
        )
    return [
        lamp._replace(tint=_sample_tint(rng)) if rng.draw_bool(TINTED_PROBABILITY) else lamp
        for lamp in lamps
    ]


def _sample_tint(rng: Rng) -> tuple[float, ...]:
    """Return RGB gains that vary mostly in color temperature."""
    warmth = rng.draw_symmetric(0.45) * np.array([1, 0, -1])
    return tuple(np.exp(warmth + rng.numpy.normal(0, 0.07, 3)).tolist())


def render_view(
    rng: Rng, parts: Sequence[Part], camera: Camera, lamps: Sequence[Lamp], ambient: Ambient
) -> View:
    """Render `parts`, with shadows, bounced light, reflections and glass."""
    opaque_parts = [part for part in parts if not part.material.transparent]
    view = _shade_parts(opaque_parts, camera, lamps, ambient)
    foreground_parts = [part for part in opaque_parts if part.instance]
    if foreground_parts and rng.draw_bool(BOUNCE_PROBABILITY):
        _add_bounce_light(rng, view)
    if foreground_parts and view.mirror.any():
        mirrored_parts = transform_parts(foreground_parts, np.diag([1.0, 1.0, -1.0]))
        flat_light = Ambient(ambient.strength + 0.4, 0)
        _add_planar_reflection(rng, view, _shade_parts(mirrored_parts, camera, (), flat_light))
    if rng.draw_bool(DAPPLED_PROBABILITY):
        _add_dappled_light(rng, view)
    if transparent_parts := [part for part in parts if part.material.transparent]:
        _add_glass(rng, view, _shade_parts(transparent_parts, camera, lamps[:1], ambient))
    if rng.draw_bool(DARK_ROOM_PROBABILITY):
        # Only the work surface is lit, and the room behind it fades to black.
        falloff = np.minimum(view.inverse_depth * camera.distance * 1.2, 1) ** rng.draw_uniform(
            1.5, 5
        )
        view.radiance *= (0.03 + falloff)[..., None]
    return view


def _add_bounce_light(rng: Rng, view: View) -> None:
    """Let objects light the background near them, so that an orange's shadow is orange."""
    is_foreground = cv2.merge([(view.instances > 0).astype(np.float32)] * 3)
    # At a quarter of the resolution, since the blur is wide.
    emitted = cv2.resize(
        view.radiance * is_foreground, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA
    )
    received = cv2.resize(
        cv2.GaussianBlur(emitted, (0, 0), rng.draw_log_uniform(0.75, 2.5)),
        view.instances.shape[::-1],
    )
    reflectance = np.sqrt(np.sqrt(np.abs(view.radiance)))
    view.radiance += (1 - is_foreground) * received * reflectance * rng.draw_uniform(0.2, 0.9)


def _add_planar_reflection(rng: Rng, view: View, reflection: View) -> None:
    sigma = rng.draw_log_uniform(0.8, 5)
    coverage = cv2.GaussianBlur((reflection.inverse_depth > 0).astype(np.float32), (0, 0), sigma)
    blurred = cv2.GaussianBlur(reflection.radiance, (0, 0), sigma)
    view.radiance += view.mirror[..., None] * (blurred - view.radiance * coverage[..., None])


def _add_dappled_light(rng: Rng, view: View) -> None:
    """Add sunlight through blinds or leaves: patches of warm light and bluish shade."""
    shape, patch_size = view.facing.shape, rng.draw_log_uniform(15, 120)
    pattern = rng.draw_noise(
        shape, patch_size, rng.draw_log_uniform(0.4, 4)
    ) + 0.5 * rng.draw_noise(shape, patch_size / 3)
    sunlight = np.clip(
        0.5 + (pattern + rng.draw_symmetric(0.7)) * rng.draw_log_uniform(1, 6), 0, 1
    )[..., None]
    shade = rng.draw_uniform(0.15, 0.6) * np.array([0.8, 1, 1.25], np.float32)
    view.radiance *= shade + sunlight * (1.4 - shade)


def _add_glass(rng: Rng, view: View, glass: View) -> None:
    """Blend in glass, which shows at its rim and highlights. Depth mostly passes through it."""
    is_glass = glass.inverse_depth > view.inverse_depth
    opacity = (rng.draw_uniform(0.08, 0.35) + 0.6 * (1 - glass.facing[is_glass]) ** 2)[:, None]
    transmitted = view.radiance[is_glass] * rng.draw_uniform(0.7, 1)
    glints = (
        rng.draw_noise(is_glass.shape, rng.draw_uniform(2, 6), rng.draw_log_uniform(0.3, 3)) - 1.2
    ).clip(0) * rng.draw_uniform(0, 0.5)
    highlights = (glass.glare + glints)[is_glass][:, None]
    view.radiance[is_glass] = (
        transmitted + opacity * (glass.radiance[is_glass] - transmitted) + highlights
    )
    view.instances[is_glass] = glass.instances[is_glass]
    view.dropout[is_glass] = rng.draw_uniform(0.2, 1.0)
    if rng.draw_bool(0.3):
        view.inverse_depth[is_glass] = glass.inverse_depth[is_glass]


def _shade_parts(
    parts: Sequence[Part], camera: Camera, lamps: Sequence[Lamp], ambient: Ambient
) -> View:
    faces, world_points = stack_faces(parts), stack_vertices(parts)
    face_parts = np.repeat(np.arange(len(parts)), [len(part.mesh.faces) for part in parts])
    points = camera.to_camera_frame(world_points)
    inverse_depth, face_indices = kernels.rasterize_faces(
        points, faces, camera.focal, camera.width, camera.height
    )
    atlas, texture_table = _build_atlas(parts)
    coordinates = np.concatenate([part.texture_coordinates for part in parts])
    albedo, normals = kernels.sample_surfaces(
        face_indices, camera.focal, points, faces, coordinates, texture_table[face_parts], atlas
    )
    pixel_parts = np.append(face_parts, len(parts)).take(face_indices)

    def map_to_pixels(part_values: Sequence[float]) -> np.ndarray:
        return np.array([*part_values, 0], np.float32).take(pixel_parts)

    materials = [part.material for part in parts]
    camera_irradiance = np.column_stack(
        [ambient.irradiance[:, :3] @ camera.axes.T, ambient.irradiance[:, 3]]
    )
    visibility = ambient.strength * _compute_ambient_visibility(inverse_depth) ** ambient.occlusion
    light = cv2.transform(normals, camera_irradiance).clip(0.15) * cv2.merge([visibility] * 3)
    glare = np.zeros_like(inverse_depth)
    shininess = map_to_pixels([material.shininess for material in materials])
    for lamp in lamps:
        casts_shadow = [
            bool(part.instance) if lamp.is_behind else not part.material.is_emissive
            for part in parts
        ]
        lamp_axes = make_look_at_axes(-lamp.position)
        shadow_map, _ = kernels.rasterize_faces(
            (world_points - lamp.position) @ lamp_axes.T,
            faces.compress(np.array(casts_shadow)[face_parts], axis=0),
            SHADOW_FOCAL_PX, SHADOW_MAP_SIDE_PX, SHADOW_MAP_SIDE_PX,
        )  # fmt: skip
        diffuse, specular = kernels.compute_lamp_light(
            inverse_depth, normals, shininess, camera.focal, camera.to_camera_frame(lamp.position),
            lamp_axes @ camera.axes.T, shadow_map, SHADOW_FOCAL_PX, lamp.softness,
        )  # fmt: skip
        diffuse = lamp.strength * cv2.blur(diffuse, (2, 2))
        light += cv2.merge([diffuse * gain for gain in lamp.tint])
        glare += lamp.strength * cv2.blur(specular, (2, 2))
    emissive_light = ambient.strength + 0.3
    if ambient.reflection_map is not None:
        metalness = map_to_pixels([material.metalness for material in materials])
        is_metal = metalness > 0
        reflected = emissive_light * _look_up_reflections(
            ambient.reflection_map, camera, is_metal, normals
        )
        light[is_metal] += metalness[is_metal, None] * (reflected - light[is_metal])
    if any(material.is_emissive for material in materials):
        light[map_to_pixels([material.is_emissive for material in materials]) > 0] = emissive_light
    glare *= map_to_pixels([material.gloss for material in materials])
    return View(
        radiance=cv2.multiply(albedo, light) + cv2.merge([glare] * 3),
        inverse_depth=inverse_depth,
        instances=map_to_pixels([part.instance for part in parts]).astype(np.uint8),
        facing=np.abs(normals[..., 2]),
        dropout=map_to_pixels([material.dropout for material in materials]),
        glare=glare,
        mirror=map_to_pixels([material.mirror for material in materials]),
    )


def _look_up_reflections(
    reflection_map: np.ndarray, camera: Camera, mask: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """Return the (N, 3) linear RGB that a mirror would show at the N pixels of `mask`."""
    rows, columns = np.nonzero(mask)
    rays = np.column_stack(
        [columns - camera.width / 2, rows - camera.height / 2, np.full(len(rows), camera.focal)]
    )
    normals = normals[rows, columns]
    x, y, z = ((rays - 2 * (rays * normals).sum(1, keepdims=True) * normals) @ camera.axes).T
    map_height, map_width = reflection_map.shape[:2]
    map_rows = (np.arctan2(np.hypot(x, y), z) / np.pi * (map_height - 1)).astype(int)
    map_columns = ((np.arctan2(x, y) / np.pi + 1) / 2 * (map_width - 1)).astype(int)
    # A tone-mapped value of 150 is about the room's mean brightness.
    return np.asarray((reflection_map[map_rows, map_columns] / np.float32(150)) ** 2)


def _build_atlas(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Return all texels as one (T, 3) array, and each part's start, rows and columns in it."""
    textures = {id(part.material.texture): part.material.texture for part in parts}
    texels = [texture.reshape(-1, 3) for texture in textures.values()]
    starts = dict(zip(textures, np.cumsum([0, *map(len, texels)]), strict=False))
    table = [
        (starts[id(part.material.texture)], *part.material.texture.shape[:2]) for part in parts
    ]
    return np.concatenate(texels), np.array(table)


def _compute_ambient_visibility(inverse_depth: np.ndarray) -> np.ndarray:
    """Return screen-space ambient occlusion: below 1 where a pixel's surroundings are nearer."""
    visibility = np.ones_like(inverse_depth)
    for width_fraction, gain in (0.015, 25), (0.06, 6):
        side = int(inverse_depth.shape[1] * width_fraction) | 1
        surroundings = cv2.blur(inverse_depth, (side, side))
        visibility -= np.clip(gain * (surroundings / (inverse_depth + 1e-3) - 1), 0, 0.22)
    return visibility
