"""The file format of posed robots, grippers and people, which `dmp-train pose` writes."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmp_training.scenes.meshes import Mesh


class ArticulatedModel(NamedTuple):
    """An articulated model in P poses, in meters, standing on z = 0."""

    kind: str
    """'robot', 'bare_arm' (with no gripper), 'gripper' or 'person'."""
    vertices: np.ndarray
    """(P, N, 3)."""
    faces: np.ndarray
    """(F, 3)."""
    groups: np.ndarray
    """(F,): the material group of each face, from 0 to G - 1."""
    colors: np.ndarray
    """(G, 3), RGB in 0..255."""
    tips: np.ndarray
    """(P, 3): where the tool ends, or the left wrist."""
    directions: np.ndarray
    """(P, 3): the unit vector along which the tool or the left forearm points."""

    def save(self, path: Path) -> None:
        """Write the model as an .npz file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **self._asdict())


@cache
def load_articulated_model(path: Path) -> ArticulatedModel:
    """Read a file that `ArticulatedModel.save` wrote."""
    with np.load(path) as stored:
        return ArticulatedModel(
            str(stored["kind"]), *(stored[name] for name in ArticulatedModel._fields[1:])
        )


@cache
def _split_by_group(path: Path) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return each group's vertex indices, and its faces as indices into those."""
    model, groups = load_articulated_model(path), {}
    for group in np.unique(model.groups):
        vertex_indices, faces = np.unique(model.faces[model.groups == group], return_inverse=True)
        groups[int(group)] = vertex_indices, faces.reshape(-1, 3)
    return groups


def load_posed_meshes(path: Path, pose: int) -> dict[int, Mesh]:
    """Return a stored model in the pose of this index, as a mesh for each material group."""
    vertices = load_articulated_model(path).vertices[pose].astype(float)
    return {
        group: Mesh(vertices[vertex_indices], faces)
        for group, (vertex_indices, faces) in _split_by_group(path).items()
    }
