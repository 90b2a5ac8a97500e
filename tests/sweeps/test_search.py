"""The Optuna search, with functions in place of training jobs."""

import sys

import optuna
import pytest
import yaml
from hydra import compose
from hydra.core.override_parser.overrides_parser import OverridesParser
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tercet.common.errors import TercetError
from tercet.config.composition import initialize_hydra, resolve_config
from tercet.sweeps.search import Search, SearchSettings
from tercet.sweeps.search_space import SearchSpace


def parse_space(*overrides):
    return SearchSpace.parse(OverridesParser.create().parse_overrides(list(overrides)))


@pytest.fixture
def run_search(tmp_path):
    """Returns a function that maximizes `score(x)`, and returns the values of x that it ran."""

    def run_study(space, score=float, sampler="tpe", directory="sweep", **options):
        overrides = ["sweep=optuna", f"hydra/sweeper/sampler={sampler}"]
        with initialize_hydra():
            config = resolve_config(
                compose("train", overrides, return_hydra_config=True).hydra.sweeper
            )
        settings = SearchSettings.parse(
            config | {"storage": run_study.storage, "n_jobs": 2} | options
        )
        values = []

        def score_batch(batch):
            batch_values = [float(job_overrides[0].removeprefix("x=")) for job_overrides in batch]
            values.extend(batch_values)
            return list(map(score, batch_values))

        Search(settings, parse_space(*space.split()), tmp_path / directory).run_trials(score_batch)
        return values

    run_study.storage = f"sqlite:///{tmp_path}/study.db"
    return run_study


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("a,2,null,[1,2]", CategoricalDistribution(["a", 2, "null", "[1,2]"])),
        ("range(2,8,2)", IntDistribution(2, 6, step=2)),
        ("range(0,1,0.5)", CategoricalDistribution([0.0, 0.5])),
        ("interval(0,1)", FloatDistribution(0, 1)),
        ("tag(log,interval(0.1,1))", FloatDistribution(0.1, 1, log=True)),
        ("int(interval(1,9))", IntDistribution(1, 9)),
    ],
)
def test_parse_converts_sweep_to_distribution(sweep, expected):
    space = parse_space(f"+x={sweep}", "y='a b'", "hydra.mode=MULTIRUN")
    assert space == SearchSpace({"+x": expected}, ["y='a b'"])


@pytest.mark.filterwarnings("error::FutureWarning", "error::UserWarning")
@pytest.mark.parametrize("sampler", ["tpe", "random", "nsgaii"])
def test_resumed_study_proposes_only_new_trials(sampler, run_search, tmp_path):
    first = run_search("x=interval(0,1)", sampler=sampler, n_trials=3)
    second = run_search("x=interval(0,1)", sampler=sampler, n_trials=12, directory="other")
    assert (len(first), len(second), len({*first, *second})) == (3, 9, 12)
    results = yaml.safe_load((tmp_path / "other/optimization_results.yaml").read_text())
    assert results["best_value"] == results["best_params"]["x"] == max(first + second)


def test_resumed_grid_runs_each_point_once(run_search):
    first = run_search("x=range(5)", sampler="grid", n_trials=2)
    second = run_search("x=range(5)", sampler="grid", directory="other")
    assert sorted(first + second) == [0, 1, 2, 3, 4]


def test_failed_trials_are_retried_and_recorded_once(run_search):
    values = run_search("x=interval(0,1)", score=lambda x: None, n_trials=2)
    for _ in range(2):
        assert run_search("x=interval(0,1)", n_trials=2) == values
    trials = optuna.load_study(study_name=None, storage=run_search.storage).trials
    assert [trial.value for trial in trials] == [None, None, *values]


def test_changed_overrides_do_not_share_study(run_search):
    for data in ("umls", "kinship"):
        assert len(run_search(f"x=1,2 data={data}", n_trials=1, directory=data)) == 1
    run_search("x=1,2 data=umls", n_trials=1, study_name="named")
    run_search("x=1,2 data=umls logger=wandb", n_trials=1, study_name="named")
    with pytest.raises(TercetError, match="different values of data, x"):
        run_search("x=1,3 data=kinship", study_name="named")


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ("x=interval(0,1)", {"sampler": "grid"}, "cannot enumerate the interval of x"),
        ("x=tag(log,interval(0,1))", {}, "Cannot search x="),
        ("x=1,2", {"storage": "study.db"}, "Cannot open hydra.sweeper.storage"),
        ("x=1,2", {"storage": "sqlite:///missing/study.db"}, "unable to open database"),
        ("x=1,2", {"direction": "minimize"}, "maximize"),
        ("x=1,2", {"sampler": "cmaes"}, "pip install cmaes"),
    ],
)
def test_invalid_search_raises_tercet_error(space, options, message, run_search, monkeypatch):
    monkeypatch.setitem(sys.modules, "cmaes", None)
    with pytest.raises(TercetError, match=message):
        run_search(space, **options)
