"""The dataloader through which Lightning's evaluation loop runs tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Self

from tercet.evaluation.task import Report, Scorer, Task


@dataclass
class TaskStep:
    """One batch of the evaluation loop."""

    loader: TaskLoader
    step_index: int

    def to(self, *_: Any, **__: Any) -> Self:
        """Lightning calls this instead of searching for tensors. A task moves its own."""
        return self


class TaskLoader:
    """Divides the parts of `tasks` among processes, and runs those of `rank`.

    Args:
        scorers: For some tasks, a scorer that replaces the one given to `start_tasks`.
        earlier_report: Results that need no further work. `finish_tasks` includes them.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        rank: int = 0,
        world_size: int = 1,
        scorers: Mapping[Task, Scorer] | None = None,
        earlier_report: Report | None = None,
    ) -> None:
        self.tasks, self.scorers = tasks, scorers or {}
        self.earlier_report = earlier_report or Report()
        self.seconds = dict.fromkeys(tasks, 0.0)  # of the latest evaluation
        self._parts = [
            (task, part_index + rank)
            for task in tasks
            for part_index in range(0, task.part_count, world_size)
        ]
        self._completed_count = 0

    def __len__(self) -> int:
        return max(len(self._parts), 1)  # Lightning calls no hooks for an empty loader

    def __iter__(self) -> Iterator[TaskStep]:
        return (TaskStep(self, index) for index in range(len(self)))

    def start_tasks(self, scorer: Scorer) -> None:
        self._completed_count = 0
        for task in self.tasks:
            start_time = perf_counter()
            task.start_evaluation(self.scorers.get(task, scorer))
            self.seconds[task] = perf_counter() - start_time

    def run_steps(self, step_count: int) -> None:
        """Continue until the first `step_count` steps are complete."""
        for task, part_index in self._parts[self._completed_count : step_count]:
            start_time = perf_counter()
            if part_index < task.part_count:  # all processes take the same number of steps
                task.update(part_index)
            self.seconds[task] += perf_counter() - start_time
        self._completed_count = step_count

    def finish_tasks(self) -> Report:
        """Compute the metrics, after any steps that a limit on the batch count has skipped."""
        self.run_steps(len(self))
        report = Report()
        for task in self.tasks:
            start_time = perf_counter()
            report.merge_report(task.finish_evaluation())
            self.seconds[task] += perf_counter() - start_time
        report.merge_report(self.earlier_report)
        return report
