"""Inference graphs, whose entities a model has not been trained on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.graph.graph import SPLITS, Graph
from tercet.graph.id_mapping import COLUMNS, build_graph, encode_known_triples
from tercet.graph.metadata import copy_metadata, reindex_values

_FALSE_ROLES = ("false_triples", "train_false_triples")
_ROLES = (*SPLITS, "valid_negatives", "test_negatives", *_FALSE_ROLES)


def remap_relations(graph: Graph, relations: list[str]) -> Graph:
    """`graph` with the relation ids of a model that was trained on `relations`.

    Facts of other relations are dropped, and are an error in the test split.
    """
    ids_by_name = {name: index for index, name in enumerate(relations)}
    new_ids = torch.tensor([ids_by_name.get(name, -1) for name in graph.relations])
    is_known = {role: new_ids[getattr(graph, role)[:, 1]] >= 0 for role in _ROLES}
    untestable_triples = torch.cat(
        [getattr(graph, role)[~is_known[role]] for role in ("test", "test_negatives")]
    )
    dropped_facts = graph.train[~is_known["train"]]
    if len(untestable_triples) or len(dropped_facts) == len(graph.train):
        name = graph.relations[int(torch.cat([untestable_triples, dropped_facts])[0, 1])]
        error = build_unknown_name_error("relation", name, relations)
        raise TercetError(f"The new graph must use the relations of the training graph. {error}")
    notes = list(graph.notes)
    if len(dropped_facts):
        dropped_ids = dropped_facts[:, 1].unique().tolist()
        notes.append(
            f"Set aside {len(dropped_facts):,} facts of {len(dropped_ids):,} relations that the "
            f"training graph lacks, such as {graph.relations[dropped_ids[0]]!r}."
        )
    changes: dict[str, Any] = {}
    for role in _ROLES:
        triples = getattr(graph, role)[is_known[role]]
        triples[:, 1] = new_ids[triples[:, 1]]
        order = np.lexsort(triples.numpy().T[::-1])
        changes[role] = triples[order]
        if role == "train" and graph.train_weights is not None:
            changes["train_weights"] = graph.train_weights[is_known[role]][order]
    changes["relation_labels"] = reindex_values(
        graph.relation_labels, graph.relations, relations, ""
    )
    return replace(graph, **changes, relations=relations, notes=notes)


def hide_entities(graph: Graph, fraction: float, seed: int) -> Graph:
    """The split of Yang et al. (2017): test `fraction` of the test facts, without their entities.

    Training sees no fact of those entities. The whole training graph is observed at test time, and
    the other held-out facts only filter.
    """
    permutation = torch.from_numpy(np.random.RandomState(seed).permutation(len(graph.test)))
    is_tested = permutation < max(1, round(fraction * len(permutation)))
    test_facts = graph.test[is_tested]
    hidden_entities = test_facts[:, ::2].unique()
    is_visible = {
        role: ~torch.isin(getattr(graph, role)[:, ::2], hidden_entities).any(1)
        for role in ("train", "valid", "valid_negatives")
    }
    summary = f"the {len(hidden_entities):,} entities of {len(test_facts):,} test facts"
    if not is_visible["train"].any() or (len(graph.valid) and not is_visible["valid"].any()):
        raise TercetError(
            f"Hiding {summary} leaves nothing to train or validate on. Lower data.unseen_share."
        )
    training_graph = _build_subgraph(
        graph,
        {role: getattr(graph, role)[mask] for role, mask in is_visible.items()},
        None if graph.train_weights is None else graph.train_weights[is_visible["train"]],
    )
    training_graph.relations += sorted(set(graph.relations) - set(training_graph.relations))
    filter_facts = torch.cat([graph.valid, graph.test[~is_tested]])
    inference_graph = _build_subgraph(
        graph, {"train": graph.train, "valid": filter_facts, "test": test_facts}
    )
    inference_graph.origin = "the whole training graph, with the entities hidden from training"
    note = (
        f"Hid {summary} from training, which leaves {len(training_graph.train):,} of "
        f"{len(graph.train):,} facts."
    )
    return replace(
        copy_metadata(graph, training_graph),
        inference=remap_relations(copy_metadata(graph, inference_graph), training_graph.relations),
        holdout_splits=graph.holdout_splits,
        split_policy=graph.split_policy,
        notes=[*graph.notes, note],
    )


def _build_subgraph(
    graph: Graph, triples_by_role: Mapping[str, Tensor], train_weights: Tensor | None = None
) -> Graph:
    """A graph with new ids that has only `triples_by_role`, which are in the ids of `graph`."""
    entities = pl.Series(graph.entities)
    vocabularies = entities, pl.Series(graph.relations), entities

    def decode_triples(triples: Tensor) -> pl.DataFrame:
        return pl.DataFrame(
            vocabularies[index].gather(triples[:, index].numpy()).alias(column)
            for index, column in enumerate(COLUMNS)
        )

    frames = {role: decode_triples(triples) for role, triples in triples_by_role.items()}
    if train_weights is not None:
        frames["train"] = frames["train"].with_columns(weight=train_weights.numpy())
    subgraph = build_graph(frames)
    for role in _FALSE_ROLES:
        false_rows = decode_triples(getattr(graph, role))
        setattr(subgraph, role, encode_known_triples(false_rows, subgraph))
    return subgraph
