"""Parses the argument `data` of the Python API."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tercet.common.errors import TercetError
from tercet.common.paths import list_choices


@dataclass(frozen=True)
class DataSource:
    """The parsed argument `data`. Exactly one field is set."""

    name: str | None = None  # a choice of the `data` config group
    path: str | None = None
    frames: Mapping[str, Any] | None = None  # DataFrames by split

    @property
    def config_values(self) -> dict[str, str]:
        return {} if self.path is None else {"data.path": self.path}


def parse_data_argument(data: Any) -> DataSource:
    if isinstance(data, str) and data in list_choices("data"):
        return DataSource(name=data)
    if isinstance(data, str | os.PathLike):
        return DataSource(path=os.fspath(data))
    if isinstance(data, Mapping):
        return DataSource(frames=data)
    if hasattr(data, "columns"):
        return DataSource(frames={"train": data})
    raise TercetError(
        "data must be a name, a path, a DataFrame or a dict of DataFrames; "
        f"got {type(data).__name__}."
    )
