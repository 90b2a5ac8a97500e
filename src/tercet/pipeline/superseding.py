"""Marks the directory of a run that was resumed, and finished, in another directory."""

import sys
from pathlib import Path

from filelock import FileLock

from tercet.common.errors import TercetError
from tercet.common.files import write_atomically
from tercet.pipeline.run_directory import BEST_CHECKPOINT, LAST_CHECKPOINT, RESULTS_FILE
from tercet.serving.successor import SUCCESSOR_FILE

_SUPERSEDED_CHECKPOINT = "superseded.ckpt"


def mark_superseded(resumed_path: str | None, output_directory: Path) -> None:
    """Record that the finished run in `output_directory` continues the one at `resumed_path`.

    An earlier best.ckpt without results.json belongs to no finished run, and is renamed.
    """
    if resumed_path is None:
        return
    last_checkpoint = Path(resumed_path).expanduser().resolve()
    old_directory, output_directory = last_checkpoint.parent, output_directory.resolve()
    if old_directory == output_directory:
        (output_directory / SUCCESSOR_FILE).unlink(missing_ok=True)
        return
    if last_checkpoint.name != LAST_CHECKPOINT or not (old_directory / BEST_CHECKPOINT).exists():
        return
    try:
        with FileLock(old_directory / ".lock", timeout=0):
            with write_atomically(old_directory / SUCCESSOR_FILE) as stream:
                stream.write(f"{output_directory}\n".encode(errors="surrogateescape"))
            superseded_path = old_directory / _SUPERSEDED_CHECKPOINT
            if not (old_directory / RESULTS_FILE).exists() and not superseded_path.exists():
                (old_directory / BEST_CHECKPOINT).rename(superseded_path)
    except (OSError, TercetError) as error:  # read-only, or locked by another run
        print(
            f"Note: Cannot mark {old_directory / BEST_CHECKPOINT} as superseded: {error}",
            file=sys.stderr,
        )
