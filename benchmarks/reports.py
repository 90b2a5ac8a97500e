"""Times `tercet report` from start to exit, on copies of one run with other options and metrics."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import measure_command, run_train_script
from tercet.config.composition import apply_values
from tercet.results.outcomes import write_outcomes


class ReportSize(NamedTuple):
    run_count: int
    example_count: int
    relation_count: int


SIZES = [
    ReportSize(27, 3_000, 11),
    ReportSize(27, 20_466, 237),  # the test examples and relations of FB15k-237
    ReportSize(300, 3_000, 11),
    ReportSize(1000, 3_000, 11),
]


def write_runs(output_directory, template, size):
    generator = np.random.default_rng(0)
    relation_metrics = next(iter(template["per_relation"].values()))
    for run_index in range(size.run_count):
        outcomes = 1 / generator.integers(1, 20, size.example_count).astype(np.float32)
        changes = {
            "config.seed": run_index % 3,
            "config.model.n3": run_index // 3 % 3 / 10,
            "config.model.dim": 8 + run_index // 9,
            "metrics.val/mrr": generator.random(),
            "metrics.test/mrr": outcomes.mean(dtype=np.float64),
            "per_relation": {f"r{index}": relation_metrics for index in range(size.relation_count)},
        }
        run_directory = output_directory / str(run_index)
        write_outcomes(run_directory, {"test/mrr": outcomes})
        results = apply_values(template, changes)
        (run_directory / "results.json").write_text(json.dumps(results, indent=1))


def measure_reports():
    template = run_train_script(
        "model=complex", "data=demo", "trainer.max_epochs=30", "trainer.patience=null"
    )
    for size in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            write_runs(Path(directory), template, size)
            yield {
                "runs": size.run_count,
                "test examples": size.example_count,
                "relations": size.relation_count,
                **measure_report(Path(directory)),
            }


def measure_report(directory):
    seconds, peak_megabytes = min(
        measure_command("report . -o report.html", directory) for _ in range(2)
    )
    page_megabytes = (directory / "report.html").stat().st_size / 1e6
    return {"seconds": seconds, "peak MB": peak_megabytes, "page MB": page_megabytes}
