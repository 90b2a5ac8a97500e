"""`pretrain=MODEL`: a cached run whose weights initialize the main run."""

import shutil
import sys
from collections.abc import Callable
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tercet.common.cache import lock_entry
from tercet.common.errors import TercetError
from tercet.common.fingerprints import compute_source_digest, get_file_stamp, list_files
from tercet.config.composition import compose_config, list_choices
from tercet.config.settings import EntitySettings, RunSettings
from tercet.graph.graph import Graph
from tercet.models import MODELS, EmbeddingModel, Model
from tercet.pipeline.run_directory import BEST_CHECKPOINT, LAST_CHECKPOINT, RESULTS_FILE


def get_pretrained_checkpoint(
    config: dict[str, Any],
    settings: RunSettings,
    graph: Graph,
    train: Callable[[dict[str, Any], Path], None],
) -> Path:
    """Return the pretraining run's checkpoint, calling `train` once per config, data and code."""
    pretraining_config = _build_pretraining_config(config, settings.pretrain, settings.core_class)
    cache_key = _build_cache_key(
        pretraining_config, graph, settings.entities, settings.data.batch_size
    )
    with lock_entry("pretrained", cache_key) as directory:
        if not (directory / RESULTS_FILE).exists():
            shutil.rmtree(directory, ignore_errors=True)  # the files of an interrupted run
            print(f"Note: Training {settings.pretrain} first, in {directory}.", file=sys.stderr)
            train(pretraining_config, directory)
            (directory / LAST_CHECKPOINT).unlink()
    return directory / BEST_CHECKPOINT


def _build_pretraining_config(
    config: dict[str, Any], model_name: str | None, main_model_class: type[Model]
) -> dict[str, Any]:
    """Return the preset of `model_name`, with the data, entities, width and seed of `config`."""
    embedding_names = [
        name for name in list_choices("model") if issubclass(MODELS[name], EmbeddingModel)
    ]
    if model_name not in embedding_names:
        raise TercetError(
            f"pretrain={model_name}: choose one of {', '.join(embedding_names)}, or null."
        )
    data_name = config["data"]["name"]
    data_choice = data_name if data_name in list_choices("data") else "folder"
    preset = compose_config([f"model={model_name}", f"data={data_choice}"])
    preset |= {key: deepcopy(config[key]) for key in ("data", "entities", "seed")}
    width = config["model"]["dim"] * getattr(main_model_class, "reals_per_dim", 1)
    preset["model"]["dim"] = width // getattr(MODELS[model_name], "reals_per_dim", 1)
    preset["trainer"] |= {key: config["trainer"][key] for key in ("accelerator", "progress")}
    return preset | {"pretrain": None, "tasks": ["classify"]}


def _build_cache_key(
    config: dict[str, Any], graph: Graph, entities: EntitySettings, batch_size: int
) -> list[Any]:
    """Return what determines the pretrained weights. The data is identified by its content."""
    content = config | {"data": graph.hashes, "trainer": config["trainer"] | {"progress": None}}
    code_version = compute_source_digest(), version("torch")
    vector_files = list_files(entities.vectors) + list_files(entities.encoder)
    return [code_version, content, batch_size, list(map(get_file_stamp, vector_files))]
