"""Negative sampling: which side of a fact is corrupted, and with which entities."""

from collections import defaultdict
from collections.abc import Callable
from itertools import product
from typing import Literal

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from pydantic import Field, PositiveInt

from tercet.common.settings import Settings
from tercet.graph.entity_types import TypeStatistics
from tercet.graph.graph import Graph, Side
from tercet.graph.index import TripleIndex


class NegativeSettings(Settings):
    """The `negatives` config group. conf/negatives explains each option."""

    name: Literal["uniform", "bernoulli", "typed", "all", "listed"] = "uniform"
    count: PositiveInt = 256
    shared_by: PositiveInt = 64
    side: Literal["either", "both", "tail"] = "either"
    mask_known: bool = True
    untyped_share: float = Field(default=0.0, ge=0, le=1)


class NegativeSampler:
    """Draws negatives from the training split. A subclass overrides `draw_negatives`.

    Args:
        graph: Only its training split may be read.
        known: The triples that count as true during training.
        settings: `settings.count` is the number of negatives per query.
    """

    def __init__(self, graph: Graph, known: TripleIndex, settings: NegativeSettings) -> None:
        self.graph, self.known, self.settings = graph, known, settings
        self.entity_count = graph.count_entities_up_to_split("train")
        self.relation_count = len(graph.relations)
        self.head_probabilities = np.full(self.relation_count, 0.5)
        if settings.name == "typed":
            self._pools = _SlotPools(graph, known)
            self._untyped_fractions = np.where(
                self._pools.is_exhausted, 1.0, settings.untyped_share
            )
        if settings.name == "listed":
            self._listed = TripleIndex(
                graph.train_negatives, len(graph.entities), self.relation_count
            )
        if settings.name == "bernoulli":
            # tph / (tph + hpt) reduces to distinct tails / (distinct tails + distinct heads).
            slot_starts, _, _ = known.list_slot_entities()
            tail_counts, head_counts = np.diff(slot_starts.numpy()).reshape(2, -1)
            self.head_probabilities = tail_counts / np.maximum(tail_counts + head_counts, 1)

    @property
    def is_query_independent(self) -> bool:
        """Whether `draw_uniformly` may replace `draw_negatives`, for many steps in one call."""
        is_overridden = type(self).draw_negatives is not NegativeSampler.draw_negatives
        return self.settings.name in ("uniform", "bernoulli") and not is_overridden

    def assign_sides(self, relations: ndarray, generator: Generator) -> dict[Side, ndarray]:
        """For each side, the shuffled indices of the facts that are corrupted on it."""
        fact_count = len(relations)
        if self.settings.side != "either":
            sides = list(Side) if self.settings.side == "both" else [Side.TAIL]
            return {side: generator.permutation(fact_count) for side in sides}
        order = generator.permutation(fact_count)
        is_head = (generator.random(fact_count) < self.head_probabilities[relations])[order]
        return {Side.TAIL: order[~is_head], Side.HEAD: order[is_head]}

    def draw_uniformly(self, pool_count: int, generator: Generator) -> ndarray:
        """Training entity ids [pool_count, settings.count]."""
        return generator.integers(self.entity_count, size=(pool_count, self.settings.count))

    def draw_negatives(
        self, anchors: ndarray, relations: ndarray, side: Side, generator: Generator
    ) -> ndarray:
        """Entity ids [P, settings.count] for the queries `anchors` [P] and `relations` [P].

        With `settings.shared_by` above 1, each query is the first of the facts that share its row.
        """
        negatives = self.draw_uniformly(len(relations), generator)
        if self.settings.name == "typed":
            return self._replace_by_typed(negatives, relations, side, generator)
        if self.settings.name == "listed" and len(self._listed.keys):
            query_keys = self._listed.compute_query_keys(anchors, relations, side)
            return self._replace_by_listed(negatives, query_keys[:, None], generator)
        return negatives

    def _replace_by_typed(
        self, negatives: ndarray, relations: ndarray, side: Side, generator: Generator
    ) -> ndarray:
        slots = side * self.relation_count + relations[:, None]
        typed_negatives = self._pools.draw_entities(slots, self.settings.count, generator)
        is_untyped = generator.random(negatives.shape) < self._untyped_fractions[slots]
        return np.where(is_untyped, negatives, typed_negatives)

    def _replace_by_listed(
        self, negatives: ndarray, query_keys: ndarray, generator: Generator
    ) -> ndarray:
        """Use the `graph.train_negatives` of each query [P, 1] that has any."""
        keys = self._listed.keys.numpy()
        starts, stops = keys.searchsorted([query_keys, query_keys + self._listed.entity_count])
        indices = generator.integers(starts, np.maximum(stops, starts + 1), negatives.shape)
        return np.where(starts < stops, keys.take(indices, mode="clip") - query_keys, negatives)


type SamplerFactory = Callable[[Graph, TripleIndex, NegativeSettings], NegativeSampler]


class _SlotPools:
    """The entities that `negatives=typed` draws from, per slot (side * relation_count + relation).

    A pool holds the training entities of the slot's expected types, and any other entity that
    `known` has in the slot. Slots with the same expected types share the first part, so that
    memory does not grow with slots x entities.

    Attributes:
        is_exhausted: Mask [2R] of the slots whose pool gives only facts, and so no negative.
    """

    def __init__(self, graph: Graph, known: TripleIndex) -> None:
        starts, entities, fact_counts = (tensor.numpy() for tensor in known.list_slot_entities())
        anchor_counts = np.roll(np.diff(starts), known.relation_count)
        slot_fact_counts = _sum_by_slot(fact_counts, starts)
        # A pool is `_entities[start:stop]` followed by `_typed_entities[start:start + count]`.
        self._starts, self._entities = starts, entities
        self._typed_starts, self._typed_counts = np.zeros((2, len(anchor_counts)), np.int64)
        self._typed_entities = entities[:0]
        if graph.types:
            self._add_typed_entities(graph, graph.types)
        pool_sizes = np.diff(self._starts) + self._typed_counts
        self.is_exhausted = slot_fact_counts == anchor_counts * pool_sizes

    def _add_typed_entities(self, graph: Graph, types: list[list[str]]) -> None:
        entities_by_type = defaultdict(list)
        for entity in range(graph.count_entities_up_to_split("train")):
            for name in types[entity]:
                entities_by_type[name].append(entity)
        slots_by_types = defaultdict(list)
        statistics = TypeStatistics(graph)
        for slot, (side, relation) in enumerate(product(Side, range(len(graph.relations)))):
            if names := frozenset(statistics.infer_slot_types(relation, side)):
                slots_by_types[names].append(slot)

        is_other = np.ones(len(self._entities), bool)
        parts, offset = [self._typed_entities], 0
        for names, slots in slots_by_types.items():
            is_member = np.zeros(len(types), bool)
            for name in names:
                is_member[entities_by_type[name]] = True
            parts.append(np.flatnonzero(is_member))
            self._typed_starts[slots], self._typed_counts[slots] = offset, len(parts[-1])
            offset += len(parts[-1])
            for slot in slots:
                indices = slice(*self._starts[slot : slot + 2])
                is_other[indices] = ~is_member[self._entities[indices]]
        self._typed_entities = np.concatenate(parts)
        self._entities = self._entities[is_other]
        self._starts = np.concatenate([[0], is_other.cumsum()])[self._starts]

    def draw_entities(self, slots: ndarray, count: int, generator: Generator) -> ndarray:
        """Entity ids [P, count], uniform over the pool of each of `slots` [P, 1]."""
        starts, stops = self._starts[slots], self._starts[slots + 1]
        indices = generator.integers(starts, stops + self._typed_counts[slots], (len(slots), count))
        if not len(self._typed_entities):
            return self._entities[indices]
        is_typed = indices >= stops
        entities = np.empty_like(indices)
        entities[~is_typed] = self._entities[indices[~is_typed]]
        typed_indices = indices - stops + self._typed_starts[slots]
        entities[is_typed] = self._typed_entities[typed_indices[is_typed]]
        return entities


def _sum_by_slot(values: ndarray, slot_starts: ndarray) -> ndarray:
    return np.diff(np.concatenate([[0], values.cumsum()])[slot_starts])
