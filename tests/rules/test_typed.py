from itertools import product

import pytest

from tercet.common.errors import TercetError
from tercet.rules.concepts import read_is_a
from tercet.rules.language import Rules
from tercet.rules.typed import Thresholds, generate_typed_candidates, mine_typed_rules
from tercet.rules.writing import build_rule_table
from tests.rules import brute
from tests.rules.support import ENTITY_COUNT, build_graph, list_paths
from tests.support import make_graph


def make_duplicated_graph(seed, relation_count=3, fact_count=70):
    """Random facts, and a graph that contains each of them twice."""
    facts, _ = brute.make_random_facts(seed, relations=relation_count, facts=fact_count)
    return facts, build_graph(2 * sorted(facts), ENTITY_COUNT, relation_count)


@pytest.mark.parametrize("seed", range(3))
def test_mine_typed_finds_every_rule_that_reaches_its_threshold(seed):
    facts, graph = make_duplicated_graph(seed)
    bodies = [*product(range(6)), *product((0, 2, 4), repeat=2)]
    measures = {
        (head, body): brute.compute_measures(Rules.build([head], [body]), 0, facts)
        for head, body in product((0, 2, 4), bodies)
        if body != (head,)
    }
    support = {path: values[0] for path, values in measures.items() if values[0] >= 2}
    confidence = {path: values[1] for path, values in measures.items()}
    candidates = generate_typed_candidates(graph, 2)
    assert dict(zip(list_paths(candidates), candidates.support, strict=True)) == support

    thresholds = Thresholds(inference=0.2, antisymmetry=0.3, transitivity=0.25)

    def get_min_confidence(head, body):
        if len(body) == 2:
            return thresholds.transitivity
        if body[0] % 2:
            return thresholds.antisymmetry
        return max(thresholds.inference, confidence[body[0], (head,)])

    rules = mine_typed_rules(graph, thresholds)
    expected = {path for path in support if confidence[path] >= get_min_confidence(*path)}
    assert set(list_paths(rules)) == expected
    for index, path in enumerate(list_paths(rules)):
        assert brute.get_measures(rules, index) == pytest.approx(measures[path])
    assert rules.weight.tolist() == sorted(rules.confidence, reverse=True)


def test_typed_candidates_are_complete_for_a_relation_with_many_bodies():
    facts, graph = make_duplicated_graph(0, relation_count=12, fact_count=600)
    expected = {
        (2 * relation, (2 * first_relation, 2 * second_relation))
        for head, first_relation, middle in facts
        for second_head, second_relation, tail in facts
        if second_head == middle and len({head, middle, tail}) == 3
        for relation in range(12)
        if (head, relation, tail) in facts
    }
    candidates = generate_typed_candidates(graph, 1)
    assert set(list_paths(candidates[candidates.lengths == 2])) == expected


def test_inference_rules_lead_from_the_specific_relation_to_the_general_one(tmp_path):
    capital, contains = "/location/country/capital", "/location/location/contains"
    facts = [(f"c{i}", capital, f"t{i}") for i in range(6)]
    facts += [(f"c{i}", contains, f"t{i}") for i in range(5)]
    graph = make_graph({"train": facts})

    def mine_texts(is_a=None, **thresholds):
        rules = mine_typed_rules(graph, Thresholds(**thresholds), is_a=is_a)
        return build_rule_table(rules, graph.entities, graph.relations)["rule"].to_list()

    assert mine_texts() == [f"{contains}(X, Y) <= {capital}(X, Y)"]
    assert mine_texts(is_a=[]) == [f"{capital}(X, Y) <= {contains}(X, Y)"]  # by confidence
    assert mine_texts(inference=0.9) == mine_texts(inference=None) == []
    path = tmp_path / "is_a.csv"
    path.write_text(f'# kinds\r\n"country", "large place"\r\n\r\nlarge place\t{contains}\r\n')
    assert mine_texts(read_is_a(path, graph.relations, "utf-8")) == mine_texts()


@pytest.mark.parametrize(
    ("text", "message"), [("country", "line 1: expected two"), ("contry x", "mean 'country'")]
)
def test_read_is_a_rejects_an_invalid_file(text, message, tmp_path):
    path = tmp_path / "is_a.csv"
    path.write_text(text)
    with pytest.raises(TercetError, match=message):
        read_is_a(path, ["/location/country/capital"], "utf-8")
