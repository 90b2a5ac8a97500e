"""Features, and the training examples that hold them."""

import numpy as np
import pytest
import torch

from tercet.models.hybrid.ensemble import EnsembleScorer
from tercet.models.hybrid.examples import build_examples
from tercet.models.hybrid.features import FEATURE_INDICES, FeatureExtractor
from tercet.models.hybrid.optimization import score_examples
from tercet.models.hybrid.structure import StructureFeatures, choose_walk_length
from tercet.rules.adjacency import build_adjacency_index

RELATION, DIRECTED_RELATION = 1, 2  # the second is the first, in tail queries


def build_tail_examples(extractor, facts):
    examples = build_examples(extractor, facts, facts[:0], max_count=1000, seed=0)
    return examples[examples.directed_relations == DIRECTED_RELATION]


def test_example_weights_sum_to_the_entity_counts(model):
    facts = torch.tensor([[0, RELATION, 5], [0, RELATION, 300]])
    example = build_tail_examples(model.feature_extractor, facts)
    known_count = int((model.graph.train[:, :2] == facts[0, :2]).all(1).sum())
    negative_count = len(model.graph.entities) - known_count - len(facts)
    assert example.positive_weights.sum() == len(facts)
    assert float(example.negative_weights.sum()) == pytest.approx(negative_count, rel=0.2)


def test_training_scores_equal_inference_scores(model):
    facts, reranker = torch.tensor([[0, RELATION, 5], [0, RELATION, 300]]), model.members[0]
    example = build_tail_examples(model.feature_extractor, facts)
    _, scores = score_examples(reranker, example)
    expected = np.sort(EnsembleScorer(model.feature_extractor, [reranker]).score_triples(facts))
    np.testing.assert_allclose(np.sort(scores[example.positive_weights > 0]), expected, atol=0.03)
    assert expected[1] - expected[0] > 0.1  # untrained rerankers give a constant score


def test_entity_without_training_facts_is_a_negative_of_other_queries(model):
    graph, top_k = model.graph, 8
    seen_count = graph.count_entities_up_to_split("train")
    edges = build_adjacency_index(graph.train, seen_count + 300, len(graph.relations))
    extractor = FeatureExtractor(model.rules, edges, top_k, seen_count, walk_length=2)
    facts = torch.tensor([[anchor, RELATION, seen_count + 299] for anchor in range(200)])
    examples = build_tail_examples(extractor, facts)
    is_isolated = examples.sampled_features[..., FEATURE_INDICES["shape_is_isolated"]]
    positive_counts = (is_isolated * examples.positive_weights[:, top_k:]).sum(1)
    negative_counts = (is_isolated * examples.negative_weights[:, top_k:]).sum(1)
    assert positive_counts.tolist() == [1] * 200
    assert float(negative_counts.mean()) == pytest.approx(299, rel=0.1)


@pytest.mark.parametrize(("walk_length", "bin_count"), [(8, 5), (3, 2)])
def test_walk_probabilities_equal_powers_of_the_transition_matrix(walk_length, bin_count):
    facts = np.unique(np.random.default_rng(0).integers([30, 3, 30], size=(40, 3)), axis=0)
    transitions = np.zeros((30, 30))
    for head, _, tail in facts:
        transitions[head, tail] += 1
        transitions[tail, head] += 1
    transitions /= transitions.sum(1, keepdims=True).clip(1)
    expected = [
        sum(np.linalg.matrix_power(transitions, length) for length in lengths).T
        for lengths in [[2], [3], [4], [5, 6], [7, 8]][:bin_count]
    ]
    structure = StructureFeatures(build_adjacency_index(facts, 30, 3), walk_length)
    probabilities = structure.compute_walk_probabilities(np.arange(30))
    np.testing.assert_allclose(probabilities, expected, atol=1e-6)


@pytest.mark.parametrize(("fact_count", "expected"), [(10_000, 8), (150_000, 4), (600_000, 2)])
def test_walk_length_decreases_with_graph_density(fact_count, expected):
    facts = np.random.default_rng(0).integers([2000, 3, 2000], size=(fact_count, 3))
    assert choose_walk_length(build_adjacency_index(facts, 2000, 3)) == expected
