"""Finds a frame's label files, and merges them into its ground truth."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.io.images import IMAGE_SUFFIXES, decode_pixels, open_image_file
from dmp_saliency.io.labelme import is_labelme_file, read_labelme
from dmp_saliency.io.layouts import (
    SUBDIRECTORY_NAMES,
    FilesByName,
    find_bop_masks,
    find_files,
    find_subdirectory,
    format_paths,
    index_unique,
    list_files,
)
from dmp_saliency.io.masks import read_labels, read_mask
from dmp_saliency.io.pseudo_labels import PseudoLabelRecord

JSON_SUFFIXES = frozenset({".json"})
DATA_SUFFIXES = IMAGE_SUFFIXES | {
    ".npy", ".npz", ".exr", ".pfm", ".pgm", ".ppm", ".gif", ".heic", ".jp2", ".raw", ".pcd"
}  # fmt: skip
"""Suffixes that probably mean a frame's data, whether or not they are supported."""
MAX_MASK_COLOR_COUNT = 1024
"""An image with more distinct colours is a photograph. Anti-aliased masks have some hundreds."""
logger = logging.getLogger(__name__)


class GroundTruth(NamedTuple):
    """A frame's labels. Each array is (H, W)."""

    mask: np.ndarray
    instances: np.ndarray | None = None
    """An id for each object, and 0 elsewhere."""
    ignore: np.ndarray | None = None
    """The pixels that are excluded from scoring and training."""
    never: np.ndarray | None = None
    """The distractors, which are robots and people. It is named after the never/ directory."""


@dataclass(frozen=True)
class LabelFiles:
    """The files that hold one frame's labels."""

    mask: Path | None = None
    instances: Path | None = None
    ignore: Path | None = None
    never: Path | None = None
    object_masks: tuple[Path, ...] = ()
    """One mask for each object, as in BOP."""
    labelme: Path | None = None

    @property
    def paths(self) -> list[Path]:
        """Every file, starting with the one that defines the objects."""
        paths = self.labelme, self.mask, self.instances, *self.object_masks, self.ignore, self.never
        return [path for path in paths if path]

    def read(self, shape: tuple[int, ...] | None = None) -> GroundTruth:
        """Read and merge the files. Raises InputError if one is ambiguous or not of `shape`."""
        layers: dict[str, np.ndarray] = {}

        def merge_layers(path: Path, **arrays: np.ndarray | None) -> None:
            nonlocal shape
            for name, array in arrays.items():
                if array is None:
                    continue
                shape = shape or array.shape
                if array.shape != shape:
                    raise InputError(
                        f"{path} is {array.shape[1]}x{array.shape[0]}, "
                        f"but its frame is {shape[1]}x{shape[0]}"
                    )
                is_union = name in layers and name != "instances"
                layers[name] = layers[name] | array if is_union else array

        if self.labelme:
            ids, ignore, never = read_labelme(self.labelme)
            merge_layers(self.labelme, mask=ids > 0, instances=ids, ignore=ignore, never=never)
        if self.mask:
            ids, void = read_labels(self.mask)
            has_several_ids = np.any((ids > 0) & (ids < ids.max()))
            instances = ids if has_several_ids else None
            merge_layers(self.mask, mask=ids > 0, instances=instances, ignore=void)
        if self.instances:
            is_mask_full = bool(self.mask and layers["mask"].all())
            ids, void = read_labels(self.instances, may_be_full=is_mask_full)
            mask = None if self.mask else ids > 0
            merge_layers(self.instances, mask=mask, instances=ids, ignore=void)
        for instance_id, path in enumerate(self.object_masks, 1):
            object_mask = read_mask(path)
            merge_layers(path, mask=object_mask)
            layers["instances"] = np.where(object_mask, instance_id, layers.get("instances", 0))
        for name, optional_path in ("ignore", self.ignore), ("never", self.never):
            if optional_path:
                merge_layers(optional_path, **{name: read_mask(optional_path)})
        return GroundTruth(**layers)


def find_labels(root: Path, files: dict[str, FilesByName] | None = None) -> dict[str, LabelFiles]:
    """Return a frame directory's labels by frame name. `files` is `find_files(root)`."""
    files = files or find_files(root)
    has_frame_masks = not files["mask"].keys().isdisjoint(files["color"])
    object_masks = {} if has_frame_masks else find_bop_masks(root)
    masks = {} if object_masks else files["mask"]
    labelme_files = _find_labelme_files(root, files["color"])
    record = PseudoLabelRecord(root)
    labels = {}
    for name in {**masks, **files["instances"], **object_masks, **labelme_files}:
        candidates = LabelFiles(
            mask=masks.get(name),
            instances=files["instances"].get(name),
            ignore=files["ignore"].get(name),
            never=files["never"].get(name),
            object_masks=tuple(object_masks.get(name, ())),
            labelme=labelme_files.get(name),
        )
        labels[name] = _prefer_corrected_labels(candidates, record)
    return labels


def load_label_directory(directory: Path) -> dict[str, LabelFiles]:
    """Return the labels of a frame directory, or of a directory of masks and labelme files."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory of labels")
    files = find_files(directory)
    if not (files["mask"] or files["instances"] or files["depth"] or find_bop_masks(directory)):
        files["mask"] = _find_plain_masks(directory)
        # A mask that is named after its frame, as in rgb_1.png, is not a colour image.
        mask_paths = set(files["mask"].values())
        files["color"] = {n: path for n, path in files["color"].items() if path not in mask_paths}
    labels = find_labels(directory, files)
    if not labels:
        raise InputError(f"{directory} has no mask images and no labelme files")
    warn_about_unread_files(directory, files, labels)
    return labels


def warn_about_unread_files(
    root: Path, files: dict[str, FilesByName], labels: dict[str, LabelFiles]
) -> None:
    """Log the data files under `root` that belong to none of `files` and `labels`."""
    # An ignore or distractor mask has an effect only in a frame that has labels.
    used_paths = [path for label_files in labels.values() for path in label_files.paths]
    used_paths += [p for role in files.keys() - {"ignore", "never"} for p in files[role].values()]
    directories = [find_subdirectory(root, names) for names in SUBDIRECTORY_NAMES.values()]
    if any(path.parent == root for path in used_paths):
        directories.append(root)
    used_stems = {(path.parent, path.stem) for path in used_paths}
    unread_paths = [
        path
        for directory in filter(None, directories)
        for path in list_files(directory, DATA_SUFFIXES)
        if (directory, path.stem) not in used_stems
    ]
    if unread_paths:
        logger.warning(
            "not read, as the format is unsupported or the file pairs with no other: %s",
            format_paths(unread_paths),
        )


def count_pseudo_labels(directory: Path, labels: Iterable[LabelFiles]) -> int:
    """Count the frames whose labels, in or under `directory`, are uncorrected pseudo-labels."""
    record = PseudoLabelRecord(directory)
    return sum(record.is_unmodified(label_files.paths[0]) for label_files in labels)


def _find_labelme_files(root: Path, colors: FilesByName) -> FilesByName:
    """Return the labelme files in `root` and in its colour, mask and instance subdirectories."""
    frame_names = {name: name for name in colors} | {p.stem: name for name, p in colors.items()}
    subdirectories = [
        find_subdirectory(root, SUBDIRECTORY_NAMES[role]) for role in ("color", "mask", "instances")
    ]
    return index_unique(
        (frame_names.get(path.stem, path.stem), path)
        for directory in filter(None, [root, *subdirectories])
        for path in list_files(directory, JSON_SUFFIXES)
        # A corrupt file that is named after a frame is kept, so that reading it reports the error.
        if is_labelme_file(path, accept_corrupt=not colors or path.stem in frame_names)
    )


def _find_plain_masks(directory: Path) -> FilesByName:
    """Return the images of a flat label directory, except the photographs that labelme needs."""
    paths = list_files(directory, IMAGE_SUFFIXES)
    if labelme_files := _find_labelme_files(directory, {}):
        paths = [
            path
            for path in paths
            if not (_is_source_image(path, labelme_files.get(path.stem)) or _is_photograph(path))
        ]
    return index_unique((path.stem, path) for path in paths)


def _is_source_image(image_path: Path, labelme_path: Path | None) -> bool:
    return labelme_path is not None and f'"{image_path.name}"'.encode() in labelme_path.read_bytes()


def _is_photograph(path: Path) -> bool:
    image = open_image_file(path)
    decode_pixels(image, str(path))  # names a corrupt file
    return image.mode in ("RGB", "RGBA") and image.getcolors(MAX_MASK_COLOR_COUNT) is None


def _prefer_corrected_labels(files: LabelFiles, record: PseudoLabelRecord) -> LabelFiles:
    """Drop the pseudo-labels that a corrected file supersedes. `extract` writes three formats."""
    images = [path for path in (files.mask, files.instances) if path]
    if len(images) + bool(files.labelme) < 2:
        return files
    corrected_images = [path for path in images if not record.is_unmodified(path)]
    if files.labelme and not record.is_unmodified(files.labelme):
        if corrected_images:
            raise InputError(
                f"{files.labelme} and {corrected_images[0]} both hold corrected labels: remove one"
            )
        return replace(files, mask=None, instances=None)
    kept_images = corrected_images or images
    return replace(
        files,
        labelme=None,
        mask=files.mask if files.mask in kept_images else None,
        instances=files.instances if files.instances in kept_images else None,
    )
