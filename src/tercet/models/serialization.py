"""The entries that a model adds to a Lightning checkpoint: only tensors and plain data."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from tercet.common.errors import TercetError
from tercet.graph.entity_types import encode_types
from tercet.graph.graph import Graph, SplitPolicy, create_empty_triples
from tercet.rules.language import Rules

if TYPE_CHECKING:
    from tercet.models.base import Model

CHECKPOINT_FORMAT = 3


def serialize_model(model: Model) -> dict[str, Any]:
    """Everything besides `state_dict` that is needed to answer queries by name."""
    injection = model.injection
    return {
        "producer": "tercet",
        "format": CHECKPOINT_FORMAT,
        "model": {"name": model.name, "options": model.options.model_dump()},
        **_serialize_graph(model.graph),
        "config": model.run_config,
        "extras": model.extras,
        "budget_cuts": model.budget_cuts,
        "rules": None if model.rules is None else model.rules.to_tensors(),
        "injection": injection.settings.model_dump(mode="json") if injection else None,
    }


def _serialize_graph(graph: Graph) -> dict[str, Any]:
    held_out = torch.cat([create_empty_triples(), *map(graph.get_facts, graph.holdout_splits)])
    return {
        # JSON, because PyTorch's safe unpickler is slow on a list with a string per entity.
        "entities": json.dumps(graph.entities, ensure_ascii=False),
        "descriptions": json.dumps(graph.descriptions, ensure_ascii=False),
        "relations": graph.relations,
        "train": graph.train.int(),
        "held_out": held_out.int(),
        "false_triples": graph.false_triples.int(),
        "split_policy": vars(graph.split_policy),
        "hashes": graph.hashes,
        **_serialize_metadata(graph),
    }


def _serialize_metadata(graph: Graph) -> dict[str, Any]:
    """The optional keys, each of which is absent if `graph` lacks its values."""
    entries: dict[str, Any] = {}
    if graph.labels:
        entries["labels"] = json.dumps(graph.labels, ensure_ascii=False)
    if graph.relation_labels:
        entries["relation_labels"] = graph.relation_labels
    if graph.types:
        type_sets, type_set_ids = encode_types(graph.types)
        entries["type_sets"] = json.dumps(type_sets, ensure_ascii=False)
        entries["type_set_ids"] = type_set_ids.int()
    return entries


def deserialize_graph(checkpoint: dict[str, Any]) -> Graph:
    """The checkpoint's names and training facts, without validation and test splits."""
    types = None
    if "type_sets" in checkpoint:
        type_sets = json.loads(checkpoint["type_sets"])
        types = [type_sets[index] for index in checkpoint["type_set_ids"].tolist()]
    graph = Graph(
        json.loads(checkpoint["entities"]),
        checkpoint["relations"],
        checkpoint["train"].long(),
        descriptions=json.loads(checkpoint["descriptions"]),
        false_triples=checkpoint["false_triples"].long(),
        split_policy=SplitPolicy(**checkpoint["split_policy"]),
        labels=json.loads(checkpoint.get("labels", "null")),
        types=types,
        relation_labels=checkpoint.get("relation_labels"),
    )
    for values, names in (
        (graph.labels, graph.entities),
        (graph.types, graph.entities),
        (graph.relation_labels, graph.relations),
    ):
        if values is not None and len(values) != len(names):
            raise ValueError(f"{len(values)} labels or types for {len(names)} names")
    return graph


def require_compatible_checkpoint(graph: Graph, checkpoint: dict[str, Any]) -> None:
    """Check a file that Lightning loads into an existing model, which it does not migrate."""
    if checkpoint.get("format") != CHECKPOINT_FORMAT:
        raise TercetError(
            f"ckpt_path needs a Tercet checkpoint of format {CHECKPOINT_FORMAT}. "
            "Open older ones with load_from_checkpoint."
        )
    stored_names = json.loads(checkpoint["entities"]), checkpoint["relations"]
    if stored_names != (graph.entities, graph.relations):
        raise TercetError(
            "The entities or relations in ckpt_path differ from the model's, so their ids would "
            "not match."
        )


def restore_fitted_state(model: Model, checkpoint: dict[str, Any]) -> None:
    """Restore what `model` has learned outside its `state_dict`."""
    graph = model.graph
    model.extras = checkpoint["extras"]
    model.budget_cuts |= checkpoint["budget_cuts"]
    if (tensors := checkpoint["rules"]) and not _has_rules(model, tensors):
        model.rules = Rules.from_tensors(tensors, len(graph.entities), len(graph.relations))
        for name in list(vars(model)):
            if isinstance(getattr(type(model), name, None), cached_property):
                delattr(model, name)  # it may derive from the previous rules


def _has_rules(model: Model, tensors: dict[str, torch.Tensor]) -> bool:
    if model.rules is None:
        return False
    return all(
        tensor.numpy().tobytes() == tensors[name].numpy().tobytes()  # NaN equals NaN
        for name, tensor in model.rules.to_tensors().items()
    )
