"""Which `_target_`, scheduler, callback, logger and Trainer keys distinguish two settings."""

import pytest

from benchmarks.result_records import add_runs, compose_command, load_records
from tercet.cli import reproduce
from tercet.common.fingerprints import compute_digest
from tercet.config.composition import apply_values, flatten_config
from tercet.config.experiments import list_experiments
from tercet.reports.records import build_run_record, find_config_differences
from tercet.reports.report import build_report
from tercet.reports.runs import find_runs
from tercet.sweeps.identity import compute_config_digest, find_input_files

COMMAND = "experiment=complex_wn18rr"
# The keys that runs of earlier releases do not have, with their default values.
DEFAULT_EXTENSIONS = {
    **{f"{group}._target_": None for group in ("model", "data", "loss", "negatives", "logger")},
    "optimizer._target_": "tercet.training.optimizer.RowAdagrad",
    "scheduler": {"name": "none", "_target_": None},
    "callbacks": {},
}
NEW_KEYS = (
    *("_target_", "nodes", "weight_column", "folds", "fold"),
    *("relations", "candidates", "candidates_path", "candidate_type"),
)
CHECKPOINT_CALLBACK = {"_target_": "pytorch_lightning.callbacks.ModelCheckpoint", "dirpath": "."}
NEUTRAL_CHANGES = [
    {},
    {"callbacks": {"checkpoint": CHECKPOINT_CALLBACK}},
    {"logger": {"name": "csv", "_target_": "pytorch_lightning.loggers.CSVLogger"}},
    {"scheduler.interval": "epoch"},
    {"trainer.gradient_clip_val": None, "trainer.log_every_n_steps": 1},
]
SETTING_CHANGES = [
    *({f"{group}._target_": "lab.Custom"} for group in ("model", "data", "loss", "negatives")),
    {"optimizer._target_": "torch.optim.AdamW", "optimizer.eps": 0.1},
    {"scheduler.name": "step", "scheduler._target_": "torch.optim.lr_scheduler.StepLR"},
    {"scheduler._target_": "torch.optim.lr_scheduler.StepLR", "scheduler.step_size": 5},
    {"trainer.gradient_clip_val": 0.5},
]


@pytest.fixture(scope="module")
def old_config():
    """The config of COMMAND, as a release without the extension keys wrote it."""
    return {
        name: {key: entry for key, entry in value.items() if key not in NEW_KEYS}
        if isinstance(value, dict)
        else value
        for name, value in compose_command(COMMAND).items()
        if name not in ("scheduler", "callbacks")
    }


@pytest.fixture(scope="module")
def new_config(old_config):
    return apply_values(old_config, DEFAULT_EXTENSIONS)


@pytest.fixture
def compare_with_old_run(make_run, old_config, new_config, tmp_path):
    """Returns a function that compares an old run with a new run that has `options`."""

    def compare_runs(options):
        make_run({"seed": 0}, changes={"config": old_config})
        make_run({"seed": 1} | options, changes={"config": new_config})
        (section,) = build_report([tmp_path / "runs"]).sections
        return section.comparison

    return compare_runs


@pytest.mark.parametrize("options", NEUTRAL_CHANGES)
def test_old_and_new_run_are_seeds_of_one_setting(compare_with_old_run, options):
    (row,) = compare_with_old_run(options).rows
    old_record, new_record = (build_run_record(run, COMMAND) for run in row.runs)
    assert old_record.options == new_record.options


@pytest.mark.parametrize("options", SETTING_CHANGES)
def test_user_extension_is_another_setting(compare_with_old_run, old_config, new_config, options):
    comparison = compare_with_old_run(options)
    assert len({row.label for row in comparison.rows}) == 2
    old_run, new_run = sorted(comparison.runs, key=lambda run: run.name)
    for expected_config in (old_config, new_config):
        assert find_config_differences(old_run, expected_config) == {}
        assert find_config_differences(new_run, expected_config) == options


def test_run_without_scheduler_differs_from_preset_with_scheduler(make_run, old_config):
    (run,), _ = find_runs([make_run(changes={"config": old_config})])
    preset = apply_values(old_config, {"scheduler.name": "step"})
    assert find_config_differences(run, preset)["scheduler.name"] == "none"


def test_new_evaluation_of_old_run_is_excluded(make_run, old_config, new_config, tmp_path):
    make_run(name="training", changes={"config": old_config})
    make_run({"checkpoint": "best.ckpt"}, name="evaluation", changes={"config": new_config})
    assert [run.name for run in build_report([tmp_path / "runs"]).excluded_runs] == ["evaluation"]


def test_add_runs_stores_only_runs_with_the_setting_of_the_preset(
    make_run, old_config, new_config, tmp_path
):
    make_run({"seed": 0}, changes={"config": old_config})
    make_run({"seed": 1}, changes={"config": new_config})
    make_run({"seed": 2, "trainer.gradient_clip_val": 0.5}, changes={"config": new_config})
    add_runs([tmp_path / "runs"], tmp_path)
    records = load_records(tmp_path)
    assert [(record.command, record.seed) for record in records] == [(COMMAND, 0), (COMMAND, 1)]
    assert records[0].options == records[1].options


def test_reproduce_reuses_directory_of_earlier_release(old_config, new_config, monkeypatch):
    monkeypatch.setattr(reproduce, "compose_config", lambda overrides: new_config)
    (experiment,) = list_experiments(COMMAND)
    expected = f"complex_wn18rr-{compute_digest([old_config, {}, []])[:8]}"
    neutral_overrides = ["scheduler=none", "callbacks=x", "logger=csv", "model._target_=null"]
    assert reproduce._get_directory_name(experiment, neutral_overrides) == expected
    for override in ("scheduler=step", "model._target_=lab.Model", "+trainer.gradient_clip_val=1"):
        assert reproduce._get_directory_name(experiment, [override]) != expected


def test_sweep_recognizes_job_of_earlier_release(old_config, new_config):
    stored_digest = compute_digest(
        {
            key: value
            for key, value in flatten_config(old_config).items()
            if not key.endswith("path")
            and key not in ("trainer.progress", "init", "resume", "entities.vectors")
        }
    )
    assert compute_config_digest(new_config) == stored_digest
    for options in SETTING_CHANGES:
        assert compute_config_digest(apply_values(new_config, options)) != stored_digest


def test_callback_output_path_is_not_an_input_of_a_sweep_job(demo_run, tmp_path):
    (tmp_path / "epoch=0.ckpt").touch()
    callback = CHECKPOINT_CALLBACK | {"dirpath": str(tmp_path)}
    config = apply_values(demo_run.results["config"], {"callbacks": {"checkpoint": callback}})
    assert not any(find_input_files(config).values())
