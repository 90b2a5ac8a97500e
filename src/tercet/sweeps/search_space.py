"""Converts Hydra's sweep overrides to Optuna distributions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from tercet.common.errors import TercetError


@dataclass(frozen=True)
class SearchSpace:
    distributions: dict[str, BaseDistribution]  # by config key
    fixed_overrides: list[str]

    @classmethod
    def parse(cls, overrides: Iterable[Override]) -> Self:
        distributions, fixed_overrides = {}, []
        for override in overrides:
            if override.is_hydra_override():
                continue
            if not override.is_sweep_override():
                fixed_overrides.append(str(override.input_line))
                continue
            try:
                distributions[override.get_key_element()] = _build_distribution(override)
            except ValueError as error:
                raise TercetError(f"Cannot search {override.input_line}: {error}") from None
        return cls(distributions, fixed_overrides)

    def format_overrides(self, params: Mapping[str, Any]) -> list[str]:
        """The overrides of the job for a trial's `params`."""
        return [*(f"{key}={params[key]}" for key in self.distributions), *self.fixed_overrides]

    def list_grid_values(self) -> dict[str, Sequence[Any]]:
        values: dict[str, Sequence[Any]] = {}
        for key, distribution in self.distributions.items():
            match distribution:
                case CategoricalDistribution(choices=choices):
                    values[key] = choices
                case IntDistribution(low=low, high=high, step=step):
                    values[key] = range(low, high + 1, step)
                case _:
                    raise TercetError(
                        f"The grid sampler cannot enumerate the interval of {key}. "
                        "Use choice(...) or range(...)."
                    )
        return values


def _build_distribution(override: Override) -> BaseDistribution:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        is_log = "log" in sweep.tags
        if isinstance(sweep.start, int) and isinstance(sweep.end, int):
            return IntDistribution(sweep.start, sweep.end, log=is_log)
        return FloatDistribution(sweep.start, sweep.end, log=is_log)  # type: ignore[arg-type]
    values: list[Any] = list(override.sweep_iterator(Transformer.encode))
    is_integer = values and all(isinstance(value, int) for value in values)
    if isinstance(sweep, RangeSweep) and is_integer:
        return IntDistribution(min(values), max(values), step=abs(int(sweep.step)))
    return CategoricalDistribution(values)
