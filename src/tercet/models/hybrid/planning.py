"""Divides `model.minutes` among a hybrid's stages, using measured rates.

Each stage has a full size that does not depend on the clock. Before a stage starts, the remaining
time is divided again, and the stage shrinks only if its full size does not fit. The test is never
shortened.
"""

from collections.abc import Callable, Collection
from math import ceil

from tercet.common.budget import TimeBudget
from tercet.common.clock import ActiveClock
from tercet.graph.graph import Graph
from tercet.models.hybrid.rates import QueryCounts, count_queries
from tercet.models.hybrid.training_pipeline import (
    INDUCTIVE_EPOCHS,
    MAX_QUERIES,
    MEMBER_COUNT,
    count_folds,
    get_fold_size,
    get_hidden_epochs,
    get_validation_epochs,
)
from tercet.models.verdicts import MAX_INDUCTIVE_FACTS, MAX_RANKED_FACTS
from tercet.rules.language import Rules

_STAGE_WEIGHTS = {
    "mining": 0.17,
    "embedding": 0.35,
    "validation_examples": 0.22,
    "hidden_examples": 0.13,
    "validation": 0.13,
}
_MIN_EXAMPLES, _MIN_VALIDATION_FACTS = 1000, 250
_MIN_TRAINING_FRACTION = 0.35  # of a feasible budget, for mining and the embedding
_MIN_EMBEDDING_FRACTION = 0.1  # of any budget, even one that cannot be met
_PILOT_FRACTION = 1 / 16  # of the requested mining effort
# The validation facts for `compare_scorers` and for the inductive calibration, at full size.
COMPARISON_FACT_COUNT, CALIBRATION_FACT_COUNT = 1000, 2000
# Costs relative to one query of the full model. Measurements replace the first two after mining.
_COST_WITHOUT_RULES, _COST_OF_COMPONENTS = 0.65, 0.5
_COST_WITHOUT_EMBEDDING, _COST_WITH_LABELS = 0.75, 1.2
_SAFETY_FACTOR = 1.1
_MAX_TEST_RATIO = 1.25  # of the test size to the validation size, up to which the former is ignored
_SECONDS_TO_FINISH = 3  # for writing files and exiting


class Planner:
    """Each `plan_*` method sizes one stage, and records any reduction in `budget.cuts`."""

    def __init__(
        self, minutes: float, clock: ActiveClock, graph: Graph, tasks: Collection[str]
    ) -> None:
        self.budget = TimeBudget(60 * minutes, clock, _STAGE_WEIGHTS)
        self.validation_count = len(graph.valid)
        self.fold_count = count_folds(len(graph.train))
        self.fold_size = get_fold_size(len(graph.train))
        self.validation_epochs = get_validation_epochs(bool(len(graph.valid_negatives)))
        self.example_count = min(int(count_queries(graph, "valid", ["link"]).ranking), MAX_QUERIES)
        self.validation_queries = count_queries(graph, "valid", {*tasks, "classify"})
        self.test_queries = _estimate_test_queries(graph, tasks)
        # Measured seconds:
        self.query_seconds = 0.0  # to rank one query with the full model
        self.component_query_seconds = 0.0  # to rank one query with each component, in total
        self.fitting_seconds = 0.0  # for one example in one epoch of a reranker
        self.mining_seconds = 0.0
        self.indexing_seconds = 0.0  # to index the graph and its rules
        self.validation_fraction = 1.0

    def check_feasibility(self, query_seconds_without_rules: float) -> str | None:
        """Return a message that names a sufficient budget if the smallest plan does not fit."""
        self.query_seconds = query_seconds_without_rules / _COST_WITHOUT_RULES
        self.component_query_seconds = _COST_OF_COMPONENTS * self.query_seconds
        estimates = self._estimate_stages()
        minimum_seconds = (
            self._estimate_test_seconds()
            + estimates["validation"] * min(1, _MIN_VALIDATION_FACTS / self.validation_count)
            + estimates["validation_examples"] * min(1, _MIN_EXAMPLES / self.example_count)
        )
        seconds = minimum_seconds / (1 - _MIN_TRAINING_FRACTION) + self.budget.clock.read_seconds()
        if seconds <= self.budget.seconds:
            return None
        return (
            f"model.minutes={self.budget.seconds / 60:g} cannot be met on this graph and machine, "
            f"so this run will take longer. Set model.minutes={ceil(1.2 * seconds / 60)} or more."
        )

    def plan_mining(self, requested_effort: float, mine: Callable[[float], object]) -> float:
        """Return the effort that fits, from pilot runs of `mine(effort)` with a growing effort."""
        deadline = self.budget.clock.read_seconds() + self._allocate_seconds("mining")["mining"]
        effort = _PILOT_FRACTION * requested_effort
        while True:
            seconds = self.budget.measure_seconds(lambda: mine(effort))  # noqa: B023
            # This scales the pilot's fixed costs too, so it is an underestimate.
            max_effort = effort * (deadline - self.budget.clock.read_seconds()) / seconds
            if max_effort >= requested_effort:
                return requested_effort
            if max_effort < 8 * effort or 4 * effort >= requested_effort:
                break
            effort *= 4
        effort = float(f"{max(max_effort, effort):.2g}")
        self.budget.cuts["mining"] = f"rules.effort {effort:g} instead of {requested_effort:g}"
        return effort

    def record_mining_time[Input](self, mine: Callable[[Input], Rules]) -> Callable[[Input], Rules]:
        """Wrap `mine`, so that its latest duration becomes the estimate for the next fold."""

        def mine_and_record(argument: Input) -> Rules:
            start_time = self.budget.clock.read_seconds()
            rules = mine(argument)
            self.mining_seconds = self.budget.clock.read_seconds() - start_time
            return rules

        return mine_and_record

    def plan_embedding(self) -> float:
        """Return the seconds that the embedding may train for."""
        seconds = self._allocate_seconds("embedding")["embedding"]
        return max(seconds, _MIN_EMBEDDING_FRACTION * self.budget.seconds)

    def plan_validation(self) -> float:
        """Return the fraction of the validation facts to evaluate."""
        fraction = self._allocate_fraction("validation")
        fraction = min(1, max(fraction, _MIN_VALIDATION_FACTS / self.validation_count))
        if fraction < 1:
            count = ceil(fraction * self.validation_count)
            self.budget.cuts["validation"] = f"{count:,} of {self.validation_count:,} facts"
        self.validation_fraction = fraction
        return fraction

    def plan_validation_examples(self) -> int:
        """Return the number of validation queries that the rerankers train on."""
        fraction = self._allocate_fraction("validation_examples")
        count = min(self.example_count, max(int(fraction * self.example_count), _MIN_EXAMPLES))
        if count < self.example_count:
            self.budget.cuts["validation_examples"] = f"{count:,} of {self.example_count:,} queries"
        self.example_count = count
        return count

    def plan_hidden_fold(self, fold_index: int, query_count: int) -> int:
        """Return how many of a fold's `query_count` queries fit after `fold_index` folds."""
        pending_seconds = self._estimate_member_seconds() * self.example_count
        pending_seconds += self._estimate_pretraining_seconds() * 2 * self.fold_size * fold_index
        seconds = self.budget.remaining_seconds - self._estimate_test_seconds() - pending_seconds
        seconds -= self._estimate_stages()["validation"]
        seconds -= _SAFETY_FACTOR * (self.mining_seconds + self.indexing_seconds)
        max_count = int(seconds / self._estimate_hidden_example_seconds())
        if max_count >= query_count:
            return query_count
        count = max_count if max_count >= min(_MIN_EXAMPLES, query_count) else 0
        self.budget.cuts.setdefault(
            "hidden_examples", f"{fold_index + count / query_count:.1f} of {self.fold_count} folds"
        )
        return count

    def _allocate_seconds(self, first_stage: str) -> dict[str, float]:
        """Divide the remaining time among `first_stage` and the stages after it."""
        estimates, reserved_seconds = self._estimate_stages(), self._estimate_test_seconds()
        return self.budget.allocate_seconds(first_stage, estimates, reserved_seconds)

    def _allocate_fraction(self, stage: str) -> float:
        """Return the fraction of `stage` that fits, once the embedding has been trained."""
        return self._allocate_seconds("validation_examples")[stage] / self._estimate_stages()[stage]

    def _estimate_stages(self) -> dict[str, float]:
        """Return the seconds of each stage after the embedding, at its current size."""
        hidden_count = min(2 * self.fold_size * self.fold_count, MAX_QUERIES)
        compared_queries = 2 * min(COMPARISON_FACT_COUNT, self.validation_count)
        calibration_queries = 1.5 * min(CALIBRATION_FACT_COUNT, self.validation_count)
        calibration_queries += 3 * min(MAX_INDUCTIVE_FACTS, self.validation_count)
        verdict_queries = 3 * min(MAX_RANKED_FACTS, self.validation_count)
        validation_seconds = (
            (sum(self.validation_queries) + verdict_queries) * self.query_seconds
            + compared_queries * (self.query_seconds + self.component_query_seconds)
            + calibration_queries * _COST_WITHOUT_EMBEDDING * self.query_seconds
        )
        example_seconds = _COST_WITH_LABELS * self.query_seconds + self._estimate_member_seconds()
        return {
            "validation_examples": _SAFETY_FACTOR * self.example_count * example_seconds,
            "hidden_examples": hidden_count * self._estimate_hidden_example_seconds()
            + _SAFETY_FACTOR * self.fold_count * (self.mining_seconds + self.indexing_seconds),
            "validation": _SAFETY_FACTOR * self.validation_fraction * validation_seconds,
        }

    def _estimate_test_seconds(self) -> float:
        seconds = sum(self.test_queries) * self.query_seconds
        seconds += self.test_queries.ranking * self.component_query_seconds
        return _SAFETY_FACTOR * seconds + 2 * self.indexing_seconds + _SECONDS_TO_FINISH

    def _estimate_hidden_example_seconds(self) -> float:
        extraction_seconds = _COST_WITH_LABELS * _COST_WITHOUT_EMBEDDING * self.query_seconds
        return _SAFETY_FACTOR * (extraction_seconds + self._estimate_pretraining_seconds())

    def _estimate_pretraining_seconds(self) -> float:
        """Return the training seconds per hidden example."""
        return (get_hidden_epochs(MAX_QUERIES) + INDUCTIVE_EPOCHS) * self.fitting_seconds

    def _estimate_member_seconds(self) -> float:
        """Return the training seconds per validation example, which all members but one use."""
        return (MEMBER_COUNT - 1) * self.validation_epochs * self.fitting_seconds


def _estimate_test_queries(graph: Graph, tasks: Collection[str]) -> QueryCounts:
    """Count the validation queries, so that the plan depends only on a much larger test set."""
    test_count = len(graph.test_graph.test)
    if not test_count:
        return QueryCounts(0, 0)
    if test_count > _MAX_TEST_RATIO * len(graph.valid):
        return count_queries(graph.test_graph, "test", tasks)
    return count_queries(graph, "valid", tasks)
