import pandas as pd
import pytest

import tercet
from tercet.common.errors import TercetError
from tercet.graph.id_mapping import COLUMNS
from tests.support import get_demo_facts, make_random_splits, write_splits

FACTS = set(get_demo_facts())
HEAD, RELATION, TAIL = min(fact for fact in FACTS if fact[1] == "sister_of")


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    options = {"trainer.max_epochs": 10, "model.reciprocal": False}
    return tercet.train("demo", output=tmp_path_factory.mktemp("run"), options=options).model


def get_triples(answers):
    return [tuple(answer[column] for column in COLUMNS) for answer in answers]


@pytest.mark.parametrize("include_known", [False, True])
@pytest.mark.parametrize("missing_part", COLUMNS)
def test_predict_returns_the_highest_scores(missing_part, include_known, predictor):
    query = {"head": HEAD, "relation": RELATION, "tail": TAIL}
    candidates = predictor.relations if missing_part == "relation" else predictor.entities
    triples = [tuple((query | {missing_part: name}).values()) for name in candidates]
    triples = [triple for triple in triples if triple[0] != triple[2]]  # the demo has no self-loop
    triples = [triple for triple in triples if include_known or triple not in FACTS]
    ranking = sorted(zip(predictor.score(triples), triples, strict=True), reverse=True)
    expected_scores, expected_triples = map(list, zip(*ranking[:8], strict=True))
    answers = predictor.predict(**query | {missing_part: None}, top=8, include_known=include_known)
    assert get_triples(answers) == expected_triples
    assert [answer["score"] for answer in answers] == pytest.approx(expected_scores, abs=1e-4)
    assert [answer["known"] for answer in answers] == [
        triple in FACTS for triple in expected_triples
    ]


def test_score_is_independent_of_the_batch(predictor):
    facts = sorted(FACTS)
    single_scores = [predictor.score([fact])[0] for fact in facts[:5]]
    assert single_scores == pytest.approx(predictor.score(facts)[:5], abs=1e-5)


def test_facts_held_out_of_the_training_file_are_known(predictor):
    answers = predictor.predict_many([(*fact[:2], None) for fact in FACTS], top=3)
    assert len(answers) and not FACTS & set(answers.select(COLUMNS).rows())


def test_facts_of_a_separate_test_file_are_not_known(tmp_path):
    splits = make_random_splits()
    run = tercet.train(
        write_splits(tmp_path, splits), output=tmp_path / "run", trainer={"max_epochs": 1}
    )
    head, relation, tail = splits["test"][0]
    assert tail in [answer["tail"] for answer in run.model.predict(head, relation, top=10**9)]


def test_predict_many_preserves_the_query_order(predictor):
    queries = [
        (HEAD, RELATION, None),
        (HEAD, "?", TAIL),
        ("", "lives_in", "Oldport"),
        (HEAD, "aunt_of", None),
    ]
    table = predictor.predict_many(queries, top=3)
    assert table["query"].to_list() == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4]
    expected = []
    for query in queries:
        names = (None if name in ("", "?") else name for name in query)
        expected += get_triples(predictor.predict(*names, top=3))
    assert table.select(COLUMNS).rows() == expected
    with pytest.raises(TercetError, match="Query 2: leave exactly one"):
        predictor.predict_many([queries[0], (HEAD, RELATION, TAIL)])


def test_predict_requires_exactly_one_missing_part(predictor):
    for names in [(HEAD,), (HEAD, RELATION, TAIL)]:
        with pytest.raises(TercetError, match="Exactly one of head, relation and tail"):
            predictor.predict(*names)


def test_probabilities_separate_facts_from_negatives(predictor):
    facts = [fact for fact in sorted(FACTS) if fact[1] == "mother_of"]
    negatives = {(*fact[:2], facts[index - 40][2]) for index, fact in enumerate(facts)} - FACTS
    triples = facts + sorted(negatives)
    table = predictor.judge(pd.DataFrame(triples))
    assert table.select(COLUMNS).rows() == triples
    assert table["probability"][: len(facts)].mean() > 0.8
    assert table["probability"][len(facts) :].mean() < 0.2
    assert (table["verdict"] == (table["probability"] >= 0.5)).all()


def test_unknown_name_error_suggests_similar_names(predictor):
    with pytest.raises(TercetError, match=f"Unknown entity .* Did you mean '{HEAD}'"):
        predictor.predict(head=HEAD.upper() + "x", relation=RELATION)
    with pytest.raises(TercetError, match=r"Triple 2: Unknown relation 'sister'.*'sister_of'"):
        predictor.score([("nobody", RELATION, TAIL), (HEAD, "sister", TAIL)])
    with pytest.raises(TercetError, match="Item 1 is not a"):
        predictor.score((HEAD, RELATION, TAIL))
    assert predictor.score([]) == []
