from dataclasses import replace
from itertools import product
from math import log

import numpy as np
import pytest
import torch

from tercet.graph.graph import Side
from tercet.rules import aggregation
from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.aggregation import Aggregator, select_aggregators
from tercet.rules.engine import MAX_RULES_PER_ANSWER
from tercet.rules.language import Rules
from tests.rules import brute
from tests.rules.support import (
    ALL_TRIPLES,
    ENTITY_COUNT,
    RELATION_COUNT,
    build_rule_model,
    group_weights_by_triple,
    list_tuples,
    score_by_ranking,
)


def compute_decayed_score(weights):
    top_weights = weights[:MAX_RULES_PER_ANSWER]
    odds = sum(0.6**rank * weight / (1 - weight) for rank, weight in enumerate(top_weights))
    return odds / (1 + odds)


def compute_noisy_or_score(weights):
    return -sum(log(1 - weight) for weight in weights)


def compute_reciprocal_rank(scores, triple, side, known_facts):
    head, relation, tail = triple
    candidates = {
        (entity, relation, tail) if side == Side.HEAD else (head, relation, entity)
        for entity in range(ENTITY_COUNT)
    }
    negative_scores = [scores[candidate] for candidate in candidates - known_facts]
    score = scores[triple]
    rank = 1 + sum((other > score) + (other == score) / 2 for other in negative_scores)
    return (score > 0) / rank


FORMULAS = {"decayed": compute_decayed_score, "noisy_or": compute_noisy_or_score}


@pytest.mark.parametrize("aggregate", FORMULAS)
@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_brute_force_on_both_sides(seed, aggregate):
    (facts, _), rules = brute.make_random_facts(seed), brute.make_random_rules(seed, count=150)
    model = build_rule_model(facts, rules, aggregate=aggregate)
    positive_weights, negated_weights = group_weights_by_triple(rules, facts)
    expected = [
        FORMULAS[aggregate](positive_weights[triple]) - max(negated_weights[triple], default=0)
        for triple in list_tuples(ALL_TRIPLES)
    ]
    assert model.score_triples(ALL_TRIPLES).tolist() == pytest.approx(expected, abs=1e-4)
    for side in Side:
        assert score_by_ranking(model, side).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_max_orders_answers_lexicographically_by_rule_weights(seed):
    (facts, _), rules = brute.make_random_facts(seed), brute.make_random_rules(seed, negated=0)
    scores = score_by_ranking(build_rule_model(facts, rules, aggregate="max"), Side.TAIL)
    weights, _ = group_weights_by_triple(rules, facts)
    queries = scores.view(-1, ENTITY_COUNT).tolist(), ALL_TRIPLES.view(-1, ENTITY_COUNT, 3)
    for row, triples in zip(*queries, strict=True):
        top_weights = [weights[triple][:MAX_RULES_PER_ANSWER] for triple in list_tuples(triples)]
        assert row == pytest.approx([max(values, default=0) for values in top_weights], abs=1e-5)
        for first, second in product(range(ENTITY_COUNT), repeat=2):
            assert (row[first] > row[second]) == (top_weights[first] > top_weights[second])


def test_scores_use_the_precision_of_each_side_and_discount_existing_answers():
    facts = {(0, 0, 1), (0, 0, 2), (3, 1, 2), (4, 1, 5), (6, 1, 5)}
    rules = replace(Rules.build([2], [[0]]), precision=np.array([[0.5, 0.25]], np.float32))
    model = build_rule_model(facts, rules, exclusion=1)
    tail_scores = model.ranker()(torch.tensor([0]), torch.tensor([1]), Side.TAIL)[0]
    head_scores = model.ranker()(torch.tensor([1]), torch.tensor([1]), Side.HEAD)[0]
    odds = 1 - 1 / (3 + 1)  # One of the three facts of relation 1 has a unique tail.
    assert tail_scores[:3].tolist() == pytest.approx([0, 0.5, odds / (1 + odds)])
    assert head_scores[0] == pytest.approx(0.25)


def test_select_aggregators_maximizes_mrr_per_directed_relation(monkeypatch):
    monkeypatch.setattr(aggregation, "_PRIOR_QUERY_COUNT", 1)
    (facts, _), rules = brute.make_random_facts(2), brute.make_random_rules(2, negated=0)
    model, valid = build_rule_model(facts, rules), sorted(brute.make_random_facts(3)[0] - facts)
    aggregators = [
        Aggregator(model.rule_engine, "decayed", decay=0.1, exclusion=0),
        Aggregator(model.rule_engine, "decayed", decay=0.9, exclusion=2),
    ]
    known_facts, totals = facts | set(valid), np.zeros((2 * RELATION_COUNT, len(aggregators)))
    for (column, aggregator), side in product(enumerate(aggregators), Side):
        model._aggregators = [aggregator]
        values = score_by_ranking(model, side).tolist()
        scores = dict(zip(list_tuples(ALL_TRIPLES), values, strict=True))
        for triple in valid:
            reciprocal_rank = compute_reciprocal_rank(scores, triple, side, known_facts)
            totals[2 * triple[1] + side, column] += reciprocal_rank
    totals += totals.sum(0) / (2 * len(valid))
    known_edges = build_adjacency_index(np.array([*known_facts]), ENTITY_COUNT, RELATION_COUNT)
    selected = select_aggregators(aggregators, np.array(valid), known_edges)
    assert selected.tolist() == totals.argmax(1).tolist()
    assert set(selected) == {0, 1}
