"""A user's classes, which Tercet knows only by `_target_`. Each leaves a trace of its use."""

import logging
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback, LightningDataModule
from pytorch_lightning.loggers import Logger
from torch.utils.data import DataLoader

from tercet.data import GraphDataModule
from tercet.models import EmbeddingModel
from tercet.training import NegativeSampler
from tests.support import make_random_graph


def record_event(text):
    with Path("events.txt").open("a") as stream:
        stream.write(f"{text}\n")


class ScaledModel(EmbeddingModel):
    class Options(EmbeddingModel.Options):
        scale: float = 1.0

    def build(self, width):
        self.declare("r", width)

    def query(self, anchor, w, side):
        return self.options.scale * anchor * w.r


class SquaredHingeLoss(torch.nn.Module):
    def __init__(self, margin, power):
        super().__init__()
        self.margin, self.power = margin, power

    def forward(self, positive_scores, negative_scores):
        record_event(f"loss {self.margin} {self.power}")
        violations = (self.margin - positive_scores[:, None] + negative_scores).relu()
        return violations.pow(self.power).mean(dim=1)


class LowIdSampler(NegativeSampler):
    def __init__(self, graph, known, settings, limit):
        super().__init__(graph, known, settings)
        self.limit = limit

    def draw_negatives(self, anchors, relations, side, generator):
        shape = len(anchors), self.settings.count
        return generator.integers(self.limit, size=shape, dtype=np.int32)


class SignSGD(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def step(self, closure):
        loss = closure()
        for group in self.param_groups:
            record_event(f"lr {group['lr']}")
            for parameter in group["params"]:
                parameter.data -= group["lr"] * parameter.grad.sign()
        return loss


class HalvingScheduler(torch.optim.lr_scheduler.LRScheduler):
    def get_lr(self):
        return [lr / 2**self.last_epoch for lr in self.base_lrs]


class BatchSpy(Callback):
    def on_train_batch_start(self, trainer, model, batch, index):
        record_event(f"max negative {max(int(step.negatives.max()) for step in batch)}")
        record_event(f"clip {trainer.gradient_clip_val}")
        logging.getLogger(__name__).info("A line from the callback.")


class EventLogger(Logger):
    name, version = "events", 0

    def __init__(self, prefix):
        self.prefix = prefix

    def log_hyperparams(self, params):
        record_event(f"{self.prefix} seed {params['seed']}")

    def log_metrics(self, metrics, step=None):
        for name in metrics:
            record_event(f"{self.prefix} {name}")


class GeneratedData(LightningDataModule):
    def __init__(self, entity_count):
        super().__init__()
        self.graph = make_random_graph(entities=entity_count)

    def train_dataloader(self):
        record_event("generated data")
        return DataLoader(self.graph.train, batch_size=50, shuffle=True)


class HalfData(GraphDataModule):
    def train_dataloader(self):
        record_event(f"half of {len(self.graph.train)} by {self.batch_size}")
        return DataLoader(self.graph.train[::2], batch_size=self.batch_size)
