"""Predictions and verdicts respect the types that each relation takes."""

from dataclasses import replace

import pytest

import tercet
from tercet.common.errors import TercetError
from tercet.graph.entity_types import TypeConstraints
from tercet.graph.graph import Side
from tests.serving import garden
from tests.support import make_graph


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    model = garden.make_embedding_model(garden.make_garden_graph())
    path = tmp_path_factory.mktemp("types") / "best.ckpt"
    return tercet.load(garden.save_calibrated_model(model, path))


def predict_names(predictor, column, **arguments):
    return {answer[column] for answer in predictor.predict(top=99, **arguments)}


@pytest.mark.parametrize(
    ("head_counts", "expected"),
    [
        ({"A": 50, "B": 2}, ["A"]),
        ({"A": 30, "B": 20, "C": 1}, ["A", "B"]),
        ({"A|Thing": 30, "B|Thing": 20, "C|Thing": 1}, ["A", "B"]),
        ({"A": 90, "Small": 4}, ["A", "Small"]),  # most entities of the type are heads
        ({"A": 60, "B": 9, "C": 8, "D": 7, "E": 6, "F": 1}, ["A", "B", "C", "D"]),
        ({"": 10}, []),
    ],
)
def test_slot_types_cover_the_facts_except_rare_departures(head_counts, expected):
    facts = []
    for types, head_count in head_counts.items():
        names = [f"{types}:{index}" for index in range(5 if types == "Small" else 100)]
        facts += [(name, "other", ":hub") for name in names]
        facts += [(name, "tested", ":hub") for name in names[:head_count]]
    graph = make_graph({"train": facts})
    type_texts = [name.partition(":")[0] for name in graph.entities]
    graph = replace(graph, types=[text.split("|") if text else [] for text in type_texts])
    relation = graph.relations.index("tested")
    assert TypeConstraints(graph, graph).list_slot_types(relation, Side.HEAD) == expected


def test_predict_proposes_accepted_and_untyped_entities(predictor):
    assert predict_names(predictor, "tail", head="P0", relation="r1") == {"B1", "B2", "B3", "U0"}
    heads = predict_names(predictor, "head", relation="r1", tail="B0", include_known=True)
    assert heads == {*garden.PLANTS, "U0"}
    assert predict_names(predictor, "relation", head="P0", tail="B1") == {"r1"}


def test_known_fact_is_exempt_from_the_types(predictor):
    assert "P5" in predict_names(predictor, "tail", head="P0", relation="r1", include_known=True)
    relations = predict_names(predictor, "relation", head="P0", tail="P5", include_known=True)
    assert relations == {"r1", "r2"}


def test_type_argument_narrows_the_answers(predictor):
    query = {"head": "P0", "relation": "r2"}
    assert predict_names(predictor, "tail", **query, type="Herb") == set(garden.PLANTS[12:18])
    queries = [("P0", "r2", None), ("P0", "r1", None)]
    answers = predictor.predict_many(queries, top=99, type=["Herb", "Bed"])
    assert set(answers.filter(query=1)["tail"]) == set(garden.PLANTS[12:18])
    assert set(answers.filter(query=2)["tail"]) == {"B1", "B2", "B3"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"relation": "r1", "type": "Herbs"}, "Unknown type 'Herbs'. Did you mean 'Herb'"),
        ({"relation": "r1", "type": "Herb"}, "The tail of 'r1' takes 'Bed', and not 'Herb'"),
        ({"tail": "B0", "type": "Bed"}, "not a predicted relation"),
    ],
)
def test_invalid_type_argument_is_refused(arguments, message, predictor):
    with pytest.raises(TercetError, match=message):
        predictor.predict(head="P0", **arguments)


def test_type_argument_needs_a_graph_with_types(demo_run):
    model = demo_run.model
    with pytest.raises(TercetError, match="this graph has none"):
        model.predict(head=model.entities[0], relation=model.relations[0], type="Person")


def test_type_violation_is_false_unless_it_is_a_known_fact(tmp_path):
    triples = [garden.DEPARTURE, ("P1", "r1", "P5"), ("P1", "r1", "B0")]
    verdicts = []
    for types in (None, garden.TYPES):
        model = garden.make_embedding_model(garden.make_garden_graph(types=types))
        predictor = tercet.load(garden.save_calibrated_model(model, tmp_path / "best.ckpt"))
        predictor.model.thresholds.fill_(-1000)  # the model itself accepts every triple
        table = predictor.judge(triples)
        assert table["verdict"].equals(table["probability"] >= 0.5)
        verdicts.append(table["verdict"].to_list())
    assert verdicts == [[True, True, True], [True, False, True]]
