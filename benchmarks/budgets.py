"""`hybrid` and `rule_only` on graphs with hubs, with and without a `model.minutes` budget.

The real graphs are read from the directory that TERCET_DATA names: see docs/performance.md.
"""

import os
import tempfile
from pathlib import Path

import tercet
from benchmarks.common import measure_min_seconds, run_in_new_process, run_train_script, time_call
from benchmarks.scale import generate_splits

SMALL_GRAPH = "hetionet-small/facts.tsv.gz"
LARGE_GRAPHS = "hetionet-partial/edges.tsv.gz", "dbpedia-music", "nell-995"
GENERATED_SIZES = (200_000, 20_000), (1_000_000, 100_000)  # (fact count, entity count)


def find_graphs(*names):
    for name in names:
        path = Path(os.environ.get("TERCET_DATA", "."), name)
        if path.exists():
            yield name.partition("/")[0], path
        else:
            print(f"Skipped {name}: it is not in the directory that TERCET_DATA names.")


def measure_hub_query_seconds(checkpoint):
    """Time the top 10 answers with explanations for the most frequent (head, relation)."""
    predictor = tercet.load(checkpoint)
    queries, counts = predictor.model.graph.train[:, :2].unique(dim=0, return_counts=True)
    head, relation = queries[counts.argmax()].tolist()
    return measure_min_seconds(
        lambda: predictor.predict(predictor.entities[head], predictor.relations[relation])
    )


def measure_run(name, path, *overrides):
    with tempfile.TemporaryDirectory() as directory:
        arguments = "data=folder", f"data.path={path}", *overrides
        results, seconds = time_call(run_train_script, *arguments, output_directory=directory)
        query_seconds = run_in_new_process(measure_hub_query_seconds, Path(directory, "best.ckpt"))
    metrics = results["metrics"]
    component_mrrs = [metrics.get(f"test/{component}/mrr") for component in ("embedding", "rules")]
    return {
        "data": name,
        "options": " ".join(overrides),
        "test MRR": f"{metrics['test/mrr']:.4f}",
        "its embedding; its rules": "; ".join(f"{mrr:.4f}" for mrr in component_mrrs if mrr),
        "s, launch to exit": seconds,
        "peak MB": results["cost"]["peak_rss_mb"],
        "hub query ms": 1000 * query_seconds,
        "stages cut": ", ".join(results["protocol"]["budget_cuts"]),
    }


def run_with_defaults():
    for name, path in find_graphs(SMALL_GRAPH):
        for model in ("rule_only", "hybrid"):
            yield measure_run(name, path, f"model={model}")


def run_with_budget(minutes):
    overrides = "model=hybrid", f"model.minutes={minutes}"
    for name, path in find_graphs(*LARGE_GRAPHS):
        yield measure_run(name, path, *overrides)
    for fact_count, entity_count in GENERATED_SIZES:
        with tempfile.TemporaryDirectory() as directory:
            run_in_new_process(generate_splits, Path(directory), fact_count, entity_count)
            yield measure_run(f"generated, {fact_count:,} facts", directory, *overrides)
