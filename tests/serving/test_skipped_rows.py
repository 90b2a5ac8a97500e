"""A row with an unknown name is reported, and the other rows of its batch are answered."""

import json
import math

import pytest

from tercet.cli.main import main
from tercet.common.errors import SkippedRowsWarning, TercetError
from tests.support import get_demo_facts, write_tsv

FACTS = get_demo_facts()[:3]
UNKNOWN_TRIPLE = (FACTS[0][0] + "x", *FACTS[0][1:])
TRIPLES = [FACTS[0], UNKNOWN_TRIPLE, FACTS[1], (FACTS[2][0], "?", FACTS[2][2]), FACTS[2]]


def test_score_and_judge_keep_the_indices_of_skipped_rows(demo_run):
    model = demo_run.model
    with pytest.warns(SkippedRowsWarning, match="Skipped 2 of 5 rows") as records:
        scores = model.score(TRIPLES)
    assert f"Triple 2: Unknown entity '{UNKNOWN_TRIPLE[0]}'. Did you" in str(records[0].message)
    assert "Triple 4: Unknown relation '?'" in str(records[0].message)
    assert records[0].message.row_indices == [1, 3]
    assert records[0].filename == __file__
    assert scores[::2] == model.score(FACTS)
    assert all(map(math.isnan, scores[1::2]))
    with pytest.warns(SkippedRowsWarning):
        table = model.judge(TRIPLES)
    assert table[::2].equals(model.judge(FACTS))
    assert table[1::2].rows() == [(*triple, None, None, None) for triple in TRIPLES[1::2]]


def test_predict_many_keeps_the_query_numbers(demo_run):
    queries = [(head, relation, None) for head, relation, _ in TRIPLES[:3]]
    with pytest.warns(SkippedRowsWarning, match="Query 2: Unknown entity"):
        table = demo_run.model.predict_many(queries, top=2)
    assert table["query"].to_list() == [1, 1, 3, 3]
    assert table.drop("query").equals(demo_run.model.predict_many(queries[::2], 2).drop("query"))


def test_long_report_is_truncated_but_lists_every_index(demo_run):
    with pytest.warns(SkippedRowsWarning, match="30 more rows") as records:
        demo_run.model.score([FACTS[0]] + [UNKNOWN_TRIPLE] * 50)
    assert records[0].message.row_indices == list(range(1, 51))


def test_batch_without_any_answerable_row_raises(demo_run):
    with pytest.raises(TercetError, match="Query 1: Unknown entity"):
        demo_run.model.predict_many([(*UNKNOWN_TRIPLE[:2], None)])


def test_commands_answer_the_other_rows_and_print_a_note(demo_run, tmp_path, capfd):
    triples_path = write_tsv(tmp_path / "triples.tsv", TRIPLES[:3])
    main(["score", str(demo_run.checkpoint), str(triples_path), "--sort", "--json"])
    output, notes = capfd.readouterr()
    assert [row["score"] is None for row in json.loads(output)] == [False, False, True]
    assert f"Note: Skipped 1 of 3 rows.\n  {triples_path}, line 2: Unknown entity" in notes
    queries_path = write_tsv(
        tmp_path / "queries.tsv", [(*triple[:2], "?") for triple in TRIPLES[:3]]
    )
    main(["predict", str(demo_run.checkpoint), "--queries", str(queries_path), "--json"])
    output, notes = capfd.readouterr()
    assert {row["query"] for row in json.loads(output)} == {1, 3}
    assert f"{queries_path}, line 2: Unknown entity" in notes
