from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.graph.graph import Side
from tercet.training.negatives import NegativeSettings
from tests.support import make_epoch_loader, make_graph, make_random_graph

GRAPH = make_random_graph(entities=60, relations=5, facts=600)


def list_epoch_batches(graph, negatives, batch_size=64, by_relation=False, **options):
    loader = make_epoch_loader(graph, negatives, batch_size, by_relation, **options)
    batch_groups = list(loader)
    assert len(batch_groups) == len(loader)
    assert all(batch_groups)
    return [batch for group in batch_groups for batch in group]


def list_batch_facts(batch):
    """Return the (head, relation, tail) ids of `batch`, without its padding."""
    columns = [batch.anchors, batch.relations.expand_as(batch.anchors), batch.answers]
    triples = torch.stack(columns if batch.side is Side.TAIL else columns[::-1], dim=-1)
    return [tuple(fact) for fact in triples.view(-1, 3)[batch.weights > 0].tolist()]


@given(
    st.integers(1, 700),
    st.integers(1, 100),
    st.booleans(),
    st.sampled_from(["either", "both", "tail"]),
)
def test_epoch_contains_each_fact_once_per_query_side(batch_size, shared_by, by_relation, side):
    batches = list_epoch_batches(
        GRAPH, NegativeSettings(count=2, shared_by=shared_by, side=side), batch_size, by_relation
    )
    fact_counts = Counter(fact for batch in batches for fact in list_batch_facts(batch))
    assert fact_counts == dict.fromkeys(
        map(tuple, GRAPH.train.tolist()), 2 if side == "both" else 1
    )
    assert all(batch.fact_count == len(list_batch_facts(batch)) <= batch_size for batch in batches)
    assert {batch.side for batch in batches} == ({Side.TAIL} if side == "tail" else set(Side))


@pytest.mark.parametrize("world_size", [2, 3, 20])
def test_shards_have_equal_length_cover_all_facts_and_differ_in_negatives(world_size):
    shards = [
        list_epoch_batches(GRAPH, NegativeSettings(), rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    assert len({len(shard) for shard in shards}) == 1
    facts = [fact for shard in shards for batch in shard for fact in list_batch_facts(batch)]
    assert set(facts) == set(map(tuple, GRAPH.train.tolist()))
    assert len(facts) < len(GRAPH.train) + world_size * 64
    assert not torch.equal(shards[0][0].negatives, shards[1][0].negatives)


def test_seed_and_epoch_determine_batches():
    def get_first_batch(**options):
        batch = list_epoch_batches(GRAPH, NegativeSettings(), **options)[0]
        return list_batch_facts(batch), batch.negatives.tolist()

    assert get_first_batch(seed=1) == get_first_batch(seed=1) != get_first_batch(seed=2)
    assert get_first_batch(seed=1) != get_first_batch(seed=1, get_epoch=lambda: 1)


@pytest.mark.parametrize("name", ["uniform", "bernoulli", "typed", "all"])
def test_negatives_are_training_entities_and_typed_negatives_match_slot(name):
    train = [(f"person{i}", "born_in", f"town{i % 5}") for i in range(100)]
    train += [(f"town{i}", "in", f"country{i % 2}") for i in range(5)]
    graph = make_graph({"train": train, "test": [("stranger", "born_in", "elsewhere")]})
    sampled_entities = {}
    negatives = NegativeSettings(name=name, count=2000, shared_by=4, side="either")
    for batch in list_epoch_batches(graph, negatives, 16):
        for relation, pool in zip(batch.relations[:, 0].tolist(), batch.negatives, strict=False):
            sampled_entities.setdefault((relation, batch.side), set()).update(pool.tolist())
    for (relation, side), entities in sampled_entities.items():
        facts = graph.train[graph.train[:, 1] == relation]
        allowed = facts[:, side.answer_column] if name == "typed" else graph.train[:, ::2]
        assert entities == set(allowed.flatten().tolist())


def test_bernoulli_corrupts_the_head_by_tails_per_head():
    graph = make_graph({"train": [(f"h{i // 4}", "has", f"t{i}") for i in range(4000)]})
    batches = list_epoch_batches(graph, NegativeSettings(name="bernoulli"))
    head_query_count = sum(batch.fact_count for batch in batches if batch.side is Side.HEAD)
    assert head_query_count / 4000 == pytest.approx(4 / (4 + 1), abs=0.02)
