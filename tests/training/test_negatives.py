"""Negatives from rows labelled false, and typed negatives of complete relations."""

import polars as pl
import pytest
import torch

import tercet
from tercet.data.loading import build_graph_from_frames
from tercet.data.settings import DataSettings
from tercet.graph.graph import Side
from tercet.training.negatives import NegativeSettings
from tests.support import decode_triples, make_frame, make_graph
from tests.training.test_batches import list_batch_facts, list_epoch_batches

ENTITY_COUNT = 2000
FACTS = [(f"e{i}", "next", f"e{(i + 1) % ENTITY_COUNT}") for i in range(ENTITY_COUNT)]
FALSE_ROWS = {
    "train": ("e0", "next", "e500"),
    "valid": ("e0", "next", "e600"),
    "test": ("e0", "next", "e700"),
}


def make_chain_graph(**options):
    facts = {"train": FACTS, "valid": [("e1", "next", "e9")], "test": [("e2", "next", "e9")]}
    frames = {
        split: pl.concat(
            [
                make_frame(facts[split]).with_columns(label=1),
                make_frame([false_row]).with_columns(label=0),
            ]
        )
        for split, false_row in FALSE_ROWS.items()
    }
    return build_graph_from_frames(frames, DataSettings(**options))


def list_negative_pools(graph, negatives, anchor_name, side, epoch_count=20):
    """Return, for each epoch, the names of the negatives of the query (`anchor_name`, `side`)."""
    anchor_id, pools = graph.entities.index(anchor_name), []
    for epoch in range(epoch_count):
        for batch in list_epoch_batches(graph, negatives, 256, get_epoch=lambda epoch=epoch: epoch):
            assert (batch.negatives.diff() >= 0).all()
            (rows,) = torch.where((batch.anchors.flatten() == anchor_id) & (batch.weights > 0))
            if batch.side is side and len(rows):
                pool = batch.negatives[rows[0] * len(batch.negatives) // len(batch.weights)]
                pools.append([graph.entities[i] for i in pool.tolist()])
    assert len(pools) == epoch_count
    return pools


@pytest.mark.parametrize("name", ["uniform", "typed"])
@pytest.mark.parametrize("shared_by", [1, 16, 256])
def test_only_false_training_rows_enter_the_pools_of_their_queries(name, shared_by):
    graph = make_chain_graph()
    negatives = NegativeSettings(name=name, count=4, shared_by=shared_by, side="both")
    pools = list_negative_pools(graph, negatives, "e0", Side.TAIL)
    assert all("e500" in pool for pool in pools)
    assert sum("e600" in pool or "e700" in pool for pool in pools) <= 2  # by chance
    assert all("e0" in pool for pool in list_negative_pools(graph, negatives, "e500", Side.HEAD))


def test_single_negative_alternates_between_false_and_random_entities():
    negatives = NegativeSettings(count=1, shared_by=1, side="tail")
    assert (
        3
        <= list_negative_pools(make_chain_graph(), negatives, "e0", Side.TAIL).count(["e500"])
        <= 17
    )


def test_inferred_triple_that_is_labelled_false_is_not_a_positive():
    graph = make_chain_graph()
    inferred = graph.false_triples  # of train, valid and test
    batches = list_epoch_batches(
        graph, NegativeSettings(), get_inferred_triples=lambda: (inferred, torch.ones(3))
    )
    positives = decode_triples(
        graph, torch.tensor([fact for batch in batches for fact in list_batch_facts(batch)])
    )
    assert set(positives) - set(FACTS) == {FALSE_ROWS["valid"], FALSE_ROWS["test"]}


def test_false_rows_keep_their_names_when_entities_are_hidden():
    facts = make_frame(FACTS).with_columns(label=1)
    rows = pl.concat([facts, make_frame([FALSE_ROWS["train"]]).with_columns(label=0)])
    frames = {
        "train": rows,
        "valid": make_frame(FACTS[5:6]),
        "test": make_frame([("e10", "next", "e12")]),
    }
    graph = build_graph_from_frames(frames, DataSettings(unseen_share=1))
    assert len(graph.entities) < ENTITY_COUNT
    assert decode_triples(graph, graph.train_false_triples) == [FALSE_ROWS["train"]]
    assert decode_triples(graph, graph.false_triples) == [FALSE_ROWS["train"]]


def test_typed_negatives_of_a_complete_relation_come_from_all_entities():
    facts = [(f"plant{i}", "needs", tail) for i in range(6) for tail in ("light", "water")]
    graph = make_graph({"train": [*facts, ("bed0", "next_to", "bed1")]})
    for batch in list_epoch_batches(graph, NegativeSettings(name="typed", count=500, side="both")):
        for pool in batch.negatives:
            assert len(pool.unique()) == len(graph.entities)


def test_typed_negatives_learn_a_relation_with_one_tail(tmp_path):
    plants = [f"plant{i}" for i in range(12)]
    facts = [(plant, "is_a", "flora") for plant in plants]
    facts += [(plant, "grows_in", f"bed{i % 3}") for i, plant in enumerate(plants)]
    frames = {"train": make_frame(facts[:-1]), "valid": make_frame(facts[-1:])}
    trainer = {"max_epochs": 30, "patience": None}
    tercet.train(frames, output=tmp_path, negatives="typed", trainer=trainer)
    queries = [(plant, "is_a", None) for plant in plants]
    answers = tercet.load(tmp_path / "last.ckpt").predict_many(queries, top=1, include_known=True)
    assert answers["tail"].to_list() == ["flora"] * len(plants)
