from functools import reduce
from itertools import pairwise, product

import numpy as np
import pytest
import torch

from tercet.common.errors import TercetError
from tercet.models import MODELS, EmbeddingModel
from tercet.models.readout import extract_rules
from tercet.rules import embedded
from tercet.rules.embedded import ReadoutSettings
from tercet.rules.language import Rules
from tercet.rules.typed import generate_typed_candidates
from tests.rules import brute
from tests.rules.support import list_paths, list_tuples
from tests.support import make_random_graph

# The name of the relation parameter, its inverse, and the composition of two relations.
ALGEBRAS = {
    "transe": ("r", torch.neg, torch.add),
    "distmult": ("r", torch.clone, torch.mul),
    "bilinear": ("W", torch.t, torch.matmul),
}
EMBEDDING_MODELS = [name for name, model in MODELS.items() if issubclass(model, EmbeddingModel)]


def is_candidate(head, body, sources):
    """Whether the relations are distinct, and adjacent atoms have an entity in common."""
    relations = {directed_relation // 2 for directed_relation in (head, *body)}
    cycle = head ^ 1, *body, head ^ 1
    is_connected = all(sources[first ^ 1] & sources[second] for first, second in pairwise(cycle))
    return len(relations) == len(body) + 1 and is_connected


@pytest.mark.parametrize("length", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "reciprocal"), [("transe", False), ("bilinear", False), ("distmult", True)]
)
def test_embedrule_matches_the_algorithm_of_the_paper(name, reciprocal, length, monkeypatch):
    monkeypatch.setattr(embedded, "_CHUNK_FLOATS", 100)
    torch.manual_seed(0)
    graph = make_random_graph(entities=12, relations=6, facts=110 if length > 1 else 200)
    model = MODELS[name](graph, dim=3, reciprocal=reciprocal)
    settings = ReadoutSettings(lengths=[length], nearest=24, max_distance=2.5)
    facts, (parameter, invert, compose) = set(list_tuples(graph.train)), ALGEBRAS[name]
    table = model.per_relation[parameter](torch.arange(12 if reciprocal else 6)).detach()
    operators = table if reciprocal else [item for row in table for item in (row, invert(row))]
    sources = [
        {fact[column] for fact in facts if fact[1] == relation}
        for relation, column in product(range(6), (0, 2))
    ]
    expected = set()
    for head in range(0, 12, 2):
        neighbors = sorted(
            (float(reduce(compose, (operators[i] for i in body)).dist(operators[head])), body)
            for body in product(range(12), repeat=length)
            if is_candidate(head, body, sources)
        )[: settings.nearest]
        distances = [distance for distance, _ in neighbors if distance < settings.max_distance]
        count = np.diff(distances).argmax() + 1 if len(distances) > 1 else len(distances)
        for _, body in neighbors[:count]:
            if brute.find_conclusions(Rules.build([head], [body]), 0, facts) & facts:
                expected.add((head, body))
    rules = extract_rules(model, settings)
    assert set(list_paths(rules)) == expected != set()
    assert rules.weight.tolist() == sorted(rules.confidence, reverse=True)


def test_kale_ranks_candidates_by_the_mean_truth_of_their_groundings():
    torch.manual_seed(0)
    graph = make_random_graph(entities=10, facts=80)
    model = MODELS["transe"](graph, dim=4, constraint="ball")
    entities, relations = model.entities(torch.arange(10)), model.per_relation["r"](torch.arange(3))

    def compute_truth(triple):
        head, relation, tail = triple
        distance = (entities[head] + relations[relation] - entities[tail]).abs().sum().item()
        return 1 - distance / (3 * 4**0.5)

    candidates, facts = generate_typed_candidates(graph, 2), set(list_tuples(graph.train))
    expected = {
        path: np.mean(
            [
                1 - np.prod(list(map(compute_truth, premises))) * (1 - compute_truth(conclusion))
                for conclusion, premises in brute.find_groundings(candidates, index, facts)
            ]
        )
        for index, path in enumerate(list_paths(candidates))
    }
    rules = extract_rules(model, ReadoutSettings(method="truth", truest=10))
    assert list_paths(rules) == sorted(expected, key=expected.get, reverse=True)[:10]
    assert rules.weight == pytest.approx([expected[path] for path in list_paths(rules)])


@pytest.mark.parametrize(
    "name", ["ntn", "transh", "unstructured", "frequency", "sme_linear", "hadamard"]
)
def test_extract_rules_rejects_a_non_compositional_model(name):
    with pytest.raises(TercetError, match="do not compose"):
        extract_rules(MODELS[name](make_random_graph()), ReadoutSettings())


def test_embedrule_rejects_a_search_above_the_cost_limit(monkeypatch):
    monkeypatch.setattr(embedded, "MAX_MULTIPLICATIONS", 10)
    with pytest.raises(TercetError, match="exceeds the limit"):
        extract_rules(MODELS["distmult"](make_random_graph()), ReadoutSettings())


@pytest.mark.parametrize("method", ["auto", "embedrule"])
@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("name", EMBEDDING_MODELS)
def test_extract_rules_returns_rules_or_suggests_the_truth_method(name, reciprocal, method):
    model = MODELS[name](make_random_graph(), dim=4, reciprocal=reciprocal)
    try:
        rules = extract_rules(model, ReadoutSettings(method=method))
    except TercetError as error:
        assert "rules.method=truth" in str(error)
    else:
        assert len(rules) > 0
