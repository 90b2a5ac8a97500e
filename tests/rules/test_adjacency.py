from itertools import product

import numpy as np
import pytest
import torch

from tercet.graph.index import TripleIndex
from tercet.kernels.adjacency import Adjacency
from tercet.rules.adjacency import build_adjacency_index
from tests.rules import brute

# The last entities and the last relation have no fact. There are more entities than bits in a word.
ENTITY_COUNT, RELATION_COUNT = 70, 4
FACTS = sorted(brute.make_random_facts(0, entities=67, relations=3, facts=300)[0])
EDGES = sorted(
    edge
    for head, relation, tail in FACTS
    for edge in ((2 * relation, head, tail), (2 * relation + 1, tail, head))
)


@pytest.fixture(scope="module")
def index():
    return build_adjacency_index(np.array(FACTS[::-1] * 2), ENTITY_COUNT, RELATION_COUNT)


def test_list_edges_returns_each_distinct_fact_in_both_directions_sorted():
    edges = TripleIndex(torch.tensor(FACTS[::-1] * 2), ENTITY_COUNT, RELATION_COUNT).list_edges()
    assert list(zip(*edges, strict=True)) == EDGES


def test_contains_edges_matches_the_facts(index):
    queries = np.array(list(product(range(2 * RELATION_COUNT), *[range(ENTITY_COUNT)] * 2)))
    assert list(map(tuple, queries[index.contains_edges(*queries.T)])) == EDGES


def test_get_edges_indexes_within_one_directed_relation(index):
    edges = [
        (relation, source, target)
        for relation, count in enumerate(index.count_edges_by_relation())
        for source, target in zip(*index.get_edges(relation, np.arange(count)), strict=True)
    ]
    assert edges == EDGES


def test_empty_index_contains_no_edge():
    index = build_adjacency_index(np.empty((0, 3)), ENTITY_COUNT, RELATION_COUNT)
    assert not index.contains_edges(*np.array(EDGES).T).any()


def test_path_adjacency_adds_identity_loops_in_sorted_order(index):
    identity = 2 * RELATION_COUNT
    columns = index.out_starts, index.out_relations, index.out_targets
    adjacency = Adjacency(*(torch.from_numpy(column).long() for column in columns), identity)
    edges = adjacency.list_edges(torch.arange(ENTITY_COUNT), torch.full((ENTITY_COUNT, 2), -1))
    expected = [(source, relation, target) for relation, source, target in EDGES]
    expected += [(entity, identity, entity) for entity in range(ENTITY_COUNT)]
    assert list(map(tuple, torch.stack(edges, 1).tolist())) == sorted(expected)
