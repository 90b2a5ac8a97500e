from dataclasses import replace

import pytest
import torch

from tercet.graph.graph import Side
from tercet.rules import engine
from tercet.rules.engine import RuleEngine
from tests.rules import brute
from tests.rules.support import ALL_TRIPLES, build_rule_model, score_by_ranking


def test_skipping_weak_rules_changes_no_score():
    (facts, edges), rules = (
        brute.make_random_facts(0),
        brute.make_random_rules(0, count=2000, longest=3),
    )
    rules = replace(rules, weight=rules.weight**4)
    skipping_model, exhaustive_model = (build_rule_model(facts, rules) for _ in range(2))
    exhaustive_model.rule_engine = RuleEngine(rules, edges, totals=True)
    expected = score_by_ranking(exhaustive_model, Side.HEAD)
    assert torch.equal(score_by_ranking(skipping_model, Side.HEAD), expected)


@pytest.mark.parametrize("seed", range(3))
def test_truncated_query_scores_are_independent_of_the_batch(seed, monkeypatch):
    (facts, _), rules = (
        brute.make_random_facts(seed),
        brute.make_random_rules(seed, count=400, negated=0),
    )
    model = build_rule_model(facts, rules, aggregate="noisy_or")
    full_scores = score_by_ranking(model, Side.TAIL)
    monkeypatch.setattr(engine, "MAX_QUERY_COST", 200)
    batch_scores = score_by_ranking(model, Side.TAIL)
    single_scores = torch.cat([model.score_triples(triple[None]) for triple in ALL_TRIPLES])
    assert torch.equal(batch_scores, single_scores)
    assert (batch_scores <= full_scores).all()
    assert 0 < batch_scores.sum() < full_scores.sum()
    assert ((batch_scores == full_scores) & (full_scores > 0)).any()
