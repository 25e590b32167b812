"""Atomic writes: a crash leaves either the previous output or the complete new one."""

import fcntl
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dmp_saliency.errors import InputError

STAGING_PREFIX = ".unfinished-"
CHECKSUM_BLOCK_BYTES = 1 << 20


def write_atomically(path: Path, content: bytes) -> None:
    """Write or replace a file, and create its parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def is_empty_directory(path: Path) -> bool:
    """Return whether `path` is absent, or a directory with only stale staging directories."""
    return not path.exists() or (
        path.is_dir() and all(entry.name.startswith(STAGING_PREFIX) for entry in path.iterdir())
    )


@contextmanager
def stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory, whose files move to `output_directory` if the block succeeds."""
    is_new = not output_directory.exists()
    output_directory.mkdir(parents=True, exist_ok=True)
    lock_descriptor = os.open(output_directory, os.O_RDONLY)
    staging_directory = output_directory / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    try:
        # With the exclusive lock no other process is writing, so any staging directory is stale.
        with suppress(OSError):
            fcntl.flock(lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for stale_directory in output_directory.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(stale_directory)
        with suppress(OSError):
            fcntl.flock(lock_descriptor, fcntl.LOCK_SH)
        staging_directory.mkdir()
        yield staging_directory
        for file in _list_relative_files(staging_directory):
            (output_directory / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging_directory / file, output_directory / file)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        os.close(lock_descriptor)
        if is_new:
            with suppress(OSError):
                output_directory.rmdir()


@contextmanager
def replace_results(output_directory: Path, command: str) -> Iterator[Path]:
    """Stage like `stage_directory`, and delete the outputs of the previous run of `command`.

    No other file is deleted or replaced: a conflicting one raises InputError.
    """
    with stage_directory(output_directory) as staging_directory:
        yield staging_directory
        if not (new_files := _list_relative_files(staging_directory)):
            return
        previous_files = find_previous_outputs(output_directory, command)
        _check_no_conflicts(output_directory, new_files, previous_files)
        manifest = {
            file.as_posix(): _compute_signature(staging_directory / file) for file in new_files
        }
        for file in previous_files:
            (output_directory / file).unlink()
        for subdirectory in {file.parent for file in previous_files} - {Path()}:
            with suppress(OSError):
                (output_directory / subdirectory).rmdir()
        (staging_directory / f".{command}.json").write_text(json.dumps(manifest))


def find_previous_outputs(output_directory: Path, command: str) -> set[Path]:
    """Return the relative paths of the unmodified files that `command` last wrote."""
    try:
        manifest = json.loads((output_directory / f".{command}.json").read_bytes())
    except (OSError, ValueError):
        return set()
    return {
        file
        for file in map(Path, manifest)
        if not (file.is_absolute() or ".." in file.parts)
        and (output_directory / file).is_file()
        and _compute_signature(output_directory / file) == manifest[file.as_posix()]
    }


def _check_no_conflicts(
    output_directory: Path, new_files: Sequence[Path], previous_files: set[Path]
) -> None:
    for file in new_files:
        if file not in previous_files and os.path.lexists(output_directory / file):
            raise InputError(
                f"{output_directory / file} was not written by this command, or has been changed "
                "since: move it, or choose another --out"
            )


def _compute_signature(path: Path) -> list[int]:
    """Return the file's size and CRC-32, which unlike its modification time survive a copy."""
    checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return [path.stat().st_size, checksum]


def _list_relative_files(directory: Path) -> list[Path]:
    return sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
