"""The disk cache: entries by namespace and key, computed once among concurrent processes.

A key is any JSON-serializable value. Persistent entries are under `get_cache_directory()`. Pickles
are read only from the private directory of a sweep; see `use_sweep_cache`.
"""

import json
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import platformdirs
lazy from filelock import FileLock

from tercet.common.errors import TercetError
from tercet.common.files import write_atomically
from tercet.common.fingerprints import compute_digest

_READ_ERRORS = OSError, EOFError, ValueError  # of a missing, truncated or corrupt entry
_sweep_directory: ContextVar[Path | None] = ContextVar("sweep_directory", default=None)


class Codec[Value](NamedTuple):
    """The file format of an entry."""

    suffix: str
    dump: Callable[[Value, BinaryIO], object]
    load: Callable[[BinaryIO], Value]


JSON_CODEC = Codec[Any](
    ".json", lambda value, stream: stream.write(json.dumps(value).encode()), json.load
)
_PICKLE_CODEC = Codec[Any](".pickle", pickle.dump, pickle.load)


def get_cache_directory() -> Path:
    """`TERCET_CACHE`, or else Tercet's directory in the platform's user cache."""
    directory = os.environ.get("TERCET_CACHE") or platformdirs.user_cache_dir("tercet")
    return Path(directory).expanduser()


@contextmanager
def lock_entry(namespace: str, key: Any) -> Iterator[Path]:
    """Lock an entry that the caller writes itself, and yield its path, which may not exist yet."""
    path = _get_entry_path(namespace, key)
    with _lock_path(path):
        yield path


def read_entry[Value](namespace: str, key: Any, codec: Codec[Value]) -> Value | None:
    """The stored value, or None if the entry is missing or corrupt."""
    with suppress(*_READ_ERRORS):
        return _read_file(_get_entry_path(namespace, key), codec)
    return None


def get_or_compute_entry[Value](
    namespace: str, key: Any, compute: Callable[[], Value], codec: Codec[Value]
) -> Value:
    """The stored value, or else the result of `compute`, which is stored if that is possible."""
    return _get_or_compute_file(_get_entry_path(namespace, key), compute, codec)


@contextmanager
def use_sweep_cache(directory: Path) -> Iterator[None]:
    """`directory` must be new and private to this sweep, because its files are unpickled."""
    token = _sweep_directory.set(directory)
    try:
        yield
    finally:
        _sweep_directory.reset(token)


def get_or_compute[Value](key: Any, compute: Callable[[], Value]) -> Value:
    """The result of `compute`, which runs once for all jobs of a sweep and always outside a sweep.

    Each caller gets a separate copy, which it may modify.
    """
    if (directory := _sweep_directory.get()) is None:
        return compute()
    return _get_or_compute_file(directory / compute_digest(key), compute, _PICKLE_CODEC)


def _get_entry_path(namespace: str, key: Any) -> Path:
    return get_cache_directory() / namespace / compute_digest(key)


@contextmanager
def _lock_path(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        except OSError as error:
            reason = error.strerror or error
            raise TercetError(f"Cannot write to {path.parent}: {reason}.") from None
        yield


def _read_file[Value](path: Path, codec: Codec[Value]) -> Value:
    with path.with_suffix(codec.suffix).open("rb") as stream:
        return codec.load(stream)


def _get_or_compute_file[Value](
    path: Path, compute: Callable[[], Value], codec: Codec[Value]
) -> Value:
    """A read-only directory or a full disk costs a recomputation, but never fails the caller."""
    with suppress(*_READ_ERRORS):  # entries are written atomically, so a hit needs no lock
        return _read_file(path, codec)
    with ExitStack() as stack:
        with suppress(TercetError):
            stack.enter_context(_lock_path(path))
        with suppress(*_READ_ERRORS):  # the previous holder of the lock may have written it
            return _read_file(path, codec)
        value = compute()
        with suppress(TercetError), write_atomically(path.with_suffix(codec.suffix)) as stream:
            codec.dump(value, stream)
        return value
