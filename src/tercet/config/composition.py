"""Composes configs with Hydra, and edits and formats them as plain dicts."""

import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tercet.common.errors import TercetError
from tercet.common.paths import CONFIG_DIRECTORY
from tercet.common.paths import list_choices as list_choices
from tercet.config.canonical import TARGET_KEY
from tercet.config.presets import register_presets
from tercet.config.targets import get_builtin_target

_extra_config_directory: ContextVar[Path | None] = ContextVar("config_directory", default=None)


class _ExtraConfigPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if directory := _extra_config_directory.get():
            search_path.append("command-line", f"file://{directory.absolute()}")


register_presets()
Plugins.instance().register(_ExtraConfigPath)


def compose_config(
    overrides: Iterable[str] = (), values: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Compose the training config with Hydra `overrides`, then set `values` by dotted key.

    `values` are literal: they are neither parsed nor interpolated.
    """
    try:
        with initialize_hydra():
            hydra_config = compose("train", list(overrides))
            if max_epochs := (values or {}).get("trainer.max_epochs"):
                hydra_config.trainer.max_epochs = max_epochs  # schedulers interpolate it
            config = resolve_config(hydra_config)
    except HydraException as error:
        raise TercetError(str(error).split("\n\nConfig search path")[0]) from None
    return apply_values(config, values or {})


@contextmanager
def initialize_hydra(
    config_path: Path = CONFIG_DIRECTORY, extra_config_directory: Path | None = None
) -> Iterator[ConfigLoader]:
    """Initialize Hydra for the block, even inside another program's Hydra.

    The parameters are those of the command-line flags `--config-path` and `--config-dir`.
    """
    state = GlobalHydra.instance()
    outer_hydra, state.hydra = state.hydra, None
    try:
        with (
            _extra_config_directory.set(extra_config_directory),
            initialize_config_dir(str(config_path.absolute()), "train", version_base="1.3"),
        ):
            yield GlobalHydra.instance().config_loader()
    finally:
        GlobalHydra.instance().hydra = outer_hydra


def build_missing_extra_error(extra: str) -> TercetError:
    return TercetError(
        f"This command needs the `{extra}` extra: run `pip install '.[{extra}]'` in the "
        "Tercet checkout."
    )


def apply_values(config: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `config` with `values` set by dotted key. `name` updates `_target_`."""
    config = deepcopy(config)
    for key, value in values.items():
        *parent_keys, leaf_key = key.split(".")
        node = config
        for parent_key in parent_keys:
            node = node.setdefault(parent_key, {})
        node[leaf_key] = value
    for group in ("optimizer", "scheduler", "logger"):
        if f"{group}.name" in values and f"{group}.{TARGET_KEY}" not in values:
            config[group][TARGET_KEY] = get_builtin_target(group, config[group]["name"])
    return _drop_null_targets(config)


def _drop_null_targets(config: dict[str, Any]) -> dict[str, Any]:
    """conf/ declares `_target_: null` only so that an override needs no plus sign."""
    for values in config.values():
        if isinstance(values, dict) and values.get(TARGET_KEY) is None:
            values.pop(TARGET_KEY, None)
    return config


def resolve_config(config: DictConfig) -> dict[str, Any]:
    """Return `config` as a plain dict with its interpolations resolved."""
    try:
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise TercetError(str(error).splitlines()[0]) from None
    return _drop_null_targets(cast(Any, resolved))


def _format_yaml(config: Any) -> str:
    """Format a plain or composed config as Hydra does, with interpolations unresolved."""
    return (
        OmegaConf.to_yaml(config)
        if isinstance(config, DictConfig)
        else yaml.safe_dump(config, sort_keys=False)
    )


def format_hydra_files(config: dict[str, Any]) -> dict[str, str]:
    """Return a run's .hydra files as text by name. Outside a Hydra job, only config.yaml."""
    files = {"config.yaml": _format_yaml(config)}
    if (
        HydraConfig.initialized()
        and "logger" in (hydra_config := HydraConfig.get()).runtime.choices
    ):
        files["hydra.yaml"] = _format_yaml(HydraConfig.instance().cfg)
        files["overrides.yaml"] = _format_yaml(list(hydra_config.overrides.task))
    return files


def add_working_directory_to_path() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_modules(names: Iterable[str]) -> None:
    """Import the modules that define a user's models, also searching the working directory."""
    for name in names:
        add_working_directory_to_path()
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise TercetError(f"Cannot import {name}: {error}.") from None


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `config` by dotted key. An empty mapping is a leaf."""
    leaves: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            leaves |= flatten_config(value, f"{prefix}{key}.")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves
