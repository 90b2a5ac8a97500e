"""`negatives=typed` on graphs with declared entity types."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tercet.graph.entity_types import TypeStatistics
from tercet.graph.graph import Side
from tercet.graph.index import TripleIndex
from tercet.training.negatives import NegativeSampler, NegativeSettings
from tests.support import make_graph

DRAW_COUNT = 20_000


def draw_negatives(graph, relation, side, **settings):
    known = TripleIndex(graph.train, len(graph.entities), len(graph.relations))
    settings = NegativeSettings(name="typed", count=DRAW_COUNT, **settings)
    sampler = NegativeSampler(graph, known, settings)
    relations, generator = np.array([graph.relations.index(relation)]), np.random.default_rng(0)
    (negatives,) = sampler.draw_negatives(np.array([0]), relations, side, generator)
    return [graph.entities[entity] for entity in negatives]


def make_typed_graph(splits):
    """An entity's types are the parts of its name before the last: `a_b_1` has types a and b."""
    graph = make_graph(splits)
    return replace(graph, types=[sorted(name.split("_")[:-1]) for name in graph.entities])


def make_random_facts(seed):
    """Each relation has a main type per side. Some entities have two types, and some none."""
    generator = np.random.default_rng(seed)
    prefixes = ["a_", "b_", "c_", "a_d_", ""]

    def draw_entity(main_index):
        index = main_index if generator.random() < 0.8 else generator.integers(len(prefixes))
        return f"{prefixes[index]}{generator.integers(15)}"

    return [(draw_entity(i % 5), f"r{i}", draw_entity(i % 3)) for i in range(6) for _ in range(25)]


def list_expected_pool(facts, relation, side):
    answers = [fact[side.answer_column] for fact in set(facts) if fact[1] == relation]
    graph = make_typed_graph({"train": facts})
    expected_types = TypeStatistics(graph).infer_slot_types(graph.relations.index(relation), side)
    entities = {name for fact in facts for name in fact[::2]}
    return {name for name in entities if expected_types & {*name.split("_")[:-1]}} | set(answers)


@pytest.mark.parametrize("side", Side)
def test_negatives_are_uniform_over_the_brute_force_pool(side):
    facts = make_random_facts(seed=0)
    graph = make_typed_graph({"train": facts})
    for relation in graph.relations:
        counts = Counter(draw_negatives(graph, relation, side))
        expected = list_expected_pool(facts, relation, side)
        assert counts.keys() == expected
        assert list(counts.values()) == pytest.approx(
            [DRAW_COUNT / len(expected)] * len(expected), rel=0.25
        )


def test_negatives_do_not_depend_on_held_out_facts():
    facts = make_random_facts(seed=0)
    held_out_facts = [(f"c_{i}", "r0", f"a_new{i}") for i in range(40)]
    graph = make_typed_graph({"train": facts})
    extended_graph = make_typed_graph(
        {"train": facts, "valid": held_out_facts[:20], "test": held_out_facts[20:]}
    )
    for side in Side:
        assert draw_negatives(extended_graph, "r0", side) == draw_negatives(graph, "r0", side)


def test_only_a_slot_without_typed_negatives_falls_back_to_all_entities():
    facts = [(f"plant_{i}", "needs", "resource_water") for i in range(3)]
    graph = make_typed_graph({"train": [*facts, ("plant_3", "grows_in", "bed_0")]})
    assert set(draw_negatives(graph, "needs", Side.TAIL)) == set(graph.entities)
    assert set(draw_negatives(graph, "needs", Side.HEAD)) == {f"plant_{i}" for i in range(4)}


def test_untyped_share_is_drawn_from_all_entities():
    facts = [("a_0", "r", "b_0"), ("a_1", "r", "b_1")]
    negatives = draw_negatives(
        make_typed_graph({"train": facts}), "r", Side.TAIL, untyped_share=0.5
    )
    assert np.mean([name.startswith("a_") for name in negatives]) == pytest.approx(0.25, abs=0.02)


def test_empty_type_lists_give_the_same_negatives_as_no_types():
    graph = make_graph({"train": make_random_facts(seed=0)})
    expected = draw_negatives(graph, "r1", Side.HEAD)
    graph.types = [[] for _ in graph.entities]
    assert draw_negatives(graph, "r1", Side.HEAD) == expected
