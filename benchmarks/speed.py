"""Training and ranking throughput of train.py, compared with each model's baseline."""

import torch

from benchmarks.baseline_specs import MODELS_WITH_BASELINE, PYKEEN_SPECS, get_matching_overrides
from benchmarks.baselines import measure_baseline_throughput
from benchmarks.common import (
    COMPARISON_OVERRIDES,
    DIM,
    load_named_graph,
    measure_min_seconds,
    run_train_script,
)


def measure_tercet_cost(model_name, dataset, *overrides):
    """Train on about 600,000 facts, and return the `cost` section of results.json."""
    epoch_count = max(1, 600_000 // len(load_named_graph(dataset).train))
    length_overrides = [f"trainer.max_epochs={epoch_count}", "evaluation.sample=20"]
    return run_train_script(
        f"model={model_name}",
        f"data={dataset}",
        *COMPARISON_OVERRIDES,
        *get_matching_overrides(model_name),
        *length_overrides,
        *overrides,
    )["cost"]


def compare_model(model_name, dataset):
    graph, cost = load_named_graph(dataset), measure_tercet_cost(model_name, dataset)
    baseline = measure_baseline_throughput(model_name, graph)
    return {
        "model": model_name,
        "data": dataset,
        "peer": "PyKEEN" if model_name in PYKEEN_SPECS else "naive",
        "triples/s": cost["train_triples_per_s"],
        "peer's triples/s": baseline.training,
        "train ratio": cost["train_triples_per_s"] / baseline.training,
        "queries/s": cost["rank_queries_per_s"],
        "peer's queries/s": baseline.ranking,
        "rank ratio": cost["rank_queries_per_s"] / baseline.ranking,
        "peak MB": cost["peak_rss_mb"],
    }


def compare_core_models():
    for model_name, dataset in [("ntn", "fb13"), ("transe", "wn18rr"), ("distmult", "wn18rr")]:
        row = compare_model(model_name, dataset)
        unshared_cost = measure_tercet_cost(
            model_name, dataset, "negatives.shared_by=1", "tasks=[classify]"
        )
        yield row | {
            "train ratio, unshared": unshared_cost["train_triples_per_s"] / row["peer's triples/s"]
        }


def compare_all_models():
    for dataset in ("wn18rr", "fb15k-237"):
        for model_name in MODELS_WITH_BASELINE:
            yield compare_model(model_name, dataset)


def compare_on_many_relations():
    for model_name in ("distmult", "rescal", "transr"):
        yield compare_model(model_name, "fb15k")


def measure_softmax_efficiency():
    """Measure full-softmax training as a fraction of a 2048 x 2048 matrix product's GFLOP/s."""
    left, right, product = torch.randn(3, 2048, 2048)
    peak_gflops = (
        2 * 2048**3 / measure_min_seconds(lambda: torch.mm(left, right, out=product), 20) / 1e9
    )
    overrides = [
        override for override in COMPARISON_OVERRIDES if not override.startswith("negatives.")
    ]
    overrides += ["negatives=all", "loss=softmax", "optimizer=adagrad", "trainer.max_epochs=1"]
    configurations = ("distmult", "wn18rr", DIM), ("complex", "fb15k-237", 2 * DIM)
    for model_name, dataset, width in configurations:
        cost = run_train_script(f"model={model_name}", f"data={dataset}", *overrides)["cost"]
        entity_count = load_named_graph(dataset).count_entities_up_to_split("train")
        # One matrix product in the forward pass, and two in the backward pass.
        flops_per_triple = 3 * 2 * width * entity_count
        gflops = cost["train_triples_per_s"] * flops_per_triple / 1e9
        yield {
            "model": model_name,
            "data": dataset,
            "triples/s": cost["train_triples_per_s"],
            "GFLOP/s": gflops,
            "machine's GFLOP/s": peak_gflops,
            "share": gflops / peak_gflops,
            "peak MB": cost["peak_rss_mb"],
        }
