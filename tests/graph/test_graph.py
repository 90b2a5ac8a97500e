from collections import Counter

import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.common.errors import TercetError
from tercet.graph.graph import Side
from tercet.graph.hashing import hash_facts, map_to_unit_interval
from tercet.graph.index import TripleIndex
from tercet.graph.inspection import collect_warnings, inspect_graph
from tercet.graph.splits import split_holdout
from tercet.graph.words import convert_name_to_phrase, split_words
from tests.support import decode_triples, make_graph, make_random_graph, make_random_splits

id_triples = st.lists(
    st.tuples(st.integers(0, 6), st.integers(0, 2), st.integers(0, 6)), min_size=1
)
name_triples = id_triples.map(lambda rows: [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in rows])


@given(id_triples, id_triples)
def test_triple_index_matches_a_set(stored_triples, query_triples):
    index = TripleIndex(torch.tensor(stored_triples), 7, 3)
    facts, queries = set(stored_triples), torch.tensor(query_triples)
    assert index.contains_triples(queries).tolist() == [triple in facts for triple in query_triples]
    starts, members, counts = index.list_slot_entities()
    for side in Side:
        anchor, answer = side.anchor_column, side.answer_column
        answers = torch.stack(index.find_answers(queries[:, anchor], queries[:, 1], side), dim=1)
        expected_answers = [
            [query_index, fact[answer]]
            for query_index, query in enumerate(query_triples)
            for fact in facts
            if (fact[anchor], fact[1]) == (query[anchor], query[1])
        ]
        assert answers.tolist() == sorted(expected_answers)
        for relation in range(3):
            span = slice(*starts[side * 3 + relation :][:2])
            slot_counts = dict(zip(members[span].tolist(), counts[span].tolist(), strict=True))
            assert slot_counts == Counter(fact[answer] for fact in facts if fact[1] == relation)


def test_triple_index_rejects_key_overflow():
    with pytest.raises(TercetError, match="past the limit"):
        TripleIndex(torch.zeros(1, 3, dtype=torch.int64), 10**8, 1000)


@given(name_triples, name_triples, name_triples)
def test_build_graph_preserves_triples_and_ignores_later_splits_and_order(train, valid, test):
    graph = make_graph({"train": train, "valid": valid, "test": test})
    for split, triples in {"train": train, "valid": valid, "test": test}.items():
        assert sorted(decode_triples(graph, graph.get_facts(split))) == sorted(triples)
    other = make_graph({"train": train[::-1], "valid": valid[::-1], "test": [("new", "r0", "e0")]})
    assert torch.equal(graph.get_facts_up_to_split("valid"), other.get_facts_up_to_split("valid"))
    assert [graph.hashes[key] == other.hashes[key] for key in graph.hashes] == [True, True, False]


@given(name_triples, st.integers(0, 99), st.floats(0.01, 0.49))
def test_split_holdout_partitions_facts_and_keeps_all_names_in_train(triples, seed, fraction):
    unsplit_graph = make_graph({"train": triples})
    try:
        graph = split_holdout(unsplit_graph, ["valid", "test"], fraction, seed)
    except TercetError:
        assert len(set(triples)) < len(unsplit_graph.entities) + len(unsplit_graph.relations) + 2
        return
    assert sorted(decode_triples(graph, graph.get_facts_up_to_split("test"))) == sorted(
        set(triples)
    )
    assert len(graph.valid) > 0 and len(graph.test) > 0
    assert len(graph.train[:, ::2].unique()) == len(graph.entities)
    assert len(graph.train[:, 1].unique()) == len(graph.relations)


def test_split_holdout_depends_on_the_seed():
    unsplit_graph = make_graph({"train": make_random_splits()["train"]})
    first, repeated, other = (
        split_holdout(unsplit_graph, ["valid"], 0.1, seed).valid for seed in (1, 1, 2)
    )
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)


def test_fact_hashes_are_the_same_in_every_release():
    graph = make_graph({"train": [("São Paulo", "in", "Brazil")]})
    hashes = hash_facts(graph, graph.train)
    assert hashes.tolist() == [-1249190298630029676]
    assert map_to_unit_interval(hashes, 7).tolist() == [0.1822503666424905]


def test_facts_keep_their_split_as_the_graph_grows():
    facts = make_random_splits(entities=100, facts=6000)["train"]
    added_facts = [(f"A{i}", "A_relation", "a0_b0") for i in range(3)]  # these shift all ids
    small, large = (
        split_holdout(make_graph({"train": rows}), ["valid", "test"], 0.1, 3)
        for rows in (facts[:2500], facts + added_facts)
    )
    for split in ("train", "valid", "test"):
        assert set(decode_triples(small, small.get_facts(split))) < set(
            decode_triples(large, large.get_facts(split))
        )
    assert [len(large.valid), len(large.test)] == pytest.approx([500, 500], abs=65)  # 3 sigma


def test_capped_split_never_takes_a_former_training_fact(monkeypatch):
    monkeypatch.setattr("tercet.graph.splits.MAX_HELD_OUT", 50)
    facts = make_random_splits(entities=100, facts=6000)["train"]
    small, large = (
        split_holdout(make_graph({"train": rows}), ["valid", "test"], 0.1, 3)
        for rows in (facts[:2500], facts)
    )
    assert len(large.valid) == len(large.test) == 50
    assert set(decode_triples(small, small.train)) < set(decode_triples(large, large.train))


def test_split_holdout_rejects_a_star_graph():
    with pytest.raises(TercetError, match="only one of an entity"):
        split_holdout(
            make_graph({"train": [("hub", "r", f"e{i}") for i in range(50)]}), ["valid"], 0.1, 0
        )


def test_inspect_graph_counts_leaks_duplicates_and_unseen_entities():
    train = [(f"p{i}", "parent", f"c{i}") for i in range(10)]
    train += [(f"c{i}", "child", f"p{i}") for i in range(9)] + [("p0", "likes", "p1")] * 2
    test = [("c9", "child", "p9"), ("p1", "parent", "p0"), train[0], ("new", "likes", "p0")]
    graph = make_graph({"train": train, "test": test})
    report = inspect_graph(graph)
    assert report["duplicates"] == {"train": 1, "test": 0}
    assert report["degree"] == {"min": 1, "median": 2, "mean": 2.1, "max": 4}
    assert report["test"] == {
        "unseen_entities": 1,
        "facts_with_unseen_entities": 1,
        "facts_in_train": 1,
        "facts_reversed_in_train": 3,
        "facts_leaked_by_inverse": 2,
        "negatives_in_train": 0,
    }
    assert len(collect_warnings(graph, TripleIndex(graph.train, len(graph.entities), 3))) == 3


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("__heavy_metal_1", ["heavy", "metal"]),
        ("apollo_11", ["apollo", "11"]),
        ("http://example.org/São_Paulo", ["são", "paulo"]),
        ("?!", ["?!"]),
    ],
)
def test_split_words_of_entity_names(name, words):
    assert split_words(convert_name_to_phrase(name)) == words


def test_names_whose_hashes_collide_stay_distinct(monkeypatch):
    expected, compute_hash = make_random_graph(), pl.Series.hash
    monkeypatch.setattr(
        pl.Series, "hash", lambda names, seed: compute_hash(names, seed) % (2**63 if seed else 2)
    )
    assert make_random_graph().hashes == expected.hashes
