"""Opens a path as a frame directory or as a bag."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from dmp_saliency.errors import InputError
from dmp_saliency.frame import Frame, InvalidFrame
from dmp_saliency.io.frame_directory import SUPPORTED_LAYOUTS, FrameDirectory
from dmp_saliency.settings import Settings

ROS2_STORAGE_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
BAG_FILE_SUFFIXES = (*ROS2_STORAGE_SUFFIXES, ".bag", ".bag.active", ".bag.zstd")


class Recording(Protocol):
    """Frames in their recorded order, with an `InvalidFrame` for each unreadable one."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Frame | InvalidFrame]: ...

    def get_metrics(self) -> dict[str, float]:
        """Return the metrics of stream pairing. Call it after iterating."""

    def get_metadata(self) -> dict[str, str]:
        """Return a description of the source for a report, by caption."""


def open_recording(path: Path, settings: Settings, use_depth: bool = True) -> Recording:
    """Open a bag or a frame directory. Raises InputError if `path` is neither.

    With `use_depth` false, only a directory's colour images are read.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if _is_bag(path):
        from dmp_saliency.io.bag import BagRecording

        if not use_depth:
            raise InputError(f"--no-depth applies only to a frame directory, and {path} is a bag")
        return BagRecording(path, settings)
    if not path.is_dir():
        raise InputError(
            f"{path} has an unsupported file type ({path.suffix or 'no suffix'}). The supported "
            "inputs are a ROS 2 bag's directory, one .mcap, .db3 or ROS 1 .bag file, and a frame "
            f"directory with {SUPPORTED_LAYOUTS}"
        )
    for name in "target_frame", "exclusion_topic":
        if value := getattr(settings, name):
            raise InputError(f"{name}='{value}' requires a bag, as a frame directory has no topics")
    return FrameDirectory(path, use_depth)


def _is_bag(path: Path) -> bool:
    if not path.is_dir():
        return path.name.endswith(BAG_FILE_SUFFIXES)
    if any(entry.name.endswith(ROS2_STORAGE_SUFFIXES) for entry in path.iterdir()):
        return True
    # Data sets also have a metadata.yaml.
    metadata_path = path / "metadata.yaml"
    return metadata_path.is_file() and b"rosbag2_bagfile_information" in metadata_path.read_bytes()
