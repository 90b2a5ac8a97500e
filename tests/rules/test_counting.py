from collections import Counter

import pytest

from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.counting import measure_rules
from tercet.rules.grounding import ground_rules
from tercet.rules.language import Rules
from tests.rules import brute
from tests.rules.support import list_tuples, make_star_facts


@pytest.mark.parametrize("seed", range(6))
def test_measures_equal_brute_force(seed):
    facts, edges = brute.make_random_facts(seed)
    rules = measure_rules(brute.make_random_rules(seed), edges)
    for index in range(len(rules)):
        assert brute.get_measures(rules, index) == pytest.approx(
            brute.compute_measures(rules, index, facts)
        )


def test_measures_are_exact_over_several_tiles_and_approximate_under_a_budget():
    facts, edges = brute.make_random_facts(0, entities=150, relations=2, facts=700)
    rules = Rules.build([0, 0, 2, 2], [[0, 1, 0], [0, 1, 2], [3, 0], [1, 2, 3, 0]])
    exact, sampled = measure_rules(rules, edges), measure_rules(rules, edges, budget=1)
    conclusions = {
        pair
        for chunk in ground_rules(rules, edges)
        for pair in zip(chunk.rule_indices.tolist(), list_tuples(chunk.conclusions), strict=True)
    }
    conclusion_counts = Counter(index for index, _ in conclusions)
    support = Counter(index for index, triple in conclusions if triple in facts)
    assert exact.support.tolist() == [support[index] for index in range(4)]
    expected_confidence = [support[index] / conclusion_counts[index] for index in range(4)]
    assert exact.confidence.tolist() == pytest.approx(expected_confidence)
    assert sampled.confidence.tolist() != exact.confidence.tolist()
    assert sampled.confidence == pytest.approx(exact.confidence, abs=0.015)


def test_measure_rules_handles_a_body_through_a_hub():
    edges = build_adjacency_index(make_star_facts(100_000), 100_001, 2)
    assert measure_rules(Rules.build([2], [[0, 1]]), edges).support.tolist() == [0]
