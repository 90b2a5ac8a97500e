"""A run's output directory: its lock, its copy of the config and its log."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tercet.common.errors import TercetError
from tercet.common.files import write_atomically
from tercet.pipeline.trainer import get_launcher_rank
from tercet.results.file import RESULTS_FILE as RESULTS_FILE

BEST_CHECKPOINT, LAST_CHECKPOINT = "best.ckpt", "last.ckpt"
TRAIN_LOG, EVALUATE_LOG = "train.log", "evaluate.log"
_LOG_FORMAT = "[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"  # Hydra's default

_log = logging.getLogger(__name__)


@contextmanager
def lock_output_directory(directory: Path, resume: str | None = None) -> Iterator[None]:
    """Lock `directory`, which must hold no earlier run other than that of `resume`."""
    if get_launcher_rank():
        yield
        return
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise TercetError(f"Another run is writing to {directory}.") from None
    except OSError as error:
        raise TercetError(f"Cannot write to {directory}: {error.strerror}.") from None
    with lock:
        is_resumed_here = (
            resume and Path(resume).expanduser().resolve().parent == directory.resolve()
        )
        run_files = BEST_CHECKPOINT, LAST_CHECKPOINT, RESULTS_FILE
        if not is_resumed_here and any((directory / name).exists() for name in run_files):
            raise TercetError(
                f"{directory} already holds a run. Choose another directory, or continue that run "
                f"with resume={directory / LAST_CHECKPOINT}."
            )
        for partial_file in directory.glob(".*.partial"):
            partial_file.unlink()
        yield


def write_hydra_files(directory: Path, files: Mapping[str, str]) -> None:
    """Write .hydra/. Hydra itself would do so before the lock, and overwrite an earlier run's."""
    for name, text in () if get_launcher_rank() else files.items():
        with write_atomically(directory / ".hydra" / name) as stream:
            stream.write(text.encode())


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Append the records of Python's logging to `path`, as in a Hydra job. Calls may nest."""
    root = logging.getLogger()
    if get_launcher_rank() or any(handler.name == str(path) for handler in root.handlers):
        yield
        return
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace", delay=True)
    handler.name = str(path)
    handler.setFormatter(logging.Formatter(_LOG_FORMAT))
    # A program that has configured logging keeps its level, except for Tercet's own records.
    logger = logging.getLogger("tercet") if root.handlers else root
    previous_level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
        logger.setLevel(previous_level)
        handler.close()


def print_notes(notes: Iterable[str]) -> None:
    for note in () if get_launcher_rank() else notes:
        print(f"Note: {note}", file=sys.stderr)
        _log.info("%s", note)
