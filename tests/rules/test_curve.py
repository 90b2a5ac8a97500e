import pytest

import tercet
from tercet.common.errors import TercetError
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.rules.curve import compute_precision_curve
from tests.rules import brute
from tests.rules.support import list_tuples
from tests.support import make_random_graph


def test_precision_curve_counts_each_new_conclusion_once():
    graph, max_predictions = make_random_graph(entities=9, facts=120), 90
    rules = brute.make_random_rules(1, 20, negated=0, longest=2)
    train, valid, test = (
        set(list_tuples(split)) for split in (graph.train, graph.valid, graph.test)
    )
    predictions, expected = set(), []
    for index in range(len(rules)):
        new_predictions = brute.find_conclusions(rules, index, train) - train - predictions
        if new_predictions and len(predictions) < max_predictions:
            predictions |= new_predictions
            valid_hits, test_hits = len(predictions & valid), len(predictions & test)
            precision = test_hits / len(predictions)
            expected.append((index + 1, len(predictions), valid_hits, test_hits, precision))
    assert compute_precision_curve(rules, graph, max_predictions).rows() == expected


def test_rules_task_reports_precision_on_the_holdout_splits(tmp_path):
    trainer = {"max_epochs": 10}
    run = tercet.train("demo", "transe", output=tmp_path, tasks=["rules"], trainer=trainer)
    graph, rules = load_graph(DataSettings(name="demo")), run.model.rules().rules
    train = set(list_tuples(graph.train))
    conclusions = (brute.find_conclusions(rules, index, train) for index in range(len(rules)))
    predictions = set().union(*conclusions) - train
    assert run.metrics["test/conclusions"] == len(predictions) > 0
    for prefix, split in ("val", graph.valid), ("test", graph.test):
        hit_count = len(predictions.intersection(list_tuples(split)))
        assert run.metrics[f"{prefix}/rule_precision"] == hit_count / len(predictions)


def test_rules_task_rejects_an_unsupported_model_before_training(tmp_path):
    with pytest.raises(TercetError, match="do not compose"):
        tercet.train("demo", "ntn", output=tmp_path, tasks=["rules"])
    assert not (tmp_path / "last.ckpt").exists()
