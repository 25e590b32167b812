"""The labelled examples of a recipe's sources."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmp_saliency.console.progress import track_progress
from dmp_saliency.errors import InputError
from dmp_saliency.frame import convert_depth_to_metres, has_same_aspect_ratio
from dmp_saliency.inference.resizing import resize_depth
from dmp_saliency.io.frame_directory import FrameDirectory, FrameFiles
from dmp_saliency.io.images import read_color, read_depth, read_grey
from dmp_training.config.recipe import Source

MAX_LISTED_ERRORS = 20


class ExampleImages(NamedTuple):
    """One example's images, each H x W. The last four are `GroundTruth`'s fields."""

    color: np.ndarray
    depth: np.ndarray
    """float32 in any unit, 0 where invalid."""
    mask: np.ndarray
    instances: np.ndarray | None
    ignore: np.ndarray | None
    distractor: np.ndarray | None


@dataclass(frozen=True)
class Example:
    """A labelled frame's files, and the recipe's source that lists them."""

    files: FrameFiles
    source: Source

    def read_images(self) -> ExampleImages:
        """Read the files. Raises InputError if one is invalid, missing or of another size."""
        files = self.files
        assert files.labels is not None
        color = read_color(files.color)
        shape = color.shape[:2]
        depth = self._read_depth() if self.source.has_depth else np.zeros(shape, np.float32)
        if not has_same_aspect_ratio(depth.shape, shape):
            raise InputError(
                f"{files.depth} is {depth.shape[1]}x{depth.shape[0]}, which is not the aspect "
                f"ratio of {files.color}, {shape[1]}x{shape[0]}"
            )
        return ExampleImages(color, resize_depth(depth, shape[::-1]), *files.labels.read(shape))

    def _read_depth(self) -> np.ndarray:
        if (path := self.files.depth) is None:
            raise InputError(f"{self.files.color} has no depth image")
        stored = read_depth(path) if path.suffix == ".npy" else read_grey(path)
        is_metric = stored.dtype != np.uint8 and self.source.near == "dark"
        if is_metric:
            return convert_depth_to_metres(stored)
        # The benchmarks' maps are filled and stretched: they have no holes, and 0 is a valid value.
        depth = stored.astype(np.float32)
        return 1 + (depth if self.source.near == "dark" else depth.max() - depth)


def list_examples(source: Source, data_directory: Path) -> list[Example]:
    """Return a source's labelled frames. Raises InputError if it has none."""
    directory = FrameDirectory(data_directory / source.path, use_depth=source.has_depth)
    frames = directory.get_labelled_files()
    if source.split is not None:
        frames = _select_split(frames, data_directory / source.split)
    return [Example(files, source) for files in frames]


def _select_split(frames: list[FrameFiles], split_path: Path) -> list[FrameFiles]:
    try:
        lines = split_path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot read the split list {split_path} as UTF-8 text: {error}"
        ) from error
    frames_by_name = {name: files for files in frames for name in (files.name, files.color.name)}
    names = [line.strip() for line in lines if line.strip()]
    missing_names = [name for name in names if name not in frames_by_name]
    if missing_names or not names:
        raise InputError(
            f"{split_path} has {len(names)} names, of which {len(missing_names)} have no "
            f"labelled frame: {', '.join(missing_names[:5])}"
        )
    return list(dict.fromkeys(frames_by_name[name] for name in names))


def check_readable(examples: Iterable[Example]) -> dict[bytes, Path]:
    """Read every example, and return the colour files by a digest of their pixels.

    Raises InputError that names the invalid files.
    """
    examples_by_path = {example.files.color: example for example in examples}
    errors, paths_by_digest = [], {}
    with ThreadPoolExecutor() as pool:
        results = zip(
            examples_by_path, pool.map(_hash_color, examples_by_path.values()), strict=True
        )
        for path, result in track_progress(results, "Checking files", len(examples_by_path)):
            if isinstance(result, InputError):
                errors.append(str(result))
            else:
                paths_by_digest[result] = path
    if errors:
        lines = [f"{len(errors)} frames cannot be used:", *errors[:MAX_LISTED_ERRORS]]
        raise InputError("\n".join(lines))
    return paths_by_digest


def _hash_color(example: Example) -> bytes | InputError:
    try:
        return hashlib.sha256(example.read_images().color.data).digest()
    except InputError as error:
        return error


def compute_fingerprint(examples: Iterable[Example]) -> str:
    """Return a digest of the examples' files, which changes when a frame or a label does."""
    digest = hashlib.sha256()
    for files in (example.files for example in examples):
        for path in files.color, files.depth, *(files.labels.paths if files.labels else ()):
            digest.update(path.read_bytes() if path else b"")
    return digest.hexdigest()[:16]
