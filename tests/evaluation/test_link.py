from collections import namedtuple

import pytest
import torch

from tercet.common.errors import TercetError
from tercet.evaluation.classification import TripleClassification
from tercet.evaluation.link import LinkPrediction
from tercet.graph.graph import Side
from tests import naive
from tests.support import make_graph, make_random_graph

RankedQuery = namedtuple("RankedQuery", "fact_index is_head raw filtered optimistic")


class TableScorer:
    """A scorer that reads each score from a [head, relation, tail] tensor."""

    name = "table"

    def __init__(self, graph, create_scores):
        shape = len(graph.entities), len(graph.relations), len(graph.entities)
        self.scores = create_scores(shape).float()
        self.thresholds, self.calibration_slope = torch.zeros(len(graph.relations)), torch.zeros(())

    def score_triples(self, triples):
        return self.scores[tuple(triples.T)]

    def ranker(self, entities=None):
        def score_entities(anchors, relations, side):
            table = self.scores if side is Side.TAIL else self.scores.transpose(0, 2)
            return table[anchors, relations, :entities].contiguous()

        return score_entities


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("memory_mb", [1e-6, 5e-4, 1])
@pytest.mark.parametrize("prefix", ["select", "val", "test"])
def test_metrics_equal_brute_force_with_many_ties(prefix, memory_mb, seed, backend):
    torch.manual_seed(seed)
    graph = make_random_graph(entities=30, facts=500, seed=seed)
    graph.test_parts = {"test-I": graph.test[:7]}
    # Scores this low would defeat filtering by a large negative number.
    scorer = TableScorer(graph, lambda shape: (torch.randint(8, shape) - 9) * 1e31)
    split, selecting = "test" if prefix == "test" else "valid", prefix == "select"
    facts, known = graph.get_facts(split), graph.get_facts_up_to_split(split)
    ranks = naive.compute_ranks(lambda triples, _: scorer.score_triples(triples), facts, known, 30)
    queries = [RankedQuery(*key, *values) for key, values in ranks.items()]
    ranks_by_variant = {
        "": [query.filtered for query in queries],
        "raw/": [query.raw for query in queries],
        "optimistic/": [query.optimistic for query in queries],
        "head/": [query.filtered for query in queries if query.is_head],
        "tail/": [query.filtered for query in queries if not query.is_head],
    }
    if split == "test":
        ranks_by_variant["test-I/"] = [query.filtered for query in queries if query.fact_index < 7]
    tie_count = sum(query.filtered != query.optimistic for query in queries)
    expected = {f"{prefix}/tie_share": tie_count / len(queries)}
    for variant, values in ranks_by_variant.items():
        sums = {"mr": sum(values), "mrr": sum(1 / rank for rank in values)}
        sums |= {f"hits@{k}": sum(rank <= k for rank in values) for k in (1, 3, 10)}
        for name, total in sums.items():
            expected[f"{prefix}/{variant}{name}"] = total / len(values)
    report = LinkPrediction(graph, split, memory_mb, selecting=selecting).run(scorer)
    assert report.metrics == pytest.approx(expected)
    for relation, name in enumerate(graph.relations):
        values = [query.filtered for query in queries if facts[query.fact_index, 1] == relation]
        assert report.per_relation[name][f"{prefix}/mr"] == pytest.approx(sum(values) / len(values))


def test_constant_scores_give_chance_level_metrics(backend):
    graph = make_random_graph(entities=200, facts=2400)
    scorer = TableScorer(graph, torch.zeros)
    metrics = LinkPrediction(graph, "test").run(scorer).metrics
    assert metrics["test/raw/mr"] == 100.5
    assert metrics["test/mrr"] == pytest.approx(2 / 200, rel=0.05)
    assert (metrics["test/hits@10"], metrics["test/tie_share"]) == (0, 1)
    TripleClassification(graph, "valid").calibrate_scorer(scorer)
    metrics = TripleClassification(graph, "test").run(scorer).metrics
    assert metrics["test/accuracy"] == metrics["test/auc"] == 0.5


@pytest.mark.parametrize("score", [torch.nan, torch.inf])
@pytest.mark.parametrize("task", [LinkPrediction, TripleClassification])
def test_non_finite_score_raises(task, score, backend):
    graph = make_random_graph()
    scorer = TableScorer(graph, torch.rand)
    scorer.scores[tuple(graph.test[3])] = score
    with pytest.raises(TercetError, match="table gave NaN"):
        task(graph, "test").run(scorer)


def test_unseen_entities_are_ranked():
    graph = make_graph({"train": [("a", "r", "b")], "test": [("a", "r", "new")]})
    scorer = TableScorer(graph, lambda shape: -torch.arange(3).expand(shape))
    report = LinkPrediction(graph, "test").run(scorer)
    assert (report.metrics["test/raw/mr"], report.metrics["test/tail/mr"]) == ((3 + 2) / 2, 2)
