"""The `data` config group. conf/data/_graph.yaml explains each option."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from tercet.common.errors import TercetError
from tercet.data.downloads import read_manifest
from tercet.graph.graph import SPLITS
from tercet.readers import Format


class DataSettings(Format):
    name: str = "folder"
    path: str | None = None
    # By role. A role `test-NAME` is a part of the test split.
    files: dict[str, str | list[str]] = Field(default={})
    formats: dict[str, Format] = Field(default={})  # for roles whose files have another layout
    nodes: str | Literal[False] | None = None
    weight_column: Literal[False] | PositiveInt | str | None = None
    kind: Literal["triples", "clicks", "search17"] = "triples"
    topics: PositiveInt = 200
    batch_size: PositiveInt = 512
    held_out: float = Field(default=0.05, ge=0, lt=0.5)
    folds: int | None = Field(default=None, ge=2)
    fold: NonNegativeInt = 0
    split_seed: NonNegativeInt = Field(default=0, lt=2**32)
    inference_path: str | None = None
    unseen_share: float | None = Field(default=None, gt=0, le=1)
    sparsity: float | None = Field(default=None, ge=0, lt=1)
    # For a matrix of entity pairs:
    targets: list[str] = Field(default=[])
    label_share: float = Field(default=1.0, ge=0, le=1)

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        if self.fold and not self.folds:
            raise TercetError(f"data.fold={self.fold} needs data.folds, the number of folds.")
        if self.folds and self.fold >= self.folds:
            raise TercetError(
                f"data.fold={self.fold}: with data.folds={self.folds}, expected 0 to "
                f"{self.folds - 1}."
            )
        if self.folds and self.inference_path:
            raise TercetError(
                "data.folds and data.inference_path each give the test split. Set one."
            )
        if self.kind != "triples" and (self.folds or not self.held_out):
            raise TercetError("A click log supports neither data.folds nor data.held_out=0.")
        return self

    def get_absolute_paths(self) -> dict[str, str]:
        """The options that name the user's files, as absolute paths."""
        paths = {"path": self.path, "nodes": self.nodes or None}
        if not list_inductive_benchmark_files(self.inference_path):
            paths["inference_path"] = self.inference_path
        return {key: str(Path(path).expanduser().resolve()) for key, path in paths.items() if path}


def list_inductive_benchmark_files(name: str | None) -> dict[str, str]:
    if not name or not name.endswith("_ind") or Path(name).expanduser().exists():
        return {}
    return {split: file for split in SPLITS if (file := f"{name}/{split}.txt") in read_manifest()}
