"""The entity types that each relation takes as its head and as its tail."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.graph.graph import Graph, Side

# The facts of a slot that may be set aside as departures from its types.
_MAX_DEPARTURE_FRACTION = 0.1
# A type with few facts is still accepted if this much of it fills the slot.
_MIN_MEMBER_FRACTION, _MIN_MEMBER_COUNT = 0.5, 3
_CACHED_SLOTS = 1024


def encode_types(types: list[list[str]]) -> tuple[list[tuple[str, ...]], Tensor]:
    """The distinct items of `types`, and the index [len(types)] of each item among them."""
    ids_by_set: dict[tuple[str, ...], int] = {}
    ids = [ids_by_set.setdefault(tuple(names), len(ids_by_set)) for names in types]
    return list(ids_by_set), torch.tensor(ids, dtype=torch.int64)


class TypeStatistics:
    """How often each type fills each slot, the head or tail of a relation, in `graph.train`.

    Attributes:
        type_sets: The distinct lists of types.
        type_set_ids: [E], each entity's index in `type_sets`.
    """

    def __init__(self, graph: Graph) -> None:
        self._facts = graph.train
        self.type_sets, self.type_set_ids = encode_types(graph.types or [])
        self.set_ids_by_type: dict[str, set[int]] = {}
        for set_id, type_set in enumerate(self.type_sets):
            for name in type_set:
                self.set_ids_by_type.setdefault(name, set()).add(set_id)

    def infer_slot_types(self, relation: int, side: Side) -> set[str]:
        """The most specific types that cover the slot's typed facts, apart from rare departures."""
        rows = self._slot_counts[side].filter(relation=relation).drop("relation").rows()
        uncovered_counts: dict[int, int] = {}  # facts, by type set
        member_counts: dict[str, int] = {}  # distinct entities, by type
        for set_id, fact_count, member_count in rows:
            for name in self.type_sets[set_id]:
                uncovered_counts[set_id] = fact_count
                member_counts[name] = member_counts.get(name, 0) + member_count
        max_departure_count = _MAX_DEPARTURE_FRACTION * sum(uncovered_counts.values())
        accepted_types = set()

        def count_uncovered_facts(name: str) -> int:
            set_ids = uncovered_counts.keys() & self.set_ids_by_type[name]
            return sum(uncovered_counts[set_id] for set_id in set_ids)

        def accept_type(name: str) -> None:
            accepted_types.add(name)
            for set_id in uncovered_counts.keys() & self.set_ids_by_type[name]:
                del uncovered_counts[set_id]

        # Specific types come first, so that a supertype such as `Thing` has no fact left to cover.
        fractions = {name: count / self._type_sizes[name] for name, count in member_counts.items()}
        for name in sorted(fractions, key=lambda name: (-fractions[name], name)):
            is_widely_used = (
                fractions[name] >= _MIN_MEMBER_FRACTION and member_counts[name] >= _MIN_MEMBER_COUNT
            )
            if count_uncovered_facts(name) > (0 if is_widely_used else max_departure_count):
                accept_type(name)
        # The slot may have many types that are each rare.
        for name in sorted(fractions, key=lambda name: (-count_uncovered_facts(name), name)):
            if sum(uncovered_counts.values()) <= max_departure_count:
                break
            accept_type(name)
        return accepted_types

    @cached_property
    def _type_sizes(self) -> dict[str, int]:
        set_sizes = self.type_set_ids.bincount().tolist()
        return {
            name: sum(set_sizes[set_id] for set_id in set_ids)
            for name, set_ids in self.set_ids_by_type.items()
        }

    @cached_property
    def _slot_counts(self) -> dict[Side, pl.DataFrame]:
        return {side: self._count_facts_and_members(side) for side in Side}

    def _count_facts_and_members(self, side: Side) -> pl.DataFrame:
        entities = self._facts[:, side.answer_column]
        columns = {
            "relation": self._facts[:, 1].numpy(),
            "type_set": self.type_set_ids[entities].numpy(),
            "entity": entities.numpy(),
        }
        groups = pl.DataFrame(columns).group_by("relation", "type_set")
        return groups.agg(fact_count=pl.len(), member_count=pl.col("entity").n_unique())


class TypeConstraints:
    """Tests the entities of `graph`, which must have types, against the slots of its relations.

    A slot takes the types that it has in `graph` or in `training_graph`. An entity without a type
    fits every slot, and a slot without typed facts takes every entity.
    """

    def __init__(self, graph: Graph, training_graph: Graph) -> None:
        self._statistics = TypeStatistics(graph)
        self._sources = [self._statistics]
        if training_graph is not graph and training_graph.types:
            self._sources.append(TypeStatistics(training_graph))
        self._type_set_ids = self._statistics.type_set_ids
        self._is_untyped_set = torch.tensor([not names for names in self._statistics.type_sets])
        self._get_slot_mask = lru_cache(_CACHED_SLOTS)(self._build_slot_mask)

    def list_slot_types(self, relation: int, side: Side) -> list[str]:
        """The types that `relation` takes as answers on `side`; empty if it takes any."""
        names = set().union(*(source.infer_slot_types(relation, side) for source in self._sources))
        return sorted(names & self._statistics.set_ids_by_type.keys())

    def find_accepted_entities(self, relation: int, side: Side) -> Tensor:
        """Mask [E] of the entities that fit as answers on `side`."""
        return self._get_slot_mask(relation, side)[self._type_set_ids]

    def find_entities_of_types(self, type_names: Sequence[str]) -> Tensor:
        """Mask [E] of the entities with one of `type_names`. An unknown one raises TercetError."""
        for name in type_names:
            if name not in (known_names := self._statistics.set_ids_by_type):
                error = build_unknown_name_error("type", name, known_names)
                raise TercetError(
                    f"{error} The graph has {format_type_names(sorted(known_names))}."
                )
        return self._find_type_sets(type_names)[self._type_set_ids]

    def select_typed_entities(self, entities: list[int], relation: int, side: Side) -> list[int]:
        """Those of `entities` that have a type which the slot takes."""
        is_accepted = self._get_slot_mask(relation, side) & ~self._is_untyped_set
        return [entity for entity in entities if is_accepted[self._type_set_ids[entity]]]

    def find_violations(self, triples: Tensor) -> Tensor:
        """Mask [n] of the `triples` [n, 3] whose head or tail does not fit the relation."""
        is_violation = torch.zeros(len(triples), dtype=torch.bool)
        sorted_relations, order = triples[:, 1].sort()
        relations, counts = sorted_relations.unique_consecutive(return_counts=True)
        groups = order.split(counts.tolist()) if len(triples) else ()
        for relation, rows in zip(relations.tolist(), groups, strict=True):
            for side in Side:
                set_ids = self._type_set_ids[triples[rows, side.answer_column]]
                is_violation[rows] |= ~self._get_slot_mask(relation, side)[set_ids]
        return is_violation

    def _build_slot_mask(self, relation: int, side: Side) -> Tensor:
        """Mask of the type sets that fit the slot."""
        if type_names := self.list_slot_types(relation, side):
            return self._find_type_sets(type_names) | self._is_untyped_set
        return torch.ones_like(self._is_untyped_set)

    def _find_type_sets(self, type_names: Iterable[str]) -> Tensor:
        mask = torch.zeros_like(self._is_untyped_set)
        for name in type_names:
            mask[list(self._statistics.set_ids_by_type[name])] = True
        return mask


def format_type_names(names: Sequence[str], limit: int = 10) -> str:
    """The first `limit` of `names`, quoted, for a message."""
    text = ", ".join(map(repr, names[:limit]))
    return f"{text} and {len(names) - limit:,} more" if len(names) > limit else text
