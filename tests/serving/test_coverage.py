"""A name with no training fact gets no answer or verdict from its random vector."""

import polars as pl
import pytest
import torch

import tercet
from tercet.cli.main import main
from tercet.common.errors import SkippedRowsWarning, TercetError
from tests.support import make_frame, make_random_splits, write_tsv

SPLITS = make_random_splits()
# "a0_b9" shares the word "a0" with training entities. "stranger" shares none.
NEW_ENTITIES = {"stranger", "a0_b9"}
NEW_FACTS = [("stranger", "r0", "a0_b0"), ("a0_b9", "r0", "a0_b0"), ("a0_b0", "r_new", "a1_b0")]
FRAMES = {
    split: make_frame(facts + NEW_FACTS * (split == "test")) for split, facts in SPLITS.items()
}
MODEL_OPTIONS = {
    "frequency": {},
    "rule_only": {},
    "hybrid": {"rules.effort": 0.01, "model.dim": 4, "model.hidden": 4, "model.shortlist": 8},
}


def train_model(output_directory, model="distmult", options=None, **groups):
    options = (
        {"trainer.max_epochs": 1} | MODEL_OPTIONS.get(model, {"model.dim": 4}) | (options or {})
    )
    return tercet.train(FRAMES, model, output=output_directory, options=options, **groups).model


def list_proposed(predictor, part, **query):
    return {answer[part] for answer in predictor.predict(**query, top=999, include_known=True)}


def list_proposed_new_entities(predictor):
    tails = list_proposed(predictor, "tail", head="a0_b0", relation="r0")
    assert tails == list_proposed(predictor, "head", relation="r0", tail="a0_b0")
    assert tails >= {head for head, _, _ in SPLITS["train"]}
    return tails & NEW_ENTITIES


@pytest.mark.parametrize(
    ("model", "options"),
    [("complex", {}), ("distmult", {"pretrain": "transe"}), ("pair_mf", {}), ("hybrid", {})],
)
def test_untrained_names_get_no_answer_or_verdict(model, options, tmp_path):
    predictor = train_model(tmp_path, model, options)
    assert list_proposed_new_entities(predictor) == set()
    assert list_proposed(predictor, "relation", head="a0_b0", tail="a1_b0") == {"r0", "r1", "r2"}
    with pytest.raises(TercetError, match="entity 'stranger' has no training fact"):
        predictor.predict(head="stranger", relation="r0")
    with pytest.raises(TercetError, match="relation 'r_new' has no training fact"):
        predictor.predict(head="a0_b0", relation="r_new")
    with pytest.warns(SkippedRowsWarning, match="Skipped 3 of 4 rows"):
        table = predictor.judge([SPLITS["train"][0], *NEW_FACTS])
    assert table["verdict"].is_null().to_list() == [False, True, True, True]


@pytest.mark.parametrize(
    ("kind", "untrained_names"), [("entities", NEW_ENTITIES), ("relations", {"r_new"})]
)
def test_vectors_of_untrained_names_are_omitted(kind, untrained_names, tmp_path, capfd):
    predictor = train_model(tmp_path, options={"model.reciprocal": False})
    with pytest.warns(SkippedRowsWarning, match=f"Omitted {len(untrained_names)} of .* {kind}"):
        names, vectors = predictor.vectors(kind)
    all_names, model = getattr(predictor, kind), predictor.model
    assert names == [name for name in all_names if name not in untrained_names]
    table = model.entities.table if kind == "entities" else model.per_relation["r"]
    assert torch.equal(vectors, table.weight[list(map(all_names.index, names))].flatten(1))
    capfd.readouterr()
    main(["export", str(tmp_path / "best.ckpt"), *["--relations"] * (kind == "relations")])
    output, notes = capfd.readouterr()
    assert [line.split()[0] for line in output.splitlines()[1:]] == names
    assert notes.startswith("Note: Omitted")


def test_model_without_weights_still_answers_for_a_new_entity(tmp_path):
    predictor = train_model(tmp_path, "frequency")
    assert predictor.score(NEW_FACTS[:1]) == predictor.score([("a1_b0", "r0", "a0_b0")])


def test_entity_with_a_trained_word_is_answered(tmp_path):
    predictor = train_model(tmp_path, entities="words")
    assert list_proposed_new_entities(predictor) == {"a0_b9"}
    assert predictor.predict(head="a0_b9", relation="r0")


def test_entity_with_a_pretrained_word_is_answered(tmp_path):
    vectors_path = write_tsv(tmp_path / "words.txt", [("a0", "1 0"), ("stranger", "0 1")])
    predictor = train_model(tmp_path, options={"entities.vectors": vectors_path}, entities="words")
    assert list_proposed_new_entities(predictor) == NEW_ENTITIES
    write_tsv(vectors_path := tmp_path / "fewer.txt", [("a0", "1 0"), ("a1", "0 1")])
    options = {"entities.vectors": vectors_path}
    predictor = train_model(tmp_path / "fewer", options=options, entities="words")
    assert list_proposed_new_entities(predictor) == {"a0_b9"}


def test_entity_with_an_encoded_text_is_answered(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tercet.pipeline.initialization.encode_texts", lambda texts, _: torch.randn(len(texts), 4)
    )
    assert list_proposed_new_entities(train_model(tmp_path, entities="text")) == NEW_ENTITIES


def train_with_rules(output_directory, rule, model="distmult", **groups):
    options = {"rules.path": write_tsv(output_directory / "rules.txt", [[rule]])}
    return train_model(output_directory, model, options, rules="file", **groups)


@pytest.mark.parametrize(
    ("model", "inject"), [("distmult", "pre"), ("distmult", "joint"), ("rule_only", "none")]
)
def test_relation_that_rules_train_is_answered(model, inject, tmp_path):
    predictor = train_with_rules(tmp_path, "r_new(X, Y) <= r0(X, Y)", model, inject=inject)
    tails = list_proposed(predictor, "tail", head="a0_b0", relation="r_new")
    assert tails >= {head for head, _, _ in SPLITS["train"]} - {"a0_b0"}


def test_rule_without_premise_facts_does_not_cover_its_head(tmp_path):
    predictor = train_with_rules(tmp_path, "r_new(X, Y) <= r_new(Y, X)", inject="pre")
    assert predictor.predict(head="a0_b0", relation="r_new") == []


def test_relation_with_rules_only_at_prediction_gets_only_their_conclusions(tmp_path):
    predictor = train_with_rules(tmp_path, "r_new(X, Y) <= r0(X, Y)", inject="post")
    expected = {tail for *query, tail in SPLITS["train"] if query == ["a0_b0", "r0"]} - {"a0_b0"}
    assert list_proposed(predictor, "tail", head="a0_b0", relation="r_new") == expected != set()
    concluded_tail = min(expected)
    other_tail = min({head for head, _, _ in SPLITS["train"]} - expected - {"a0_b0"})
    assert "r_new" in list_proposed(predictor, "relation", head="a0_b0", tail=concluded_tail)
    assert "r_new" not in list_proposed(predictor, "relation", head="a0_b0", tail=other_tail)
    with pytest.warns(SkippedRowsWarning, match="Triple 2: .* no rule concludes"):
        predictor.score([("a0_b0", "r_new", concluded_tail), ("a0_b0", "r_new", other_tail)])


def make_click_log():
    """60 result lists of three documents each. No document occurs twice."""
    texts = "red fox forest", "fast car engine", "green tea cup", "blue sea wave", "old town hall"
    rows = [
        (f"s{index}", "query", f"user{index % 3}", f"{index}/{rank}", rank, int(rank == 2), text)
        for index in range(60)
        for rank, text in enumerate((texts * 2)[index % 5 :][:3], 1)
    ]
    columns = ["list", "query", "user", "document", "rank", "clicked", "text"]
    return pl.DataFrame(rows, columns, orient="row")


def test_click_model_proposes_every_document_with_a_vector(tmp_path):
    options = {"trainer.max_epochs": 1, "model.dim": 4, "data.topics": 4}
    run = tercet.train(make_click_log(), "distmult", output=tmp_path, clicks=True, options=options)
    graph, vectors = run.model.model.graph, run.model.model.entities.table.weight
    query, user, _ = graph.train[0].tolist()
    expected = {name for name, vector in zip(graph.entities, vectors, strict=True) if vector.any()}
    assert set(run.model.vectors()[0]) == expected
    assert len(expected) > len(graph.train[:, ::2].unique())
    names = {"head": graph.entities[query], "relation": graph.relations[user]}
    assert list_proposed(run.model, "tail", **names) == expected - {names["head"]}
