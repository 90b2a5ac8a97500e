"""Copies the weights of `init` or `pretrain` into a new model, matching rows by name."""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import Side
from tercet.models import EmbeddingModel, Model
from tercet.training.tables import Table


class _Matches(NamedTuple):
    """The indices [n] of the common names in each of two lists."""

    target: Tensor
    source: Tensor


@torch.no_grad()
def transfer_weights(model: EmbeddingModel, source: Model) -> None:
    """Copy entities, words, and the weights with the same name and shape, from `source`."""
    source = source.core
    if not isinstance(source, EmbeddingModel) or source.width != model.width:
        raise TercetError(
            f"init needs an embedding model with {model.width} reals per entity. "
            "Set model.dim to the checkpoint's."
        )
    entities = _match_names(model.graph.entities, source.graph.entities)
    if not len(entities.target):
        raise TercetError("The init checkpoint has none of this graph's entities.")
    _copy_entities(model, source, entities)
    relations = _match_names(model.graph.relations, source.graph.relations)
    has_reciprocals = model.options.reciprocal and source.options.reciprocal
    sides = list(Side) if has_reciprocals else [Side.TAIL]
    relation_rows = _Matches(
        torch.cat([model.get_relation_rows(relations.target, side) for side in sides]),
        torch.cat([source.get_relation_rows(relations.source, side) for side in sides]),
    )
    only_row = torch.zeros(1, dtype=torch.int64)
    names = _copy_tables(model.per_relation, source.per_relation, relation_rows)
    names += _copy_tables(model.shared, source.shared, _Matches(only_row, only_row))
    model.graph.notes.append(
        f"Started {len(entities.target):,} of {model.entities.count:,} entities, and the weights "
        f"{names} of {len(relations.target):,} relations, from a {source.name} checkpoint."
    )


def _copy_entities(model: EmbeddingModel, source: EmbeddingModel, entities: _Matches) -> None:
    entity_table, word_table = model.entities.table, model.entities.words
    if word_table and source.entities.words:
        words = _match_names(list(model.entities.vocabulary), list(source.entities.vocabulary))
        word_table.assign_rows(words.target, source.entities.words.weight[words.source])
    elif not entity_table:
        raise TercetError("The init checkpoint has no word vectors. Use entities=free.")
    if entity_table:
        word_vectors = word_table(entities.target) if word_table else 0
        entity_table.assign_rows(entities.target, source.entities(entities.source) - word_vectors)


def _copy_tables(
    tables: torch.nn.ModuleDict, source_tables: torch.nn.ModuleDict, rows: _Matches
) -> list[str]:
    """Return the names of the tables that were copied."""
    names = [n for n in tables if n in source_tables and source_tables[n].shape == tables[n].shape]
    for name in names:
        source_rows = cast(Table, source_tables[name]).weight[rows.source]
        cast(Table, tables[name]).assign_rows(rows.target, source_rows)
    return names


def _match_names(target_names: list[str], source_names: list[str]) -> _Matches:
    source_indices = {name: index for index, name in enumerate(source_names)}
    pairs = [
        (i, source_indices[name]) for i, name in enumerate(target_names) if name in source_indices
    ]
    return _Matches(*torch.tensor(pairs, dtype=torch.int64).view(-1, 2).unbind(1))
