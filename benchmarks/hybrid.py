"""The quality of `hybrid` under a small time budget, and without each feature group."""

import tempfile
from pathlib import Path
from statistics import median

import torch

import tercet
from benchmarks.common import load_named_graph, run_train_script, time_call
from tercet.evaluation.link import LinkPrediction
from tercet.models.hybrid.examples import build_examples
from tercet.models.hybrid.features import FEATURE_GROUPS
from tercet.models.hybrid.reranker import Reranker
from tercet.models.hybrid.training_pipeline import (
    MAX_QUERIES,
    gather_hidden_examples,
    train_rerankers,
)
from tercet.rules.mining import MiningSettings
from tercet.serving.checkpoint import load_checkpoint


def measure_query_latencies(checkpoint, graph):
    """Return the sorted milliseconds to predict and explain the top ten tails of test queries."""
    predictor = tercet.load(checkpoint)
    latencies = [
        1000 * time_call(predictor.predict, graph.entities[head], graph.relations[relation])[1]
        for head, relation, _ in graph.test[::100].tolist()
    ]
    return sorted(latencies[1:])  # the first query builds the indexes


def measure_small_budget():
    for dataset in ("wn18rr", "fb15k-237"):
        overrides = "model=hybrid", "model.minutes=3", f"data={dataset}"
        with tempfile.TemporaryDirectory() as directory:
            results, seconds = time_call(run_train_script, *overrides, output_directory=directory)
            latencies = measure_query_latencies(
                Path(directory, "best.ckpt"), load_named_graph(dataset)
            )
        metrics = results["metrics"]
        yield {
            "data": dataset,
            "test MRR": f"{metrics['test/mrr']:.4f}",
            "embedding": f"{metrics['test/embedding/mrr']:.4f}",
            "rules": f"{metrics['test/rules/mrr']:.4f}",
            "s, launch to exit": seconds,
            "peak MB": results["cost"]["peak_rss_mb"],
            "query ms, median": median(latencies),
            "95th percentile": latencies[int(0.95 * len(latencies))],
        }


def measure_ablations():
    with tempfile.TemporaryDirectory() as directory:
        run_train_script(
            "model=hybrid", "data=wn18rr", "tasks=[classify]", output_directory=directory
        )
        checkpoint = Path(directory, "best.ckpt")
        yield {"data": "wn18rr"} | evaluate_ablations(checkpoint, load_named_graph("wn18rr"))


def evaluate_ablations(checkpoint, graph):
    """Return the cross-fitted validation MRR of rerankers retrained on the same candidates."""
    stored_run = load_checkpoint(checkpoint)
    model = stored_run.model
    model.graph, model.mining = graph, MiningSettings(effort=stored_run.config["rules"]["effort"])
    model.scorer_index.zero_()  # the rerankers, even if a component was better on validation
    model.cross_fitted = True
    extractor = model.feature_extractor
    validation_examples = build_examples(
        extractor, graph.valid, graph.valid_negatives, MAX_QUERIES, seed=0
    )
    hidden_examples = gather_hidden_examples(
        graph.train, extractor, model.find_rules, lambda _, query_count: query_count, seed=0
    )
    ablations = {"all": []} | {f"without {group}": [group] for group in FEATURE_GROUPS}
    row = {}
    for column, masked_groups in ablations.items():
        torch.manual_seed(0)
        untrained = Reranker(model.inductive_reranker.directed_relation_count, model.options.hidden)
        train_rerankers(
            model.members, untrained, hidden_examples, validation_examples, masked_groups
        )
        mrr = LinkPrediction(graph, "valid", sample=3000).run(model).metrics["val/mrr"]
        row[column] = f"{mrr:.3f}"
    return row
