"""Complete training runs: their quality, options and reproducibility."""

import re

import numpy as np
import pytest
import torch

import tercet
from tercet.common.errors import TercetError
from tercet.config.composition import compose_config
from tercet.config.settings import RunSettings
from tercet.config.validation import validate_settings
from tercet.models.hybrid.features import FEATURE_GROUPS, FEATURES
from tercet.models.hybrid.first_stage import FIRST_STAGE_COUNT
from tercet.models.hybrid.rule_features import RULE_GROUPS, WEIGHTED_RULE_COUNT
from tercet.serving.checkpoint import load_checkpoint
from tests.models.hybrid.support import FACTS, SPLITS, train_hybrid
from tests.support import load_results, make_frame, make_random_splits, run_script, write_tsv


def train_on_random_graph(directory, options=None):
    return train_hybrid(
        directory, make_random_splits(), {"trainer.max_epochs": 2} | (options or {})
    )


def test_rerankers_match_the_best_component_and_are_calibrated(hybrid_run):
    metrics, protocol = hybrid_run.metrics, hybrid_run.results["protocol"]["combiner"]
    # The rules alone satisfy the other assertions, so check that they are not all that works.
    assert protocol["answers_from"] == "combination"
    assert metrics["test/embedding/mrr"] > 0.5
    best_component_mrr = max(metrics["test/embedding/mrr"], metrics["test/rules/mrr"])
    assert metrics["test/mrr"] > best_component_mrr - 0.01 > 0.9
    assert metrics["test/ece"] < 0.05
    assert "valid" in protocol["fitted_on"]
    assert hybrid_run.model.judge(SPLITS["train"][::9])["verdict"].mean() > 0.95
    reversed_facts = [(tail, relation, head) for head, relation, tail in SPLITS["test"]]
    false_triples = sorted(set(reversed_facts) - set(FACTS))
    assert hybrid_run.model.judge(false_triples)["verdict"].mean() < 0.5


def test_scores_do_not_depend_on_the_test_split(hybrid_run, tmp_path):
    other_test_facts = [*FACTS[2::20], ("Newcomer", "a_new_relation", "Oldport")]
    other_run = train_hybrid(tmp_path, SPLITS | {"test": other_test_facts})
    entities = set(hybrid_run.model.entities)
    facts = [fact for fact in SPLITS["test"] if {*fact[::2]} <= entities]
    triples = facts + [(tail, relation, head) for head, relation, tail in facts]
    expected = hybrid_run.model.score(triples)
    assert other_run.model.score(triples) == pytest.approx(expected, abs=1e-3)
    assert np.mean(expected[: len(facts)]) > np.mean(expected[len(facts) :]) + 1


def test_masked_feature_groups_do_not_affect_scores(tmp_path):
    masked_groups = ["embedding", "constants"]
    run = train_on_random_graph(tmp_path, {"model.without": masked_groups})
    reranker = load_checkpoint(run.checkpoint).model.members[0]
    reranker.rule_weights.normal_()
    bucket_groups = np.repeat(RULE_GROUPS, WEIGHTED_RULE_COUNT).tolist()
    features = torch.randn(3, 5, len(FEATURES))
    buckets = torch.randint(999, (3, 5, len(bucket_groups)))

    def compute_scores(features, buckets):
        relations, is_present = torch.arange(3), torch.ones(3, 5, dtype=torch.bool)
        scores = reranker.compute_linear_scores(relations, features[..., :FIRST_STAGE_COUNT])
        return scores + reranker.compute_residuals(relations, features, buckets, is_present)

    for group in set(FEATURE_GROUPS):
        changed_scores = compute_scores(
            features + torch.tensor([name == group for name in FEATURE_GROUPS]),
            buckets + torch.tensor([name == group for name in bucket_groups]),
        )
        is_unchanged = torch.equal(changed_scores, compute_scores(features, buckets))
        assert is_unchanged == (group in masked_groups), group


def test_custom_embedding_and_rule_file_are_used(tmp_path):
    rule_file = write_tsv(tmp_path / "rules.txt", [["r0(X, Y) <= r1(X, Y)"]])
    splits = make_random_splits()
    frames = {split: make_frame(triples) for split, triples in splits.items()}
    options = {"model.embedding": "transr", "model.formula": {"norm": 2}, "model.dim": 8}
    options |= {"rules.path": str(rule_file), "trainer.max_epochs": 2}
    run = tercet.train(frames, "hybrid", output=tmp_path / "run", rules="file", options=options)
    model = run.model.model
    assert (model.core.name, model.core.options.norm, len(run.model.rules())) == ("transr", 2, 1)
    assert run.model.vectors()[1].shape == (23, 8)
    for name in ("embedding_score", "paths_log_score"):
        assert model.members[0].feature_scale[FEATURES.index(name)] > 0


def test_sufficient_budget_is_not_reported(hybrid_run):
    assert hybrid_run.results["cost"]["budget_limited"] is False
    assert len(hybrid_run.results["history"]) == 8
    assert "model.minutes" not in repr(hybrid_run) + "".join(hybrid_run.results["notes"])


def test_exhausted_budget_is_reported_and_still_trains_the_rerankers(tmp_path, capsys):
    options = {"model.minutes": 1e-6, "trainer.max_epochs": 50}
    run = train_hybrid(tmp_path, options=options, allow_fallback=True)
    assert re.search(r"cannot be met.*Set model\.minutes=\d+", capsys.readouterr().err)
    assert run.results["cost"]["budget_limited"] is True
    protocol = run.results["protocol"]
    assert {"mining", "embedding", "hidden_examples"} <= protocol["budget_cuts"].keys()
    assert "embedding: 1.0 of 50 epochs" in repr(run)
    assert len(run.results["history"]) == 1
    assert run.metrics["test/mrr"] > 0.8
    assert protocol["combiner"]["validation_scores"]["combination"] > 0.7


def test_untrained_rerankers_fall_back_to_the_best_component(tmp_path, monkeypatch):
    monkeypatch.setattr("tercet.models.hybrid.model.train_rerankers", lambda *_: None)
    run = train_hybrid(tmp_path, allow_fallback=True)
    protocol = run.results["protocol"]["combiner"]
    scores = protocol["validation_scores"]
    assert scores["rules"] > scores["embedding"] > scores["combination"]
    assert protocol["answers_from"] == "rules" and "its rules alone" in repr(run)
    assert run.metrics["test/mrr"] == run.metrics["test/rules/mrr"] > 0.9
    test_scores = run.model.score(SPLITS["test"])
    assert min(test_scores) >= 0 and np.median(test_scores) > 0.5


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    uninterrupted_run = train_on_random_graph(tmp_path / "uninterrupted")
    last_checkpoint = uninterrupted_run.checkpoint.with_name("last.ckpt")
    resumed_run = train_on_random_graph(tmp_path / "resumed", {"resume": str(last_checkpoint)})
    assert resumed_run.metrics == uninterrupted_run.metrics
    test_facts = make_random_splits()["test"]
    expected = uninterrupted_run.model.score(test_facts)
    assert resumed_run.model.score(test_facts) == pytest.approx(expected)
    assert np.std(expected) > 0.01  # untrained rerankers give a constant score


def test_evaluating_the_last_checkpoint_trains_the_rerankers(tmp_path):
    run = train_hybrid(tmp_path, options={"trainer.max_epochs": 1})
    last_checkpoint, directory = run.checkpoint.with_name("last.ckpt"), tmp_path / "evaluation"
    run_script("evaluate.py", f"checkpoint={last_checkpoint}", f"hydra.run.dir={directory}")
    results = load_results(directory)
    metrics = results["metrics"]
    assert metrics["test/embedding/mrr"] == run.metrics["test/embedding/mrr"]
    assert metrics["test/mrr"] > 0.9 > metrics["test/embedding/mrr"]
    assert results["protocol"]["combiner"]["validation_scores"]["combination"] > 0.7


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.embedding=rmen", "Supported models: analogy"),
        ("model.embedding=nope", "Supported models: analogy"),
        ("+model.formula.slices=2", r"model\.formula\.slices"),
        ("rules=none", "needs rules=mined"),
        ("inject=joint", "It takes inject=none"),
        ("data=clicks", "click log"),
    ],
)
def test_unsupported_config_is_rejected(override, message):
    with pytest.raises(TercetError, match=message):
        validate_settings(RunSettings.parse(compose_config(["model=hybrid", override])))
