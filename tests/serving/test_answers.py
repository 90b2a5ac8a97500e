"""Self-loops and triples labelled false are excluded from the answers."""

from itertools import pairwise

import polars as pl
import pytest

import tercet
from tests.support import write_splits

TOWNS = [f"town{i}" for i in range(8)]
FACTS = [
    *((left, "borders", right) for left, right in pairwise(TOWNS)),
    *((right, "borders", left) for left, right in pairwise(TOWNS)),
    *((town, "trades_with", "town7") for town in TOWNS),  # has one self-loop
]
FALSE_ROWS = {
    "train": ("town0", "borders", "town3"),
    "valid": ("town0", "borders", "town4"),
    "test": ("town0", "borders", "town5"),
}
HELD_OUT = {"valid": ("town1", "trades_with", "town2"), "test": ("town2", "trades_with", "town3")}


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    directory = tmp_path_factory.mktemp("towns")
    facts = {"train": FACTS} | {split: [fact] for split, fact in HELD_OUT.items()}
    rows = {
        split: [*((*fact, 1) for fact in facts[split]), (*FALSE_ROWS[split], 0)] for split in facts
    }
    rows["train"].append((*FACTS[0], 0))  # labelled both true and false
    options = {"trainer.max_epochs": 1, "model.dim": 4}
    data = write_splits(directory, rows)
    return tercet.train(data, "distmult", output=directory / "run", options=options).model


def is_proposed(predictor, triple, column, include_known=True):
    query = [None if index == column else name for index, name in enumerate(triple)]
    answers = predictor.predict_many([query], top=99, include_known=include_known)
    return triple in answers.select("head", "relation", "tail").rows()


@pytest.mark.parametrize("include_known", [False, True])
@pytest.mark.parametrize("column", range(3))
def test_self_loop_is_proposed_only_in_a_relation_that_has_one(predictor, column, include_known):
    assert not is_proposed(predictor, ("town0", "borders", "town0"), column, include_known)
    assert is_proposed(predictor, ("town0", "trades_with", "town0"), column, include_known)


@pytest.mark.parametrize("include_known", [False, True])
@pytest.mark.parametrize("column", range(3))
def test_rows_labelled_false_are_never_proposed(predictor, column, include_known):
    for triple in FALSE_ROWS.values():
        assert not is_proposed(predictor, triple, column, include_known)
    assert is_proposed(predictor, ("town0", "borders", "town6"), column, include_known)


def test_row_labelled_both_true_and_false_is_a_known_fact(predictor):
    assert is_proposed(predictor, FACTS[0], 2)


@pytest.mark.parametrize("as_file", [False, True])
def test_false_rows_of_a_new_graph_are_never_proposed(as_file, tmp_path):
    data = write_splits(tmp_path, {"train": FACTS, "valid": [HELD_OUT["valid"]]})
    run = tercet.train(data, "rule_only", output=tmp_path / "run")
    rows = [
        ("a", "trades_with", "b", 1),
        ("c", "trades_with", "d", 1),
        ("a", "trades_with", "c", 0),
    ]
    graph = pl.DataFrame(rows, ["head", "relation", "tail", "label"], orient="row")
    graph.write_csv(tmp_path / "new.csv")
    predictor = tercet.load(run.checkpoint, tmp_path / "new.csv" if as_file else graph)
    assert not is_proposed(predictor, ("a", "trades_with", "c"), 2)
    assert is_proposed(predictor, ("a", "trades_with", "d"), 2)
