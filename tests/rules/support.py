"""Helpers that several test modules of this package share."""

from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from tercet.graph.graph import Graph
from tercet.models import MODELS
from tercet.rules.language import NONE, SELF
from tests.rules import brute

ENTITY_COUNT, RELATION_COUNT = 9, 3  # the defaults of `brute`
ALL_TRIPLES = torch.tensor(
    list(product(range(ENTITY_COUNT), range(RELATION_COUNT), range(ENTITY_COUNT)))
)
# For rule files.
ENTITY_NAMES = ["Paris", "French", "New York", "X", "person", "Scott_(actor,_1985)"]
RELATION_NAMES = ["a", "b", "h", "born in", "x|<-of->|y:INV", "http://e.org/r#s"]


def build_graph(facts, entity_count, relation_count):
    entities = [f"e{i}" for i in range(entity_count)]
    return Graph(entities, [f"r{i}" for i in range(relation_count)], torch.tensor(facts))


def build_rule_model(facts, rules, **options):
    model = MODELS["rule_only"](build_graph(sorted(facts), ENTITY_COUNT, RELATION_COUNT), **options)
    model.rules = rules
    return model


def make_star_facts(degree):
    """Facts of relation 0 from entities 1 to `degree` to the hub, entity 0."""
    return torch.tensor([[leaf, 0, 0] for leaf in range(1, degree + 1)])


def score_by_ranking(model, side):
    """The score of each of ALL_TRIPLES as the answer to its query on `side`."""
    scores = model.ranker()(ALL_TRIPLES[:, side.anchor_column], ALL_TRIPLES[:, 1], side)
    return scores[torch.arange(len(scores)), ALL_TRIPLES[:, side.answer_column]]


def group_weights_by_triple(rules, facts):
    """The descending weights of the positive, and of the negated, rules that conclude a triple."""
    positive_weights, negated_weights = defaultdict(list), defaultdict(list)
    for index in np.argsort(-rules.weight):
        weights = negated_weights if rules.negated[index] else positive_weights
        for triple in brute.find_conclusions(rules, index, facts):
            weights[triple].append(float(rules.weight[index]))
    return positive_weights, negated_weights


def list_tuples(triples):
    return list(map(tuple, triples.tolist()))


def list_paths(rules):
    """The (head, unpadded body) of each rule."""
    bodies = [tuple(body[body != NONE].tolist()) for body in rules.body]
    return list(zip(rules.head.tolist(), bodies, strict=True))


def list_signatures(rules):
    """The (head, unpadded body, answer, end) of each rule."""
    columns = list_paths(rules), rules.answer, rules.end
    return [(*path, answer, end) for path, answer, end in zip(*columns, strict=True)]


def assert_rules_equal(actual, expected, columns=None):
    actual, expected = _normalize_rules(actual), _normalize_rules(expected)
    for name in columns or vars(expected):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)


def _normalize_rules(rules):
    """Remove extra padding, and the direction of h(X, X) and b(X, X), which has no effect."""
    head = np.where(rules.answer == SELF, rules.head & ~1, rules.head)
    body = np.where((rules.end == SELF)[:, None] & (rules.body >= 0), rules.body & ~1, rules.body)
    return replace(rules, head=head, body=body[:, : max(1, rules.lengths.max())])
