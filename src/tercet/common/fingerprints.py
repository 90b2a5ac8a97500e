"""Digests of values, files and source code, for cache keys and change detection."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any


def compute_digest(content: Any) -> str:
    """The SHA-256 of a JSON-serializable value, independent of the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def list_files(path: str | Path | None) -> list[Path]:
    """`path` if it is a file, the files directly in it if it is a directory, else nothing."""
    if not path:
        return []
    path = Path(path).expanduser().absolute()
    return [
        file for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()
    ]


def get_file_stamp(file: Path) -> tuple[int, int]:
    """The size and modification time, which detect a write without reading `file`."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def compute_file_digest(file: Path) -> str:
    return _hash_file(file, get_file_stamp(file))


@cache
def _hash_file(file: Path, stamp: tuple[int, int]) -> str:
    """`stamp` only invalidates the memoized result."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_source_digest() -> str:
    """The digest of Tercet's source code, which changes more often than its version number."""
    return compute_digest(
        [compute_file_digest(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    )
