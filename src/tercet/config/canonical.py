"""A canonical form of a config, which is the same for runs of every release.

Runs of earlier releases have no `_target_`, `scheduler` or `callbacks` key. The canonical form
omits these keys where they select the built-in behavior, so equal settings have equal digests.
"""

from collections.abc import Mapping
from typing import Any

TARGET_KEY = "_target_"
# For these options, null is a value. For any other argument of the Trainer, it means "not set".
_NULLABLE_TRAINER_OPTIONS = ("max_epochs", "patience")
# Options that earlier releases lack. Null selects the behavior of those releases.
_ADDED_OPTIONS = {
    "data": ("nodes", "folds", "weight_column"),
    "evaluation": ("relations", "candidates", "candidates_path", "candidate_type"),
}


def is_builtin_target(target: object) -> bool:
    return target is None or str(target).startswith("tercet.")


def canonicalize_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the nested `config` without the keys that select built-in behavior."""
    canonical = {
        name: _canonicalize_group(name, value) if isinstance(value, Mapping) else value
        for name, value in config.items()
    }
    for name in ("scheduler", "callbacks"):
        if not canonical.get(name):
            canonical.pop(name, None)
    return canonical


def _canonicalize_group(name: str, group: Mapping[str, Any]) -> dict[str, Any]:
    added_options = _ADDED_OPTIONS.get(name, ())
    options = {k: v for k, v in group.items() if v is not None or k not in added_options}
    # Earlier releases identify a logger by its `name` only, whichever package implements it.
    if name == "logger" or is_builtin_target(options.get(TARGET_KEY)):
        options.pop(TARGET_KEY, None)
    if name == "scheduler" and options.get("name", "none") == "none":
        options.pop("name", None)
        return options if TARGET_KEY in options else {}
    if name == "data" and "folds" not in options:
        options.pop("fold", None)
    if name == "trainer":
        return {
            key: value
            for key, value in options.items()
            if value is not None or key in _NULLABLE_TRAINER_OPTIONS
        }
    return options
