from collections import defaultdict

import numpy as np
import pytest
import torch

from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.constants import mine_constant_rules
from tercet.rules.mining import MiningSettings, mine_rules
from tests.rules import brute
from tests.rules.support import list_signatures

OPTIONS = {"min_support": 2, "min_precision": 0, "smoothing": 2.0}


def test_mine_rules_finds_a_planted_rule_with_constants():
    born_in, speaks, paris, french = 0, 1, 20, 21
    facts = [[person, born_in, paris] for person in range(12)]
    facts += [[person, speaks, french] for person in range(2, 14)]
    rules = mine_rules(build_adjacency_index(torch.tensor(facts), 22, 2), MiningSettings(length=0))
    index = list_signatures(rules).index((2 * speaks, (2 * born_in,), french, paris))
    assert brute.get_measures(rules, index) == pytest.approx([10, 10 / 12, 1, 10 / 12])


def test_rules_per_head_keeps_the_highest_weights():
    _, edges = brute.make_random_facts(0, entities=20, relations=3, facts=400)

    def group_weights(rules_per_head):
        rules = mine_constant_rules(
            edges, rules_per_head=rules_per_head, max_pairs=np.inf, **OPTIONS
        )
        weights = defaultdict(list)
        for index in np.argsort(-rules.weight):
            weights[rules.head[index], rules.answer[index]].append(rules.weight[index])
        return weights

    all_weights = group_weights(10**6)
    assert max(map(len, all_weights.values())) > 30
    for limit in (1, 2, 7):
        expected = {head: weights[:limit] for head, weights in all_weights.items()}
        assert group_weights(limit) == expected


def test_max_pairs_excludes_the_entities_with_the_most_predicates():
    # Entities 0 to 2 are hubs with 50 common neighbors. Entities 3 to 5 have two in common.
    facts = [[hub, 0, leaf] for hub in range(3) for leaf in range(10, 60)]
    facts += [[entity, 1, leaf] for entity in range(3, 6) for leaf in (6, 7)]
    edges = build_adjacency_index(torch.tensor([*facts, [8, 0, 10], [8, 1, 6]]), 60, 2)

    def find_heads(max_pairs):
        rules = mine_constant_rules(edges, rules_per_head=5, max_pairs=max_pairs, **OPTIONS)
        return set(rules.head.tolist())

    assert {0, 2} <= find_heads(np.inf)
    assert {0, 2} & find_heads(2000) == {2}
