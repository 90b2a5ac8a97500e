"""Training and ranking throughput of Tercet and PyKEEN on the same GPU."""

import tempfile
from math import ceil
from pathlib import Path

import torch

from benchmarks.baseline_specs import PYKEEN_SPECS, get_matching_overrides
from benchmarks.baselines import measure_pykeen_throughput
from benchmarks.common import (
    COMPARISON_OVERRIDES,
    Throughput,
    load_named_graph,
    measure_min_seconds,
    merge_overrides,
)
from tercet.config.composition import compose_config
from tercet.data.module import EvaluationSettings
from tercet.evaluation.link import LinkPrediction
from tercet.pipeline.train import run_training
from tercet.results.file import read_results
from tercet.serving.checkpoint import load_checkpoint

MIN_TIMED_FACT_COUNT = 1_000_000  # over the epochs after the first


def measure_tercet(model_name, dataset):
    """Return the `Throughput` and the peak GPU memory in MB.

    The first epoch and the first pass over the test set load kernels, and are not timed.
    """
    graph = load_named_graph(dataset)
    overrides = merge_overrides(
        *(
            f"model={model_name}",
            f"data={dataset}",
            *COMPARISON_OVERRIDES,
            *get_matching_overrides(model_name),
        ),
        f"trainer.max_epochs={1 + ceil(MIN_TIMED_FACT_COUNT / len(graph.train))}",
        *("trainer.patience=null", "trainer.progress=false", "evaluation.sample=20"),
        "trainer.accelerator=cuda",
    )
    config = compose_config(overrides)
    torch.cuda.reset_peak_memory_stats()
    with tempfile.TemporaryDirectory() as directory:
        run_training(config, Path(directory))
        timed_epochs = read_results(Path(directory))["history"][1:]
        trained_model = load_checkpoint(Path(directory, "best.ckpt")).model.cuda()
    ranking = LinkPrediction(graph, "test", EvaluationSettings().memory_mb, on_gpu=True)
    ranking_seconds = measure_min_seconds(lambda: ranking.run(trained_model), 2)
    fact_count = sum(epoch["train/triples"] for epoch in timed_epochs)
    training_seconds = sum(epoch["train/seconds"] for epoch in timed_epochs)
    throughput = Throughput(fact_count / training_seconds, 2 * len(graph.test) / ranking_seconds)
    return throughput, torch.cuda.max_memory_allocated() / 2**20


def compare_model(model_name, dataset):
    throughput, peak_megabytes = measure_tercet(model_name, dataset)
    baseline = measure_pykeen_throughput(
        model_name, load_named_graph(dataset), seconds=1.2, device="cuda"
    )
    torch.cuda.empty_cache()
    return {
        "model": model_name,
        "data": dataset,
        "triples/s": throughput.training,
        "PyKEEN's triples/s": baseline.training,
        "train ratio": throughput.training / baseline.training,
        "queries/s": throughput.ranking,
        "PyKEEN's queries/s": baseline.ranking,
        "rank ratio": throughput.ranking / baseline.ranking,
        "peak GPU MB": peak_megabytes,
    }


def compare_with_pykeen():
    for dataset in ("wn18rr", "fb15k-237"):
        for model_name in PYKEEN_SPECS:
            yield compare_model(model_name, dataset)
