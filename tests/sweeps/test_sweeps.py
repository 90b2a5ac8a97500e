"""Sweeps as real processes, under each sweeper and launcher."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import joblib
import optuna
import pytest
import torch
import yaml

import tercet
from tercet.config.composition import flatten_config
from tercet.results.objective import get_validation_metrics
from tercet.sweeps.jobs import Job
from tercet.sweeps.resources import allocate_resources
from tests.support import (
    ROOT,
    ScriptProcess,
    assert_same_weights,
    count_saved_epochs,
    load_results,
    make_random_splits,
    run_script,
    write_splits,
)

BASE_OVERRIDES = (
    "data=folder data.path=data trainer.max_epochs=1 trainer.accelerator=cpu hydra.sweep.dir=sweep"
)
SMALL_RMEN = (
    "model.dim=4 model.filters=2 negatives.count=1 tasks=[classify] evaluation.select=accuracy "
    "pretrain=null"
)
GRID_SEARCH = "-m hydra/sweeper=optuna hydra/sweeper/sampler=grid hydra.sweeper.n_jobs=1"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    write_splits(tmp_path / "data", make_random_splits())
    for module in ("spy.py", "slow_job.py", "preempted_job.py"):
        shutil.copy(next(Path(__file__).parents[1].glob(f"*/{module}")), tmp_path)
    monkeypatch.chdir(tmp_path)


def run_sweep(arguments, **options):
    """The `spy` module logs events to events.jsonl, and kills the job with seed 13."""
    overrides = [*BASE_OVERRIDES.split(), "imports=[spy]", *arguments.split()]
    return run_script("train.py", *overrides, **options)


def read_finished_jobs(*keys):
    """Map the directory name of each finished job to its config values of `keys`."""
    jobs = {}
    for path in Path("sweep").glob("*/results.json"):
        config = flatten_config(load_results(path.parent)["config"])
        jobs[path.parent.name] = tuple(map(config.get, keys))
    return jobs


def load_job_results():
    return [load_results(Path("sweep", name)) for name in sorted(read_finished_jobs())]


def read_events(event_type):
    lines = Path("events.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == event_type]


def read_job_files():
    """Map each file in a job directory to its content and modification time."""
    paths = (path for path in Path("sweep").glob("*/*") if path.is_file() and path.name != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def test_override_applies_only_to_models_with_the_option_and_failure_stops_no_other_job():
    process = run_sweep(
        "-m model=frequency,ntn,distmult model.dim=-1,8 model.slices=3", check=False
    )
    assert read_finished_jobs("model.name", "model.dim", "model.slices") == {
        "0": ("frequency", None, None),
        "2": ("ntn", 8, 3),
        "4": ("distmult", 8, None),
    }
    assert process.returncode == 1
    listing = process.stderr.partition("2 of 5 jobs failed")[2]
    assert "1  model=ntn model.dim=-1: model.dim=-1: Input should be greater" in listing
    assert "3  model=distmult model.dim=-1" in listing
    assert "Traceback" not in process.stderr
    assert len(read_events("graph")) == 1
    single_run = tercet.train(
        "data",
        "distmult",
        output="single",
        options={"model.dim": 8, "trainer.max_epochs": 1, "trainer.accelerator": "cpu"},
    )
    assert_same_weights(single_run.checkpoint, Path("sweep/4/best.ckpt"))
    assert load_results(Path("sweep/4"))["notes"] == single_run.results["notes"]


@pytest.mark.parametrize("override", ["model.dimm=8", "model.heads=1,2"])
def test_override_that_applies_to_no_job_is_rejected_before_any_run(override):
    process = run_sweep(f"-m model=distmult,ntn {override}", check=False)
    assert process.returncode == 1
    assert f"Could not override '{override.partition('=')[0]}'" in process.stderr
    assert not list(Path().glob("sweep/*/"))


def test_repeated_sweep_skips_only_jobs_with_same_config_and_data():
    run_sweep("-m model.dim=4,8")
    original_files = read_job_files()
    assert run_sweep("-m model.dim=12,8,4").stdout.count("skipped") == 2
    assert read_finished_jobs("model.dim") == {"0": (4,), "1": (8,), "2": (12,)}
    write_splits(Path("data"), {"test": make_random_splits()["test"][1:]})
    assert "skipped" not in run_sweep("-m model.dim=8").stdout
    write_splits(Path("data"), make_random_splits())
    assert "  1  skipped" in run_sweep("-m model.dim=8").stdout
    assert original_files.items() <= read_job_files().items()
    resume_overrides = "resume=sweep/0/last.ckpt trainer.max_epochs=2 hydra.run.dir=sweep/0"
    run_script("train.py", *resume_overrides.split())
    run_sweep("-m model.dim=4")
    jobs = read_finished_jobs("model.dim", "trainer.max_epochs")
    assert jobs == {"0": (4, 2), "1": (8, 1), "2": (12, 1), "3": (8, 1), "4": (4, 1)}
    assert len(read_events("fit")) == 5
    assert not list(Path("sweep").glob(".shared-*"))


def test_vector_file_is_read_once_and_its_change_creates_new_jobs():
    for sweep_count in (1, 2):
        Path("words.txt").write_text(f"a0 {sweep_count} 0\nb1 0 1\n")
        run_sweep(
            "-m entities=words entities.vectors=words.txt seed=0,1 hydra.sweep.subdir=seed${seed}"
        )
        assert len(read_events("vectors")) == sweep_count
    assert sorted(read_finished_jobs()) == ["seed0", "seed0-0", "seed1", "seed1-1"]


def test_rules_are_mined_once_for_all_jobs_and_ranks():
    run_sweep("-m model=rule_only seed=0,1 rules.effort=0.01,0.02 trainer.devices=1,2")
    mining_settings = [(event["seed"], event["effort"]) for event in read_events("rules")]
    assert mining_settings == [(0, 0.01), (0, 0.02), (1, 0.01), (1, 0.02)]
    results = load_job_results()
    assert len(results) == 8
    for single_process, distributed in zip(results[::2], results[1::2], strict=True):
        assert distributed["provenance"]["hardware"]["processes"] == 2
        assert distributed["notes"].count("A note on the rules.") == 1
        for section in ("metrics", "notes", "rules"):
            assert single_process[section] == distributed[section]


def test_changed_rule_file_reruns_only_jobs_that_read_it():
    grid = "-m model=rule_only rules=mined,dataset,file rules.path=data/rules.txt rules.effort=0.01"
    for body_relation, skipped_count in (("r1", 0), ("r2", 1)):
        Path("data/rules.txt").write_text(f"r0(X, Y) <= {body_relation}(X, Y)\n")
        assert run_sweep(grid).stdout.count("skipped") == skipped_count
    sources = [results["config"]["rules"]["name"] for results in load_job_results()]
    assert sources == ["mined", "dataset", "file", "dataset", "file"]


def test_ablation_preset_disables_one_component_per_job():
    run_sweep(f"sweep=rmen_ablations {SMALL_RMEN}")
    jobs = read_finished_jobs("model.memory", "model.positions")
    assert jobs == {"0": (True, True), "1": (True, False), "2": (False, True)}


def test_killed_sweep_resumes_to_weights_of_uninterrupted_run():
    options = {"trainer.max_epochs": 8, "trainer.patience": "null", "model.dim": 8}
    arguments = [
        *BASE_OVERRIDES.split(),
        "model=frequency,distmult",
        *(f"{key}={value}" for key, value in options.items()),
        "-m",
    ]
    last_checkpoint = Path("sweep/1/last.ckpt")
    script = ScriptProcess("train.py", *arguments, stalls=True)
    script.wait_until(lambda: count_saved_epochs(last_checkpoint) >= 2)
    script.process.kill()
    script.wait()
    saved_history = torch.load(last_checkpoint)["callbacks"]["HistoryRecorder"]["epochs"]
    assert list(read_finished_jobs()) == ["0"]
    Path("sweep/0/results.json").unlink()  # simulates a job that was killed during testing
    run_script("train.py", *arguments)
    assert sorted(read_finished_jobs()) == ["0", "1"]
    # The history includes timings, so repeated epochs would differ.
    assert load_results(Path("sweep/1"))["history"][: len(saved_history)] == saved_history
    options |= {"trainer.patience": None, "trainer.accelerator": "cpu"}
    tercet.train("data", "distmult", output="uninterrupted", options=options)
    assert_same_weights(last_checkpoint, Path("uninterrupted/last.ckpt"))
    assert run_script("train.py", *arguments).stdout.count("skipped") == 2


def test_heads_preset_equals_command_line_grid():
    run_sweep(f"-m model=rmen model.heads=1,2,3 model.head_size=32,64,128 {SMALL_RMEN}")
    expected = [(heads, head_size) for heads in (1, 2, 3) for head_size in (32, 64, 128)]
    assert sorted(read_finished_jobs("model.heads", "model.head_size").values()) == expected
    assert run_sweep(f"sweep=rmen_heads {SMALL_RMEN}").stdout.count("skipped") == 9


def test_optuna_under_ddp_trains_each_trial_once_with_one_config():
    search = "sweep=optuna hydra.sweeper.sampler.seed=null hydra.sweeper.n_trials=3"
    run_sweep(f"{search} trainer=ddp trainer.devices=2 model.dim=8")
    fit_counts = Counter(
        (event["config"]["optimizer"]["lr"], event["rank"]) for event in read_events("fit")
    )
    learning_rates = [rate for (rate,) in read_finished_jobs("optimizer.lr").values()]
    assert fit_counts == {(rate, rank): 1 for rate in learning_rates for rank in "01"}
    assert len(fit_counts) == 6
    assert len(read_events("graph")) == 1


def test_optuna_maximizes_validation_metric_and_continues_after_failed_trial():
    process = run_sweep(f"{GRID_SEARCH} model=frequency,distmult model.dim=-1,8", check=False)
    assert "1 of 3 jobs failed" in process.stderr
    scores = [results["metrics"]["val/mrr"] for results in load_job_results()]
    best_trial = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert best_trial["best_value"] == max(scores) > min(scores)


def test_grid_search_prints_summary_if_last_trial_fails():
    process = run_sweep(f"{GRID_SEARCH} model=distmult model.dim=-1,-2", check=False)
    assert "2 of 2 jobs failed" in process.stderr
    assert "Study.stop" not in process.stderr


def test_repeated_search_skips_finished_trials():
    run_sweep("sweep=optuna hydra.sweeper.n_trials=2 model.dim=4")
    process = run_sweep("sweep=optuna hydra.sweeper.n_trials=3 model.dim=4")
    assert process.stdout.count("skipped") == 2
    assert len(read_events("fit")) == 3


def test_search_resumes_killed_trial_from_sqlite_storage():
    storage = "sqlite:///study.db"
    search = f"sweep=optuna hydra.sweeper.storage={storage} hydra.sweeper.n_jobs=1 model.dim=4"
    arguments = f"{BASE_OVERRIDES} {search} trainer.max_epochs=6 trainer.patience=null".split()
    script = ScriptProcess("train.py", *arguments, stalls=True)
    script.wait_until(lambda: count_saved_epochs(Path("sweep/0/last.ckpt")) >= 2)
    script.process.kill()
    script.wait()
    process = run_script("train.py", *arguments, "hydra.sweeper.n_trials=2")
    assert process.stdout.count("  done") == 2
    trials = optuna.load_study(study_name=None, storage=storage).trials
    assert [(trial.params["optimizer.lr"], trial.value) for trial in trials] == [
        (results["config"]["optimizer"]["lr"], results["metrics"]["val/mrr"])
        for results in load_job_results()
    ]


def test_stored_study_is_refused_after_its_data_changes():
    search = "sweep=optuna hydra.sweeper.storage=sqlite:///study.db hydra.sweeper.n_trials=1"
    run_sweep(search)
    write_splits(Path("data"), make_random_splits(seed=1))
    assert "input files have changed" in run_sweep(search, check=False).stderr


def test_sweep_reads_config_dir_and_notifies_hydra_callbacks():
    Path("extra/experiment").mkdir(parents=True)
    callbacks = {"spy": {"_target_": "tests.sweeps.hydra_callback.EventLogger"}}
    experiment = yaml.safe_dump({"seed": 7, "hydra": {"callbacks": callbacks}})
    Path("extra/experiment/custom.yaml").write_text(f"# @package _global_\n{experiment}")
    arguments = f"--config-dir extra -m experiment=custom model=frequency {BASE_OVERRIDES}"
    python_path = os.pathsep.join([str(ROOT), *sys.path])
    run_script("train.py", *arguments.split(), env=os.environ | {"PYTHONPATH": python_path})
    assert read_finished_jobs("seed") == {"0": (7,)}
    hooks = [event["hook"] for event in read_events("callback")]
    assert hooks == ["multirun_start", "job_start", "job_end", "multirun_end"]


@pytest.mark.parametrize(
    ("model", "options", "expected_metric"),
    [
        ("frequency", {}, "val/mrr"),
        ("frequency", {"evaluation.select": "accuracy"}, "val/accuracy"),
        ("frequency", {"tasks": ["classify"]}, "val/accuracy"),
        ("distmult", {"evaluation.select": "accuracy"}, "val/accuracy"),
        ("distmult", {"tasks": ["classify"]}, "select/mrr"),
    ],
)
def test_get_validation_metrics_returns_selection_metric_first(model, options, expected_metric):
    run = tercet.train("data", model, output="run", options=options | {"trainer.max_epochs": 1})
    scores = {**run.metrics, **next(iter(run.results["history"]), {})}
    first_item = next(iter(get_validation_metrics(run.results).items()))
    assert first_item == (expected_metric, scores[expected_metric])


def test_joblib_jobs_divide_cores_reuse_data_and_continue_after_killed_job():
    core_count = joblib.cpu_count()
    process = run_sweep(
        "-m hydra/launcher=parallel hydra.launcher.n_jobs=2 model=frequency seed=0,1,2,13",
        env=os.environ | {"OMP_NUM_THREADS": str(core_count)},
        check=False,
    )
    assert read_finished_jobs("seed") == {"0": (0,), "1": (1,), "2": (2,)}
    assert "3  seed=13: Its process was killed" in process.stderr
    thread_counts = [results["provenance"]["hardware"]["threads"] for results in load_job_results()]
    assert max(thread_counts) <= max(1, core_count // 2)
    assert len(read_events("graph")) == 1


def test_slurm_preset_resources_run_on_submitit_local_executor():
    hydra_config = run_script("train.py", "hydra/launcher=slurm", "--cfg", "hydra").stdout
    preset = yaml.safe_load(hydra_config)["hydra"]["launcher"]
    assert preset["_target_"].endswith("SlurmLauncher")
    resources = " ".join(
        f"hydra.launcher.{key}={preset[key]}" for key in ("cpus_per_task", "mem_gb", "timeout_min")
    )
    run_sweep(f"-m hydra/launcher=submitit_local {resources} model=frequency seed=0,1")
    assert read_finished_jobs("seed") == {"0": (0,), "1": (1,)}
    assert len({event["pid"] for event in read_events("fit")}) == 2
    assert len(read_events("graph")) == 1


def test_slurm_preset_submits_one_array_with_its_resources(tmp_path, monkeypatch):
    for name in ("srun", "sbatch"):  # stubs that save the batch script and reject it
        Path(name).write_text('#!/bin/sh\ncp "$1" submitted.sh\nexit 1\n')
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    launcher = "hydra/launcher=slurm hydra.launcher.partition=short"
    process = run_sweep(f"-m {launcher} seed=0,1", check=False)
    assert "Error: submitit could not submit the jobs" in process.stderr
    directives = Path("submitted.sh").read_text().splitlines()
    for expected in ("array=0-1%2", "cpus-per-task=4", "mem=16GB", "partition=short", "time=240"):
        assert f"#SBATCH --{expected}" in directives


def test_lost_submitit_job_does_not_abandon_later_jobs():
    process = run_sweep(
        "-m hydra/launcher=submitit_local model=frequency seed=13,0 imports=[spy,slow_job]",
        check=False,
    )
    assert read_finished_jobs("seed") == {"1": (0,)}
    assert "1 of 2 jobs failed" in process.stderr
    assert "0  seed=13: submitit job" in process.stderr


def test_preempted_submitit_job_is_requeued_and_resumes():
    arguments = "-m hydra/launcher=submitit_local model.dim=4 trainer.max_epochs=3"
    run_sweep(f"{arguments} imports=[spy,preempted_job]")
    assert [event["config"]["resume"] is None for event in read_events("fit")] == [True, False]
    assert len(load_results(Path("sweep/0"))["history"]) == 3


def report_visible_gpus(allocation, shared_directory, barrier, queue):
    allocation.limit_process(shared_directory)
    queue.put(os.environ["CUDA_VISIBLE_DEVICES"])
    barrier.wait(60)


def test_concurrent_workers_get_disjoint_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,6,5,4,3")
    launcher = type("JoblibLauncher", (SimpleNamespace,), {})(joblib={})
    job = Job(tmp_path, "", [], {"trainer": {"devices": 2, "accelerator": "auto"}})
    allocation = allocate_resources(launcher, -1, [job])
    assert launcher.joblib["n_jobs"] == 2
    context = get_context("forkserver")
    context.set_forkserver_preload(["tercet.pipeline.train"])
    queue = context.SimpleQueue()
    arguments = allocation, tmp_path, context.Barrier(2), queue
    workers = [context.Process(target=report_visible_gpus, args=arguments) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert {queue.get(), queue.get()} == {"7,6", "5,4"}


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("sweep=optuna", "optuna"),
        ("-m hydra/launcher=parallel seed=0,1", "joblib"),
        ("sweep=rmen_heads hydra/launcher=slurm", "slurm"),
    ],
)
def test_error_names_missing_extra(arguments, extra):
    hide_modules = "import runpy, sys; sys.modules['hydra_plugins'] = sys.modules['optuna'] = None"
    code = f"{hide_modules}; runpy.run_path({str(ROOT / 'train.py')!r}, run_name='__main__')"
    command = [sys.executable, "-c", code, *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert f"pip install '.[{extra}]'" in process.stderr
    assert "Traceback" not in process.stderr
