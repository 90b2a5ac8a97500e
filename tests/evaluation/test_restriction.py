"""Restricted ranking and relation prediction, against brute force."""

from statistics import mean

import pytest
import torch

from tercet.common.errors import TercetError
from tercet.evaluation.suite import EvaluationSettings, EvaluationSuite
from tests.evaluation.test_link import TableScorer
from tests.support import make_random_graph


@pytest.fixture
def graph():
    graph = make_random_graph(entities=30, relations=5, facts=900)
    graph.labels = [f"Label {index}" for index in range(30)]
    graph.types = [["odd" if index % 2 else "even"] for index in range(30)]
    return graph


def evaluate(graph, task_name, **options):
    torch.manual_seed(0)
    scorer = TableScorer(graph, lambda shape: torch.randint(6, shape))
    suite = EvaluationSuite(graph, [task_name], EvaluationSettings(memory_mb=1e-3, **options))
    (task,) = suite.build_tasks("test", suite.tasks)
    return scorer.scores, task.run(scorer).metrics, suite.describe_ranking(scorer)


def compute_rank(graph, scores, fact, column, candidates):
    known_facts = set(map(tuple, graph.get_facts_up_to_split("test").tolist()))
    triples = {(*fact[:column], candidate, *fact[column + 1 :]) for candidate in candidates}
    differences = [float(scores[t] - scores[tuple(fact)]) for t in triples - known_facts]
    return 1 + sum(d > 0 for d in differences) + sum(d == 0 for d in differences) / 2


@pytest.mark.parametrize(
    ("options", "relations", "candidates"),
    [
        ({"relations": ["r1", "r3"]}, [1, 3], range(30)),
        ({"candidate_type": "odd"}, range(5), range(1, 30, 2)),
        ({"candidates": [f"Label {i}" for i in range(9)], "relations": ["r0"]}, [0], range(9)),
        ({"candidates_path": "names.txt", "candidate_type": "even"}, range(5), range(0, 12, 2)),
    ],
)
def test_restricted_ranks_equal_brute_force(
    options, relations, candidates, graph, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_text("\r\n\r\n".join(graph.entities[:12]))
    scores, metrics, protocol = evaluate(graph, "link", **options)
    ranks = [
        compute_rank(graph, scores, fact, column, candidates)
        for fact in graph.test.tolist()
        for column in (0, 2)
        if fact[1] in relations and fact[column] in candidates
    ]
    assert metrics["test/mr"] == pytest.approx(mean(ranks))
    assert metrics["test/hits@3"] == pytest.approx(mean(rank <= 3 for rank in ranks))
    assert protocol != evaluate(graph, "link")[2]


def test_relation_ranks_equal_brute_force(graph):
    scores, metrics, _ = evaluate(graph, "relation")
    ranks = [compute_rank(graph, scores, fact, 1, range(5)) for fact in graph.test.tolist()]
    assert metrics["test/relation/mrr"] == pytest.approx(mean(1 / rank for rank in ranks))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relations": ["r9"]}, "relation 'r9'"),
        ({"candidates": ["nobody"]}, "entity 'nobody'"),
        ({"candidate_type": "Odd"}, "odd"),
        ({"candidates": ["Label 0"], "candidate_type": "odd"}, "No test fact"),
    ],
)
def test_unknown_or_empty_restriction_is_refused(options, message, graph):
    with pytest.raises(TercetError, match=message):
        evaluate(graph, "link", **options)
