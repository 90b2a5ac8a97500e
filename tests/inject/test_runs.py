"""Complete training runs with each injection method."""

from statistics import fmean

import pytest
import torch

import tercet
from tercet.common.errors import TercetError
from tercet.config.composition import apply_values, compose_config
from tercet.config.settings import RunSettings
from tercet.config.validation import validate_settings
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.pipeline.trainer import launch_job
from tercet.reports.report import build_report
from tests.pipeline.test_processes import (
    TWO_PROCESS_OPTIONS,
    TWO_PROCESS_SETTINGS,
    evaluate_run,
    train_all_configs,
)
from tests.support import (
    assert_same_weights,
    decode_triples,
    get_demo_facts,
    load_results,
    load_weights,
    write_splits,
    write_tsv,
)

BASE_OPTIONS = {"model.dim": 16, "trainer.max_epochs": 3, "trainer.progress": False}
# By injection method: the model, the rule source and further options.
METHOD_CONFIGS = {
    "pre": ("distmult", "typed", {"inject.mine_again": 1}),
    "post": ("complex", "typed", {}),
    "joint": ("kale", "typed", {}),
    "algebraic": ("rule_transh", "typed", {}),
    "iterative": ("itere", "axioms", {"inject.start_epoch": 2, "inject.sparsity": None}),
}


def train_with_method(method, output_directory, overrides=None):
    model, rules, method_options = METHOD_CONFIGS[method]
    options = BASE_OPTIONS | method_options | (overrides or {})
    return tercet.train(
        "demo", model, output=output_directory, rules=rules, inject=method, options=options
    )


@pytest.fixture(scope="module", params=METHOD_CONFIGS)
def run(request, tmp_path_factory):
    return train_with_method(request.param, tmp_path_factory.mktemp(request.param))


def test_resumed_run_has_the_same_weights_and_metrics(run, tmp_path):
    method = run.results["config"]["inject"]["name"]
    train_with_method(method, tmp_path / "partial", {"trainer.max_epochs": 2})
    last_checkpoint = tmp_path / "partial" / "last.ckpt"
    resumed = train_with_method(method, tmp_path / "resumed", {"resume": last_checkpoint})
    assert resumed.metrics == run.metrics
    assert_same_weights(resumed.checkpoint, run.checkpoint)


def test_evaluate_reproduces_the_test_metrics(run, tmp_path):
    expected = {key: value for key, value in run.metrics.items() if key.startswith("test/")}
    tolerance = 2e-3 if torch.cuda.is_available() else 0
    assert evaluate_run(run.checkpoint.parent, tmp_path, 1) == pytest.approx(
        expected, abs=tolerance
    )


def test_predictions_reproduce_the_test_mrr(run):
    graph, facts = load_graph(DataSettings(name="demo")), set(get_demo_facts())
    predictor, test_facts = run.model, decode_triples(graph, graph.test)
    answers = predictor.predict_many([(h, r, None) for h, r, _ in test_facts], 10**4, True)
    answers = answers.select("query", "head", "relation", "tail", "score", "known")
    queries = test_facts, predictor.score(test_facts), answers.partition_by("query")
    reciprocal_ranks = []
    for fact, fact_score, candidates in zip(*queries, strict=True):
        triples = candidates.select("head", "relation", "tail")
        scores = dict(zip(triples.rows(), candidates["score"], strict=True))
        assert set(triples.filter(candidates["known"]).rows()) == scores.keys() & facts
        assert fact_score == pytest.approx(scores[fact], abs=2e-3)
        self_loop = (*fact[:2], fact[0])  # evaluation ranks it, but `predict` never returns it
        assert self_loop not in scores
        scores[self_loop] = predictor.score([self_loop])[0]
        negative_scores = [score for triple, score in scores.items() if triple not in facts]
        higher_count = sum(score > scores[fact] for score in negative_scores)
        reciprocal_ranks.append(1 / (1 + higher_count + negative_scores.count(scores[fact]) / 2))
    assert fmean(reciprocal_ranks) == pytest.approx(run.metrics["test/tail/mrr"], abs=2e-3)
    head, relation, _ = test_facts[0]
    assert "reasons" in predictor.predict(head=head, relation=relation)[0]


def test_injection_changes_the_weights_or_the_scores(run, tmp_path):
    model = run.results["config"]["model"]["name"]
    baseline = tercet.train("demo", model, output=tmp_path, inject="none", options=BASE_OPTIONS)
    assert baseline.results["config"]["rules"]["name"] == "none"
    method = run.results["protocol"]["injection"]["method"]
    key = "entities.table.weight"
    is_unchanged = load_weights(baseline.checkpoint)[key].equal(load_weights(run.checkpoint)[key])
    assert is_unchanged == (method == "post")
    if method == "post":
        assert run.metrics["test/model/mrr"] == baseline.metrics["test/mrr"]
    if method != "algebraic":
        assert run.metrics["test/mrr"] > baseline.metrics["test/mrr"]


def test_joint_with_mined_rules_improves_ntn(tmp_path):
    options = BASE_OPTIONS | {"trainer.max_epochs": 5}
    baseline = tercet.train("demo", "ntn", output=tmp_path / "baseline", options=options)
    options |= {"rules.effort": 0.02}
    joint = tercet.train("demo", "ntn", output=tmp_path / "joint", inject="joint", options=options)
    assert joint.metrics["test/mrr"] > baseline.metrics["test/mrr"] + 0.05


def test_two_processes_keep_equal_replicas_with_every_method(tmp_path):
    configs = {
        method: apply_values(
            compose_config([f"model={model}", f"rules={rules}", f"inject={method}"]),
            BASE_OPTIONS | TWO_PROCESS_OPTIONS | options | {"trainer.max_epochs": 2},
        )
        for method, (model, rules, options) in METHOD_CONFIGS.items()
    }
    launch_job(TWO_PROCESS_SETTINGS, train_all_configs, configs, tmp_path)
    first, second = (torch.load(tmp_path / f"replicas{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for method in METHOD_CONFIGS:
        metrics = evaluate_run(tmp_path / method, tmp_path / f"{method}-evaluation", 1)
        assert metrics.items() <= load_results(tmp_path / method)["metrics"].items()
    assert len(build_report([tmp_path]).sections) == 1  # all runs have the same test protocol


@pytest.mark.parametrize("method", ["pre", "joint", "post"])
@pytest.mark.parametrize("model", ["complex", "pair_mf"])
def test_rule_enables_prediction_of_a_relation_without_training_facts(model, method, tmp_path):
    facts = get_demo_facts()
    new_facts = [(h, "parent_of", t) for h, r, t in facts if r == "mother_of"]
    splits = {"train": facts, "valid": new_facts[::2], "test": new_facts[1::2]}
    data = write_splits(tmp_path / "data", splits)
    write_tsv(data / "rules.txt", [["parent_of(X, Y) <= mother_of(X, Y)"]])
    options = BASE_OPTIONS | {"trainer.max_epochs": 12, "model.dim": 32}
    options |= {"model.relation_loss": 0.1} if model == "complex" else {}
    run = tercet.train(
        data, model, output=tmp_path, rules="dataset", inject=method, options=options
    )
    assert run.metrics["test/mrr"] > 0.6


def test_run_without_usable_rules_has_a_note(tmp_path):
    run = train_with_method("joint", tmp_path, {"inject.min_weight": 1.0, "trainer.max_epochs": 1})
    assert any("can use none of the" in note for note in run.results["notes"])


@pytest.mark.parametrize(
    ("overrides", "rules", "inject"),
    [
        ("model=kale", "mined", "joint"),
        ("model=kale data=fb122", "dataset", "joint"),
        ("model=kale data=fb122 inject=none", "none", "none"),
        ("model=kale data=fb122 rules=none", "none", "none"),
        ("model=kale data=fb122 rules=typed inject=pre", "typed", "pre"),
        ("model=rule_transr data=wn18 inject=pre", "typed", "pre"),
        ("model=rule_transr data=wn18 inject=none", "none", "none"),
        ("model=pair_mf data=nyt-zero-shot inject=post", "dataset", "post"),
        ("model=rescal inject=iterative", "axioms", "iterative"),
        ("model=rule_only inject=none", "mined", "none"),
    ],
)
def test_rules_and_inject_defaults_depend_on_each_other(overrides, rules, inject):
    settings = RunSettings.parse(compose_config(overrides.split()))
    assert (settings.rules.name, settings.inject.name) == (rules, inject)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=complex inject=algebraic", "residual.*none, pre, post, joint, iterative.*transr"),
        ("model=ntn inject=iterative", "operators.*none, pre, post, joint\\. .*analogy"),
        ("model=transh inject=iterative", "operators that compose"),
        ("model=frequency inject=post", "It takes inject=none\\."),
        ("model=complex inject=joint rules=none", "needs rules=mined"),
        ("model=complex rules=mined", "inject=pre, post or joint"),
        ("data=clicks inject=pre", "click log"),
        ("data=fb122 inject=pre inject.mine_again=1", "needs rules=mined, typed or axioms"),
        ("model=pair_mf negatives=all", "only with negatives=uniform"),
    ],
)
def test_incompatible_config_error_lists_alternatives(overrides, message):
    with pytest.raises(TercetError, match=message):
        validate_settings(RunSettings.parse(compose_config(overrides.split())))
