"""Replacing the test triples changes nothing that is learned or selected."""

import pytest
import torch

import tercet
from tercet.config.composition import list_choices
from tercet.inject import METHODS
from tercet.models import MODELS, EmbeddingModel
from tercet.pipeline import tasks
from tercet.reports.report import build_report
from tests.support import load_results, make_frame, make_random_splits, run_script, write_splits

SPLITS = make_random_splits()
# The inverse relation ensures that the miners find rules.
SPLITS["train"] += [(t, "r0_inverse", h) for h, r, t in SPLITS["train"] if r == "r0"][5:]
# More triples than the original, and they answer the validation queries, so that a filter with
# test facts would change the validation ranks.
OTHER_TEST_TRIPLES = sorted(
    {(h, r, f"a{i}_b{i % 3}") for h, r, _ in SPLITS["valid"] for i in range(5)}
    - {*SPLITS["train"], *SPLITS["valid"]}
)
NEW_NAME_TRIPLES = [("a0_new", "a_new_relation", "a1_b1")]

SMALL_MINING = {"rules.effort": 0.01}
MODEL_OPTIONS = {
    "frequency": {},
    "rule_only": SMALL_MINING,
    "hybrid": SMALL_MINING | {"model.dim": 4, "model.hidden": 4, "model.shortlist": 8},
    "rmen": {"model.dim": 4, "model.head_size": 2, "model.filters": 2},
}
INJECT_CONFIGS = {
    "pre": ("distmult", "typed", {"inject.mine_again": 1}),
    "post": ("complex", "typed", {}),
    "joint": ("kale", "typed", {}),
    "algebraic": ("rule_transh", "typed", {}),
    "iterative": ("itere", "axioms", {"inject.start_epoch": 1, "inject.sparsity": None}),
}


def list_train_arguments():
    arguments_by_id = {
        name: {"model": name, "options": MODEL_OPTIONS.get(name, {"model.dim": 4})}
        for name in list_choices("model")
    }
    for name in list_choices("model"):
        if issubclass(MODELS[name], EmbeddingModel):
            arguments_by_id[f"{name}-words"] = arguments_by_id[name] | {"entities": "words"}
    for method in METHODS:
        model, rules, options = INJECT_CONFIGS[method]
        groups = {"model": model, "rules": rules, "inject": method}
        arguments_by_id[f"inject-{method}"] = groups | {"options": options | {"model.dim": 4}}
    return [pytest.param(arguments, id=name) for name, arguments in arguments_by_id.items()]


def train_with_test_split(test_triples, output_directory, **arguments):
    frames = {split: make_frame(rows) for split, rows in (SPLITS | {"test": test_triples}).items()}
    trainer = {"max_epochs": 2, "progress": False}
    return tercet.train(frames, output=output_directory, trainer=trainer, **arguments)


def get_selection_results(results):
    return {
        "metrics": {
            key: value for key, value in results["metrics"].items() if "test" not in key.split("/")
        },
        "history": [
            {key: value for key, value in epoch.items() if not key.endswith("seconds")}
            for epoch in results["history"]
        ],
        "protocol": results["protocol"],
    }


@pytest.mark.parametrize("arguments", list_train_arguments())
def test_test_split_changes_no_weight_threshold_rule_or_epoch(arguments, tmp_path):
    run = train_with_test_split(SPLITS["test"], tmp_path / "first", **arguments)
    other_run = train_with_test_split(
        OTHER_TEST_TRIPLES + NEW_NAME_TRIPLES, tmp_path / "second", **arguments
    )
    assert run.metrics["test/mr"] != other_run.metrics["test/mr"]
    assert get_selection_results(other_run.results) == get_selection_results(run.results)
    expected, actual = (torch.load(result.checkpoint) for result in (run, other_run))
    for name, expected_weight in expected["state_dict"].items():
        weight = actual["state_dict"][name]
        # New names append rows.
        weight = weight[: len(expected_weight)] if weight.dim() else weight
        assert torch.equal(weight, expected_weight), name
    torch.testing.assert_close(actual["rules"], expected["rules"], rtol=0, atol=0, equal_nan=True)


def test_test_split_size_does_not_change_the_selection_metric(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_MAX_COSTLY_PAIRS", 2500)  # between the two graphs' pair counts
    arguments = {"model": "rmen", "pretrain": None, "options": MODEL_OPTIONS["rmen"]}
    for index, test_triples in enumerate([SPLITS["test"], OTHER_TEST_TRIPLES]):
        run = train_with_test_split(test_triples, tmp_path / str(index), **arguments)
        assert run.results["protocol"]["selected_by"] == "select/mrr"


def test_test_split_changes_no_trial_or_best_trial_of_search(tmp_path):
    overrides = (
        "-m hydra/sweeper=optuna hydra.sweeper.n_trials=4 hydra.sweeper.n_jobs=1 "
        "hydra.sweeper.sampler.n_startup_trials=2 optimizer.lr=interval(0.01,1) model=distmult "
        "model.dim=4 data=folder data.path=data trainer.max_epochs=2 trainer.accelerator=cpu "
        "hydra.sweep.dir=sweep"
    )
    outcomes = []
    for index, test_triples in enumerate([SPLITS["test"], OTHER_TEST_TRIPLES]):
        directory = tmp_path / str(index)
        write_splits(directory / "data", SPLITS | {"test": test_triples})
        output = run_script("train.py", *overrides.split(), cwd=directory).stdout
        trials = [load_results(directory / "sweep" / str(trial_index)) for trial_index in range(4)]
        (best_trial_line,) = (line for line in output.splitlines() if line.startswith("Best by"))
        (section,) = build_report([directory / "sweep"]).sections
        settings = [
            (trial["config"]["optimizer"]["lr"], trial["metrics"]["val/mrr"]) for trial in trials
        ]
        outcomes.append((settings, best_trial_line, section.ranking_summary))
    assert outcomes[0] == outcomes[1]
