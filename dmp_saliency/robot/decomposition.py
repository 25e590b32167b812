"""Approximate convex decomposition, so that the inside of a tray or a gripper stays free space.

The part whose hull contains the deepest pocket is cut by a plane, until no hull lies farther than
a tolerance from the solid. Cuts follow the mesh's large flat faces where it has any, which gives a
tray an exact floor and exact walls. The mesh need not be watertight or consistently wound.
"""

from typing import NamedTuple

import numpy as np
import trimesh
from scipy import ndimage

from dmp_saliency.robot.polytopes import FlatFace, build_convex_hull, find_flat_faces

PANEL_TOLERANCE_M, DETAIL_TOLERANCE_M = 0.008, 0.015
"""The deepest pocket that a hull may fill, if the pocket has a panel and if it has none. Less gives
more parts, each of which costs time in every frame.
"""
MIN_PANEL_AREA_M2 = 0.005
"""A flat face of this area is a panel, such as a tray's floor or wall."""
MAX_CUT_COUNT, MAX_DETAIL_CUT_COUNT = 63, 15
"""For one mesh. A hollow cover would otherwise be cut into hundreds of curved shells."""
MIN_VOXEL_SIZE_M = 0.004
MAX_VOXEL_COUNT, MAX_SAMPLE_COUNT = 2_000_000, 500_000
"""A larger mesh gets larger voxels, and with them a larger tolerance. Both bound the memory."""
SAMPLES_PER_VOXEL = 3
"""Random surface samples for each voxel's cross-section. Dilation closes the remaining gaps."""
MAX_HULL_SAMPLE_COUNT = 20_000
MIN_CUT_FACE_FRACTION = 0.02
"""A flat face is a candidate cut if it has this fraction of the hull's area."""
CUT_OFFSET_M = 1e-4
"""Moves a cut off its face, so that all of the face's triangles lie on one side."""


class _DistanceField:
    """The distance to the solid, which is the mesh's surface and what that encloses."""

    def __init__(self, mesh: trimesh.Trimesh) -> None:
        volume = np.prod(np.maximum(mesh.extents, mesh.extents.max() / 30))
        self._voxel_size = max(
            MIN_VOXEL_SIZE_M,
            np.cbrt(volume / MAX_VOXEL_COUNT),
            np.sqrt(SAMPLES_PER_VOXEL * mesh.area / MAX_SAMPLE_COUNT),
        )
        self.tolerance = max(PANEL_TOLERANCE_M, 1.5 * self._voxel_size)
        self._origin = mesh.bounds[0] - 2 * self._voxel_size
        sample_count = SAMPLES_PER_VOXEL * mesh.area / self._voxel_size**2
        samples = np.vstack([mesh.vertices, _sample_surface(mesh, sample_count)])
        is_surface = np.zeros(np.ceil(mesh.extents / self._voxel_size).astype(int) + 5, bool)
        is_surface[tuple(np.rint(self._convert_to_voxels(samples)).astype(int))] = True
        is_enclosed = ndimage.binary_fill_holes(ndimage.binary_dilation(is_surface))
        is_solid = ndimage.binary_erosion(is_enclosed)
        self._distances = ndimage.distance_transform_edt(~is_solid, self._voxel_size)

    def get_distances(self, points: np.ndarray) -> np.ndarray:
        """Return (N,) metres for (N, 3) points."""
        voxels = self._convert_to_voxels(points)
        return np.asarray(ndimage.map_coordinates(self._distances, voxels, order=1, mode="nearest"))

    def _convert_to_voxels(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self._origin).T / self._voxel_size)


class _Part(NamedTuple):
    mesh: trimesh.Trimesh
    hull: trimesh.Trimesh
    concavity: float
    """The largest distance from the hull's surface to the solid, in metres."""


def decompose_mesh(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    """Return (N, 3) vertex sets, in metres, whose convex hulls together cover the mesh."""
    if not mesh.area:
        return []
    field = _DistanceField(mesh)
    open_parts, final_parts = [_build_part(mesh, field)], []
    cut_count = detail_cut_count = 0
    while open_parts:
        open_parts.sort(key=lambda part: part.concavity)
        part, cut = open_parts.pop(), None
        if part.concavity > field.tolerance and cut_count < MAX_CUT_COUNT:
            cut = _find_face_cut(part, field)
            if cut is None or cut.area < MIN_PANEL_AREA_M2:
                is_deep = part.concavity > DETAIL_TOLERANCE_M
                may_cut = is_deep and detail_cut_count < MAX_DETAIL_CUT_COUNT
                cut = (cut or _find_axis_cut(part)) if may_cut else None
                detail_cut_count += may_cut
        if cut is None:
            final_parts.append(part)
            continue
        halves = _split_mesh(part.mesh, cut.normal, cut.centroid)
        open_parts += [_build_part(half, field) for half in halves]
        cut_count += 1
    return [np.asarray(part.hull.vertices) for part in final_parts]


def _build_part(mesh: trimesh.Trimesh, field: _DistanceField) -> _Part:
    hull = build_convex_hull(mesh.vertices)
    sample_count = min(hull.area / field.tolerance**2, MAX_HULL_SAMPLE_COUNT)
    return _Part(
        mesh, hull, field.get_distances(_sample_surface(hull, sample_count)).max(initial=0)
    )


def _sample_surface(mesh: trimesh.Trimesh, count: float) -> np.ndarray:
    return np.asarray(trimesh.sample.sample_surface(mesh, int(count) + 1, seed=0)[0])


def _find_face_cut(part: _Part, field: _DistanceField) -> FlatFace | None:
    """Return a plane along a large flat face that borders a pocket."""
    sheet_cuts = []
    for face in find_flat_faces(part.mesh, max_count=12):
        if face.area < MIN_CUT_FACE_FRACTION * part.hull.area:
            break
        heights = (part.hull.vertices - face.centroid) @ face.normal
        thin_extent, thick_extent = sorted([heights.max(), -heights.min()])
        if thick_extent < field.tolerance:
            continue
        # The face stays with the thin side: the top of a tray's floor stays with the floor.
        normal = face.normal if heights.max() == thick_extent else -face.normal
        cut = FlatFace(normal, face.centroid + CUT_OFFSET_M * normal, face.area)
        if thin_extent > 3 * CUT_OFFSET_M:
            return cut
        # A face of the hull is worth a cut only if it is a sheet, with free space behind it.
        probe = face.centroid + 2 * field.tolerance * normal
        if field.get_distances(probe[None])[0] > field.tolerance:
            sheet_cuts.append(cut)
    return next(iter(sheet_cuts), None)


def _find_axis_cut(part: _Part) -> FlatFace:
    """Return the bisecting plane, normal to an axis, that leaves the least volume in the hulls."""
    centre, extents = part.hull.bounds.mean(0), part.hull.extents

    def compute_cost(axis: int) -> float:
        halves = _split_mesh(part.mesh, np.eye(3)[axis], centre)
        # trimesh also computes the centre of mass, which is undefined for a flat hull.
        with np.errstate(all="ignore"):
            volume = sum(build_convex_hull(half.vertices).volume for half in halves)
        # In a ring no single cut reduces the volume, and the longest axis then wins.
        return float(volume * (1 - 0.05 * extents[axis] / extents.max()))

    axes = [axis for axis in range(3) if extents[axis] > extents.max() / 20]
    return FlatFace(np.eye(3)[min(axes, key=compute_cost)], centre, 0.0)


def _split_mesh(
    mesh: trimesh.Trimesh, normal: np.ndarray, point: np.ndarray
) -> list[trimesh.Trimesh]:
    """Return the non-empty parts of the surface on the two sides of a plane."""
    halves = (
        trimesh.intersections.slice_faces_plane(mesh.vertices, mesh.faces, side * normal, point)
        for side in (1, -1)
    )
    return [
        trimesh.Trimesh(vertices, faces, process=False)
        for vertices, faces, _ in halves
        if len(faces)
    ]
