"""Checksums that distinguish a model's pseudo-labels from labels that a user has corrected."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from dmp_saliency.errors import InputError
from dmp_saliency.io.atomic import write_atomically

RECORD_FILE = "model-labelled.json"
NOTICE = "Model-labelled pseudo-labels from dmp-saliency: correct them before training or scoring."


def record_pseudo_labels(root: Path, files: Iterable[Path], notice: str = NOTICE) -> None:
    """Write the checksums of `files`, which are under `root`, to its `RECORD_FILE`."""
    checksums = {path.relative_to(root).as_posix(): _compute_checksum(path) for path in files}
    record = {"notice": notice, "sha256": checksums}
    write_atomically(root / RECORD_FILE, json.dumps(record).encode())


class PseudoLabelRecord:
    """The checksums of a frame directory. `directory` may also be one of its subdirectories."""

    def __init__(self, directory: Path) -> None:
        self._checksums: dict[Path, str] = {}
        for root in directory.parent, directory:
            if (record_path := root / RECORD_FILE).is_file():
                try:
                    checksums = json.loads(record_path.read_bytes())["sha256"]
                    self._checksums = {root / name: value for name, value in checksums.items()}
                except (ValueError, KeyError, TypeError, AttributeError) as error:
                    raise InputError(f"{record_path} is corrupt: {error!r}") from error

    def is_unmodified(self, path: Path) -> bool:
        """Return whether `path` is a pseudo-label whose checksum has not changed."""
        return path in self._checksums and self._checksums[path] == _compute_checksum(path)


def _compute_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
