"""Poses Anny, a parametric human body model, as adults of varied build who reach forward."""

import anny
import numpy as np
import torch

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes.articulated_models import ArticulatedModel
from dmp_training.scenes.meshes import make_rotation
from dmp_training.scenes.people import RIGHT_ARM_OFFSET, BodyRegion

POSE_COUNT = 240  # trades variety against file size
BONE_PREFIX_REGIONS = {
    ("wrist", "finger", "metacarpal"): BodyRegion.HAND,
    ("lowerarm",): BodyRegion.FOREARM,
    ("upperarm",): BodyRegion.UPPER_ARM,
    ("foot", "toe"): BodyRegion.SHOES,
    ("root", "pelvis", "upperleg", "lowerleg"): BodyRegion.LEGS,
    ("neck", "head"): BodyRegion.FACE,
    ("eye",): BodyRegion.EYES,
}
# The line through the left hand's knuckles in the rest pose, about which the fingers curl.
KNUCKLE_AXIS = np.array([0.39, 0.82, -0.42])
FOREARM_AXIS = np.array([0.51, -0.68, -0.52])


def pose_people() -> ArticulatedModel:
    """Return `POSE_COUNT` people who face -y. Each face's group is its `BodyRegion`."""
    model, rng = anny.Anny(skinning_method="lbs").float(), Rng(0)
    bone_names, faces = list(model.bone_labels), model.faces.numpy()
    poses = []
    for _ in range(POSE_COUNT):
        rotations = _sample_bone_rotations(rng)
        pose = np.tile(np.eye(4, dtype=np.float32), (len(bone_names), 1, 1))
        pose[:, :3, :3] = [rotations.get(name, np.eye(3)) for name in bone_names]
        phenotype = {name: rng.draw_uniform(0.2, 0.8) for name in model.phenotype_labels}
        phenotype |= {"age": rng.draw_uniform(0.6, 0.95), "height": rng.draw_uniform(0.3, 0.6)}
        with torch.no_grad():
            body = model(pose_parameters=torch.from_numpy(pose)[None], phenotype_kwargs=phenotype)
        vertices, joints = body["vertices"][0].numpy(), body["bone_poses"][0, :, :3, 3].numpy()
        ground = np.array([0, 0, vertices[:, 2].min()], np.float32)
        elbow, wrist = (joints[bone_names.index(name)] for name in ("lowerarm01.L", "wrist.L"))
        forearm_direction = (wrist - elbow) / np.linalg.norm(wrist - elbow)
        poses.append((vertices - ground, wrist - ground, forearm_direction))

    strongest_weights = model.vertex_bone_weights.argmax(1, keepdim=True)
    vertex_bones = model.vertex_bone_indices.gather(1, strongest_weights)[:, 0].numpy()
    regions = np.array([_get_bone_region(name) for name in bone_names])[vertex_bones]
    eye_position = body["rest_bone_heads"][0, -1].numpy() * (0, 1, 1)
    _label_head_regions(regions, body["rest_vertices"][0].numpy() - eye_position)
    vertices, tips, directions = map(np.array, zip(*poses, strict=True))
    colors = np.zeros((max(BodyRegion) + 1, 3))
    return ArticulatedModel(
        "person", vertices, faces, regions[faces[:, 0]], colors, tips, directions
    )


def _label_head_regions(regions: np.ndarray, points: np.ndarray) -> None:
    """Label hair, brows and lips in place. `points` are (N, 3) meters from between the eyes."""
    lateral, backward, upward = np.abs(points[:, 0]), points[:, 1], points[:, 2]
    is_head = regions == BodyRegion.FACE
    is_front = is_head & (backward < 0)
    regions[is_head & (upward > 0.045 - 0.9 * backward)] = BodyRegion.HAIR
    regions[is_front & (np.abs(upward - 0.018) < 0.005) & (np.abs(lateral - 0.034) < 0.022)] = (
        BodyRegion.BROWS
    )
    regions[is_front & (np.abs(upward + 0.068) < 0.009) & (lateral < 0.024)] = BodyRegion.LIPS


def _get_bone_region(bone_name: str) -> int:
    matches = (
        region for prefixes, region in BONE_PREFIX_REGIONS.items() if bone_name.startswith(prefixes)
    )
    region = next(matches, BodyRegion.TORSO)
    is_right_arm = region <= BodyRegion.UPPER_ARM and bone_name.endswith(".R")
    return region + RIGHT_ARM_OFFSET * is_right_arm


def _sample_bone_rotations(rng: Rng) -> dict[str, np.ndarray]:
    """Return a (3, 3) rotation about the rest pose's axes for each bone name."""
    rotations = {
        name: make_rotation(x=rng.draw_uniform(0, 0.25)) for name in ("spine04", "spine02")
    }
    rotations["neck01"] = make_rotation(rng.draw_uniform(-0.3, 0.25), 0, rng.draw_symmetric(0.5))
    for side, mirror in ("L", np.eye(3)), ("R", np.diag([-1.0, 1.0, 1.0])):
        limb_rotations = {
            "upperarm01": make_rotation(x=-rng.draw_uniform(0, 1.2))
            @ make_rotation(y=rng.draw_uniform(0.3, 0.8)),
            "lowerarm01": make_rotation(x=rng.draw_uniform(-0.7, 0.5)),
            "lowerarm02": make_rotation(*FOREARM_AXIS * rng.draw_symmetric(1.2)),
            "wrist": make_rotation(*rng.numpy.normal(0, 0.22, 3)),
            "upperleg01": make_rotation(rng.draw_symmetric(0.15), rng.draw_uniform(0, 0.12)),
            "finger1-1": make_rotation(*rng.numpy.normal(0, 0.3, 3)),
        }
        curl, is_pointing = (
            rng.draw_uniform(-0.3, 1.0) * rng.draw_uniform(0.3, 1.3),
            rng.draw_bool(0.15),
        )
        for finger, bone in np.ndindex(4, 3):
            angle = float(finger > 0) if is_pointing else curl + rng.draw_symmetric(0.15)
            limb_rotations[f"finger{finger + 2}-{bone + 1}"] = make_rotation(*KNUCKLE_AXIS * angle)
        rotations |= {
            f"{name}.{side}": mirror @ rotation @ mirror
            for name, rotation in limb_rotations.items()
        }
    return rotations
