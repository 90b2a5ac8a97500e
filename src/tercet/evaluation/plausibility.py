"""Detecting ill-typed, reversed and reflexive triples from the statistics of a graph.

Thresholds are fitted against well-typed negatives, so a model's score says little about such
triples. Each triple gets four support values in (0, 1]: for its tail, its head, its direction and
for being a self-loop. A low support multiplies the triple's probability by a gate below 1.
"""

from functools import lru_cache

import torch
from torch import Tensor

from tercet.evaluation.task import sample_rows
from tercet.graph.graph import Graph, Side
from tercet.graph.index import TripleIndex
from tercet.kernels.keys import contains_keys, expand_ranges

# Support is binned by these upper edges. Above the last edge the gate is always 1.
_BIN_EDGES = torch.tensor([0.003, 0.01, 0.03, 0.1], dtype=torch.float64)
_PRIOR_GATES = torch.tensor([0.02, 0.05, 0.1, 0.3], dtype=torch.float64)  # by bin
_PRIOR_WEIGHT = 2  # in validation facts
# A gate stays at 1 unless its bin holds fewer validation facts than this per corrupted triple.
_MIN_LIKELIHOOD_RATIO = 0.05
_MAX_FITTED_FACTS = 20_000
_CACHED_SLOTS = 512


class GraphStatistics:
    """Measures how well triples agree with the distinct `facts` [n, 3].

    A slot is the head or the tail position of a relation, numbered side * R + relation. Its
    members are the entities that fill it in at least one fact.
    """

    def __init__(self, facts: Tensor, entity_count: int, relation_count: int) -> None:
        self._relation_count, self._slot_count = relation_count, 2 * relation_count
        self._index = TripleIndex(facts, entity_count, relation_count)
        self._slot_starts, self._members, _ = self._index.list_slot_entities()
        self._slot_sizes = self._slot_starts.diff()
        slots = torch.repeat_interleave(self._slot_sizes)
        self._membership_keys = (self._members * self._slot_count + slots).sort().values
        self._slots_by_entity = self._membership_keys % self._slot_count
        first_keys = torch.arange(entity_count + 1) * self._slot_count
        self._entity_starts = torch.searchsorted(self._membership_keys, first_keys)
        self._count_shared_members = lru_cache(_CACHED_SLOTS)(self._count_shared_members_uncached)

        def count_by_relation(triples: Tensor) -> Tensor:
            return triples[:, 1].bincount(minlength=relation_count)

        is_loop = facts[:, 0] == facts[:, 2]
        edges = facts[~is_loop]
        edge_counts = count_by_relation(edges)
        mutual_counts = count_by_relation(edges[self._index.contains_triples(edges.flip(1))])
        self._symmetry_rates = _estimate_rate(mutual_counts, edge_counts)  # [R]
        has_loop = count_by_relation(facts[is_loop]) > 0
        self._loop_support = _estimate_rate(0, edge_counts).masked_fill(has_loop, 1)  # [R]

    def contains_triples(self, triples: Tensor) -> Tensor:
        """Mask [n] of the `triples` [n, 3] that are facts of the graph."""
        return self._index.contains_triples(triples)

    def compute_support(self, triples: Tensor) -> Tensor:
        """The support [n, 4] of `triples` [n, 3]: tail, head, direction and self-loop."""
        relations = triples[:, 1]
        columns = [
            self._compute_slot_support(
                triples[:, side.answer_column], side * self._relation_count + relations
            )
            for side in Side
        ]
        is_reversed = self.contains_triples(triples.flip(1)) & ~self.contains_triples(triples)
        columns.append(self._symmetry_rates[relations].where(is_reversed, 1))
        columns.append(self._loop_support[relations].where(triples[:, 0] == triples[:, 2], 1))
        return torch.stack(columns, dim=1)

    def _compute_slot_support(self, entities: Tensor, slots: Tensor) -> Tensor:
        """1 for a member of its slot, and else how much the entity resembles the members."""
        support = torch.ones(len(entities), dtype=torch.float64)
        is_member = contains_keys(self._membership_keys, entities * self._slot_count + slots)
        (rows,) = torch.where(~is_member)
        sorted_slots, order = slots[rows].sort()
        distinct_slots, counts = sorted_slots.unique_consecutive(return_counts=True)
        groups = rows[order].split(counts.tolist()) if len(rows) else ()
        for slot, group in zip(distinct_slots.tolist(), groups, strict=True):
            distinct_entities, inverse = entities[group].unique(return_inverse=True)
            support[group] = self._compute_resemblance(distinct_entities, slot)[inverse]
        return support

    def _compute_resemblance(self, entities: Tensor, slot: int) -> Tensor:
        """The overlap coefficient of `slot` with the slots of each entity [n], pooled over them."""
        segment_ids, other_slots = self._list_slots(entities)
        shared_counts = self._count_shared_members(slot)[other_slots]
        # The entity itself is not in `slot`, so it cannot be a shared member.
        possible_counts = (self._slot_sizes[other_slots] - 1).clamp_max(self._slot_sizes[slot])
        zeros = torch.zeros_like(entities)
        return _estimate_rate(
            zeros.index_add(0, segment_ids, shared_counts),
            zeros.index_add(0, segment_ids, possible_counts),
        )

    def _count_shared_members_uncached(self, slot: int) -> Tensor:
        """How many members [2R] each slot has in common with `slot`."""
        members = self._members[self._slot_starts[slot] : self._slot_starts[slot + 1]]
        return self._list_slots(members)[1].bincount(minlength=self._slot_count)

    def _list_slots(self, entities: Tensor) -> tuple[Tensor, Tensor]:
        """Every slot of `entities` [n], as (index in `entities`, slot)."""
        starts, stops = self._entity_starts[entities], self._entity_starts[entities + 1]
        segment_ids, positions = expand_ranges(starts, stops)
        return segment_ids, self._slots_by_entity[positions]


def _estimate_rate(success_counts: Tensor | int, trial_counts: Tensor) -> Tensor:
    """A smoothed fraction. With fewer than two trials it is above every bin edge."""
    return (success_counts + 0.25) / (trial_counts.double() + 1)


def fit_gates(graph: Graph) -> Tensor:
    """The gate [4, bins + 1] for each column and bin of `compute_support`.

    It compares how often validation facts and corrupted triples fall into a bin. Where facts with
    low support are common, the gate is therefore 1 and recall does not suffer.
    """
    statistics = GraphStatistics(graph.train, len(graph.entities), len(graph.relations))
    facts = sample_rows(graph.valid, _MAX_FITTED_FACTS)
    fact_support = statistics.compute_support(facts)
    gates = []
    for column, corrupted in enumerate(_generate_corruptions(graph, facts)):
        fact_counts = _count_by_bin(fact_support[:, column])
        corrupted_counts = _count_by_bin(statistics.compute_support(corrupted)[:, column])
        ratios = (fact_counts + _PRIOR_WEIGHT * _PRIOR_GATES) / (
            _MIN_LIKELIHOOD_RATIO * corrupted_counts + _PRIOR_WEIGHT
        )
        gates.append(ratios.clamp_max(1).cummax(0).values)  # more support never lowers a gate
    return torch.nn.functional.pad(torch.stack(gates), (0, 1), value=1)


def compute_plausibility(support: Tensor, gates: Tensor) -> Tensor:
    """The product [n] of the `gates` of `fit_gates` for `support` [n, 4]."""
    return gates[torch.arange(len(gates)), torch.bucketize(support, _BIN_EDGES)].prod(dim=1)


def _generate_corruptions(graph: Graph, facts: Tensor) -> list[Tensor]:
    """For each column of `compute_support`, as many corrupted triples as there are `facts`."""
    generator, shape = torch.Generator().manual_seed(0), (len(facts),)
    entity_count = graph.count_entities_up_to_split("train")
    corruptions = [facts.clone() for _ in Side]
    for side in Side:
        entities = torch.randint(entity_count, shape, generator=generator)
        corruptions[side][:, side.answer_column] = entities
    training_facts = graph.train[torch.randint(len(graph.train), shape, generator=generator)]
    return [*corruptions, training_facts.flip(1), facts[:, [0, 1, 0]]]


def _count_by_bin(support: Tensor) -> Tensor:
    bins = torch.bucketize(support.contiguous(), _BIN_EDGES)
    return bins.bincount(minlength=len(_BIN_EDGES) + 1)[:-1]
