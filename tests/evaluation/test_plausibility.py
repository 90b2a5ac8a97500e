from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.evaluation.plausibility import GraphStatistics, compute_plausibility, fit_gates
from tests.support import make_graph

ENTITY_COUNT, RELATION_COUNT = 6, 3
ALL_TRIPLES = list(product(range(ENTITY_COUNT), range(RELATION_COUNT), range(ENTITY_COUNT)))


def compute_naive_support(facts, triple):
    head, relation, tail = triple
    members = {
        (slot_relation, column): {fact[column] for fact in facts if fact[1] == slot_relation}
        for slot_relation, column in product(range(RELATION_COUNT), (0, 2))
    }

    def compute_slot_support(column):
        entity, slot = triple[column], members[relation, column]
        if entity in slot:
            return 1
        other_slots = [other_slot for other_slot in members.values() if entity in other_slot]
        shared_count = sum(len(slot & other_slot) for other_slot in other_slots)
        possible_count = sum(min(len(slot), len(other_slot) - 1) for other_slot in other_slots)
        return (shared_count + 0.25) / (possible_count + 1)

    edges = {fact for fact in facts if fact[1] == relation and fact[0] != fact[2]}
    symmetry_rate = (sum(edge[::-1] in edges for edge in edges) + 0.25) / (len(edges) + 1)
    is_reversed = triple[::-1] in facts and triple not in facts
    has_loop = any(fact[1] == relation and fact[0] == fact[2] for fact in facts)
    return [
        compute_slot_support(2),
        compute_slot_support(0),
        symmetry_rate if is_reversed else 1,
        0.25 / (len(edges) + 1) if head == tail and not has_loop else 1,
    ]


@given(st.sets(st.sampled_from(ALL_TRIPLES), min_size=1, max_size=25))
def test_support_equals_the_naive_formula(facts):
    statistics = GraphStatistics(torch.tensor(sorted(facts)), ENTITY_COUNT, RELATION_COUNT)
    expected = [compute_naive_support(facts, triple) for triple in ALL_TRIPLES]
    support = statistics.compute_support(torch.tensor(ALL_TRIPLES))
    torch.testing.assert_close(support, torch.tensor(expected, dtype=torch.float64))


@pytest.mark.parametrize("is_reversed_in_validation", [False, True])
def test_gate_opens_for_a_pattern_that_validation_facts_show(is_reversed_in_validation):
    ring = [(f"n{index}", "next", f"n{(index + 1) % 60}") for index in range(60)]
    chords = [(f"n{index}", "next", f"n{index + 7}") for index in range(10)]
    valid = [fact[::-1] for fact in ring[:10]] if is_reversed_in_validation else chords
    graph = make_graph({"train": ring, "valid": valid})
    statistics = GraphStatistics(graph.train, len(graph.entities), len(graph.relations))
    gates = fit_gates(graph)
    assert (compute_plausibility(statistics.compute_support(graph.train), gates) == 1).all()
    plausibility = compute_plausibility(statistics.compute_support(graph.train.flip(1)), gates)
    assert (plausibility == 1).all() if is_reversed_in_validation else (plausibility < 0.1).all()
