"""Neural LP and DRUM, compared with tests/naive_paths.py at the papers' model sizes."""

from itertools import count, product

import torch

from benchmarks.common import (
    Throughput,
    ThroughputMeter,
    build_optimizer_and_loader,
    load_named_graph,
    measure_min_seconds,
)
from tercet.evaluation.link import LinkPrediction
from tercet.graph.graph import Side
from tercet.models import MODELS
from tercet.training.negatives import NegativeSettings
from tests.naive_paths import SCORE_FUNCTIONS, build_operator_matrices

BATCH_SIZE = 64  # facts, each queried in both directions
MODEL_OPTIONS = {
    "drum": {"dim": 128, "length": 3, "rank": 3},
    "neural_lp": {"dim": 128, "length": 3},
}


def measure_naive_throughput(model_name, graph):
    """The baseline neither masks the batch's facts nor filters the ranks."""
    options = MODEL_OPTIONS[model_name]
    model = MODELS[model_name](graph, **options)
    matrices = build_operator_matrices(graph.train, len(graph.entities), model.relation_count)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    def score_random_facts(fact_count):
        """Return the scores of all entities, and of one stand-in answer per query."""
        facts = graph.train[torch.randint(len(graph.train), (fact_count,))]
        anchors = torch.cat([facts[:, side.anchor_column] for side in Side])
        operators = torch.cat([2 * facts[:, 1] + side for side in Side])
        scores = SCORE_FUNCTIONS[model_name](model, matrices, anchors, operators)
        return scores, scores.gather(1, anchors.roll(fact_count)[:, None])

    # The baseline stores a dense batch for every operator and step, which must fit in memory.
    floats_per_query = (
        len(matrices) * len(graph.entities) * options.get("rank", 1) * options["length"]
    )
    batch_size = max(1, min(BATCH_SIZE, 2**30 // (2 * floats_per_query)))
    with ThroughputMeter(2) as training:
        while True:
            optimizer.zero_grad()
            _, answer_scores = score_random_facts(batch_size)
            answer_scores.clamp_min(1e-20).log().mean().neg().backward()
            optimizer.step()
            training.record_items(2 * batch_size)
    with torch.no_grad(), ThroughputMeter(1) as ranking:
        while True:
            scores, answer_scores = score_random_facts(BATCH_SIZE)
            (scores > answer_scores).sum(1)
            ranking.record_items(2 * BATCH_SIZE)
    return Throughput(training.rate, ranking.rate)


def measure_tercet_throughput(model_name, graph):
    """Time complete training steps, and the evaluator on a sample of the test facts."""
    model = MODELS[model_name](graph, **MODEL_OPTIONS[model_name])
    optimizer, loader = build_optimizer_and_loader(
        model, NegativeSettings(name="all"), 2 * BATCH_SIZE, lr=1e-3
    )
    with ThroughputMeter(3) as training:
        for batch in (batch for _ in count() for group in loader for batch in group):
            model.compute_batch_loss(batch).backward()
            optimizer.step()
            training.record_items(batch.fact_count)
    ranking = LinkPrediction(graph, "test", sample=2000)
    ranking_seconds = measure_min_seconds(lambda: ranking.run(model), 1)
    return Throughput(training.rate, 2 * len(ranking.facts) / ranking_seconds)


def compare_with_naive():
    for dataset, model_name in product(("family", "wn18rr", "fb15k-237"), MODEL_OPTIONS):
        throughput = measure_tercet_throughput(model_name, load_named_graph(dataset))
        baseline = measure_naive_throughput(model_name, load_named_graph(dataset))
        yield {
            "model": model_name,
            "data": dataset,
            "trained queries/s": throughput.training,
            "train ratio": throughput.training / baseline.training,
            "ranked queries/s": throughput.ranking,
            "rank ratio": throughput.ranking / baseline.ranking,
        }
