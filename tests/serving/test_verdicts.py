"""A triple has one probability and one verdict, and implausible triples are false."""

import random
from functools import cache
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tercet
from tercet.graph.id_mapping import COLUMNS
from tercet.models.scores import TwoSidedScorer
from tercet.models.verdicts import VERDICTS_KEY
from tests.support import decode_triples, make_frame

PLANTS = [f"plant{index}" for index in range(72)]
BEDS = [f"bed{index}" for index in range(12)]
SOILS = [f"soil{index}" for index in range(4)]
FACTS = [
    *((plant, "grows_in", BEDS[index % 12]) for index, plant in enumerate(PLANTS)),
    *((plant, "needs", SOILS[index % 4]) for index, plant in enumerate(PLANTS)),
    *((bed, "filled_with", SOILS[index % 4]) for index, bed in enumerate(BEDS)),
    *((plant, "shades", PLANTS[index + 12]) for index, plant in enumerate(PLANTS[:-12])),
]
# Each of these heads is new in its slot, but resembles the slot's members.
HELD_OUT = random.Random(0).sample([fact for fact in FACTS if fact[1] == "needs"], 24)
SPLITS = {
    "train": [fact for fact in FACTS if fact not in HELD_OUT],
    "valid": HELD_OUT[:14],
    "test": HELD_OUT[14:],
}
RELATIONS = sorted({relation for _, relation, _ in FACTS})
IMPLAUSIBLE_TRIPLES = {
    "ill-typed": [
        *product(BEDS, ["needs"], PLANTS[:20]),
        *product(PLANTS[:20], ["grows_in"], SOILS),
        *product(SOILS, ["filled_with"], SOILS),
    ],
    "reversed": [fact[::-1] for fact in SPLITS["train"]],
    "self-loop": [(plant, "shades", plant) for plant in PLANTS],
}
EMBEDDING = {"trainer.max_epochs": 30, "model.dim": 16, "data.batch_size": 32}
MINING = {"rules.effort": 0.01, "rules.length": 2}
RUNS = {
    "one-sided": {"model": "distmult", "options": EMBEDDING | {"model.reciprocal": False}},
    "reciprocal": {"model": "complex", "options": EMBEDDING | {"model.reciprocal": True}},
    "post": {"model": "distmult", "inject": "post", "options": EMBEDDING | MINING},
    "frequency": {"model": "frequency"},
    "rule_only": {"model": "rule_only", "options": MINING},
    "drum": {"model": "drum", "options": {"trainer.max_epochs": 10}},
    "hybrid": {"model": "hybrid", "options": MINING | {"model.dim": 8, "model.hidden": 8}},
}
INDUCTIVE_RUNS = ["rule_only", "drum", "hybrid"]


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    frames = {split: make_frame(facts) for split, facts in SPLITS.items()}
    return cache(
        lambda name: tercet.train(frames, output=tmp_path_factory.mktemp(name), **RUNS[name])
    )


def assert_answers_match_judge(predictor, answers):
    expected = predictor.judge(answers.select(COLUMNS))
    probabilities = answers["probability"].to_list()
    assert probabilities == pytest.approx(expected["probability"].to_list(), abs=1e-4)
    assert answers["verdict"].to_list() == expected["verdict"].to_list()
    assert answers["verdict"].to_list() == [probability >= 0.5 for probability in probabilities]


@pytest.mark.parametrize("name", RUNS)
@settings(max_examples=10)
@given(triple=st.tuples(*map(st.sampled_from, (PLANTS, RELATIONS, BEDS + SOILS))))
def test_probability_is_independent_of_the_query(name, get_run, triple):
    predictor = get_run(name).model
    (expected,) = predictor.judge([triple]).to_dicts()
    for column in COLUMNS:
        query = dict(zip(COLUMNS, triple, strict=True)) | {column: None}
        answers = predictor.predict(**query, top=999, include_known=True, reasons=0)
        (answer,) = (answer for answer in answers if answer[column] == expected[column])
        assert answer["probability"] == pytest.approx(expected["probability"], abs=1e-4)
        assert answer["verdict"] == expected["verdict"]


@pytest.mark.parametrize("name", RUNS)
def test_predict_many_matches_judge(name, get_run):
    predictor = get_run(name).model
    queries = [(*fact[:blank], None, *fact[blank + 1 :]) for fact in HELD_OUT for blank in range(3)]
    assert_answers_match_judge(predictor, predictor.predict_many(queries, top=4))


@pytest.mark.parametrize("kind", IMPLAUSIBLE_TRIPLES)
@pytest.mark.parametrize("name", RUNS)
def test_implausible_triples_are_false(name, kind, get_run):
    assert not get_run(name).model.judge(IMPLAUSIBLE_TRIPLES[kind])["verdict"].any()


@pytest.mark.parametrize("name", [name for name in RUNS if name != "frequency"])
def test_fact_whose_head_is_new_in_its_slot_is_true(name, get_run):
    assert get_run(name).model.judge(SPLITS["test"])["verdict"].mean() >= 0.8


@pytest.mark.parametrize("name", [name for name in RUNS if name != "one-sided"])
def test_probability_increases_with_the_head_query_score(name, get_run, monkeypatch):
    predictor = get_run(name).model
    before = predictor.judge(HELD_OUT)
    score_head_queries = TwoSidedScorer.score_head_queries
    monkeypatch.setattr(
        TwoSidedScorer, "score_head_queries", lambda *arguments: score_head_queries(*arguments) + 1
    )
    after = predictor.judge(HELD_OUT)
    assert after["score"].equals(before["score"])
    assert after["probability"].sum() > before["probability"].sum()


@pytest.mark.parametrize("name", [name for name in RUNS if name != "one-sided"])
def test_head_query_scores_equal_those_of_predict(name, get_run):
    predictor = get_run(name).model
    answers = predictor.predict_many([(None, "needs", soil) for soil in SOILS], top=20)
    vocabularies = predictor.entities, predictor.relations, predictor.entities
    ids = [
        list(map(list.index, vocabularies, row, strict=True))
        for row in answers.select(COLUMNS).rows()
    ]
    scores = TwoSidedScorer(predictor.model).score_head_queries(torch.tensor(ids))
    assert scores.tolist() == pytest.approx(answers["score"].to_list(), abs=1e-3)


@pytest.mark.parametrize("name", INDUCTIVE_RUNS)
def test_verdicts_hold_on_a_new_graph(name, get_run):
    def rename_entities(triples):
        return [(f"new_{head}", relation, f"new_{tail}") for head, relation, tail in triples]

    predictor = tercet.load(get_run(name).checkpoint, rename_entities(SPLITS["train"]))
    facts = rename_entities(SPLITS["test"])
    assert predictor.judge(facts)["verdict"].mean() >= 0.8
    for triples in IMPLAUSIBLE_TRIPLES.values():
        assert not predictor.judge(rename_entities(triples))["verdict"].any()
    queries = [(None, relation, tail) for _, relation, tail in facts]
    assert_answers_match_judge(predictor, predictor.predict_many(queries))


def test_rules_accept_training_facts_of_functional_relations(tmp_path):
    predictor = tercet.train("demo", "rule_only", output=tmp_path, options=MINING).model
    graph = predictor.model.graph
    table = predictor.judge(decode_triples(graph, graph.train))
    for relation in ("has_gender", "lives_in", "father_of", "mother_of"):
        assert table.filter(relation=relation)["verdict"].mean() > 0.8, relation


def test_checkpoint_without_verdict_state_uses_the_benchmark_thresholds(get_run):
    predictor = tercet.load(get_run("one-sided").checkpoint)
    del predictor.model.extras[VERDICTS_KEY]
    table = predictor.judge(IMPLAUSIBLE_TRIPLES["reversed"])
    thresholds = dict(zip(predictor.relations, predictor.model.thresholds.tolist(), strict=True))
    rows = table.select("relation", "score").rows()
    assert table["verdict"].to_list() == [score >= thresholds[name] for name, score in rows]
    assert table["verdict"].any()  # DistMult is symmetric


def test_uncalibrated_checkpoint_predicts_without_verdicts(get_run):
    predictor = tercet.load(get_run("reciprocal").checkpoint.with_name("last.ckpt"))
    answers = predictor.predict(head="plant0", relation="needs", top=2)
    assert [(answer["probability"], answer["verdict"]) for answer in answers] == [(None, None)] * 2
    with pytest.raises(tercet.TercetError, match="no thresholds yet"):
        predictor.judge(HELD_OUT)
