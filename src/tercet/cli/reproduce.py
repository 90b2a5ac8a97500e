"""The `tercet reproduce` command."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tercet.common.errors import TercetError
from tercet.common.files import write_atomically
lazy from tercet.cli import hydra_apps
lazy from tercet.common.fingerprints import compute_digest
lazy from tercet.config.canonical import TARGET_KEY, canonicalize_config, is_builtin_target
lazy from tercet.config.composition import compose_config
lazy from tercet.config.experiments import Experiment, list_experiments
lazy from tercet.reports import formats, page
lazy from tercet.reports.records import build_run_record
lazy from tercet.reports.report import build_report
lazy from tercet.reports.reproduction import build_reproduction_tables
lazy from tercet.reports.runs import find_runs

# Overrides with these prefixes control where a job runs and what it logs, not its setting.
_RUNTIME_PREFIXES = ("hydra", "logger", "callbacks", "trainer.progress", "trainer.accelerator")
_RESERVED_KEYS = ("seed", "experiment", "sweep", "resume", "hydra.run.dir", "hydra.sweep.dir")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "overrides",
        nargs="*",
        metavar="NAME",
        help="an experiment, a pattern such as 'ntn_*', or OPTION=VALUE for every run; "
        "without arguments, list the experiments",
    )
    add(
        "--seeds",
        type=int,
        metavar="N",
        help="the number of seeds (3 if a run takes up to 5 minutes, otherwise 1)",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("outputs/reproduce"),
        metavar="DIR",
        help="the output directory for runs and results (outputs/reproduce)",
    )


def run_reproduce(arguments: Namespace) -> None:
    if not arguments.overrides:
        print(formats.render_tables_as_text(build_reproduction_tables(list_experiments())))
        return
    if arguments.seeds is not None and arguments.seeds < 1:
        raise TercetError(f"--seeds must be 1 or more; got {arguments.seeds}.")
    patterns, overrides = _parse_positional_arguments(arguments.overrides)
    output_directory = arguments.output.expanduser()
    sweep_directories = {
        experiment: output_directory / _get_directory_name(experiment, overrides)
        for experiment in list_experiments(*patterns)
    }
    failed_names = []
    for experiment, sweep_directory in sweep_directories.items():
        seed_count = arguments.seeds or experiment.default_seed_count
        if not _run_experiment(experiment, sweep_directory, seed_count, overrides):
            failed_names.append(experiment.name)
    _write_results(sweep_directories, output_directory)
    if failed_names:
        raise TercetError(
            f"Runs of {', '.join(failed_names)} failed. Repeat the command to retry them."
        )


def _parse_positional_arguments(words: list[str]) -> tuple[list[str], list[str]]:
    """Split `words` into experiment name patterns and Hydra overrides."""
    overrides = [word for word in words if "=" in word and not word.startswith("experiment=")]
    patterns = [word for word in words if word not in overrides]
    if not patterns:
        raise TercetError("Name an experiment. `tercet reproduce` lists them.")
    for override in overrides:
        if (key := override.partition("=")[0].lstrip("+")) in _RESERVED_KEYS:
            raise TercetError(f"`tercet reproduce` sets {key} itself: see --seeds and -o.")
    return patterns, overrides


def _get_directory_name(experiment: Experiment, overrides: list[str]) -> str:
    """The name includes a digest, so that a changed experiment does not report earlier runs."""
    config = canonicalize_config(compose_config([experiment.override]))
    changes = sorted(override for override in overrides if _can_change_setting(override, config))
    return f"{experiment.name}-{compute_digest([config, experiment.sweep_parameters, changes])[:8]}"


def _can_change_setting(override: str, canonical_config: dict) -> bool:
    key, _, value = override.lstrip("+").partition("=")
    group, _, option = key.partition(".")
    if (key, value) == ("scheduler", "none"):
        return "scheduler" in canonical_config
    if option == TARGET_KEY and (value == "null" or is_builtin_target(value)):
        return TARGET_KEY in canonical_config.get(group, {})
    return not key.startswith(_RUNTIME_PREFIXES)


def _run_experiment(
    experiment: Experiment, sweep_directory: Path, seed_count: int, overrides: list[str]
) -> bool:
    """Run a sweep over seeds, and return whether all of its jobs succeeded.

    The sweep skips finished jobs and resumes interrupted ones.
    """
    print(f"== {experiment.name}", flush=True)
    sweep_overrides = [f"seed=range({seed_count})", f"hydra.sweep.dir={sweep_directory}"]
    sys.argv[1:] = ["-m", experiment.override, *sweep_overrides, *overrides]
    try:
        hydra_apps.train()
    except SystemExit as system_exit:
        if isinstance(system_exit.code, str):
            print(system_exit.code, file=sys.stderr)
        elif system_exit.code not in (1, None):  # a signal stopped the sweep
            raise
        return False
    return True


def _write_results(sweep_directories: dict[Experiment, Path], output_directory: Path) -> None:
    existing_directories = {
        experiment: path for experiment, path in sweep_directories.items() if path.exists()
    }
    records = []
    for experiment, sweep_directory in existing_directories.items():
        runs, _ = find_runs([sweep_directory])
        for run in sorted(runs, key=lambda run: run.modification_time):
            records.append(build_run_record(run, experiment.override, experiment.sweep_parameters))
    if not records:
        return
    tables = build_reproduction_tables(list(sweep_directories), records)
    report = build_report(list(existing_directories.values()))
    contents = {
        output_directory / "results.md": formats.render_tables_as_markdown(tables),
        output_directory / "report.html": page.render_html(report, tables),
    }
    for path, content in contents.items():
        with write_atomically(path) as stream:
            stream.write(f"{content}\n".encode())
    print(f"\n{formats.render_tables_as_text(tables)}")
    print(f"Wrote {', '.join(map(str, contents))}", file=sys.stderr)
