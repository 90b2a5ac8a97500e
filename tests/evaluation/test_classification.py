import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional import classification as reference

from tercet.evaluation.classification import TripleClassification, generate_negatives
from tercet.evaluation.thresholds import find_best_threshold, fit_slope, fit_thresholds
from tests.evaluation.test_link import TableScorer
from tests.support import decode_triples, make_graph, make_random_graph, make_random_splits

ADJACENT_FLOATS = [1.0, float(np.nextafter(np.float32(1), np.float32(2)))]


@given(
    st.lists(
        st.tuples(st.sampled_from([-3.0, 0.0, 2.0, 7.0, *ADJACENT_FLOATS]), st.booleans()),
        min_size=1,
    )
)
def test_find_best_threshold_maximizes_accuracy(examples):
    scores = np.array([score for score, _ in examples], np.float32)
    labels = np.array([label for _, label in examples])
    expected = max(((scores >= threshold) == labels).sum() for threshold in [*scores, np.inf])
    assert ((scores >= np.float32(find_best_threshold(scores, labels))) == labels).sum() == expected


def test_relations_without_both_labels_get_the_global_threshold():
    scores = np.array([0, 2, 0, 2, 10, 12, 5], np.float32)
    labels, relations = np.array([0, 1, 0, 1, 0, 1, 1], bool), np.array([0, 0, 0, 0, 1, 1, 2])
    assert fit_thresholds(scores, labels, relations, 4).tolist() == [1, 11, 1, 1]


def test_fit_slope_recovers_the_slope_of_logistic_labels():
    random = np.random.default_rng(0)
    relations, margins = random.integers(2, size=20_000), random.normal(0, 1, 20_000)
    labels = random.random(20_000) < 1 / (1 + np.exp(-3 * margins))
    scores = (margins + 10 * relations).astype(np.float32)
    assert fit_slope(scores, labels, relations, 2) == pytest.approx(3, rel=0.06)


def test_metrics_equal_torchmetrics_and_run_keeps_the_thresholds():
    graph = make_random_graph(facts=900)
    graph.test_negatives = torch.stack([torch.randint(size, (50,)) for size in (23, 3, 23)], dim=1)
    scorer = TableScorer(graph, lambda shape: torch.randint(9, shape) / 10)
    TripleClassification(graph, "valid").calibrate_scorer(scorer)
    thresholds = scorer.thresholds.clone()
    report = TripleClassification(graph, "test").run(scorer)
    assert torch.equal(scorer.thresholds, thresholds)
    triples = torch.cat([graph.test, graph.test_negatives])
    labels = (torch.arange(len(triples)) < len(graph.test)).long()
    margins = scorer.score_triples(triples).double() - thresholds[triples[:, 1]]
    verdicts = (margins >= 0).long()
    expected = {
        "test/accuracy": reference.binary_accuracy(verdicts, labels),
        "test/precision": reference.binary_precision(verdicts, labels),
        "test/recall": reference.binary_recall(verdicts, labels),
        "test/f1": reference.binary_f1_score(verdicts, labels),
        "test/auc": ((margins[labels == 1, None] - margins[labels == 0]).sign().mean() + 1) / 2,
        "test/ece": reference.binary_calibration_error(
            (scorer.calibration_slope * margins).sigmoid(), labels, 10
        ),
    }
    assert report.metrics == pytest.approx({name: float(value) for name, value in expected.items()})
    in_relation = triples[:, 1] == 1
    accuracy = (verdicts == labels)[in_relation].double().mean().item()
    assert report.per_relation["r1"]["test/accuracy"] == pytest.approx(accuracy)


def test_generated_negatives_are_false_and_independent_of_later_splits():
    splits = make_random_splits()
    graph = make_graph(splits)
    negatives = decode_triples(graph, generate_negatives(graph, "test"))
    assert not set(negatives) & {fact for facts in splits.values() for fact in facts}
    for negative, fact in zip(negatives, decode_triples(graph, graph.test), strict=True):
        assert negative[:2] == fact[:2] or negative[1:] == fact[1:]
    other_graph = make_graph(splits | {"test": [("x", "r0", "y")]})
    assert torch.equal(generate_negatives(graph, "valid"), generate_negatives(other_graph, "valid"))
