"""Checkpoints store labels, queries accept them, and outputs show them."""

from dataclasses import replace

import polars as pl
import pytest
import torch

import tercet
from tercet.common.errors import SkippedRowsWarning, TercetError
from tercet.graph.id_mapping import COLUMNS
from tercet.serving.vocabulary import Vocabulary
from tests.serving import garden
from tests.support import make_frame

LABEL_COLUMNS = ["head_label", "relation_label", "tail_label"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    model = garden.make_rule_model(garden.make_garden_graph())
    return garden.save_calibrated_model(model, tmp_path_factory.mktemp("labels") / "best.ckpt")


@pytest.fixture(scope="module")
def predictor(checkpoint):
    return tercet.load(checkpoint)


def test_checkpoint_stores_labels_and_types(predictor):
    graph = garden.make_garden_graph()
    assert (predictor.labels, predictor.types) == (graph.labels, graph.types)
    assert predictor.relation_labels == garden.RELATION_LABELS


def test_checkpoint_with_misaligned_labels_is_refused(checkpoint, tmp_path):
    torch.save(torch.load(checkpoint) | {"labels": '["one"]'}, tmp_path / "bad.ckpt")
    with pytest.raises(TercetError, match="do not fit together"):
        tercet.load(tmp_path / "bad.ckpt")


def test_graph_without_labels_has_no_label_fields(tmp_path):
    model = garden.make_rule_model(garden.make_garden_graph(labels=None, types=None))
    predictor = tercet.load(garden.save_calibrated_model(model, tmp_path / "best.ckpt"))
    (answer,) = predictor.predict(head="P8", relation="r1", top=1)
    expected_columns = [*COLUMNS, "score", "probability", "verdict"]
    assert list(answer) == [*expected_columns, "known", "reasons", "note"]
    assert list(answer["reasons"][0]) == ["rule", "confidence", "support", "facts"]
    assert list(answer["reasons"][0]["facts"][0]) == list(COLUMNS)
    assert predictor.judge(garden.VALID).columns == expected_columns
    assert "rule_label" not in predictor.rules().table()


@pytest.mark.parametrize(
    ("triple", "expected"),
    [
        (("Basil", "grows in", "North bed"), ("P0", "r1", "B0")),
        (("bASIL", "Grows In", "B3"), ("P0", "r1", "B3")),
        (("P7", "r1", "B0"), ("P7", "r1", "B0")),  # an id takes precedence over P6's label
        (("Sage", "r2", "SAGE"), ("P4", "r2", "P5")),  # and an exact label over another case
        (("Rose", "grows in", "rose"), ("P1", "r1", "B1")),  # the slots' types choose
    ],
)
def test_queries_resolve_ids_and_labels(triple, expected, predictor):
    assert predictor.judge([triple]).select(COLUMNS).row(0) == expected
    assert predictor.score([triple]) == predictor.score([expected])
    assert predictor.predict(*triple[:2]) == predictor.predict(*expected[:2])
    answers = predictor.predict_many([(None, *triple[1:])])
    assert answers.equals(predictor.predict_many([(None, *expected[1:])]))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (("Mint", "r1", None), r"ambiguous.* 'P2' \('Plant', 'Thing'\), 'P3' \('Plant'"),
        (("sage", "r1", None), "ambiguous.* 'P4' .*'P5'"),
        (("Rose", None, "B0"), r"'B1' \('Bed', 'Thing'\), 'P1'"),
        (("Basel", "r1", None), "Unknown entity 'Basel'. Did you mean 'Basil'"),
        (("Rose", "grow in", None), "Unknown relation 'grow in'. Did you mean 'grows in'"),
        (("", "r1", None), "Unknown entity ''"),
    ],
)
def test_unresolved_text_is_reported(query, message, predictor):
    with pytest.raises(TercetError, match=message):
        predictor.predict(*query)


def test_judge_keeps_the_text_of_a_skipped_row(predictor):
    with pytest.warns(SkippedRowsWarning, match="Triple 1: The entity label 'Mint' is ambiguous"):
        table = predictor.judge([("Mint", "r1", "B0"), ("Basil", "r1", "B3")])
    assert table.select(*COLUMNS, *LABEL_COLUMNS).rows() == [
        ("Mint", "r1", "B0", None, None, None),
        ("P0", "r1", "B3", "Basil", "grows in", None),
    ]


def test_question_mark_is_a_blank_even_if_it_is_a_label(predictor):
    assert predictor.predict_many([("P8", "r1", "?")], top=1)["tail"].to_list() == ["B0"]


def test_reasons_show_labels_and_rule_files_keep_ids(predictor, tmp_path):
    (answer,) = predictor.predict(head="Plant 8", relation="grows in", top=1)
    assert [answer[column] for column in LABEL_COLUMNS] == ["Plant 8", "grows in", "North bed"]
    path_reason, constant_reason = answer["reasons"]
    assert path_reason["facts"][1] == dict(
        zip(
            [*COLUMNS, *LABEL_COLUMNS],
            ["P4", "r1", "B0", "Sage", "grows in", "North bed"],
            strict=True,
        )
    )
    assert constant_reason["rule"] == 'r1(X, "B0") <= r2(A, X)'
    labelled_rule = '"grows in [r1]"(X, "North bed [B0]") <= "shades [r2]"(A, X)'
    assert constant_reason["rule_label"] == labelled_rule
    assert labelled_rule in repr(predictor.rules())
    predictor.rules().save(tmp_path / "rules.txt")
    assert constant_reason["rule"] in (tmp_path / "rules.txt").read_text()


def test_new_graph_supplies_labels_and_types(checkpoint):
    graph = garden.make_garden_graph(labels={"P8": "Fern", "B0": "Pot"})
    graph = replace(
        graph, entities=[f"new_{name}" for name in graph.entities], relation_labels=None
    )
    predictor = tercet.load(checkpoint, graph)
    answers = pl.DataFrame(predictor.predict(head="Fern", relation="grows in", reasons=0))
    assert answers.select("tail", *LABEL_COLUMNS).row(0) == ("new_B0", "Fern", "grows in", "Pot")
    assert set(answers["tail"]) == {f"new_{name}" for name in (*garden.BEDS, "U0")}
    assert "head_label" not in tercet.load(checkpoint, garden.FACTS).judge(garden.VALID)


def test_suggestion_candidates_of_a_large_vocabulary_include_the_similar_label():
    names = [f"Q{index}" for index in range(20_000)]
    labels = [f"item {index}" for index in range(19_999)] + ["Metformin"]
    candidates = Vocabulary("entity", names, labels).list_suggestion_candidates("metfromin")
    assert "Metformin" in candidates and len(candidates) < len(names)


def test_new_graph_as_a_data_frame_supplies_labels(checkpoint):
    frame = make_frame(garden.FACTS).with_columns(head_name="Name of " + pl.col("head"))
    (answer,) = tercet.load(checkpoint, frame).predict("Name of P8", "r2", top=1)
    assert (answer["head"], answer["head_label"]) == ("P8", "Name of P8")
