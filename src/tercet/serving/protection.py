"""Refusing output paths that would overwrite an input, a checkpoint or a file of a run."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tercet.common.cache import get_cache_directory
from tercet.common.errors import TercetError
lazy from tercet.data.directories import find_role_sources, list_node_sources, list_role_files

# A directory that contains one of these belongs to a run or a sweep.
_RUN_MARKERS = ("best.ckpt", "last.ckpt", "outcomes.npz", "job.json", "multirun.yaml", ".lock")
_RUN_FILES = (
    *_RUN_MARKERS,
    *("results.json", "error.txt", "optimization_results.yaml", "superseded_by.txt"),
    *("train.log", "evaluate.log"),
)
_NUMBERED_SWEEP_FILE = re.compile(r"(multirun|optimization_results)\.\d+\.yaml")
_RESULTS_PREFIX = re.compile(rb'\{\s*"format": \d+,\s*"config": \{')


def check_output_path(output_path: Path | None, input_paths: Iterable[Path | None] = ()) -> None:
    """Raise TercetError unless `output_path` may be written. None means standard output.

    Files are compared by inode, so symbolic and hard links to `input_paths` are refused too.
    """
    if output_path is None:
        return
    target = output_path.resolve()
    try:
        conflict = _find_conflict(target, input_paths)
    except OSError as error:
        raise TercetError(f"Cannot write {output_path}: {error.strerror}.") from None
    if conflict:
        raise TercetError(f"{output_path} {conflict}. Choose another output path.")


def list_checkpoint_files(checkpoint_path: Path | str) -> list[Path]:
    """The checkpoint, and the paths of the other files of its run."""
    path = Path(checkpoint_path).expanduser().resolve()
    return [path, *(list_run_files(path.parent) if _is_run_directory(path.parent) else ())]


def list_run_files(run_directory: Path) -> list[Path]:
    """The paths that a run may have written in `run_directory`."""
    return [run_directory / name for name in _RUN_FILES]


def list_config_files(config: Mapping[str, Any]) -> Iterator[Path]:
    """The absolute paths of the data, node, rule and vector files of a run with `config`."""
    data, rules = config.get("data") or {}, config.get("rules") or {}
    vectors = (config.get("entities") or {}).get("vectors")
    for location in filter(None, (data.get("path"), data.get("inference_path"))):
        yield from list_data_files(location, with_rules=rules.get("name") == "dataset")
    for location in filter(None, (rules.get("path"), rules.get("is_a"), vectors)):
        path = Path(location).expanduser().absolute()
        yield from list_role_files(path, with_rules=True) if path.is_dir() else [path]
    if nodes_location := data.get("nodes"):
        with suppress(TercetError):  # the files may have been deleted since the run
            sources = list_node_sources(Path(nodes_location).expanduser().absolute())
            yield from (source.path for source in sources)
    yield from _list_declared_files(data)


def list_data_files(location: Path | str, with_rules: bool = False) -> list[Path]:
    """The files that the loader reads for `location`, including node tables beside a file."""
    path = Path(location).expanduser().absolute()
    if path.is_dir():
        return list_role_files(path, with_rules)
    paths = {path}
    with suppress(TercetError):
        for sources in find_role_sources(path).values():
            paths.update(source.path for source in sources)
    return sorted(paths)


def _list_declared_files(data: Mapping[str, Any]) -> Iterator[Path]:
    """Every path at which the loader may find an entry of `data.files`."""
    entries = (data.get("files") or {}).values()
    names = [name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)]
    if not names:
        return
    roots = [data.get("path")]
    if not data.get("path"):
        roots = [os.environ.get("TERCET_DATA"), get_cache_directory() / "data"]
    for root in filter(None, roots):
        directory = Path(root).expanduser().absolute()
        for name in names:
            relative_path = Path(name.partition("#")[0])
            yield from (directory / relative_path, directory / relative_path.name)


def _find_conflict(target: Path, input_paths: Iterable[Path | None]) -> str | None:
    """Why the resolved path `target` must not be written, as a predicate for the message."""
    if target.exists():
        if not target.is_file():
            return "is not a regular file"
        if any(path and path.exists() and target.samefile(path) for path in input_paths):
            return "is an input of this command, or a file that its run read or wrote"
        if _is_checkpoint(target):
            return "is a checkpoint"
        if _is_results_file(target):
            return "holds the results of a run"
    if target.suffix.lower() == ".ckpt":
        return "has the suffix of a checkpoint"
    is_reserved = target.name in _RUN_FILES or _NUMBERED_SWEEP_FILE.fullmatch(target.name)
    if is_reserved and _is_run_directory(target.parent):
        return "is a file of a run"
    return None


def _is_run_directory(directory: Path) -> bool:
    return any((directory / name).exists() for name in _RUN_MARKERS)


def _is_checkpoint(path: Path) -> bool:
    """Whether `path` is an archive of `torch.save`, under any name."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/data.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _is_results_file(path: Path) -> bool:
    with path.open("rb") as stream:
        return _RESULTS_PREFIX.match(stream.read(100)) is not None
