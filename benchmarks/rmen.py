"""R-MeN, compared with the formula in tests/naive.py at 2 heads of 128 and 1,024 filters."""

import tempfile
from functools import partial
from pathlib import Path

import psutil
import torch
from torch.nn.functional import softplus

import tercet
from benchmarks.common import (
    COMPARISON_OVERRIDES,
    LEARNING_RATE,
    ThroughputMeter,
    build_optimizer_and_loader,
    load_named_graph,
    measure_min_seconds,
    run_in_new_process,
    run_train_script,
)
from tercet.common.memory import get_peak_rss_mb
from tercet.models import MODELS
from tercet.training.losses import Loss
from tercet.training.negatives import NegativeSettings
from tests import naive

MODEL_OPTIONS = {"dim": 50, "heads": 2, "head_size": 128, "filters": 1024, "mlp_layers": 2}
BATCH_SIZE = 256
DATASET = "wn18rr_v2"  # few entities, so that the baseline's dense Adam is cheap
NEGATIVE_COUNTS = 1, 10
NAIVE_TRIPLE_COUNT = 1024  # for each timing of the baseline's scoring


def iterate_naive_steps(graph, negative_count):
    model = MODELS["rmen"](graph, **MODEL_OPTIONS)
    weights = {key: weight.detach().requires_grad_() for key, weight in model.named_parameters()}
    optimizer = torch.optim.Adam(weights.values(), LEARNING_RATE)
    while True:
        facts = graph.train[torch.randint(len(graph.train), (BATCH_SIZE,))]
        triples = facts.repeat(1 + negative_count, 1)
        triples[BATCH_SIZE:, 2] = torch.randint(len(graph.entities), (BATCH_SIZE * negative_count,))
        scores = naive.compute_scores(model, weights, triples)
        optimizer.zero_grad()
        (softplus(-scores[:BATCH_SIZE]).mean() + softplus(scores[BATCH_SIZE:]).mean()).backward()
        yield optimizer.step()


def iterate_tercet_steps(graph, negative_count):
    model = MODELS["rmen"](graph, **MODEL_OPTIONS)
    model.loss = Loss(name="logistic")
    settings = NegativeSettings(count=negative_count, shared_by=1, side="tail")
    optimizer, loader = build_optimizer_and_loader(model, settings, BATCH_SIZE, lr=0.1)
    for batch in next(iter(loader)):
        model.compute_batch_loss(batch).backward()
        yield optimizer.step()


def measure_added_memory(iterate_steps, negative_count):
    """Return the MB that model construction and three steps add to the process's peak RSS."""
    graph = load_named_graph(DATASET)
    initial_megabytes = psutil.Process().memory_info().rss / 2**20
    for _ in zip(range(3), iterate_steps(graph, negative_count), strict=False):
        pass
    return get_peak_rss_mb() - initial_megabytes


def measure_naive_scoring_rate(model, triples):
    """Return the baseline's triples per second at its best batch size."""
    weights, triples = dict(model.named_parameters()), triples[:NAIVE_TRIPLE_COUNT]

    @torch.no_grad()
    def score_in_batches(batch_size):
        return [naive.compute_scores(model, weights, batch) for batch in triples.split(batch_size)]

    seconds = min(measure_min_seconds(partial(score_in_batches, size), 1) for size in (8, 32, 256))
    return len(triples) / seconds


def build_row(label, value, baseline):
    return {"work": label, "Tercet": value, "transcription": baseline, "ratio": value / baseline}


def compare_training(graph, negative_count, output_directory):
    results = run_train_script(
        *("model=rmen", f"data={DATASET}", *COMPARISON_OVERRIDES),
        *(f"model.{name}={size}" for name, size in MODEL_OPTIONS.items()),
        *("loss=logistic", "negatives.shared_by=1", "negatives.side=tail", "pretrain=null"),
        *(f"data.batch_size={BATCH_SIZE}", "tasks=[classify]"),
        *(f"negatives.count={negative_count}", "trainer.max_epochs=2"),
        output_directory=output_directory,
    )
    with ThroughputMeter(3) as meter:
        for _ in iterate_naive_steps(graph, negative_count):
            meter.record_items(BATCH_SIZE)
    rate = results["cost"]["train_triples_per_s"]
    return build_row(f"triples/s, {negative_count} negatives", rate, meter.rate)


def compare_scoring(graph, predictor):
    entity_count = len(graph.entities)
    facts = [
        [graph.entities[head], graph.relations[relation], graph.entities[tail]]
        for head, relation, tail in graph.train.tolist()
    ]
    all_tail_triples = graph.train[:1].repeat(entity_count, 1)
    all_tail_triples[:, 2] = torch.arange(entity_count)
    seconds = measure_min_seconds(lambda: predictor.predict(*facts[0][:2]))
    baseline = measure_naive_scoring_rate(predictor.model, all_tail_triples)
    yield build_row("tails/s for one (h, r)", entity_count / seconds, baseline)
    seconds = measure_min_seconds(lambda: predictor.score(facts), 2)
    baseline = measure_naive_scoring_rate(predictor.model, graph.train)
    yield build_row("unrelated triples/s", len(facts) / seconds, baseline)


def compare_with_naive():
    graph = load_named_graph(DATASET)
    with tempfile.TemporaryDirectory() as directory:
        for negative_count in NEGATIVE_COUNTS:
            output_directory = Path(directory, str(negative_count))
            yield compare_training(graph, negative_count, output_directory)
        predictor = tercet.load(output_directory / "best.ckpt")
    yield from compare_scoring(graph, predictor)
    for negative_count in NEGATIVE_COUNTS:
        megabytes = run_in_new_process(measure_added_memory, iterate_tercet_steps, negative_count)
        baseline = run_in_new_process(measure_added_memory, iterate_naive_steps, negative_count)
        yield build_row(f"added peak MB, {negative_count} negatives", megabytes, baseline)
