"""Declared entity types (`Graph.types`) as evidence."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tercet
from tercet.graph.graph import Side
from tercet.models.hybrid.structure import StructureFeatures, build_type_matrix
from tercet.rules.adjacency import build_adjacency_index
from tests.models.hybrid.support import SMALL_OPTIONS
from tests.support import make_frame, make_graph

TYPE_COUNT, ENTITIES_PER_TYPE, FREQUENT_COUNT = 6, 100, 25


def generate_splits(seed):
    """Relation i links type i to type i + 1, at random. `listed_in` reveals nothing about types.

    The first FREQUENT_COUNT entities of a type are five times as likely to be linked.
    """
    generator = np.random.default_rng(seed)
    weights = np.where(np.arange(ENTITIES_PER_TYPE) < FREQUENT_COUNT, 5.0, 1.0)
    splits = {"train": [], "valid": [], "test": []}
    for head_type in range(TYPE_COUNT):
        tail_type = (head_type + 1) % TYPE_COUNT
        pairs = generator.choice(ENTITIES_PER_TYPE, (200, 2), p=weights / weights.sum())
        for head, tail in np.unique(pairs, axis=0):
            split = generator.choice(list(splits), p=[0.5, 0.25, 0.25])
            splits[split].append((f"t{head_type}_{head}", f"r{head_type}", f"t{tail_type}_{tail}"))
        splits["train"] += [
            (f"t{head_type}_{index}", "listed_in", f"catalog_{generator.integers(5)}")
            for index in range(ENTITIES_PER_TYPE)
        ]
    return splits


def add_types(graph):
    return replace(graph, types=[[name.partition("_")[0]] for name in graph.entities])


def train_on_graph(graph, directory):
    """Return the trained hybrid. Its rerankers answer, whatever its components score."""
    models = []

    def prefer_combination(scorers, *_):
        models.append(scorers["combination"])
        return {"combination": 1, "embedding": 0, "rules": 0}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tercet.models.hybrid.model.compare_scorers", prefer_combination)
        patch.setattr("tercet.pipeline.train.load_dataset", lambda *_, **__: graph)
        frames = {"train": make_frame([("a", "replaced_by_graph", "b")])}
        tercet.train(frames, "hybrid", output=directory, options=SMALL_OPTIONS)
    return models[-1]


def compute_rare_tail_mrr(model, graph):
    """The unfiltered MRR of the test tails whose only training fact is `listed_in`."""
    facts = graph.test
    degrees = graph.train[:, ::2].flatten().bincount(minlength=len(graph.entities))
    facts = facts[degrees[facts[:, 2]] == 1]
    assert len(facts) > 30
    scores = model.ranker()(facts[:, 0], facts[:, 1], Side.TAIL)
    answer_scores = scores.gather(1, facts[:, 2:])
    ranks = ((scores > answer_scores).sum(1) + 1 + (scores >= answer_scores).sum(1)) / 2
    return float((1 / ranks).mean())


@pytest.fixture(scope="module")
def graph():
    return make_graph(generate_splits(seed=0))


@pytest.fixture(scope="module")
def untyped_model(graph, tmp_path_factory):
    return train_on_graph(graph, tmp_path_factory.mktemp("untyped"))


@pytest.fixture(scope="module")
def typed_model(graph, tmp_path_factory):
    return train_on_graph(add_types(graph), tmp_path_factory.mktemp("typed"))


@pytest.mark.parametrize("has_types", [False, True])
def test_type_fit_equals_brute_force_estimate(has_types):
    generator = np.random.default_rng(0)
    facts = generator.integers([30, 3, 30], size=(40, 3))
    # Entities 30 to 39 have no fact, and no other entity has the type "unseen".
    types = [[name for name in "abc" if generator.random() < 0.4] for _ in range(38)]
    types += [["unseen"], ["a", "unseen"]]
    members = {key: set() for key in range(6)}
    for head, relation, tail in facts:
        members[2 * relation].add(head)
        members[2 * relation + 1].add(tail)
    seen_entities = set(facts[:, ::2].flat)
    if has_types:
        members |= {name: {i for i in range(40) if name in types[i]} for name in "abc"}

    type_matrix = build_type_matrix(types if has_types else None)
    structure = StructureFeatures(build_adjacency_index(facts, 40, 3), 2, type_matrix)
    for directed_relation in range(6):
        sources, expected = members[directed_relation], []
        for entity in range(40):
            log_probabilities = [
                np.log((len(entities & sources) + 0.1) / (len(entities & seen_entities) + 2))
                for key, entities in members.items()
                if key != directed_relation and entity in entities
            ] or [-10]
            expected.append((np.mean(log_probabilities), max(log_probabilities)))
        type_fit = np.column_stack(structure.compute_type_fit(directed_relation))
        np.testing.assert_allclose(type_fit, expected, atol=1e-5)


def test_types_improve_the_ranks_of_rare_entities(graph, typed_model, untyped_model):
    typed_mrr = compute_rare_tail_mrr(typed_model, graph)
    assert typed_mrr > 2 * compute_rare_tail_mrr(untyped_model, graph)


def test_types_of_a_new_graph_improve_the_ranks_of_rare_entities(typed_model, untyped_model):
    new_graph = make_graph(generate_splits(seed=1))
    typed_mrr, untyped_mrr = (
        compute_rare_tail_mrr(model.transfer_to_graph(add_types(new_graph)), new_graph)
        for model in (typed_model, untyped_model)
    )
    assert typed_mrr > 2 * untyped_mrr


def test_hybrid_trained_without_types_ignores_those_of_a_new_graph(graph, untyped_model):
    expected = untyped_model.transfer_to_graph(graph).score_triples(graph.valid)
    scores = untyped_model.transfer_to_graph(add_types(graph)).score_triples(graph.valid)
    assert torch.equal(scores, expected)
