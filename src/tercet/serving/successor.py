"""The pointer from a run's directory to the directory in which that run was resumed."""

from pathlib import Path

SUCCESSOR_FILE = "superseded_by.txt"


def find_successor(checkpoint_path: Path) -> Path | None:
    """The best.ckpt that supersedes the best.ckpt at `checkpoint_path`, if one exists."""
    if checkpoint_path.name != "best.ckpt":
        return None
    try:
        text = checkpoint_path.with_name(SUCCESSOR_FILE).read_text("utf-8", "surrogateescape")
    except OSError:
        return None
    successor = Path(text.removesuffix("\n"), checkpoint_path.name)
    return successor if successor.is_file() else None
