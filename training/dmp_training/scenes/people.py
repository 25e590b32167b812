"""People in a scene: posed bodies, arms that reach in, and cut-out photographs."""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import distractors, patterns
from dmp_training.scenes.articulated_models import load_articulated_model, load_posed_meshes
from dmp_training.scenes.cutouts import inflate_cutout
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    CIRCLE,
    RIGHT_ANGLE,
    Mesh,
    crumple_mesh,
    make_pillow,
    make_rotation,
    make_tube,
)
from dmp_training.scenes.parts import (
    IDENTITY,
    Camera,
    Material,
    Part,
    Support,
    compute_size,
    ground_parts,
    make_alignment_rotation,
    make_look_at_axes,
    make_part,
    transform_parts,
)

RIGHT_ARM_OFFSET = 8  # added to the three arm regions, which denote the left arm
MIN_CAMERA_DISTANCE_M = 0.4  # horizontal, from a bystander's axis


class BodyRegion(IntEnum):
    """The regions of a body that have one material. The values are stored in posed models."""

    HAND = 0
    FOREARM = 1
    UPPER_ARM = 2
    TORSO = 3
    LEGS = 4
    SHOES = 5
    FACE = 6
    HAIR = 7
    EYES = 11
    BROWS = 12
    LIPS = 13


def _sample_outfit(palette: Palette) -> dict[int, Material]:
    """Return a material for each body region, the right arm's included."""
    rng, skin, shirt = palette.rng, palette.sample_skin(), palette.sample_fabric()
    sleeves = rng.choose_weighted({"long": 4, "short": 5, "none": 1})
    hair_color = np.array([1.0, 0.78, 0.6]) * rng.draw_log_uniform(20, 150)
    hair = Material(
        patterns.make_mottled_texture(rng, hair_color, 0.15), dropout=rng.draw_uniform(0, 0.8)
    )
    skin_color = skin.texture.mean((0, 1))
    outfit: dict[int, Material] = {
        BodyRegion.HAND: palette.sample_plain() if rng.draw_bool(0.12) else skin,
        BodyRegion.FOREARM: shirt if sleeves == "long" else skin,
        BodyRegion.UPPER_ARM: skin if sleeves == "none" else shirt,
        BodyRegion.TORSO: shirt,
        BodyRegion.LEGS: palette.sample_fabric(),
        BodyRegion.SHOES: palette.sample_product(),
        BodyRegion.FACE: skin,
        BodyRegion.HAIR: hair if rng.draw_bool(0.93) else skin,
        BodyRegion.EYES: palette.make_paint(np.full(3, rng.draw_uniform(25, 70))),
        BodyRegion.BROWS: palette.make_paint(0.7 * hair_color + 0.15 * skin_color),
        BodyRegion.LIPS: palette.make_paint(skin_color * (0.88, 0.68, 0.72)),
    }
    return outfit | {region + RIGHT_ARM_OFFSET: outfit[region] for region in range(3)}


def _make_body(palette: Palette, arm_only: bool) -> tuple[list[Part], np.ndarray, np.ndarray]:
    """Return a dressed person's parts, left wrist position and left forearm direction."""
    rng = palette.rng
    path = rng.choose_item(palette.assets.figures["person"])
    model, outfit = load_articulated_model(path), _sample_outfit(palette)
    pose = rng.draw_integer(0, len(model.tips) - 1)
    meshes = load_posed_meshes(path, pose)
    wrist, forearm_direction = model.tips[pose], model.directions[pose]
    parts = []
    for region, mesh in meshes.items():
        if region <= BodyRegion.UPPER_ARM or not arm_only:
            is_clothing = outfit[region] is outfit[BodyRegion.TORSO] or region == BodyRegion.LEGS
            parts.append(
                make_part(crumple_mesh(rng, mesh, 0.005) if is_clothing else mesh, outfit[region])
            )
    if arm_only:
        # The arm must continue beyond the image's border.
        upper_arm = meshes[BodyRegion.UPPER_ARM].vertices.mean(0)
        sleeve = make_tube([upper_arm, upper_arm - 0.6 * forearm_direction], [0.045, 0.08], CIRCLE)
        parts.append(make_part(sleeve, outfit[BodyRegion.UPPER_ARM]))
    elif outfit[BodyRegion.HAIR] is not outfit[BodyRegion.FACE]:
        parts += [
            make_part(mesh, outfit[BodyRegion.HAIR])
            for mesh in _make_hair(rng, meshes[BodyRegion.HAIR])
        ]
    return parts, wrist, forearm_direction


def _make_hair(rng: Rng, scalp: Mesh) -> list[Mesh]:
    """Return a volume of hair around `scalp`, which at times falls to the shoulders."""
    center = scalp.vertices.mean(0)
    cap = Mesh(center + (scalp.vertices - center) * rng.draw_uniform(1.05, 1.25), scalp.faces)
    meshes = [crumple_mesh(rng, cap, 0.003)]
    if rng.draw_bool(0.35):
        length = rng.draw_uniform(0.25, 0.4)
        meshes.append(
            make_pillow(CIRCLE, 0.21, 0.16, length).translate(
                *np.add(center, (0, 0.02, 0.08 - length))
            )
        )
    return meshes


def make_reaching_arm(palette: Palette, camera: Camera) -> list[Part]:
    """Return a hand and its arm, which enter the image from its border."""
    rng = palette.rng
    if "person" not in palette.assets.figures or rng.draw_bool(0.05):
        return distractors.make_hand(palette, camera)
    parts, wrist, forearm_direction = _make_body(palette, arm_only=True)
    tip, start = distractors.sample_entry_points(palette, camera)
    if rng.draw_bool(0.45):
        tip[2], start[2] = (
            rng.draw_uniform(0.03, 0.09),
            rng.draw_uniform(0.06, 0.2),
        )  # on or just above the surface
    twist = make_rotation(*forearm_direction * rng.draw_symmetric(0.8))
    matrix = make_alignment_rotation(forearm_direction, tip - start) @ twist
    if rng.draw_bool(0.5):
        # Mirror the left arm into a right arm.
        lateral = make_look_at_axes(tip - start)[0]
        matrix = (IDENTITY - 2 * np.outer(lateral, lateral)) @ matrix
    return transform_parts(parts, matrix, tip - matrix @ wrist)


def make_bystander(
    palette: Palette, camera: Camera, support: Support, floor_z: float
) -> list[Part]:
    """Return a person who stands or sits at an edge of `support`, or [] if the camera is there."""
    rng, assets = palette.rng, palette.assets
    side = rng.choose_weighted(
        {0: 9 if camera.sees_room else 3, 1: 1, 2: 1.5, 3: 1}
    )  # quarter turns from the far edge
    half_span, edge_distance = support.half_size[:: -1 if side % 2 else 1]
    rotation = make_rotation(z=side * RIGHT_ANGLE)
    position = rotation @ (
        rng.draw_symmetric(min(half_span, 0.5)),
        edge_distance + rng.draw_uniform(0.12, 0.4),
        floor_z,
    )
    is_blocking = np.hypot(*(camera.position - position)[:2]) < MIN_CAMERA_DISTANCE_M
    if is_blocking and camera.position[2] < floor_z + 1.9:
        position = position + rotation @ (0, 0.45, 0)
        if np.hypot(*(camera.position - position)[:2]) < MIN_CAMERA_DISTANCE_M:
            return []
    if assets.people and side == 0 and rng.draw_bool(0.6):
        cutout = inflate_cutout(
            palette, rng.choose_item(assets.people), rng.draw_uniform(0.7, 1.4), 0.3
        )
        upright = ground_parts(
            transform_parts(cutout, make_rotation(x=-RIGHT_ANGLE + rng.draw_uniform(0, 0.3)))
        )
        return transform_parts(upright, IDENTITY, (*position[:2], rng.draw_uniform(floor_z, -0.1)))
    has_bodies = "person" in assets.figures
    parts = (
        _make_body(palette, arm_only=False)[0] if has_bodies else distractors.make_person(palette)
    )
    parts = [replace(part, material=replace(part.material, gloss=0.03)) for part in parts]
    if floor_z < -0.3 and rng.draw_bool(0.7):
        # Seated or bent down, with the top of the head a little above the surface and in view.
        top_ray = camera.compute_ray(0, -0.9)
        distance = np.hypot(*(position - camera.position)[:2])
        max_visible_z = camera.position[2] + distance * top_ray[2] / np.hypot(*top_ray[:2])
        head_z = min(rng.draw_uniform(0.35, 0.65), max(max_visible_z, 0.3))
        position[2] = head_z - compute_size(parts)[2]
    return transform_parts(parts, rotation @ make_rotation(z=rng.draw_symmetric(0.5)), position)
