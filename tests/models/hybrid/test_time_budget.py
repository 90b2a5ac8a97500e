"""The time budget: its clock, its allocation, and plans executed on a simulated clock."""

import os
import pickle
import re
import signal
import subprocess
import sys
import time

import pytest
import torch

from tercet.common.budget import TimeBudget
from tercet.common.clock import ActiveClock
from tercet.graph.graph import Graph
from tercet.models.hybrid import training_pipeline
from tercet.models.hybrid.planning import Planner
from tercet.models.hybrid.schedule import EmbeddingSchedule

QUERY_SECONDS, FITTING_SECONDS, MINING_SECONDS, EMBEDDING_SECONDS = 2e-3, 1e-4, 40, 600


class SimulatedClock:
    seconds = 0.0

    def read_seconds(self):
        return self.seconds

    def add_seconds(self, seconds):
        self.seconds += seconds


def build_graph(test_count=5000):
    triples = torch.randint(10**5, (205_000 + test_count, 3), generator=torch.manual_seed(0))
    triples[:, 1] %= 10
    splits = triples.split([200_000, 5000, test_count])
    return Graph(list(map(str, range(10**5))), list("0123456789"), *splits)


def simulate_run(minutes, graph):
    """Execute the plan with simulated costs. Return the planner and its feasibility message."""
    clock = SimulatedClock()
    planner = Planner(minutes, clock, graph, ["link", "classify"])
    planner.fitting_seconds = FITTING_SECONDS
    message = planner.check_feasibility(0.65 * QUERY_SECONDS)
    effort = planner.plan_mining(1.0, lambda effort: clock.add_seconds(MINING_SECONDS * effort))
    planner.mining_seconds = MINING_SECONDS * effort
    clock.add_seconds(planner.mining_seconds)

    schedule = EmbeddingSchedule(clock, planner.plan_embedding(), 0)
    for step in range(1, 1001):
        clock.add_seconds(EMBEDDING_SECONDS / 1000)
        if schedule.get_time_progress(step / 1000) == 1:
            planner.budget.cuts["embedding"] = f"{step} steps"
            break

    fraction = planner.plan_validation()
    example_count = planner.plan_validation_examples()
    clock.add_seconds(example_count * QUERY_SECONDS)
    hidden_count = 0
    for fold in range(training_pipeline.count_folds(len(graph.train))):
        if hidden_count < training_pipeline.MAX_QUERIES:
            count = planner.plan_hidden_fold(fold, training_pipeline.MAX_QUERIES - hidden_count)
            clock.add_seconds(count * 0.75 * QUERY_SECONDS + bool(count) * planner.mining_seconds)
            hidden_count += count
    clock.add_seconds((7.5 * example_count + 4.5 * hidden_count) * FITTING_SECONDS)
    # A fact has 2 ranking and 1.5 classification queries. The components cost 1 more.
    clock.add_seconds(fraction * (3.5 * len(graph.valid) + 5000) * QUERY_SECONDS)
    clock.add_seconds(4.5 * len(graph.test) * QUERY_SECONDS)
    return planner, message


@pytest.mark.parametrize("test_count", [100, 5000, 12_000])
@pytest.mark.parametrize("minutes", [4, 5, 8, 12])
def test_limited_plan_uses_60_to_100_percent_of_the_budget(minutes, test_count):
    planner, message = simulate_run(minutes, build_graph(test_count))
    assert message is None and planner.budget.cuts
    assert 0.6 < planner.budget.clock.seconds / (60 * minutes) <= 1


def test_sufficient_budget_shortens_no_stage():
    planner, message = simulate_run(25, build_graph())
    assert message is None and not planner.budget.cuts


def test_plan_ignores_a_test_split_no_larger_than_validation():
    first, second = (simulate_run(4, build_graph(count))[0] for count in (100, 5000))
    assert first.budget.cuts and first.budget.cuts == second.budget.cuts


def test_suggested_budget_is_sufficient():
    graph = build_graph(40_000)
    planner, message = simulate_run(5, graph)
    assert planner.budget.remaining_seconds < 0
    minutes = int(re.search(r"Set model\.minutes=(\d+)", message)[1])
    planner, message = simulate_run(minutes, graph)
    assert message is None and planner.budget.remaining_seconds > 0


def test_allocate_seconds_redistributes_unused_time():
    clock = SimulatedClock()
    budget = TimeBudget(130, clock, {"done": 5, "unknown": 1, "small": 2, "large": 3})
    clock.add_seconds(20)
    allocation = budget.allocate_seconds("unknown", {"small": 4, "large": 500}, reserved_seconds=6)
    assert allocation == pytest.approx({"small": 4, "unknown": 25, "large": 75})


def test_pickled_clock_keeps_its_elapsed_time():
    assert pickle.loads(pickle.dumps(ActiveClock(1000))).read_seconds() >= 1000


def test_clock_counts_sleep_but_not_suspension():
    code = (
        "import time; from tercet.common.clock import ActiveClock\n"
        "start_time, clock = time.monotonic(), ActiveClock()\n"
        "time.sleep(2); print(clock.read_seconds(), flush=True); input()\n"
        "print(time.monotonic() - start_time - clock.read_seconds())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        seconds_after_sleep = float(process.stdout.readline())
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(4)
        os.kill(process.pid, signal.SIGCONT)
        uncounted_seconds = float(process.communicate("\n")[0])
    assert seconds_after_sleep > 1.5 and uncounted_seconds > 2
