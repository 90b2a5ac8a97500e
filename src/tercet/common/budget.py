"""Dividing a run's time budget among its stages."""

from collections.abc import Callable, Mapping
from math import inf

from tercet.common.clock import ActiveClock


class TimeBudget:
    def __init__(self, seconds: float, clock: ActiveClock, weights: Mapping[str, float]) -> None:
        """`weights` has the stages in execution order, and divides an insufficient budget."""
        self.seconds, self.clock, self.weights = seconds, clock, weights
        self.cuts: dict[str, str] = {}  # by stage: how the budget shortened it

    @property
    def remaining_seconds(self) -> float:
        return self.seconds - self.clock.read_seconds()

    def measure_seconds(self, function: Callable[[], object]) -> float:
        start_seconds = self.clock.read_seconds()
        function()
        return max(self.clock.read_seconds() - start_seconds, 1e-9)

    def allocate_seconds(
        self, first_stage: str, estimates: Mapping[str, float], reserved_seconds: float
    ) -> dict[str, float]:
        """The seconds for `first_stage` and each later one, leaving `reserved_seconds` unused.

        No stage gets more than its estimate, and the remainder is divided by weight among the
        stages that need more. A stage that is missing from `estimates` has no upper limit.
        """
        stages = list(self.weights)
        weights = {stage: self.weights[stage] for stage in stages[stages.index(first_stage) :]}
        free_seconds, allocation = max(self.remaining_seconds - reserved_seconds, 0), {}
        for stage in sorted(weights, key=lambda name: estimates.get(name, inf) / weights[name]):
            weighted_seconds = free_seconds * weights[stage] / sum(weights.values())
            allocation[stage] = min(estimates.get(stage, inf), weighted_seconds)
            free_seconds -= allocation[stage]
            del weights[stage]
        return allocation
