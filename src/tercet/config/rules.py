"""The settings of the `rules` config group, which selects the source of a run's rules."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from tercet.common.errors import TercetError
from tercet.data.loading import locate_files
from tercet.data.settings import DataSettings
from tercet.readers import Source
from tercet.rules.embedded import ReadoutSettings
from tercet.rules.mining import MiningSettings
from tercet.rules.typed import Thresholds


class RuleSettings(MiningSettings, ReadoutSettings):
    name: Literal["none", "mined", "typed", "axioms", "dataset", "file", "checkpoint"] = "none"
    path: str | None = None
    encoding: str = "utf-8-sig"
    thresholds: Thresholds = Field(default_factory=Thresholds)
    is_a: str | None = None

    def get_absolute_paths(self) -> dict[str, str]:
        paths = {"path": self.path, "is_a": self.is_a}
        return {key: str(Path(path).expanduser().resolve()) for key, path in paths.items() if path}

    def check_sources(self, data: DataSettings) -> None:
        """Raise if a rule file is missing or `path` does not suit `name`, without loading data."""
        if self.name == "dataset" and not list_dataset_rule_files(data):
            raise TercetError(
                f"data={data.name} comes with no rules. Use rules=mined, or rules=file with "
                "rules.path. A data directory may contain a file named rules.txt."
            )
        if (self.name in ("file", "checkpoint")) != bool(self.path):
            raise TercetError(
                "rules=file and rules=checkpoint need rules.path, and no other source accepts it; "
                f"got rules={self.name} and rules.path={self.path}."
            )
        for option, path in self.get_absolute_paths().items():
            if not Path(path).is_file():
                raise TercetError(f"rules.{option}={path}: there is no such file.")


def list_dataset_rule_files(data: DataSettings) -> list[Source]:
    """Return the dataset's files with the role `rules`, without locating its other files."""
    if "rules" in data.files:
        data = data.model_copy(update={"files": {"rules": data.files["rules"]}})
    elif data.files or not data.path:
        return []
    return locate_files(data, rules=True).get("rules", [])
