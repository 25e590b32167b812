"""Finds each frame's files in a directory, by the naming conventions of common data sets."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dmp_saliency.errors import InputError
from dmp_saliency.io.images import IMAGE_SUFFIXES

SUBDIRECTORY_NAMES = {
    "color": ("RGB", "color", "colour", "image", "images", "imgs", "train_images", "test_images",
              "rgb_images", "color_images"),
    "depth": ("depth", "depths", "train_depth", "test_depth", "aligned_depth",
              "aligned_depth_to_color", "depth_aligned", "depth_registered", "depth_images",
              "depth_maps"),
    "mask": ("GT", "mask", "masks", "train_masks", "test_masks"),
    "instances": ("instances",),
    "ignore": ("ignore",),
    "never": ("never",),
}  # fmt: skip
"""By role, and matched in any letter case. The first name of each role is the documented one."""
FILENAME_KEYWORDS = {
    "color": "color|colour|rgb",
    "depth": "depth",
    "mask": "mask|gt",
    "instances": "label|instances",
}
"""By role: a pattern for the keyword in names such as 0001-color.png and depth_0001.npy."""
SUFFIXES_BY_ROLE = dict.fromkeys(SUBDIRECTORY_NAMES, IMAGE_SUFFIXES) | {
    "depth": IMAGE_SUFFIXES | {".npy"}
}
SINGLE_FRAME_NAME = "frame"
"""The name of a frame whose files have no other name than their role, as in color.png."""
TUM_MAX_SKEW_S = 0.02
"""The largest difference between the stamps of a TUM pair, as in that data set's own tools."""
MAX_LISTED_PATHS = 5

FilesByName = dict[str, Path]
"""Paths by frame name."""


def find_files(root: Path) -> dict[str, FilesByName]:
    """Return the files of each role. Raises InputError if two paths have one role and name."""
    files = {
        role: find_subdirectory_images(root, names, SUFFIXES_BY_ROLE[role])
        for role, names in SUBDIRECTORY_NAMES.items()
    }
    if not (colors := files["color"]):
        return files | {
            role: files[role] or paths for role, paths in _find_flat_files(root).items()
        }
    # rgb/rgb_1.png pairs with depth/depth_1.png, and the frame is named rgb_1.
    frame_names = {
        key: path.stem for key, path in _index_by_keyword(colors.values(), "color").items()
    }
    for role in "depth", "mask", "instances":
        if files[role].keys().isdisjoint(colors):
            indexed = _index_by_keyword(files[role].values(), role) or files[role]
            files[role] = {frame_names.get(key, key): path for key, path in indexed.items()}
    names = [*colors, *files["depth"]]
    if files["depth"] and all(re.fullmatch(r"\d{9,}\.\d+", name) for name in names):
        files["color"], files["depth"] = _pair_by_timestamp(colors, files["depth"])
    return files


def find_bop_masks(root: Path) -> dict[str, list[Path]]:
    """Return BOP's per-object masks by frame name, from mask_visib/ or else from mask/."""
    images = find_subdirectory_images(root, ("mask_visib",))
    masks: dict[str, list[Path]] = {}
    for stem, path in (images or find_subdirectory_images(root, ("mask",))).items():
        if not (match := re.fullmatch(r"(\d{6})_\d{6}", stem)):
            return {}
        masks.setdefault(match[1], []).append(path)
    return masks


def find_subdirectory(root: Path, names: Iterable[str]) -> Path | None:
    """Return the subdirectory with one of `names`, in any case. Raises InputError for several."""
    lowercase_names = {name.lower() for name in names}
    matches = sorted(p for p in root.iterdir() if p.name.lower() in lowercase_names and p.is_dir())
    if len(matches) > 1:
        raise InputError(f"{root} has both {matches[0].name}/ and {matches[1].name}/: keep one")
    return matches[0] if matches else None


def find_subdirectory_images(
    root: Path, names: tuple[str, ...], suffixes: frozenset[str] = IMAGE_SUFFIXES
) -> FilesByName:
    """Return the images, by stem, of the subdirectory that `find_subdirectory` finds."""
    subdirectory = find_subdirectory(root, names)
    return index_images_by_stem(subdirectory, suffixes) if subdirectory else {}


def index_images_by_stem(directory: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> FilesByName:
    """Return a directory's images. Raises InputError if two have the same stem."""
    return index_unique((path.stem, path) for path in list_files(directory, suffixes))


def index_unique(named_paths: Iterable[tuple[str, Path]]) -> FilesByName:
    """Return the paths by name. Raises InputError for a duplicate name.

    An .npy file takes precedence over an image of the same name, which is only its preview.
    """
    files: FilesByName = {}
    for name, path in named_paths:
        is_array = path.suffix.lower() == ".npy"
        if name in files and is_array == (files[name].suffix.lower() == ".npy"):
            raise InputError(f"{files[name]} and {path.name} are both for frame {name}: keep one")
        if is_array or name not in files:
            files[name] = path
    return files


def list_files(directory: Path, suffixes: frozenset[str]) -> list[Path]:
    """Return the sorted paths with one of the lowercase `suffixes`, except hidden ones."""
    paths = sorted(directory.iterdir())
    return [p for p in paths if p.suffix.lower() in suffixes and not p.name.startswith(".")]


def check_paired(files: FilesByName, partners: FilesByName, partner_description: str) -> None:
    """Raise InputError that lists the `files` whose frame name is not in `partners`."""
    if unpaired := [path for name, path in files.items() if name not in partners]:
        raise InputError(
            f"without {partner_description} of the same name: {format_paths(unpaired)}"
        )


def format_paths(paths: Sequence[Path]) -> str:
    """Return the first few paths, and the count of the others, for a message."""
    omitted_count = len(paths) - MAX_LISTED_PATHS
    listed = ", ".join(map(str, paths[:MAX_LISTED_PATHS]))
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def _find_flat_files(root: Path) -> dict[str, FilesByName]:
    """Return the files directly in `root`, whose names contain their role."""
    paths = {role: list_files(root, SUFFIXES_BY_ROLE[role]) for role in FILENAME_KEYWORDS}
    files = {role: _index_by_keyword(paths[role], role) for role in paths}
    # In depth_color.png the keyword means a colourised preview.
    files["color"].pop("depth", None)
    if files["color"]:
        return files
    unnumbered = {role: _index_by_leading_keyword(paths[role], role) for role in paths}
    if not unnumbered["color"]:
        # Only depth is marked: scene.png with scene_depth.png, or image.png with depth.png.
        marked = {
            path for group in (*files.values(), *unnumbered.values()) for path in group.values()
        }
        unmarked = [path for path in paths["color"] if path not in marked]
        if files["depth"]:
            colors = index_unique((p.stem, p) for p in unmarked if p.stem in files["depth"])
            return files | {"color": colors}
        if len(unmarked) != 1 or SINGLE_FRAME_NAME not in unnumbered["depth"]:
            return files
        unnumbered["color"] = {SINGLE_FRAME_NAME: unmarked[0]}
    # Such directories also hold previews, as in depth_colormap.png, which are not frames.
    return {
        role: {name: path for name, path in group.items() if name in unnumbered["color"]}
        for role, group in unnumbered.items()
    }


def _index_by_keyword(paths: Iterable[Path], role: str) -> FilesByName:
    """Index stems such as depth_0001 and scene-depth by their part other than the keyword."""
    keyword = FILENAME_KEYWORDS[role]
    pattern = re.compile(rf"(?:{keyword})[-_.]?(\d.*)|(.+)[-_.](?:{keyword})", re.IGNORECASE)
    matches = ((pattern.fullmatch(path.stem), path) for path in paths)
    return index_unique((match[1] or match[2], path) for match, path in matches if match)


def _index_by_leading_keyword(paths: Iterable[Path], role: str) -> FilesByName:
    """Index stems such as depth and depth_image by their part after the keyword."""
    pattern = re.compile(rf"(?:{FILENAME_KEYWORDS[role]})(?:[-_. ](.+))?", re.IGNORECASE)
    matches = ((pattern.fullmatch(path.stem), path) for path in paths)
    return index_unique((match[1] or SINGLE_FRAME_NAME, path) for match, path in matches if match)


def _pair_by_timestamp(colors: FilesByName, depths: FilesByName) -> tuple[FilesByName, FilesByName]:
    """Pair TUM's unsynchronised streams. As in a bag, an image without a partner is dropped."""
    depth_stamps = sorted(depths, key=float)
    paired_depths, index = {}, 0
    for name in sorted(colors, key=float):
        stamp = float(name)
        while index + 1 < len(depth_stamps):
            midpoint = (float(depth_stamps[index]) + float(depth_stamps[index + 1])) / 2
            if stamp < midpoint:
                break
            index += 1
        if abs(float(depth_stamps[index]) - stamp) <= TUM_MAX_SKEW_S:
            paired_depths[name] = depths[depth_stamps[index]]
    if not paired_depths:
        return colors, depths
    return {name: colors[name] for name in paired_depths}, paired_depths
