"""`tercet.train`: a training run from Python."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from tercet.common.errors import build_unknown_name_error
from tercet.config.composition import compose_config, list_choices
from tercet.config.presets import DEFAULT_CHOICES
from tercet.data.source import parse_data_argument
from tercet.models import MODELS, EmbeddingModel, Model
from tercet.models.base import find_model_class
from tercet.pipeline.arguments import flatten_arguments
from tercet.pipeline.run_directory import BEST_CHECKPOINT
from tercet.pipeline.train import run_training
from tercet.results.file import format_summary, read_results
from tercet.serving.predictor import Predictor

_CONFIG_GROUPS = (*DEFAULT_CHOICES, "scheduler", "trainer", "logger", "callbacks", "experiment")


@dataclass(repr=False)
class Run:
    """A finished training run, as `tercet.train` returns it. Its `repr` is a metrics summary.

    Attributes:
        directory: The absolute path of the run's output directory.
        results: The content of the run's `results.json`.
    """

    directory: Path
    results: dict[str, Any]

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics by name, such as `test/mrr`."""
        return dict(self.results["metrics"])

    @property
    def checkpoint(self) -> Path:
        """The path of the best epoch's checkpoint, which `tercet.load` opens."""
        return self.directory / BEST_CHECKPOINT

    @cached_property
    def model(self) -> Predictor:
        """The predictor for `checkpoint`, loaded on first access."""
        return Predictor(self.checkpoint)

    def __repr__(self) -> str:
        return format_summary(self.results)


def train(
    data: Any = "demo",
    model: str | type[Model] = "complex",
    *,
    output: str | os.PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Run:
    """Train a model, select its best epoch on the validation split, and test it once.

    Example:
        ```python
        run = tercet.train("umls", "transe", loss="margin", options={"model.dim": 50})
        run.metrics["test/mrr"]
        ```

    Args:
        data: A benchmark's name, the path of a file or directory, a DataFrame of triples, or a
            dict of DataFrames by split (`train`, `valid`, `test`).
        model: A registered model's name, or a `Model` subclass defined with `name=`.
        output: The output directory; by default, `outputs/DATE/TIME`.
        options: Config values by dotted key, such as `{"model.dim": 50}`.
        **settings: A string selects a config group's choice (`loss="margin"`), and anything else
            sets values (`seed=1`, `trainer={"max_epochs": 5}`). `clicks=True` reads a path or
            DataFrame as a click log.

    Returns:
        The finished run, with its metrics, checkpoint path and predictor.

    Raises:
        TercetError: If the data or a setting is invalid.
    """
    arguments = {**settings, **(options or {})}
    choices = {
        group: arguments.pop(group)
        for group in _CONFIG_GROUPS
        if isinstance(arguments.get(group), str)
    }
    is_click_log = arguments.pop("clicks", False)
    source = parse_data_argument(data)
    choices["data"] = source.name or ("clicks" if is_click_log else "folder")
    values = flatten_arguments(arguments) | source.config_values
    model_name = model if isinstance(model, str) else model.name
    choices["model"] = _get_model_choice(model_name)
    if model_name not in list_choices("model"):
        values["model.name"] = model_name
    config = compose_config([f"{group}={choice}" for group, choice in choices.items()], values)
    output = output or datetime.now().strftime("outputs/%Y-%m-%d/%H-%M-%S-%f")
    output_directory = Path(output).expanduser()
    run_training(config, output_directory, source.frames)
    return Run(output_directory.resolve(), read_results(output_directory))


def _get_model_choice(name: str) -> str:
    """Return the file in conf/model for a model. A user's model gets only the common options."""
    if not (model_class := find_model_class(name)):
        raise build_unknown_name_error("model", name, MODELS)
    if name in list_choices("model"):
        return name
    return "_embedding" if issubclass(model_class, EmbeddingModel) else "frequency"
