"""Reads a directory of frames: colour, depth, intrinsics and any labels."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.frame import METRES_PER_MILLIMETRE, Frame, InvalidFrame, convert_depth_to_metres
from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.io.images import read_color, read_depth
from dmp_saliency.io.intrinsics_file import INTRINSICS_FILE, read_intrinsics
from dmp_saliency.io.labels import LabelFiles, find_labels, warn_about_unread_files
from dmp_saliency.io.layouts import SUBDIRECTORY_NAMES, check_paired, find_files

TUM_METRES_PER_UNIT = 1 / 5000
SUPPORTED_LAYOUTS = (
    "RGB/ and depth/ subdirectories, files such as 1-color.png and 1-depth.png, or one color.png "
    "and depth.png"
)


@dataclass(frozen=True)
class FrameFiles:
    """The files of one frame."""

    name: str
    color: Path
    depth: Path | None
    labels: LabelFiles | None


class _BopCamera(NamedTuple):
    """One frame's entry in BOP's scene_camera.json."""

    matrix: np.ndarray | None = None
    millimetres_per_unit: float | None = None


class FrameDirectory:
    """Iterates over frames in natural order, with an `InvalidFrame` for each unreadable one.

    With `use_depth` false it reads only colour. Raises InputError if `root` has no frames.
    """

    def __init__(self, root: Path, use_depth: bool = True) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a directory")
        self.root, self._use_depth = root, use_depth
        files_by_role = find_files(root)
        self._colors = colors = files_by_role["color"]
        depths = files_by_role["depth"] if use_depth else {}
        self._labels = find_labels(root, files_by_role)
        warn_about_unread_files(root, files_by_role, self._labels)
        if not colors:
            suffixes = sorted({path.suffix.lower() for path in root.iterdir()} - {""})
            contents = f" (it has {', '.join(suffixes)} files)" if suffixes else ""
            raise InputError(
                f"{root} has no colour images in a supported layout{contents}. A frame directory "
                f"has {SUPPORTED_LAYOUTS}"
            )
        if use_depth and not depths:
            raise InputError(
                f"{root} has no depth images, as PNG, TIFF or .npy, beside the colour images or in "
                f"a subdirectory named {', '.join(SUBDIRECTORY_NAMES['depth'])}. To use only "
                "colour, pass --no-depth, or in a recipe set has_depth: false"
            )
        if use_depth and depths.keys().isdisjoint(colors):
            check_paired(colors, depths, "a depth image")
        self._unpaired_depths = [
            InvalidFrame(name, f"{path} has no colour image")
            for name, path in depths.items()
            if name not in colors
        ]
        self.files = [
            FrameFiles(name, colors[name], depths.get(name), self._labels.get(name))
            for name in sorted(colors, key=_make_natural_sort_key)
        ]

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Frame | InvalidFrame]:
        shared_intrinsics = self.intrinsics
        for files in self.files:
            try:
                color, depth = read_color(files.color), self.read_depth(files)
                intrinsics = shared_intrinsics or self._get_bop_intrinsics(files, color.shape)
                yield Frame(files.name, color, depth, intrinsics)
            except InputError as error:
                yield InvalidFrame(files.name, str(error))
        yield from self._unpaired_depths

    def get_metrics(self) -> dict[str, float]:
        """See `Recording.get_metrics`."""
        return {}

    def get_metadata(self) -> dict[str, str]:
        """See `Recording.get_metadata`."""
        return {"Folder": str(self.root)}

    def get_labelled_files(self) -> list[FrameFiles]:
        """Return the frames with labels. Raises InputError for none, or for an unpaired label."""
        label_paths = {name: labels.paths[0] for name, labels in self._labels.items()}
        check_paired(label_paths, self._colors, "a colour image")
        labelled_files = [files for files in self.files if files.labels is not None]
        if not labelled_files:
            raise InputError(f"{self.root} has no masks in a GT/ directory, and no labelme files")
        return labelled_files

    def read_depth(self, files: FrameFiles) -> np.ndarray | None:
        """Return (H, W) depth: in metres if the layout defines its unit, and else as stored."""
        if files.depth is None:
            if self._use_depth:
                raise InputError(f"{files.color} has no depth image")
            return None
        depth = read_depth(files.depth)
        millimetres_per_unit = self._get_bop_camera(files).millimetres_per_unit
        if millimetres_per_unit is not None:
            return convert_depth_to_metres(depth, millimetres_per_unit * METRES_PER_MILLIMETRE)
        is_tum = (self.root / "depth.txt").exists() and (self.root / "rgb.txt").exists()
        return convert_depth_to_metres(depth, TUM_METRES_PER_UNIT) if is_tum else depth

    @cached_property
    def intrinsics(self) -> Intrinsics | None:
        """The content of intrinsics.json, if it exists. Raises InputError if it is invalid."""
        path = self.root / INTRINSICS_FILE
        return read_intrinsics(path) if path.exists() else None

    @cached_property
    def _bop_cameras(self) -> dict[str, _BopCamera]:
        path = self.root / "scene_camera.json"
        if not path.exists():
            return {}
        try:
            return {
                image_id: _BopCamera(
                    np.array(entry["cam_K"], float).reshape(3, 3) if "cam_K" in entry else None,
                    float(entry["depth_scale"]) if "depth_scale" in entry else None,
                )
                for image_id, entry in json.loads(path.read_bytes()).items()
            }
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a valid BOP camera file: {error}") from error

    def _get_bop_camera(self, files: FrameFiles) -> _BopCamera:
        image_id = files.name.lstrip("0") or "0"
        return self._bop_cameras.get(image_id, _BopCamera())

    def _get_bop_intrinsics(self, files: FrameFiles, shape: tuple[int, ...]) -> Intrinsics | None:
        if (matrix := self._get_bop_camera(files).matrix) is None:
            return None
        (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
        return Intrinsics(shape[1], shape[0], fx, fy, cx, cy)


def _make_natural_sort_key(name: str) -> list[str]:
    """Pad the numbers in `name`, so that frame_2 sorts before frame_10."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
