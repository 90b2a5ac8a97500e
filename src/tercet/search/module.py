"""The LightningDataModule and the evaluation protocol of a click log."""

from collections.abc import Collection, Mapping
from typing import Any, override

from tercet.data.module import GraphDataModule
from tercet.data.settings import DataSettings
from tercet.evaluation.suite import EvaluationSuite
from tercet.evaluation.task import Scorer, Task
from tercet.search.lists import ClickGraph
from tercet.search.loading import load_click_graph
from tercet.search.ranking import ListRanking, get_blend_weights


class ClickEvaluationSuite(EvaluationSuite):
    """Ranks the results of each list instead of all entities."""

    default_tasks = ("rerank",)
    ranking_task = "rerank"
    graph: ClickGraph

    @override
    def _choose_selection_metric(self, can_rank: bool) -> str:
        return "mrr"

    @property
    @override
    def calibration_tasks(self) -> set[str]:
        return super().calibration_tasks | ({"rerank"} & {*self.tasks})

    @override
    def build_tasks(
        self,
        split: str,
        names: Collection[str],
        fact_count: int | None = None,
        selecting: bool = False,
    ) -> list[Task]:
        tasks = super().build_tasks(split, names, fact_count, selecting)
        if "rerank" in names:
            tasks.append(ListRanking(self.graph, split, self.settings.blend, selecting))
        return tasks

    @override
    def describe_ranking(self, scorer: Scorer) -> dict[str, object]:
        blend_weights = get_blend_weights(scorer).tolist()  # type: ignore[arg-type]
        return {"candidates": "each list", "sides": "tail", "blend": blend_weights}


class ClickDataModule(GraphDataModule):
    """A `GraphDataModule` for a click log, in which a click is a fact (query, user, document)."""

    suite_class = ClickEvaluationSuite

    @override
    def _load_graph(
        self, settings: DataSettings, frames: Mapping[str, Any] | None, descriptions: bool
    ) -> ClickGraph:
        if settings.kind == "triples":
            settings = settings.model_copy(update={"kind": "clicks"})
        return load_click_graph(settings, frames)
