"""Reads messages from the files of a ROS 1 or ROS 2 bag, without ROS."""

import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from dmp_saliency.errors import InputError
from dmp_saliency.io.topics import IMAGE_TYPE, TF_TYPE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STORAGE_FILE_PATTERN = re.compile(r".+\.(mcap|db3)(\.zstd)?")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@cache
def load_typestore(is_ros1: bool = False) -> Any:
    """Return the standard message types.

    A bag's own definitions are never parsed, so an unrelated topic cannot make it unreadable.
    """
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    typestore.register({TF_TYPE: get_typestore(Stores.ROS2_HUMBLE).fielddefs[TF_TYPE]})
    return typestore


class BagReader:
    """Reads open storage files in recording order. `declared_counts` is from metadata.yaml."""

    def __init__(self, storage_readers: list[Any], declared_counts: dict[str, int]) -> None:
        self._storage_readers = storage_readers
        self.message_types: dict[str, str] = {}
        """By topic."""
        stored_counts: Counter[str] = Counter()
        for reader in storage_readers:
            for connection in reader.connections:
                self.message_types[connection.topic] = connection.msgtype
                stored_counts[connection.topic] += connection.msgcount
        self.message_counts: Counter[str] = stored_counts | Counter(declared_counts)
        """By topic: the larger of the stored and the declared count, which reveals truncation."""

    def read_messages(self, topics: Collection[str | None]) -> Iterator[tuple[str, int, Any]]:
        """Yield the topic, the record time in nanoseconds and the message, for `topics`."""
        for reader in self._storage_readers:
            is_ros1 = isinstance(reader, rosbag1.Reader)
            deserialize = _deserialize_ros1 if is_ros1 else _deserialize_ros2
            connections = [c for c in reader.connections if c.topic in topics]
            # rosbags treats an empty list as all connections.
            for connection, record_time, data in (
                reader.messages(connections) if connections else ()
            ):
                yield connection.topic, record_time, deserialize(data, connection.msgtype)

    def read_first_message(self, topic: str | None) -> Any:
        """Return the first message of `topic`, or None."""
        return next((message for *_, message in self.read_messages([topic])), None)


@contextmanager
def open_reader(path: Path) -> Iterator[BagReader]:
    """Open a bag directory or one storage file. Raises InputError if it is corrupt or truncated.

    The storage files are read directly, because reindexing leaves the metadata incomplete.
    """
    try:
        with ExitStack() as stack:
            files, declared_counts = _read_metadata(path) if path.is_dir() else ([path], {})
            readers = [stack.enter_context(_create_storage_reader(file, stack)) for file in files]
            yield BagReader(readers, declared_counts)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each decoder raises its own exception type on corrupt data.
        raise InputError(
            f"{path} is damaged, cut off or not a bag: {str(error) or type(error).__name__}. "
            "`ros2 bag reindex`, `mcap recover` or `rosbag reindex` may recover most of it"
        ) from error


def list_storage_files(directory: Path) -> list[Path]:
    """Return the storage files in numerical order, preferring the uncompressed copy of each."""
    files = {
        path.name.removesuffix(".zstd"): path
        for path in sorted(directory.iterdir(), reverse=True)
        if STORAGE_FILE_PATTERN.fullmatch(path.name)
    }
    return [files[name] for name in sorted(files, key=lambda name: (len(name), name))]


def _deserialize_ros2(data: bytes, message_type: str) -> Any:
    if data[:4] == ZSTD_MAGIC:
        data = zstd.decompress(data)
    return load_typestore().deserialize_cdr(data, message_type)


def _deserialize_ros1(data: bytes, message_type: str) -> Any:
    typestore = load_typestore(is_ros1=True)
    try:
        return typestore.deserialize_ros1(data, message_type)
    except (SerdeError, AssertionError):  # Older versions of rosbags assert the size.
        if message_type != IMAGE_TYPE:
            raise
        # The RealSense SDK appends a float32, depth_units, to sensor_msgs/Image.
        return typestore.deserialize_ros1(data[:-4], message_type)


def _read_metadata(directory: Path) -> tuple[list[Path], dict[str, int]]:
    """Return the storage files, and the declared message count of each topic."""
    metadata_path = directory / "metadata.yaml"
    if not metadata_path.exists():
        return list_storage_files(directory), {}
    metadata = yaml.safe_load(metadata_path.read_bytes())["rosbag2_bagfile_information"]
    declared_counts = {
        entry["topic_metadata"]["name"]: entry["message_count"]
        for entry in metadata["topics_with_message_count"]
    }
    files = [directory / Path(name).name for name in metadata["relative_file_paths"]]
    return files or list_storage_files(directory), declared_counts


def _create_storage_reader(file: Path, stack: ExitStack) -> Any:
    if file.suffix == ".zstd":
        decompressed_file = Path(stack.enter_context(tempfile.TemporaryDirectory()), file.stem)
        with zstd.open(file, "rb") as source, decompressed_file.open("wb") as destination:
            shutil.copyfileobj(source, destination)
        file = decompressed_file
    return rosbag1.Reader(file) if file.suffix == ".bag" else rosbag2.Reader(file)
