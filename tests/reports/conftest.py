import json
from itertools import count

import numpy as np
import pytest

from tercet.cli.main import main
from tercet.config.composition import apply_values
from tercet.results.outcomes import write_outcomes


@pytest.fixture
def make_run(demo_run, tmp_path):
    """Returns a function that writes a modified copy of a real run's results under `runs`.

    `options` and `changes` hold values by dotted key, for the config and the whole file.
    """
    run_numbers = count()

    def write_run(options=None, val_mrr=0.5, test_mrr=0.5, name=None, changes=None, outcomes=None):
        results = apply_values(demo_run.results, changes or {})
        results["config"] = apply_values(results["config"], options or {})
        run_directory = tmp_path / "runs" / (name or str(next(run_numbers)))
        run_directory.mkdir(parents=True)
        if outcomes is not None:
            write_outcomes(run_directory, {"test/mrr": outcomes})
            test_mrr = outcomes.astype(np.float32).mean(dtype=np.float64)
        if "metrics" not in (changes or {}):
            results["metrics"] |= {"val/mrr": val_mrr, "test/mrr": test_mrr}
        (run_directory / "results.json").write_text(json.dumps(results))
        return run_directory

    return write_run


@pytest.fixture
def run_report(tmp_path, monkeypatch, capfd):
    """Returns a function that runs `tercet report runs` and returns its standard output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capfd.readouterr()
        main(["report", "runs", *map(str, arguments)])
        return capfd.readouterr().out

    return run_command
