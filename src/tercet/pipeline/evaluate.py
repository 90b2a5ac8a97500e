"""Tests a checkpoint again, on the data that its config names."""

from pathlib import Path
from time import time
from typing import Any

from tercet.common.errors import TercetError
from tercet.config.canonical import TARGET_KEY
from tercet.config.components import build_callbacks
from tercet.config.composition import format_hydra_files, import_modules
from tercet.config.resuming import check_same_data, get_run_config
from tercet.config.settings import RunSettings
from tercet.config.validation import check_click_log, check_inductive_test
from tercet.pipeline.external_test import replace_test_split
from tercet.pipeline.fitting import CALIBRATION_ONLY
from tercet.pipeline.inheritance import check_held_out_facts
from tercet.pipeline.preparation import load_dataset
from tercet.pipeline.reporting import Job, run_test_tasks, save_results
from tercet.pipeline.run_directory import (
    EVALUATE_LOG,
    lock_output_directory,
    log_to_file,
    print_notes,
    write_hydra_files,
)
from tercet.pipeline.tasks import build_data_module, estimate_ranking_time, load_data_module
from tercet.pipeline.tracking import log_config, log_report, open_loggers
from tercet.pipeline.trainer import build_trainer, launch_job, show_run_progress
from tercet.serving.checkpoint import load_checkpoint
from tercet.training.history import History


def run_evaluation(options: dict[str, Any], output_directory: Path) -> None:
    """`options` is conf/evaluate.yaml, resolved."""
    start_time = time()
    if not options["checkpoint"]:
        raise TercetError("Name the model to test: checkpoint=RUN/best.ckpt.")
    import_modules(options["imports"])
    path = str(options["checkpoint"])
    checkpoint = load_checkpoint(path)
    config = _merge_configs(get_run_config(checkpoint, path), options)
    settings = _parse_without_stored_targets(config, options)
    config["checkpoint"] = path
    with lock_output_directory(output_directory), log_to_file(output_directory / EVALUATE_LOG):
        data = load_data_module(
            settings,
            lambda: load_dataset(
                settings.data, settings.reads_descriptions, checkpoint.split_policy
            ),
        )
        graph, model = data.graph, checkpoint.model
        if options["data"].get("inference_path"):  # any second graph may be tested
            checkpoint.hashes["inference"] = graph.hashes["inference"]
        check_same_data(checkpoint, graph)
        model.graph.inference = graph.inference
        if test_path := options.get("test_path"):
            config["test_path"], original_facts = test_path, graph.test
            graph = replace_test_split(graph, test_path)
            check_held_out_facts(graph, checkpoint, path)
            print_notes(graph.notes[len(data.graph.notes) :])
            data = build_data_module(graph, settings)
            data.suite.replaced_facts["test"] = original_facts
        if not len(graph.test_graph.test):
            raise TercetError("The data has no test split.")
        write_hydra_files(output_directory, format_hydra_files(options | {"checkpoint": path}))
        print_notes(estimate_ranking_time(model, data.suite))
        job = Job(settings, output_directory, data, model, start_time)
        launch_job(settings.trainer, _test_model, config, job)


def _merge_configs(stored: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    config = stored | {key: options[key] for key in ("imports", "trainer", "logger")}
    config["callbacks"] = options.get("callbacks", {})
    config["tasks"] = options["tasks"] or config["tasks"]
    for group in ("data", "evaluation"):
        config[group] |= {key: value for key, value in options[group].items() if value is not None}
    return config


def _parse_without_stored_targets(config: dict[str, Any], options: dict[str, Any]) -> RunSettings:
    """Only a `data._target_` from `options` remains to be imported."""
    settings = RunSettings.parse(config)
    settings.components.clear()
    if TARGET_KEY in options["data"]:
        # The datamodule's arguments also come only from `options`.
        settings.components["data"] = {k: v for k, v in options["data"].items() if v is not None}
    data = settings.data
    has_source = data.path or data.files or data.name == "demo" or settings.components
    if TARGET_KEY in config["data"] and not has_source:
        raise TercetError(
            f"The run's data came from a {TARGET_KEY}, and a checkpoint's is never imported. "
            f"Name it again: data.{TARGET_KEY}=MODULE.CLASS, with +data.ARGUMENT=VALUE."
        )
    check_click_log(settings)
    check_inductive_test(settings)
    return settings


def _test_model(config: dict[str, Any], job: Job) -> None:
    settings, directory = job.settings, job.output_directory
    with log_to_file(directory / EVALUATE_LOG):
        with (
            open_loggers(settings.logger, config, directory) as loggers,
            show_run_progress(settings.trainer),
        ):
            trainer = build_trainer(
                settings.trainer,
                build_callbacks(settings.callbacks),
                logger=loggers or False,
                default_root_dir=directory,
                **CALIBRATION_ONLY,
            )
            log_config(trainer.loggers, config)
            if not job.model.is_calibrated and len(job.data.graph.valid):  # as in last.ckpt
                trainer.fit(job.model, datamodule=job.data)
            report = run_test_tasks(trainer, job)
            log_report(trainer.loggers, report, step=0)
        if trainer.is_global_zero:
            save_results(config, job, trainer, report, History())
