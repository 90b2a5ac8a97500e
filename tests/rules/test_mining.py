from itertools import product

import numpy as np
import pytest
import torch

import tercet
from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.language import NONE, Rules
from tercet.rules.mining import MiningSettings, mine_rules
from tests.rules import brute
from tests.rules.support import list_paths, list_signatures, make_star_facts
from tests.support import make_frame

SMOOTHING = 2.0
OPTIONS = {"length": 3, "min_precision": 0, "smoothing": SMOOTHING}


@pytest.mark.parametrize("seed", range(3))
def test_mined_measures_equal_brute_force(seed):
    facts, edges = brute.make_random_facts(seed, facts=36)
    rules = mine_rules(edges, MiningSettings(**OPTIONS))
    assert rules.closed.any() and (~rules.closed).any()
    assert len(set(list_signatures(rules))) == len(rules)
    assert (np.diff(rules.weight) <= 0).all()
    for index in range(0, len(rules), 3):
        assert brute.get_measures(rules, index) == pytest.approx(
            brute.compute_measures(rules, index, facts)
        )
        conclusions = brute.find_counted_conclusions(rules, index, facts)
        expected_weight = len(conclusions & facts) / (len(conclusions) + SMOOTHING)
        assert rules.weight[index] == pytest.approx(expected_weight)


@pytest.mark.parametrize("seed", range(3))
def test_mine_rules_finds_every_supported_closed_rule_with_its_precision(seed):
    facts, edges = brute.make_random_facts(seed, relations=2, facts=30)
    bodies = [body for length in (1, 2, 3) for body in product(range(4), repeat=length)]
    expected = {}
    for head, body in product((0, 2), bodies):
        conclusions = brute.find_counted_conclusions(Rules.build([head], [body]), 0, facts)
        if body != (head,) and (support := len(conclusions & facts)) >= 2:
            precision = []
            for column in (0, 2):
                anchors = {fact[column] for fact in facts if fact[1] == head // 2}
                pca_count = sum(triple[column] in anchors for triple in conclusions)
                precision.append(support / (pca_count + SMOOTHING))
            expected[head, body] = pytest.approx(precision)
    rules = mine_rules(edges, MiningSettings(constants=False, **OPTIONS))
    assert rules.closed.all()
    assert dict(zip(list_paths(rules), rules.precision.tolist(), strict=True)) == expected


def test_sampled_rules_depend_on_the_seed_and_not_on_the_thread_count():
    _, edges = brute.make_random_facts(0, entities=300, relations=4, facts=3000)

    def mine_tensors(thread_count, seed):
        original_thread_count = torch.get_num_threads()
        torch.set_num_threads(thread_count)
        try:
            return mine_rules(edges, MiningSettings(effort=0.002), seed).to_tensors()
        finally:
            torch.set_num_threads(original_thread_count)

    expected = mine_tensors(thread_count=1, seed=0)
    torch.testing.assert_close(mine_tensors(thread_count=3, seed=0), expected, rtol=0, atol=0)
    assert not torch.equal(mine_tensors(thread_count=3, seed=1)["weight"], expected["weight"])


def test_mine_rules_returns_closed_rules_under_a_minimal_time_budget():
    _, edges = brute.make_random_facts(0)
    assert mine_rules(edges, MiningSettings(seconds=1e-3)).closed.any()


def test_self_loops_do_not_support_a_symmetry_rule():
    facts = [(f"e{i}", "r", f"e{i + offset}") for i in range(30) for offset in (0, 1)]
    for source in ("mined", "typed"):
        rules = tercet.mine(make_frame(facts), source, all_facts=True).table()["rule"]
        assert "r(X, Y) <= r(Y, X)" not in rules
    reversed_facts = [(tail, relation, head) for head, relation, tail in facts[:20]]
    table = tercet.mine(make_frame(facts + reversed_facts), all_facts=True).table()
    (row,) = table.filter(rule="r(X, Y) <= r(Y, X)").to_dicts()
    assert (row["support"], row["confidence"]) == (20, 0.5)


def test_mine_rules_handles_a_hub():
    star = make_star_facts(100_000)
    facts = torch.cat([star, star[:5000] + torch.tensor([0, 1, 0])])
    rules = mine_rules(build_adjacency_index(facts, 100_001, 2), MiningSettings(effort=0.01))
    assert rules.confidence[list_signatures(rules).index((0, (2,), NONE, NONE))] == 1
