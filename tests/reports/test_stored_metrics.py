"""The per-example outcomes and the frequency baseline that runs store for reports."""

import numpy as np
import pytest

import tercet
from tercet.results.outcomes import OUTCOMES_FILE, read_outcomes
from tests.support import make_frame, make_random_splits


def test_stored_baseline_equals_run_of_frequency_model(demo_run, tmp_path):
    frequency_run = tercet.train("demo", "frequency", output=tmp_path)
    baseline = demo_run.results["baseline"]
    assert baseline["metrics"] == {
        name: value for name, value in frequency_run.metrics.items() if name.startswith("test/")
    }
    for relation, metrics in baseline["per_relation"].items():
        assert metrics.items() <= frequency_run.results["per_relation"][relation].items()


@pytest.mark.parametrize("cache_directory", ["writable", "file/unwritable"])
def test_baseline_is_computed_for_each_dataset(tmp_path, monkeypatch, cache_directory):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / cache_directory))
    for seed in (0, 1):
        splits = make_random_splits(seed=seed)
        frames = {split: make_frame(triples) for split, triples in splits.items()}
        run = tercet.train(frames, "frequency", output=tmp_path / str(seed))
        assert run.results["baseline"]["metrics"].items() <= run.metrics.items()


def test_outcome_means_equal_metrics(demo_run):
    relation_metrics = demo_run.results["per_relation"].values()
    fact_count = sum(metrics.get("test/facts", 0) for metrics in relation_metrics)
    with np.load(demo_run.checkpoint.parent / OUTCOMES_FILE) as outcomes:
        assert {"test/mrr", "test/mr", "test/hits@10", "test/accuracy"} <= set(outcomes)
        for metric, values in outcomes.items():
            assert len(values) == fact_count * (2 if metric == "test/accuracy" else 1)
            assert values.mean() == pytest.approx(demo_run.metrics[metric])


def test_read_outcomes_rejects_mismatched_or_truncated_file(demo_run, tmp_path):
    run_directory, mrr = demo_run.checkpoint.parent, demo_run.metrics["test/mrr"]
    assert read_outcomes(run_directory, "test/mrr", mrr) is not None
    assert read_outcomes(run_directory, "test/mrr", mrr + 0.001) is None
    content = (run_directory / OUTCOMES_FILE).read_bytes()
    for size in (0, 3, len(content) // 2):
        (tmp_path / OUTCOMES_FILE).write_bytes(content[:size])
        assert read_outcomes(tmp_path, "test/mrr", mrr) is None
