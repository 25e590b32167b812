"""Proposes grasps for a suction cup: patches on which its lip seals, near the object's centre."""

from typing import NamedTuple

import numpy as np

from dmp_saliency.geometry.grid import subsample_rows
from dmp_saliency.geometry.transforms import compute_cross_product
from dmp_saliency.grasping.grasp import MIN_SCORE, Candidates, NoGraspReason, Proposal
from dmp_saliency.grasping.gripper import SuctionGripper
from dmp_saliency.grasping.neighbourhood import MIN_VIEW_COSINE, Neighbourhood
from dmp_saliency.grasping.scene import GraspScene

SEED_COUNTS = 64, 32, 24
"""Patches fitted in each refinement round. More finds smaller faces, and costs time."""
RING_SAMPLE_COUNT = 12
RING_RADII = 0.55, 1.15, 1.5, 1.9
"""In cup radii: inside the cup, just outside its lip, and two rings of margin."""
MAX_MISSING_LIP_SAMPLES = 2
MAX_LIP_ROUGHNESS_RATIO, MIN_ROUGHNESS_LIMIT_M = 0.26, 0.0015
"""The lip's greatest RMS distance from a plane: this many cup radii, but no less than the noise."""
MAX_SLIDE_RATIO = 0.35
"""Between lip samples and their measured points, in cup radii. Lower rejects noisy patches."""
MAX_COMPRESSION_M, MAX_STANDOFF_M = 0.0008, 0.0037
"""How far the surface may reach into the cup, and how far the cup backs off to keep to that."""
SAMPLE_NOISE_M = 0.001
"""A single sample may reach this much farther. Lower backs the cup off for noise alone."""
MAX_PREVIOUS_OVERLAP_M, GOOD_PREVIOUS_GAP_M = 0.0012, 0.0025
"""Between a previous grasp's lip and this frame's fit. Larger is steadier, and seals less well."""
TILT_RAD, TILT_DIRECTION_COUNT, TILT_WEIGHT = np.radians(12), 6, 0.55
"""A cup's bellows absorb this tilt, which moves the wrist away from a wall. It seals less well."""
MIN_PATCH_HEIGHT_M = 0.003
"""Above the support plane. A lower patch may be a print or a shadow on the support."""
LEVER_SCALE_M = 0.025
"""A patch whose axis passes the object's centre at this distance scores one half."""

_ANGLES = np.arange(RING_SAMPLE_COUNT) * 2 * np.pi / RING_SAMPLE_COUNT
_RADII = np.append(0, np.repeat(RING_RADII, RING_SAMPLE_COUNT))
PATTERN = _RADII * np.append(1, np.tile(np.exp(1j * _ANGLES), len(RING_RADII)))
"""The sample positions as x + iy in cup radii: the centre, and then each ring."""
LIP = slice(1 + RING_SAMPLE_COUNT, 1 + 2 * RING_SAMPLE_COUNT)
CUP, MARGIN = slice(LIP.stop), slice(LIP.stop, None)


class Patches(NamedTuple):
    """K surface patches, in the frame of the 3D results."""

    origins: np.ndarray
    """(K, 3): the centre of the cup's lip."""
    approaches: np.ndarray
    """(K, 3): the unit normal, into the object."""
    face_centres: np.ndarray
    """(K, 3): the origin, moved away from the nearby edges of its face."""
    seal_scores: np.ndarray
    margin_scores: np.ndarray
    roughness: np.ndarray
    """(K,): the lip's RMS distance from its plane, in metres."""


def propose_cup_grasps(
    neighbourhood: Neighbourhood, points: np.ndarray, gripper: SuctionGripper, previous: Candidates
) -> Proposal:
    """Return candidates on the object's (N, 3) surface `points`, and the scores of `previous`."""
    scene, box = neighbourhood.scene, neighbourhood.box
    # The mask without its fringe: colour locates an edge more accurately than depth does.
    is_own = scene.padded_labels == neighbourhood.object_id
    lateral_offsets = (points - box.centre) @ box.axes[:, :2]
    central_point = points[np.hypot(*lateral_offsets.T).argmin()]
    origins = np.vstack([central_point, subsample_rows(points, SEED_COUNTS[0] - 1)]).astype(float)
    approaches = _normalise_vectors(origins - scene.view.viewpoint)

    for seed_count in SEED_COUNTS[1:]:
        patches = _fit_patches(_build_poses(origins, approaches), is_own, scene, gripper)
        # A patch across an edge has no seal yet, but moving it may give it one.
        priorities = (patches.seal_scores + 0.1) * _score_placement(patches, neighbourhood)
        best = np.argsort(-priorities, kind="stable")[:seed_count]
        origins, approaches = patches.face_centres[best], patches.approaches[best]

    poses = np.concatenate([previous.poses, _build_poses(origins, approaches)])
    patches = _fit_patches(poses, is_own, scene, gripper)
    scores = patches.seal_scores * _score_placement(patches, neighbourhood)
    if scene.plane is not None:
        scores *= np.abs(scene.plane.height(patches.origins)) > MIN_PATCH_HEIGHT_M

    reason = NoGraspReason.BLOCKED if scores.max() >= MIN_SCORE else NoGraspReason.NO_FLAT_PATCH
    old, new = slice(len(previous.scores)), slice(len(previous.scores), None)
    seating_scores = _score_seating(
        previous, Patches._make(values[old] for values in patches), gripper
    )
    poses = _build_poses(patches.origins[new], patches.approaches[new])
    can_tilt = patches.roughness[new] < MIN_ROUGHNESS_LIMIT_M
    tilted = _tilt_poses(poses, scores[new] * can_tilt, box.axes[:, 2], gripper)
    candidates = Candidates(poses, np.zeros(len(poses)), scores[new]).append_rows(tilted)
    return Proposal(candidates, scores[old] * seating_scores, reason)


def _score_seating(previous: Candidates, patches: Patches, gripper: SuctionGripper) -> np.ndarray:
    """Return (P,) scores for how well each previous lip lies on the patch now fitted under it."""
    approaches = patches.approaches
    gaps = ((patches.origins - previous.poses[:, :3, 3]) * approaches).sum(1)
    lip_errors = np.linalg.norm(approaches - previous.poses[:, :3, 2], axis=1) * gripper.cup_radius
    # The fit is only as certain as the surface is smooth.
    lip_errors -= patches.roughness
    is_outside = (lip_errors - gaps < MAX_PREVIOUS_OVERLAP_M) & (previous.widths == 0)
    max_gaps = GOOD_PREVIOUS_GAP_M + np.array([0, 2 * TILT_RAD * gripper.cup_radius])
    return np.asarray(
        is_outside * np.interp(gaps + lip_errors, max_gaps, (1, TILT_WEIGHT), right=0)
    )


def _tilt_poses(
    poses: np.ndarray, scores: np.ndarray, up: np.ndarray, gripper: SuctionGripper
) -> Candidates:
    """Return tilts of each of the (K, 4, 4) `poses`, which back off until the lip just touches."""
    azimuths = np.linspace(0, 2 * np.pi, TILT_DIRECTION_COUNT, endpoint=False)
    directions = poses[:, :3, :2] @ np.array([np.cos(azimuths), np.sin(azimuths)])
    approaches = np.cos(TILT_RAD) * poses[:, :3, 2:3] + np.sin(TILT_RAD) * directions
    approaches = approaches.transpose(0, 2, 1).reshape(-1, 3)
    origins = poses[:, :3, 3] - poses[:, :3, 2] * np.sin(TILT_RAD) * gripper.cup_radius
    tilted_poses = _build_poses(np.repeat(origins, len(azimuths), axis=0), approaches)
    # Among a patch's tilts, the most vertical is the easiest to reach.
    tilted_scores = np.repeat(scores, len(azimuths)) * TILT_WEIGHT * (0.75 - approaches @ up / 4)
    return Candidates(tilted_poses, np.zeros(len(tilted_poses)), tilted_scores)


def _fit_patches(
    poses: np.ndarray, is_own: np.ndarray, scene: GraspScene, gripper: SuctionGripper
) -> Patches:
    """Measure the surface under `PATTERN` at (K, 4, 4) poses, and fit a plane to each lip."""
    radius, view = gripper.cup_radius, scene.view
    pattern = np.zeros((4, len(PATTERN)), np.float32)
    pattern[0], pattern[1], pattern[3] = radius * PATTERN.real, radius * PATTERN.imag, 1
    indices, depths = scene.projector.project_samples(poses, pattern)
    is_measured, is_object = scene.is_measured.take(indices), is_own.take(indices)
    is_valid = is_measured & is_object
    points = scene.rays.reshape(-1, 3).take(indices, axis=0) * scene.depth.take(indices)[..., None]
    rotations, origins = poses[:, :3, :3], poses[:, :3, 3]
    local = points @ (view.rotation.T @ rotations) + (view.viewpoint - origins)[:, None] @ rotations

    # Least squares for z = a x + b y + c over each lip's valid samples.
    z, design = local[..., 2:].copy(), local
    design[..., 2] = 1
    weighted = (design[:, LIP] * is_valid[:, LIP, None]).transpose(0, 2, 1)
    planes = np.linalg.solve(weighted @ design[:, LIP] + 1e-9 * np.eye(3), weighted @ z[:, LIP])
    normals = _normalise_vectors(planes[..., 0] * (-1, -1, 0) + (0, 0, 1))
    heights = (design @ planes - z)[..., 0] * normals[:, 2:] * is_measured

    roughness = np.sqrt(np.square(heights[:, LIP]).mean(1))
    roughness_limit = max(MAX_LIP_ROUGHNESS_RATIO * radius, MIN_ROUGHNESS_LIMIT_M)
    # A ridge passes between the samples, so the peak exceeds them by a fraction of the roughness.
    sample_peaks = heights[:, CUP].max(1) - SAMPLE_NOISE_M
    peaks = np.maximum(2 * roughness, sample_peaks + roughness / 2)
    standoffs = np.maximum(peaks - MAX_COMPRESSION_M, 0)
    # Samples slide along their rays. If they slide far, the fit describes another patch.
    slides = np.linalg.norm(local[:, LIP, :2] - pattern[:2, LIP].T, axis=2) * is_valid[:, LIP]
    pixel_sizes = depths[:, 0] * view.stride / view.camera.fx
    is_sealed = (
        (is_valid[:, LIP].sum(1) >= RING_SAMPLE_COUNT - MAX_MISSING_LIP_SAMPLES)
        & (is_object[:, CUP].all(1))
        & (slides.mean(1) < MAX_SLIDE_RATIO * radius + pixel_sizes / 2)
        & (standoffs < MAX_STANDOFF_M)
        & (heights[:, CUP].min(1) > -2 * roughness_limit)
    )
    seal_scores = is_sealed * np.maximum(1 - np.square(roughness / roughness_limit), 0)

    # Edges are measured a few millimetres off, so more of the same face all round is safer.
    tolerances = 0.002 + 0.45 * radius * np.maximum(np.abs(PATTERN) - 1, 0)
    is_face = is_valid & (np.abs(heights) < tolerances)
    margin_scores = 0.3 + 0.7 * np.square(is_face[:, MARGIN].mean(1))
    shifts = 1.5 * (is_face @ pattern[:2].T) / np.maximum(is_face.sum(1, keepdims=True), 1)
    centres = np.zeros((2, len(poses), 3))
    centres[1, :, :2] = shifts
    centres[..., 2] = (centres[..., :2] * planes[:, :2, 0]).sum(2) + planes[:, 2, 0]
    centres[0] -= standoffs[:, None] * normals
    lip_centres, face_centres = origins + (rotations @ centres[..., None])[..., 0]
    approaches = (rotations @ normals[..., None])[..., 0]
    view_cosines = (_normalise_vectors(lip_centres - view.viewpoint) * approaches).sum(1)
    seal_scores *= view_cosines > MIN_VIEW_COSINE
    return Patches(lip_centres, approaches, face_centres, seal_scores, margin_scores, roughness)


def _score_placement(patches: Patches, neighbourhood: Neighbourhood) -> np.ndarray:
    """Return (K,) scores for each patch's margin and for the load that it must bear."""
    box = neighbourhood.box
    moments = compute_cross_product(patches.origins - box.centre, patches.approaches)
    # On a side face the cup must hold the weight by friction.
    upright_scores = (0.25 - 0.75 * patches.approaches @ box.axes[:, 2]).clip(0, 1) ** 2
    lever_scores = 1 / (1 + np.square(moments).sum(1) / LEVER_SCALE_M**2)
    return np.asarray(patches.margin_scores * upright_scores * lever_scores)


def _build_poses(origins: np.ndarray, approaches: np.ndarray) -> np.ndarray:
    """Return (K, 4, 4) poses whose x is as near as possible to the frame's own."""
    references = np.where(np.abs(approaches[:, :1]) < 0.9, (1.0, 0, 0), (0, 1.0, 0))
    y_axes = _normalise_vectors(compute_cross_product(approaches, references))
    poses = np.zeros((len(origins), 4, 4))
    poses[:, :3] = np.dstack(
        [compute_cross_product(y_axes, approaches), y_axes, approaches, origins]
    )
    poses[:, 3, 3] = 1
    return poses


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.sqrt(np.square(vectors).sum(1, keepdims=True)))
