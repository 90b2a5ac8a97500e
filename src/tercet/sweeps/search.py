"""A hyperparameter search through Optuna's ask-and-tell interface."""

import math
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import optuna
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import OmegaConf
from optuna.distributions import distribution_to_json
from optuna.samplers import BaseSampler, GridSampler
from optuna.trial import FrozenTrial, TrialState
from pydantic import PositiveInt
from sqlalchemy.exc import SQLAlchemyError

from tercet.common.errors import TercetError
from tercet.common.files import write_atomically
from tercet.common.fingerprints import compute_digest
from tercet.common.settings import Settings
from tercet.sweeps.search_space import SearchSpace

# Runs one job per list of overrides, and returns each job's score, or None if it failed.
type Objective = Callable[[Sequence[Sequence[str]]], list[float | None]]

_SCORE_NEUTRAL_PREFIXES = ("logger", "trainer.progress")


class SearchSettings(Settings):
    """See conf/hydra/sweeper/optuna.yaml."""

    sampler: dict[str, Any]
    n_trials: PositiveInt
    n_jobs: PositiveInt
    storage: str | None
    study_name: str | None
    direction: Literal["maximize"]
    params: dict[str, Any] | None


class Search:
    """Runs the trials that a study lacks. The caller must hold the lock on `sweep_directory`."""

    def __init__(self, settings: SearchSettings, space: SearchSpace, sweep_directory: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)  # the dispatcher prints the results
        self.settings, self.space = settings, space
        self.sweep_directory = sweep_directory.resolve()
        self.study = _open_study(settings, space)

    def require_same_inputs(self, contents_digest: str) -> None:
        """Refuse a study whose trials read other data, because their scores do not compare."""
        if self.study.user_attrs.get("contents_digest", contents_digest) != contents_digest:
            raise TercetError(
                f"The input files have changed since study {self.study.study_name!r} was created. "
                "Restore them, or set another hydra.sweeper.study_name."
            )
        self.study.set_user_attr("contents_digest", contents_digest)

    def run_trials(self, objective: Objective) -> None:
        stored_trials = [trial for trial in self.study.trials if "retry_of" not in trial.user_attrs]
        trial_limit = self.settings.n_trials
        if self.settings.sampler.get("_target_") == "optuna.samplers.GridSampler":
            grid_values = self.space.list_grid_values()
            self.study.sampler = _AskTellGridSampler(grid_values)
            trial_limit = min(trial_limit, math.prod(map(len, grid_values.values())))
        else:
            self.study.sampler = _build_sampler(self.settings.sampler, len(stored_trials))
        # Trials of other directories may be running in another sweep that shares the storage.
        self._evaluate_trials(list(filter(self._is_in_sweep_directory, stored_trials)), objective)
        for trial_index in range(len(stored_trials), trial_limit, self.settings.n_jobs):
            batch_size = min(self.settings.n_jobs, trial_limit - trial_index)
            self._evaluate_trials([self._sample_trial() for _ in range(batch_size)], objective)
        self._write_best_trial()

    def _is_in_sweep_directory(self, trial: FrozenTrial) -> bool:
        return trial.user_attrs.get("sweep_directory") == str(self.sweep_directory)

    def _sample_trial(self) -> FrozenTrial:
        trial = self.study.ask(self.space.distributions)
        trial.set_user_attr("sweep_directory", str(self.sweep_directory))
        return self.study.get_trials(deepcopy=False)[trial.number]

    def _evaluate_trials(self, trials: list[FrozenTrial], objective: Objective) -> None:
        """Run the trials' jobs, which skips finished ones, and record the scores that are new."""
        scores = objective([self.space.format_overrides(trial.params) for trial in trials])
        for trial, score in zip(trials, scores, strict=True):
            if trial.state == TrialState.RUNNING:
                state = TrialState.FAIL if score is None else TrialState.COMPLETE
                self.study.tell(trial.number, score, state)
            elif trial.state == TrialState.FAIL and score is not None:
                self._record_retry(trial, score)

    def _record_retry(self, failed_trial: FrozenTrial, score: float) -> None:
        """A finished trial is immutable, so its successful retry is stored as another trial."""
        attributes = {"retry_of": failed_trial.number}
        if all(trial.user_attrs != attributes for trial in self.study.trials):
            retry = optuna.trial.create_trial(
                params=failed_trial.params,
                distributions=failed_trial.distributions,
                value=score,
                user_attrs=attributes,
            )
            self.study.add_trial(retry)

    def _write_best_trial(self) -> None:
        if not self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            return
        best = self.study.best_trial
        results = {"name": "optuna", "best_params": best.params, "best_value": best.value}
        with write_atomically(self.sweep_directory / "optimization_results.yaml") as stream:
            stream.write(OmegaConf.to_yaml(results).encode())
        if self.settings.storage:
            params = " ".join(f"{key}={value}" for key, value in best.params.items())
            print(f"Best trial of study {self.study.study_name}: {best.value:.4f}  {params}")


class _AskTellGridSampler(GridSampler):
    def after_trial(self, *args: Any, **kwargs: Any) -> None:
        """GridSampler calls `Study.stop` here, which raises outside `Study.optimize`."""


def _build_sampler(config: dict[str, Any], stored_trial_count: int) -> BaseSampler:
    if config.get("_target_") == "optuna.samplers.CmaEsSampler" and find_spec("cmaes") is None:
        raise TercetError("The cmaes sampler needs the `cmaes` package: run `pip install cmaes`.")
    if isinstance(config.get("seed"), int):
        # With the same seed, a resumed study would propose its first trials again.
        config = config | {"seed": config["seed"] + stored_trial_count}
    try:
        return instantiate(config)
    except InstantiationException as error:
        raise TercetError(f"Invalid hydra.sweeper.sampler: {error}") from None


def _open_study(settings: SearchSettings, space: SearchSpace) -> optuna.Study:
    """Create or load the study. A stored one must have the same search space and overrides."""
    definition = sorted(
        [f"{key}={distribution_to_json(value)}" for key, value in space.distributions.items()]
        + [line for line in space.fixed_overrides if not line.startswith(_SCORE_NEUTRAL_PREFIXES)]
    )
    try:
        study = optuna.create_study(
            storage=settings.storage,
            study_name=settings.study_name or f"tercet-{compute_digest(definition)[:8]}",
            direction=settings.direction,
            load_if_exists=True,
        )
    except (ImportError, RuntimeError, SQLAlchemyError) as error:
        reason = str(error).splitlines()[0]
        raise TercetError(f"Cannot open hydra.sweeper.storage: {reason}") from None
    stored_definition = study.user_attrs.get("definition", definition)
    if differences := set(stored_definition) ^ set(definition):
        keys = sorted({line.partition("=")[0] for line in differences})
        raise TercetError(
            f"Study {study.study_name!r} was created with different values of {', '.join(keys)}. "
            "Restore them, or set another hydra.sweeper.study_name."
        )
    study.set_user_attr("definition", definition)
    return study
