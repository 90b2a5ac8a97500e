from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.inject import InjectSettings, pre
from tercet.rules.cost import CostModel, select_within_budget
from tercet.rules.language import NONE, Rules
from tests.rules import brute
from tests.rules.support import build_graph


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9))), st.integers(0, 40))
def test_select_within_budget_takes_the_best_ratios_that_fit(items, budget):
    gains, costs = np.array(items, float).reshape(-1, 2).T
    is_selected = select_within_budget(gains, costs, budget)
    assert costs[is_selected].sum() <= budget
    if not is_selected.all():
        ratios = gains / costs
        assert ratios[is_selected].min(initial=np.inf) >= ratios[~is_selected].max()
        assert costs[is_selected].sum() + costs[~is_selected].max() > budget


@pytest.mark.parametrize("seed", range(3))
def test_grounding_counts_of_two_atoms_equal_brute_force(seed):
    facts, index = brute.make_random_facts(seed)
    edges = [(head, 2 * relation, tail) for head, relation, tail in facts]
    edges += [(tail, 2 * relation + 1, head) for head, relation, tail in facts]
    bodies = np.array(list(product(range(6), range(NONE, 6))))
    expected = [
        sum(
            1 + sum(edge[:2] == (target, second_relation) for edge in edges)
            for _, relation, target in edges
            if relation == first_relation
        )
        for first_relation, second_relation in bodies
    ]
    assert CostModel(index).estimate_grounding_counts(bodies) == pytest.approx(expected)


def test_pre_applies_its_grounding_budget_only_to_mined_rules(monkeypatch):
    monkeypatch.setattr(pre, "_GROUNDING_BUDGET", 1000)
    facts = [[leaf, relation, 0] for leaf in range(1, 100) for relation in (0, 1)]
    model = SimpleNamespace(graph=build_graph(facts, 100, 2), loss=SimpleNamespace(name="softmax"))
    method = pre.PreInjection(model, InjectSettings(name="pre"))
    user_rules = Rules.build([2, 2], [[0], [0, 1]], support=99, confidence=1)
    mined_rules = replace(user_rules, precision=np.ones((2, 2), np.float32))
    assert method.choose_rules(model, mined_rules).lengths.tolist() == [1]
    assert method.choose_rules(model, user_rules).lengths.tolist() == [1, 2]
