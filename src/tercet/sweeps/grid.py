"""Composes the config of each job of a sweep from the overrides that apply to it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

_MISSING = object()


class ComposedJob(NamedTuple):
    overrides: list[str]
    config: DictConfig


class Grid:
    """A sweep's overrides, filtered per job by the keys that the job's config has.

    In `model=transe,rmen model.heads=1,2`, the TransE job omits `model.heads`. An override that
    applies to no job is not filtered, so that Hydra rejects it.

    A base config is one composed from config group choices only, without value overrides.
    """

    def __init__(self, loader: ConfigLoader, config_name: str, arguments: Sequence[str]) -> None:
        self.loader, self.config_name = loader, config_name
        self._parser = OverridesParser.create(config_loader=loader)
        self._base_configs: dict[tuple[str, ...], DictConfig] = {}
        overrides = self._parse_overrides(arguments)
        base_config = self._compose_base_config(overrides)
        preset_parameters = base_config.hydra.sweeper.get("params") or {}
        preset_overrides = self._parse_overrides(
            f"{key}={value}" for key, value in preset_parameters.items()
        )
        # The command line takes precedence over a preset's `hydra.sweeper.params`.
        by_key = {override.key_or_group: override for override in (*preset_overrides, *overrides)}
        self.overrides = list(by_key.values())
        applicable_lines = _get_input_lines(
            override
            for override in overrides
            if override.is_sweep_override() or _is_applicable(override, base_config)
        )
        self.config = loader.load_configuration(config_name, applicable_lines, RunMode.MULTIRUN)
        self.config.hydra.overrides.task = _get_input_lines(
            override for override in overrides if not override.is_hydra_override()
        )

    def compose_job(self, lines: Sequence[str]) -> ComposedJob:
        """Compose one job's config, omitting the overrides that apply only to other jobs."""
        overrides = self._parse_overrides(lines)
        base_config = self._compose_base_config(overrides)
        job_lines = _get_input_lines(
            override
            for override in overrides
            if _is_applicable(override, base_config) or not self._is_used_by_any_job(override)
        )
        return ComposedJob(job_lines, self.loader.load_sweep_config(self.config, job_lines))

    def format_label(self, lines: Sequence[str]) -> str:
        """Join those of a job's overrides whose keys are swept."""
        swept_keys = {
            override.get_key_element()
            for override in self.overrides
            if override.is_sweep_override()
        }
        return " ".join(line for line in lines if line.partition("=")[0] in swept_keys)

    def _parse_overrides(self, lines: Iterable[str]) -> list[Override]:
        return self._parser.parse_overrides(list(lines))

    def _is_used_by_any_job(self, override: Override) -> bool:
        return any(_is_applicable(override, config) for config in self._iter_base_configs())

    def _iter_base_configs(self) -> Iterator[DictConfig]:
        """Yield the base config of each combination of the swept config groups' choices."""
        choices_by_group = [
            _expand_override(override)
            for override in self.overrides
            if self.loader.get_group_options(override.key_or_group)
        ]
        for choices in product(*choices_by_group):
            yield self._compose_base_config(self._parse_overrides(choices))

    def _compose_base_config(self, overrides: Sequence[Override]) -> DictConfig:
        choices = tuple(sorted(_get_input_lines(filter(self._is_group_choice, overrides))))
        if choices not in self._base_configs:
            self._base_configs[choices] = self.loader.load_configuration(
                self.config_name, list(choices), RunMode.MULTIRUN
            )
        return self._base_configs[choices]

    def _is_group_choice(self, override: Override) -> bool:
        """Whether `override` selects one option of a config group, or the search path for them."""
        if override.is_sweep_override() or isinstance(override.value(), dict):
            return False
        key = override.key_or_group
        return key == "hydra.searchpath" or (
            "." not in key and bool(self.loader.get_group_options(key))
        )


def _is_applicable(override: Override, base_config: DictConfig) -> bool:
    key = override.key_or_group
    has_prefix = override.get_key_element() != key  # `+`, `++` and `~` define the missing-key case
    if override.is_hydra_override() or "." not in key or has_prefix:
        return True
    value = OmegaConf.select(base_config, key, default=_MISSING, throw_on_resolution_failure=False)
    return value is not _MISSING


def _expand_override(override: Override) -> list[str]:
    """Expand `key=a,b` to `key=a` and `key=b`."""
    if not override.is_sweep_override():
        return _get_input_lines([override])
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]


def _get_input_lines(overrides: Iterable[Override]) -> list[str]:
    return [str(override.input_line) for override in overrides]
