"""The evaluation protocol of a graph: which tasks run, and which metric selects a model."""

from collections.abc import Collection, Sequence
from math import ceil
from typing import ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from tercet.evaluation.classification import TripleClassification
from tercet.evaluation.link import LinkPrediction
from tercet.evaluation.precision import AveragePrecision
from tercet.evaluation.relation import RelationPrediction
from tercet.evaluation.restriction import RestrictionSettings, build_restriction
from tercet.evaluation.task import Report, Scorer, Task
from tercet.graph.graph import Graph

TaskName = Literal["link", "classify", "relation", "rerank", "map", "rules"]


class EvaluationSettings(RestrictionSettings):
    """The `evaluation` section of the config. conf/train.yaml explains each option."""

    select: Literal["auto", "mrr", "accuracy", "map"] = "auto"
    sample: PositiveInt | None = 2000
    memory_mb: PositiveFloat = 256
    blend: bool = True
    depth: PositiveInt | None = None


class EvaluationSuite:
    """Builds the tasks for the validation and test splits of `graph`.

    Args:
        tasks: The tasks to report; by default, `default_tasks`.
        can_rank: False if ranking all entities is too costly to select the best epoch by.
    """

    default_tasks: ClassVar[tuple[TaskName, ...]] = ("link", "classify")
    ranking_task: ClassVar[TaskName] = "link"  # the source of the metric `mrr`

    def __init__(
        self,
        graph: Graph,
        tasks: Sequence[TaskName] | None = None,
        settings: EvaluationSettings | None = None,
        can_rank: bool = True,
    ) -> None:
        self.graph, self.tasks = graph, tuple(tasks or self.default_tasks)
        if not len(graph.valid):  # thresholds cannot be fitted
            self.tasks = tuple(name for name in self.tasks if name != "classify")
        self.settings = settings or EvaluationSettings()
        self.validation_fraction = 1.0  # of the final validation; a time budget may lower it
        self.is_on_gpu = False  # a GPU ranks in larger tiles
        # By split: facts that other triples have replaced, and that ranking still filters.
        self.replaced_facts: dict[str, Tensor] = {}
        self.restriction = build_restriction(graph, self.settings)
        self.test_restriction = self.restriction
        if graph.inference:
            self.test_restriction = build_restriction(graph.inference, self.settings)
        self.selection_metric: str = self.settings.select
        if self.selection_metric == "auto":
            self.selection_metric = self._choose_selection_metric(can_rank)

    def _choose_selection_metric(self, can_rank: bool) -> str:
        return "accuracy" if len(self.graph.valid_negatives) or not can_rank else "mrr"

    @property
    def calibration_tasks(self) -> set[str]:
        """The tasks that fit decision parameters. Every model gets thresholds."""
        return {"classify"}

    @property
    def validation_fact_count(self) -> int:
        return ceil(self.validation_fraction * len(self.graph.valid))

    def get_task_name(self, metric: str) -> str:
        """The task that reports `metric`, which is given without a split prefix."""
        if metric in ("accuracy", "precision", "recall", "f1", "auc"):
            return "classify"
        if metric.startswith("relation/"):
            return "relation"
        return "map" if metric in ("map", "wmap") else self.ranking_task

    def build_selection_task(self, fact_count: int | None = None, name: str | None = None) -> Task:
        """The task of `selection_metric`, or the task `name`, on `fact_count` validation facts.

        By default, ranking uses `settings.sample` facts and the other tasks use all.
        """
        name = name or self.get_task_name(self.selection_metric)
        if fact_count is None and name in ("link", "relation"):
            fact_count = self.settings.sample
        return self.build_tasks("valid", {name}, fact_count, selecting=True)[0]

    def build_tasks(
        self,
        split: str,
        names: Collection[str],
        fact_count: int | None = None,
        selecting: bool = False,
    ) -> list[Task]:
        """`fact_count` limits ranking and classification to a sample of the facts."""
        tasks: list[Task] = []
        graph = self.graph.test_graph if split == "test" else self.graph
        if "link" in names:
            task = LinkPrediction(
                graph,
                split,
                self.settings.memory_mb,
                fact_count,
                selecting,
                self.is_on_gpu,
                self.test_restriction if split == "test" else self.restriction,
                self.replaced_facts.get(split),
            )
            tasks.append(task)
        if "relation" in names:
            tasks.append(RelationPrediction(graph, split, fact_count, selecting))
        if "classify" in names:
            fraction = fact_count / len(graph.get_facts(split)) if fact_count else 1.0
            tasks.append(TripleClassification(graph, split, selecting, fraction))
        if "map" in names:
            tasks.append(AveragePrecision(graph, split, self.settings.depth, selecting))
        return tasks

    def calibrate_scorer(self, scorer: Scorer) -> Report:
        """Fit and store the decision parameters of `scorer`, and return validation metrics."""
        report = Report()
        for task in self.build_tasks("valid", self.calibration_tasks, self.validation_fact_count):
            report.merge_report(task.calibrate_scorer(scorer, "Calibrating"))
        return report

    def describe_ranking(self, scorer: Scorer) -> dict[str, object]:
        """The entries of `protocol` in results.json that say how candidates are ranked."""
        return {
            "filter": ["train", "valid", "test"],
            "validation_filter": ["train", "valid"],
            "validation_candidates": "entities of train and valid",
            "filter_while_selecting": ["train", "valid"],
            "candidates": "all entities",
            "sides": "both",
        } | (self.test_restriction.protocol if self.test_restriction else {})
