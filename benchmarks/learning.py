"""Training time until DistMult reaches TARGET_MRR on WN18RR, excluding validation time."""

from contextlib import suppress
from functools import partial
from itertools import accumulate
from time import perf_counter
from typing import NamedTuple

import torch
from pykeen.training.callbacks import TrainingCallback

from benchmarks.baselines import build_pykeen_model, train_pykeen_model
from benchmarks.common import (
    COMPARISON_OVERRIDES,
    DIM,
    StopMeasurement,
    load_named_graph,
    run_train_script,
)
from tercet.evaluation.link import LinkPrediction
from tercet.models import MODELS

TARGET_MRR = 0.33  # with RECIPE_OVERRIDES, both systems converge to about 0.34
TIMEOUT_SECONDS = 150
RECIPE_OVERRIDES = ["loss=softmax", "optimizer=adagrad", "optimizer.lr=0.1"]


class CurvePoint(NamedTuple):
    """The cumulative training time and the validation MRR after an epoch."""

    seconds: float
    mrr: float


class CurveRecorder(TrainingCallback):
    """Evaluates PyKEEN's DistMult weights with Tercet's evaluator after each epoch."""

    def __init__(self, graph):
        super().__init__()
        self.tercet_model = MODELS["distmult"](graph, dim=DIM)
        self.task = LinkPrediction(graph, "valid", selecting=True)
        self.curve, self.training_seconds, self.epoch_start_time = [], 0.0, None

    def pre_batch(self, **_):
        self.epoch_start_time = self.epoch_start_time or perf_counter()

    def post_epoch(self, *_, **__):
        self.training_seconds += perf_counter() - self.epoch_start_time
        self.epoch_start_time = None
        source, target = self.model, self.tercet_model
        target.entities.table.weight.data = source.entity_representations[0]().detach()
        target.per_relation["r"].weight.data = source.relation_representations[0]().detach()
        mrr = self.task.run(target).metrics["select/mrr"]
        self.curve.append(CurvePoint(self.training_seconds, mrr))
        if mrr >= TARGET_MRR or self.training_seconds > TIMEOUT_SECONDS:
            raise StopMeasurement


def measure_pykeen_curve():
    graph = load_named_graph("wn18rr")
    initializer = partial(torch.nn.init.normal_, std=DIM**-0.5)
    model, triples_factory = build_pykeen_model(
        "distmult",
        graph,
        loss="crossentropy",
        entity_constrainer=None,
        entity_initializer=initializer,
        relation_initializer=initializer,
    )
    recorder = CurveRecorder(graph)
    with suppress(StopMeasurement):
        train_pykeen_model(model, triples_factory, recorder, "adagrad", 0.1)
    return recorder.curve


def measure_tercet_curve(*overrides):
    history = run_train_script(
        *("model=distmult", "data=wn18rr", *COMPARISON_OVERRIDES, *RECIPE_OVERRIDES, *overrides),
        *("trainer.max_epochs=20", "evaluation.sample=null"),
    )["history"]
    cumulative_seconds = accumulate(epoch["train/seconds"] for epoch in history)
    mrrs = (epoch["select/mrr"] for epoch in history)
    return list(map(CurvePoint, cumulative_seconds, mrrs, strict=True))


def measure_time_to_target():
    systems = {
        "PyKEEN": measure_pykeen_curve,
        "Tercet": measure_tercet_curve,
        "Tercet, unshared negatives": partial(measure_tercet_curve, "negatives.shared_by=1"),
    }
    for system, measure_curve in systems.items():
        curve = measure_curve()
        indices_at_target = (index for index, point in enumerate(curve) if point.mrr >= TARGET_MRR)
        epoch_index = next(indices_at_target, len(curve) - 1)
        seconds, mrr = curve[epoch_index]
        yield {
            "system": system,
            "reached": mrr >= TARGET_MRR,
            "MRR": mrr,
            "epochs": epoch_index + 1,
            "seconds": seconds,
        }
