import numpy as np
import pytest
import torch

from tercet.common.errors import TercetError
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.pipeline.rules import RuleSettings, load_rules
from tercet.rules import grounding
from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.grounding import ground_rules, infer_facts
from tercet.rules.language import Rules
from tests.rules import brute
from tests.rules.support import list_tuples, make_star_facts
from tests.support import get_benchmark_config


def list_groundings(chunks):
    """The (rule index, conclusion, premises) of each grounding."""
    return [
        (index, conclusion, tuple(list_tuples(premises)))
        for chunk in chunks
        for index, conclusion, premises in zip(
            chunk.rule_indices.tolist(), list_tuples(chunk.conclusions), chunk.premises, strict=True
        )
    ]


def infer_by_brute_force(rules, facts):
    """The weight of each inferred fact."""
    weights = {}
    while True:
        known_facts = facts | set(weights)
        conclusions = [
            brute.find_conclusions(rules, index, known_facts) - known_facts
            for index in range(len(rules))
        ]
        negated = set().union(*(conclusions[index] for index in np.flatnonzero(rules.negated)))
        new_weights = {
            fact: float(rules.weight[index])
            for index in np.argsort(rules.weight)
            for fact in conclusions[index] - negated
        }
        if not new_weights:
            return weights
        weights |= new_weights


@pytest.mark.parametrize("seed", range(6))
def test_groundings_equal_brute_force_and_a_sample_is_a_subset(seed):
    (facts, edges), rules = brute.make_random_facts(seed), brute.make_random_rules(seed)
    expected = sorted(
        (index, conclusion, premises)
        for index in range(len(rules))
        for conclusion, premises in brute.find_groundings(rules, index, facts)
    )
    chunks = ground_rules(rules, edges, chunk_size=7 if seed % 2 else 1000)
    assert sorted(list_groundings(chunks)) == expected
    sample = list_groundings(ground_rules(rules, edges, limit=4, seed=seed, chunk_size=16))
    assert len(set(sample)) == len(sample) > len(rules) / 2
    assert set(sample) < set(expected)


@pytest.mark.parametrize("seed", range(6))
def test_forward_chaining_equals_brute_force(seed):
    facts, _ = brute.make_random_facts(seed, facts=16)
    rules = brute.make_random_rules(seed, count=9, longest=2)
    expected = infer_by_brute_force(rules, facts)
    inferred, weights = infer_facts(rules, torch.tensor(sorted(facts)), 9, 3)
    assert len(inferred) == len(expected)
    assert dict(zip(list_tuples(inferred), weights.tolist(), strict=True)) == expected


def test_body_through_a_hub_is_sampled_with_a_limit_and_rejected_without():
    facts, sibling_rule = make_star_facts(100_000), Rules.build([2], [[0, 1]])
    edges = build_adjacency_index(facts, 100_001, 2)
    assert 900 < len(list_groundings(ground_rules(sibling_rule, edges, limit=1000))) < 1100
    with pytest.raises(TercetError, match="groundings"):
        infer_facts(sibling_rule, facts, 100_001, 2)


def test_transitive_closure_is_complete_or_raises_at_a_limit(monkeypatch):
    chain = torch.tensor([[i, 0, i + 1] for i in range(99)])
    arguments = Rules.build([0], [[0, 0]]), chain, 100, 1
    assert len(infer_facts(*arguments)[0]) == 100 * 99 // 2 - 99
    assert len(infer_facts(*arguments, rounds=1)[0]) == 98
    with pytest.raises(TercetError, match="infer more than"):
        infer_facts(*arguments, max_inferred=1000)
    monkeypatch.setattr(grounding, "MAX_GROUNDINGS", 10_000)
    with pytest.raises(TercetError, match="groundings"):
        infer_facts(*arguments)


@pytest.mark.parametrize(("name", "rule_count"), [("wn18", 14), ("fb122", 47)])
def test_kale_rules_infer_exactly_the_test_facts_of_test_ii(name, rule_count):
    data = DataSettings.parse(get_benchmark_config(name))
    graph = load_graph(data)
    rules = load_rules(RuleSettings(name="dataset"), data, graph, 0)
    inferred, _ = infer_facts(rules, graph.train, len(graph.entities), len(graph.relations))
    inferred_test_facts = set(list_tuples(inferred)) & set(list_tuples(graph.test))
    assert len(rules) == rule_count
    assert inferred_test_facts == set(list_tuples(graph.test_parts["test-II"]))
