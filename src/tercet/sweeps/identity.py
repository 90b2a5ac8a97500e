"""Identifies a job by digests of its config and its input files, so that a sweep can skip it."""

from pathlib import Path
from typing import Any

from tercet.common.errors import TercetError
from tercet.common.fingerprints import compute_digest, compute_file_digest, list_files
from tercet.config.canonical import canonicalize_config
from tercet.config.composition import flatten_config
from tercet.config.settings import RunSettings
from tercet.data.loading import locate_files

type InputFiles = dict[str, list[Path]]  # by config key, or by role in the dataset

# Paths in these groups, such as the `dirpath` of a callback, are outputs.
_OUTPUT_GROUPS = ("callbacks.", "logger.", "trainer.")


def compute_config_digest(config: dict[str, Any]) -> str:
    """Input paths are excluded, because `compute_contents_digest` covers their files."""
    options = flatten_config(canonicalize_config(config))
    return compute_digest(
        {
            key: value
            for key, value in options.items()
            if key != "trainer.progress" and not _is_input_path(key)
        }
    )


def compute_contents_digest(input_files: InputFiles) -> str:
    return compute_digest(
        {name: list(map(compute_file_digest, paths)) for name, paths in input_files.items()}
    )


def find_input_files(config: dict[str, Any]) -> InputFiles:
    """Return the files that a job reads. Downloads a benchmark dataset if it is missing."""
    input_files = {}
    for key, value in flatten_config(config).items():
        if value and key != "data.path" and (_is_input_path(key) or key == "entities.encoder"):
            paths = list_files(str(value))
            # A value that is not a path, such as a benchmark's name, becomes part of the name.
            input_files[key if paths else f"{key}={value}"] = paths
    return input_files | _find_dataset_files(config)


def _find_dataset_files(config: dict[str, Any]) -> InputFiles:
    try:
        settings = RunSettings.parse(config)
        if settings.data.name == "demo":
            return {}
        reads_rules = settings.rules.name == "dataset"
        sources_by_role = locate_files(settings.data, settings.reads_descriptions, reads_rules)
    except TercetError:  # the job reports this error when it runs
        return {f"data.path={config['data'].get('path')}": []}
    input_files = {}
    for role, sources in sources_by_role.items():
        suffixes = " ".join(source.suffix for source in sources)  # they select the parser
        paths = [path for source in sources for path in list_files(source.path)]
        input_files[f"{role} {suffixes}"] = paths
    return input_files


def _is_input_path(key: str) -> bool:
    if key.startswith(_OUTPUT_GROUPS):
        return False
    return key.endswith("path") or key in ("init", "resume", "entities.vectors", "data.nodes")
