"""Run the named benchmarks on an idle machine. Each row is printed and saved when it is done."""

import argparse
import json
from functools import partial
from pathlib import Path

from benchmarks import (
    budgets,
    commands,
    every_model,
    gpu,
    hybrid,
    inject,
    learning,
    paths,
    processes,
    reports,
    rmen,
    rules,
    scale,
    speed,
)

OUTPUT_DIRECTORY = Path("outputs/benchmarks")
BENCHMARKS = {
    "core": speed.compare_core_models,
    "learning": learning.measure_time_to_target,
    "steps": scale.measure_step_time,
    "models": speed.compare_all_models,
    "softmax": speed.measure_softmax_efficiency,
    "relations": speed.compare_on_many_relations,
    "scale": scale.measure_large_graphs,
    "rmen": rmen.compare_with_naive,
    "commands": commands.measure_commands,
    "every_model": every_model.measure_all_models,
    "mining": rules.measure_mining,
    "rule_files": rules.measure_rule_files,
    "inject": inject.measure_injection_overhead,
    "pair_mf": inject.measure_pair_factorization,
    "paths": paths.compare_with_naive,
    "hybrid": hybrid.measure_small_budget,
    "real_graph": budgets.run_with_defaults,
    "budget_5": partial(budgets.run_with_budget, 5),
    "budget_25": partial(budgets.run_with_budget, 25),
    "ablation": hybrid.measure_ablations,
    "processes": processes.measure_parallel_speedup,
    "traffic": processes.measure_traffic,
    "sweeps": processes.measure_sweep_overhead,
    "reports": reports.measure_reports,
    "gpu": gpu.compare_with_pykeen,
}


def format_cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return str(value)


def run_benchmark(name):
    """Print the benchmark's rows as a Markdown table, and write them to OUTPUT_DIRECTORY."""
    rows = []
    for row in BENCHMARKS[name]():
        if not rows:
            print(f"\n## {name}\n\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(map(format_cell, row.values()))} |", flush=True)
        rows.append(row)
        (OUTPUT_DIRECTORY / f"{name}.json").write_text(json.dumps(rows, indent=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"any of {', '.join(BENCHMARKS)}, or all (except gpu); default: the first three",
    )
    names = parser.parse_args().names or list(BENCHMARKS)[:3]
    if names == ["all"]:
        names = [name for name in BENCHMARKS if name != "gpu"]
    if unknown_names := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"unknown benchmark: {', '.join(unknown_names)}")
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for name in names:
        run_benchmark(name)


if __name__ == "__main__":
    main()
