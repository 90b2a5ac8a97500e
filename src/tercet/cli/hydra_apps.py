"""`train` and `evaluate`: the two commands that take Hydra overrides.

PyTorch and Lightning are imported inside the job, so that help and config errors print quickly.
"""

import os
import re
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import CompactHydraException, HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from tercet.common.errors import TercetError
from tercet.common.paths import CONFIG_DIRECTORY
from tercet.common.signals import exit_on_signal
from tercet.common.startup import optimize_imports
from tercet.config.composition import build_missing_extra_error, initialize_hydra, resolve_config
from tercet.sweeps.grid import Grid

_PATH_OPTIONS = (
    "checkpoint",
    "data.inference_path",
    "data.path",
    "entities.vectors",
    "evaluation.candidates_path",
    "test_path",
    "data.nodes",
    "hydra.run.dir",
    "hydra.sweep.dir",
    "init",
    "resume",
    "rules.path",
)
_EXTRAS_BY_LAUNCHER = {"joblib": "joblib", "submitit": "slurm"}


def train() -> None:
    with _prepare_command_line() as arguments:
        if not (_may_be_sweep(arguments) and _run_if_sweep(arguments)):
            hydra.main(str(CONFIG_DIRECTORY), "train", version_base="1.3")(_run_training_job)()


def evaluate() -> None:
    with _prepare_command_line():
        hydra.main(str(CONFIG_DIRECTORY), "evaluate", version_base="1.3")(_run_evaluation_job)()


def _may_be_sweep(arguments: Namespace) -> bool:
    """Whether `-m` or a selected config can make this a sweep. It avoids composing twice."""
    if arguments.other_flags:  # such as --help or --cfg, which Hydra handles
        return False
    prefixes = ("sweep=", "experiment=", "hydra.mode=", "hydra/", "+")
    selects_config = any(override.startswith(prefixes) for override in arguments.overrides)
    return bool(arguments.multirun or arguments.config_name or selects_config)


def _run_if_sweep(arguments: Namespace) -> bool:
    """Run the sweep and return True, if the composed config is in multirun mode."""
    try:
        grid = _compose_grid(arguments)
        if grid.config.hydra.mode != RunMode.MULTIRUN:
            return False
        with optimize_imports():
            from tercet.sweeps.sweep import run_sweep

        run_sweep(grid)
    except TercetError as error:
        sys.exit(f"Error: {error}")
    except HydraException as error:  # reported as `hydra.main` reports it
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        cause = error.__cause__
        sys.exit(f"{error}\n{cause}" if isinstance(cause, OmegaConfBaseException) else str(error))
    return True


def _compose_grid(arguments: Namespace) -> Grid:
    if arguments.config_dir and not arguments.config_dir.is_dir():
        raise TercetError(f"--config-dir {arguments.config_dir} is not a directory.")
    overrides = [*arguments.overrides, *(["hydra.mode=MULTIRUN"] if arguments.multirun else [])]
    try:
        with initialize_hydra(arguments.config_path, arguments.config_dir) as loader:
            return Grid(loader, arguments.config_name or "train", overrides)
    except MissingConfigException as error:
        for launcher, extra in _EXTRAS_BY_LAUNCHER.items():
            if re.fullmatch(f"hydra/launcher/{launcher}.*", error.missing_cfg_file or ""):
                raise build_missing_extra_error(extra) from None
        raise


def _run_training_job(hydra_config: DictConfig) -> None:
    config = _call_with_compact_errors(resolve_config, hydra_config)
    with optimize_imports():
        from tercet.config.resuming import build_resume_config
        from tercet.pipeline.train import run_training

    overrides = list(HydraConfig.get().overrides.task)
    _run_job(run_training, _call_with_compact_errors(build_resume_config, config, overrides))


def _run_evaluation_job(hydra_config: DictConfig) -> None:
    config = _call_with_compact_errors(resolve_config, hydra_config)
    with optimize_imports():
        from tercet.pipeline.evaluate import run_evaluation

    _run_job(run_evaluation, config)


def _run_job(run_pipeline: Callable[[dict[str, Any], Path], None], config: dict[str, Any]) -> None:
    from tercet.pipeline.trainer import get_launcher_rank
    from tercet.results.file import format_summary, read_results

    output_directory = Path(HydraConfig.get().runtime.output_dir)
    _call_with_compact_errors(run_pipeline, config, output_directory)
    if get_launcher_rank():
        with suppress(OSError):  # Hydra creates a timestamped directory in each process
            output_directory.rmdir()
    else:
        print(
            format_summary(read_results(output_directory)), f"Saved in {output_directory}", sep="\n"
        )


def _call_with_compact_errors(function: Callable[..., Any], *arguments: Any) -> Any:
    """Reraise a `TercetError` as the exception that Hydra prints without a traceback."""
    try:
        return function(*arguments)
    except TercetError as error:
        raise CompactHydraException(f"Error: {error}") from None


@contextmanager
def _prepare_command_line() -> Iterator[Namespace]:
    """Normalize `sys.argv`, which Hydra reads, and yield it parsed. Signals exit the block."""
    arguments = [argument for argument in sys.argv[1:] if argument not in ("-m", "--multirun")]
    is_multirun = len(arguments) < len(sys.argv[1:])
    flags = ["-m"] if is_multirun else []  # first, because Hydra rejects a flag between overrides
    sys.argv[1:] = flags + [_quote_path(argument, is_multirun) for argument in arguments]
    with exit_on_signal(signal.SIGINT), exit_on_signal(signal.SIGTERM):
        yield _parse_sweep_arguments()


def _parse_sweep_arguments() -> Namespace:
    """Parse the Hydra flags that a sweep reads. All others are in `other_flags`."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--cfg", "-c")  # or argparse would read -c as a prefix of -cp
    parser.add_argument("--config-path", "-cp", type=Path, default=CONFIG_DIRECTORY)
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--config-dir", "-cd", type=Path)
    arguments, unknown_flags = parser.parse_known_args()
    arguments.other_flags = [*unknown_flags, *(["--cfg"] if arguments.cfg else [])]
    return arguments


def _quote_path(argument: str, is_multirun: bool) -> str:
    """Quote a path option's value: Hydra rejects `São` and `(1)`, and reads `007` as a number."""
    option, _, value = argument.partition("=")
    is_hydra_syntax = value in ("", "null", "false") or value[0] in "'\"" or "${" in value
    if option not in _PATH_OPTIONS or is_hydra_syntax:
        return argument
    paths = value.split(",") if is_multirun and not option.startswith("hydra.") else [value]
    return f"{option}={','.join(QuotedString(path, Quote.single).with_quotes() for path in paths)}"
