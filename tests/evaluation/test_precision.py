from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.evaluation.precision import AveragePrecision, compute_average_precision
from tercet.models import MODELS
from tests.support import make_random_graph


def compute_naive_precision(labels, depth=None):
    ranks = [rank for rank, label in enumerate(labels[:depth], 1) if label]
    return sum(sum(labels[:rank]) / rank for rank in ranks) / sum(labels)


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=5), st.integers(1, 7))
def test_average_precision_is_the_mean_over_orders_of_ties(examples, depth):
    examples = [*examples, (1, True)]
    orders = [sorted(order, key=lambda example: -example[0]) for order in permutations(examples)]
    expected = np.mean(
        [compute_naive_precision([label for _, label in order], depth) for order in orders]
    )
    scores, labels = map(np.array, zip(*examples, strict=True))
    assert compute_average_precision(scores, labels, depth) == pytest.approx(expected)


def test_map_averages_over_relations_and_wmap_over_facts():
    graph = make_random_graph(entities=200)
    model, task = MODELS["distmult"](graph), AveragePrecision(graph, "test")
    known = set(map(tuple, graph.get_facts_up_to_split("test").tolist()))
    assert len(task.triples) == 11 * len(graph.test)
    ranked = task.triples[model.score_triples(task.triples).argsort(descending=True)].tolist()
    label_lists = [
        [tuple(triple) in known for triple in ranked if triple[1] == relation]
        for relation in range(3)
    ]
    precisions, metrics = list(map(compute_naive_precision, label_lists)), task.run(model).metrics
    assert metrics["test/map"] == pytest.approx(np.mean(precisions))
    weights = torch.bincount(graph.test[:, 1])
    assert metrics["test/wmap"] == pytest.approx(np.average(precisions, weights=weights))
