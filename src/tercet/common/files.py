"""Atomic file output: a crash or a full disk never leaves a partially written file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tercet.common.errors import TercetError


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` only once all of it is on disk."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise TercetError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output if `path` is None, else `write_atomically`. A symbolic link is followed."""
    if path is not None:
        with write_atomically(path.resolve() if path.is_symlink() else path) as stream:
            yield stream
        return
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TercetError(f"Cannot write to standard output: {error.strerror}.") from error
