"""Exporting all weights of a model as a NumPy archive. docs/your-graph.md describes the layout."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.common.files import write_atomically
from tercet.models import EmbeddingModel, Model
from tercet.serving.coverage import Coverage

ARCHIVE_FORMAT = 1
METADATA_MEMBER = "metadata.json"


def write_weight_archive(model: Model, coverage: Coverage, path: Path) -> None:
    """Write an .npz file, which `numpy.load` reads without unpickling."""
    metadata = json.dumps(_build_metadata(model), ensure_ascii=False)
    target = path.resolve() if path.is_symlink() else path
    with write_atomically(target) as stream, zipfile.ZipFile(stream, "w") as archive:
        # JSON, because a NumPy string array pads every name to the length of the longest.
        archive.writestr(METADATA_MEMBER, metadata)
        for name, tensor in _list_arrays(model, coverage):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, tensor.detach().cpu().numpy(), allow_pickle=False)


def _build_metadata(model: Model) -> dict[str, Any]:
    graph, injection = model.graph, model.injection
    return {
        "format": ARCHIVE_FORMAT,
        "model": model.name,
        "options": model.options.model_dump(mode="json"),
        "injection": injection.settings.model_dump(mode="json") if injection else None,
        "entities": graph.entities,
        "relations": graph.relations,
        "labels": graph.labels,
        "relation_labels": graph.relation_labels,
        "types": graph.types,
    }


def _list_arrays(model: Model, coverage: Coverage) -> Iterator[tuple[str, Tensor]]:
    core = model.core
    exported_ids: set[int] = set()  # `id` of each tensor that the formula's arrays replace
    yield "is_trained_entity", coverage.entity_mask
    yield "is_trained_relation", coverage.relation_mask & ~coverage.rule_only_mask
    if isinstance(core, EmbeddingModel):
        yield from _list_formula_weights(core)
        for module in (core.entities, core.per_relation, core.shared):
            exported_ids.update(map(id, module.state_dict(keep_vars=True).values()))
    for key, tensor in model.state_dict(keep_vars=True).items():
        if id(tensor) not in exported_ids:
            yield f"state/{key}", tensor
    if model.rules is not None:
        for name, column in model.rules.to_tensors().items():
            yield f"rules/{name}", column
    if model.rules is not None or not isinstance(model, EmbeddingModel):
        yield "train", model.graph.train  # the scores of these models depend on the facts


@torch.no_grad()
def _list_formula_weights(model: EmbeddingModel) -> Iterator[tuple[str, Tensor]]:
    entity_vectors = model.entities.get_first_rows(len(model.graph.entities))
    yield "entities", model.normalize_inputs(entity_vectors)
    for name in model.per_relation:
        weight: Tensor = model.per_relation.get_parameter(f"{name}.weight")
        if model.options.reciprocal:  # the rows alternate between tail and head queries
            yield f"reciprocal/{name}", weight[1::2]
            weight = weight[::2]
        yield f"relations/{name}", weight
    for name in model.shared:
        yield f"shared/{name}", model.shared.get_parameter(f"{name}.weight")[0]
