"""The disk cache: files named by a hash, safe to share among threads and processes.

An entry is written whole and then renamed into place, and starts with a checksum. A cache that is
damaged, full or read-only costs time and nothing else.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from pykern.version import __version__

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    """PYKERN_CACHE_DIR, or the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("PYKERN_CACHE_DIR") or platformdirs.user_cache_dir("pykern"))


@cache
def compiler_version() -> str:
    """The release and a hash of the compiler's own files, so that a changed checkout misses too."""
    root = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for stage in ("language", "frontend", "ir", "codegen"):
        for path in sorted((root / stage).rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:16]}"


def key(*parts: object) -> str:
    """A file name for `parts`, whose `repr` must be the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def read(name: str) -> bytes | None:
    try:
        entry = (folder() / name).read_bytes()
    except OSError:
        return None
    data = entry[_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == entry[:_CHECKSUM_BYTES] else None


def write(name: str, data: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        write_atomically(folder() / name, hashlib.sha256(data).digest() + data)


def remember(name: str, produce: Callable[[], bytes]) -> bytes:
    data = read(name)
    if data is None:
        write(name, data := produce())
    return data


def write_atomically(path: Path, data: bytes) -> None:
    """Leaves `path` either as it was or holding all of `data`."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, "data")
        partial.write_bytes(data)
        partial.replace(path)
