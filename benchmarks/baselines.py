"""The throughput of PyKEEN, or of the formula in tests/naive.py if PyKEEN lacks the model.

PyKEEN has its fastest settings for the same computation: no regularizer, no filtering of
negatives, and its best ranking batch size. Its setup time is excluded.
"""

import logging
import warnings

import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import model_resolver
from pykeen.training import SLCWATrainingLoop
from pykeen.training.callbacks import TrainingCallback
from pykeen.triples import CoreTriplesFactory

from benchmarks.baseline_specs import NAIVE_MODEL_OPTIONS, PYKEEN_SPECS
from benchmarks.common import (
    BATCH_SIZE,
    DIM,
    LEARNING_RATE,
    NEGATIVE_COUNT,
    Throughput,
    ThroughputMeter,
)
from tercet.models import MODELS
from tests import naive

logging.getLogger("pykeen").setLevel(logging.ERROR)
logging.getLogger("torch_max_mem").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="pykeen|torch_max_mem|torch.utils.data")


def measure_baseline_throughput(model_name, graph, seconds=3):
    measure_throughput = (
        measure_pykeen_throughput if model_name in PYKEEN_SPECS else measure_naive_throughput
    )
    return measure_throughput(model_name, graph, seconds)


def build_pykeen_model(model_name, graph, loss="marginranking", **options):
    triples_factory = CoreTriplesFactory(graph.train, len(graph.entities), len(graph.relations))
    spec = PYKEEN_SPECS[model_name]
    model = model_resolver.make(
        spec.name,
        triples_factory=triples_factory,
        embedding_dim=DIM,
        loss=loss,
        random_seed=0,
        **spec.arguments | options,
    )
    for module in model.modules():
        if hasattr(module, "regularizer"):
            module.regularizer = None
    model.weight_regularizers = torch.nn.ModuleList()
    return model, triples_factory


def train_pykeen_model(
    model, triples_factory, callback, optimizer="adam", learning_rate=LEARNING_RATE
):
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=triples_factory,
        optimizer=optimizer,
        optimizer_kwargs={"lr": learning_rate},
        negative_sampler_kwargs={"num_negs_per_pos": NEGATIVE_COUNT},
        automatic_memory_optimization=False,
    )
    loop.train(
        triples_factory, 10**6, BATCH_SIZE, use_tqdm=False, pin_memory=False, callbacks=[callback]
    )


def measure_pykeen_throughput(model_name, graph, seconds, device="cpu"):
    model, triples_factory = build_pykeen_model(model_name, graph)
    # PyKEEN reads each batch's loss or ranks, so timing on a GPU needs no other synchronization.
    model.to(device)
    batch_sizes = (1, 4, 16, 64, 256) if device == "cpu" else (16, 64, 256, 1024)

    class CountingCallback(TrainingCallback):
        def post_batch(self, *_, **__):
            meter.record_items(BATCH_SIZE)

    class CountingEvaluator(RankBasedEvaluator):
        def process_scores_(self, hrt_batch, *arguments, **options):
            super().process_scores_(hrt_batch, *arguments, **options)
            meter.record_items(len(hrt_batch))

    with ThroughputMeter(seconds) as meter:
        train_pykeen_model(model, triples_factory, CountingCallback())
    training_rate, ranking_rates = meter.rate, []
    filter_triples = [graph.train, graph.valid]
    for batch_size in batch_sizes:
        with ThroughputMeter(seconds / 4) as meter:
            CountingEvaluator().evaluate(
                model,
                graph.test,
                batch_size,
                use_tqdm=False,
                additional_filter_triples=filter_triples,
            )
        ranking_rates.append(meter.rate)
        if meter.rate < 0.8 * max(ranking_rates):
            break
    return Throughput(training_rate, max(ranking_rates))


def measure_naive_throughput(model_name, graph, seconds):
    """Time the formula in tests/naive.py, with dense Adam and unfiltered ranks."""
    model = MODELS[model_name](graph, dim=DIM, **NAIVE_MODEL_OPTIONS[model_name])
    entity_count = len(graph.entities)
    weights = {key: weight.detach().requires_grad_() for key, weight in model.named_parameters()}
    optimizer = torch.optim.Adam(weights.values(), LEARNING_RATE)
    with ThroughputMeter(seconds) as training:
        while True:
            facts = graph.train[torch.randint(len(graph.train), (BATCH_SIZE,))]
            triples = facts.repeat(1 + NEGATIVE_COUNT, 1)
            negative_rows = torch.arange(BATCH_SIZE, len(triples))
            corrupted_columns = 2 * (negative_rows % 2)  # head and tail alternate
            replacements = torch.randint(entity_count, negative_rows.shape)
            triples[negative_rows, corrupted_columns] = replacements
            scores = naive.compute_scores(model, weights, triples).view(-1, BATCH_SIZE)
            optimizer.zero_grad()
            (1 - scores[0] + scores[1:]).relu().mean().backward()
            optimizer.step()
            training.record_items(BATCH_SIZE)
    with torch.no_grad(), ThroughputMeter(seconds / 2) as ranking:
        for fact in graph.test:
            triples = fact.repeat(entity_count, 1)
            triples[:, 2] = torch.arange(entity_count)
            scores = torch.cat(
                [naive.compute_scores(model, weights, chunk) for chunk in triples.split(2048)]
            )
            (scores > scores[fact[2]]).sum()
            ranking.record_items(1)
    return Throughput(training.rate, ranking.rate)
