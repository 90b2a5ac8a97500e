import pytest
import torch

from tercet.graph.graph import Side
from tercet.models import MODELS
from tercet.rules.language import Rules
from tercet.rules.path_search import DEFAULT_MAX_EDGES
from tests.rules import brute
from tests.rules.support import (
    ALL_TRIPLES,
    build_graph,
    build_rule_model,
    group_weights_by_triple,
    list_tuples,
)


@pytest.mark.parametrize("side", Side)
def test_explanations_are_the_top_rules_with_valid_groundings(side):
    (facts, _), rules = brute.make_random_facts(1), brute.make_random_rules(1)
    positive_weights, negated_weights = group_weights_by_triple(rules, facts)
    results = build_rule_model(facts, rules).explain_triples(ALL_TRIPLES, side, 2)
    assert sum(map(len, results)) > 100
    for triple, explanations in zip(list_tuples(ALL_TRIPLES), results, strict=True):
        weights = [float(explanation.rule.weight[0]) for explanation in explanations]
        assert weights == positive_weights[triple][:2] + negated_weights[triple][:1]
        for explanation in explanations:
            premises = tuple(list_tuples(explanation.facts))
            assert (triple, premises) in brute.find_groundings(explanation.rule, 0, facts)


@pytest.mark.parametrize("side", Side)
def test_explanation_search_passes_a_hub_above_the_default_edge_limit(side):
    # Only the hub's last neighbor has an edge to the answer.
    hub, last_neighbor = 0, int(DEFAULT_MAX_EDGES) + 10
    answer = last_neighbor + 1
    premises = [[hub, 0, last_neighbor], [last_neighbor, 1, answer]]
    facts = [[hub, 0, leaf] for leaf in range(1, last_neighbor)] + premises + [[1, 2, 2]]
    model = MODELS["rule_only"](build_graph(facts, answer + 1, 3))
    model.rules = Rules.build([4], [[0, 2]])
    ((explanation,),) = model.explain_triples(torch.tensor([[hub, 2, answer]]), side)
    assert explanation.facts.tolist() == premises
