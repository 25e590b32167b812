"""The disk cache of engines and layer timings. A missing or damaged file is rebuilt."""

import logging
import os
from pathlib import Path

from dmp_saliency.inference.model_folder import compute_sha256
from dmp_saliency.io.atomic import write_atomically

DIGEST_LENGTH = 64
log = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    """Return the directory of cached engines."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dmp_saliency"


class CachedFile:
    """A cached file, prefixed with its checksum because TensorRT may crash on damaged content."""

    def __init__(self, name: str, *cache_keys: str) -> None:
        key_hash = compute_sha256(" ".join(cache_keys).encode())[:16]
        self.path = get_cache_directory() / f"{Path(name).stem}.{key_hash}{Path(name).suffix}"

    def load(self) -> bytes:
        """Return the content, or b'' if the file is missing or its checksum differs."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return b""
        content = stored[DIGEST_LENGTH:]
        return content if stored[:DIGEST_LENGTH] == compute_sha256(content).encode() else b""

    def store(self, content: bytes) -> None:
        """Write the content. A failure is only logged."""
        try:
            write_atomically(self.path, compute_sha256(content).encode() + content)
        except OSError as error:
            log.warning("Cannot write %s, so the next start rebuilds it: %s", self.path, error)
