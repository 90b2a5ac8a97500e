"""The interface between models and evaluation tasks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import torch
from numpy import ndarray
from torch import Tensor
from torchmetrics import Metric

from tercet.common.errors import TercetError
from tercet.common.progress import track_progress
from tercet.graph.graph import Side

# (anchors [Q], relations [Q], side) -> the score of every entity as the answer [Q, E].
Ranker = Callable[[Tensor, Tensor, Side], Tensor]


class Scorer(Protocol):
    """What evaluation needs from a model. A higher score means a more plausible triple."""

    name: str
    thresholds: Tensor  # [R]: a triple is classified as true if its score is at least this
    calibration_slope: Tensor  # []: probability = sigmoid(slope * (score - threshold))

    def score_triples(self, triples: Tensor) -> Tensor:
        """[n, 3] -> [n]."""

    def ranker(self, entities: int | None = None) -> Ranker:
        """A function that scores the first `entities` entities, valid until the weights change."""


@dataclass
class Report:
    metrics: dict[str, float] = field(default_factory=dict)
    per_relation: dict[str, dict[str, float]] = field(default_factory=dict)
    # For each metric that is a mean over examples, its terms, in an order that the data fixes.
    outcomes: dict[str, ndarray] = field(default_factory=dict)

    def merge_report(self, other: Report) -> None:
        self.metrics |= other.metrics
        self.outcomes |= other.outcomes
        for relation, metrics in other.per_relation.items():
            self.per_relation.setdefault(relation, {}).update(metrics)


class Task(Metric):
    """A metric over a fixed list of examples, which `update` processes in numbered parts.

    Each example has one row of `outcomes`, and processes sum their tensors. Sharding the parts
    therefore needs no padding, and gives the same result for any number of processes.

    Args:
        selecting: Whether the task selects an epoch or a setting. It then fits its own thresholds,
            and its metrics have the prefix `select`.
    """

    full_state_update = False
    __hash__ = object.__hash__  # Metric's hash changes with its state
    outcomes: Tensor
    part_count: int
    scorer: Scorer

    def __init__(self, outcomes: Tensor, split: str, relations: list[str], selecting: bool) -> None:
        super().__init__(compute_with_cache=False)
        self.add_state("outcomes", outcomes, dist_reduce_fx="sum")
        self.split, self.relations, self.is_selecting = split, relations, selecting
        self.prefix = "select" if selecting else "val" if split == "valid" else split

    def start_evaluation(self, scorer: Scorer) -> None:
        self.reset()
        self.to(scorer.thresholds.device)
        # Bypass the module tree, because the model is not part of the metric's state.
        object.__setattr__(self, "scorer", scorer)

    def start_local_evaluation(self, scorer: Scorer) -> None:
        """`start_evaluation`, without any other process taking part."""
        self._to_sync = False
        self.start_evaluation(scorer)

    def finish_evaluation(self) -> Report:
        self._update_count = 1  # torchmetrics would warn in a process that had no part
        report: Report = self.compute()["report"]
        return report

    def run(self, scorer: Scorer, description: str | None = None) -> Report:
        """Evaluate in this process, without a Trainer. `description` names a progress bar."""
        self._score_all_parts(scorer, description)
        return self.finish_evaluation()

    def calibrate_scorer(self, scorer: Scorer, description: str | None = None) -> Report:
        """As `run`, but first store the decision parameters that fit this task's examples best."""
        self._score_all_parts(scorer, description)
        self.store_calibration()
        return self.finish_evaluation()

    def store_calibration(self) -> None:
        """Fit the scorer's decision parameters to `outcomes`. Nothing else changes the scorer."""
        raise NotImplementedError

    @torch.no_grad()
    def _score_all_parts(self, scorer: Scorer, description: str | None) -> None:
        self.start_local_evaluation(scorer)
        for part_index in track_progress(range(self.part_count), description):
            self.update(part_index)

    def get_finite_outcomes(self) -> Tensor:
        """`outcomes` on the CPU, for a task whose outcomes are scores."""
        scores = self.outcomes.cpu()
        if not scores.isfinite().all():
            raise self.build_not_finite_error()
        return scores

    def build_not_finite_error(self) -> TercetError:
        return TercetError(
            f"{self.scorer.name} gave NaN or infinite scores on the {self.split} split, "
            "so there is no metric to report. Lower optimizer.lr."
        )


def sample_rows(triples: Tensor, count: int | None) -> Tensor:
    """A fixed random sample of `count` rows, or all rows in their order if there are no more."""
    if count is None or count >= len(triples):
        return triples
    return triples[torch.randperm(len(triples), generator=torch.Generator().manual_seed(0))[:count]]
