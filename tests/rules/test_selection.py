import pytest
import torch

from tercet.graph.graph import Side, create_empty_triples
from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.mining import MiningSettings
from tercet.rules.selection import mine_and_select
from tests.rules.support import list_paths


def collect_tail_bodies(rules, head):
    """The bodies of the closed rules that apply to tail queries of `head`."""
    is_applied = rules.closed & (rules.head == head) & (rules.precision[:, Side.TAIL] > 0)
    return {body for _, body in list_paths(rules[is_applied])}


def test_query_cost_drops_a_rule_through_a_hub_and_keeps_a_direct_one():
    # Person i knows and likes person i + 2. Each is a member of one of two clubs.
    likes, knows, member_of, count = 0, 1, 2, 400
    facts = [[person, knows, (person + 2) % count] for person in range(count)]
    facts += [[person, member_of, count + person % 2] for person in range(count)]
    head_facts = [[person, likes, (person + 2) % count] for person in range(count)]
    edges = build_adjacency_index(torch.tensor(facts + head_facts[40:]), count + 2, 3)
    direct_body, hub_body = (2 * knows,), (2 * member_of, 2 * member_of + 1)

    def mine_bodies(query_cost):
        settings = MiningSettings(length=2, constants=False, query_cost=query_cost)
        rules = mine_and_select(edges, torch.tensor(head_facts[:40]), settings, 0)
        return collect_tail_bodies(rules, 2 * likes)

    assert {direct_body, hub_body} <= mine_bodies(10**4)
    # Through the hub, a query concludes 199 answers.
    assert {direct_body, hub_body} & mine_bodies(20) == {direct_body}


@pytest.mark.parametrize("has_shortcut", [False, True])
def test_long_rules_are_selected_only_if_they_improve_validation(has_shortcut):
    count = 600
    ring = [[i, 0, (i + 1) % count] for i in range(count)]
    skips = [[i, 1, (i + 5) % count] for i in range(0, count, 2)]
    shortcuts = [[head, 2, tail] for head, _, tail in skips] * has_shortcut
    edges = build_adjacency_index(torch.tensor(ring + skips[::2] + shortcuts), count, 3)

    def has_long_rule(validation_facts, **options):
        settings = MiningSettings(effort=0.05, constants=False, **options)
        rules = mine_and_select(edges, validation_facts, settings, 0)
        return (0,) * 5 in collect_tail_bodies(rules, 2)

    assert has_long_rule(torch.tensor(skips[1::2])) != has_shortcut
    assert has_long_rule(torch.tensor(skips[1::2]), length=5)
    assert has_long_rule(create_empty_triples())
