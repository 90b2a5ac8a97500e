"""A run's datamodule and tasks, the time that ranking will take, and the task that tests rules."""

from collections.abc import Callable
from functools import partial
from math import ceil
from time import perf_counter
from typing import Any

from pytorch_lightning import LightningDataModule

from tercet.common.errors import TercetError
from tercet.config.components import bind_group, build_sampler_factory, list_parameters
from tercet.config.settings import RunSettings
from tercet.data.adapter import DataModuleAdapter
from tercet.data.module import GraphDataModule
from tercet.evaluation.suite import EvaluationSuite, TaskName
from tercet.evaluation.task import Report
from tercet.graph.graph import Graph, Side
from tercet.models import Model
from tercet.models.readout import extract_rules
from tercet.rules.curve import compute_precision_curve
from tercet.rules.embedded import ReadoutSettings
from tercet.search.lists import ClickGraph
from tercet.search.module import ClickDataModule

_MAX_COSTLY_PAIRS = 2 * 10**6  # of a query and a candidate; above it, ranking must be requested
_TIMED_QUERY_COUNT, _TIMED_ENTITY_COUNT = 25, 2000


def get_data_module_class(graph: Graph) -> type[GraphDataModule]:
    return ClickDataModule if isinstance(graph, ClickGraph) else GraphDataModule


def load_data_module(settings: RunSettings, load_graph: Callable[[], Graph]) -> GraphDataModule:
    """The run's datamodule. `load_graph` is not called if `data._target_` has its own graph."""
    if not (factory := bind_group(settings, "data")):
        return build_data_module(load_graph(), settings)
    parameters = list_parameters(factory.func)[0]
    arguments = {k: v for k, v in _get_module_arguments(settings).items() if k in parameters}
    if graph_parameter := next((name for name in ("graph", "data") if name in parameters), None):
        arguments[graph_parameter] = load_graph()
    module = partial(factory.func, **arguments)(**factory.keywords)
    if not isinstance(module, LightningDataModule):
        raise TercetError(f"data._target_ must build a LightningDataModule; got {type(module)}.")
    if not isinstance(module, GraphDataModule):
        if settings.inject.name in ("pre", "iterative"):
            raise TercetError(f"inject={settings.inject.name} needs a GraphDataModule's batches.")
        module = DataModuleAdapter(module, arguments.get(str(graph_parameter)), settings.negatives)
    return _set_tasks(module, settings)


def build_data_module(graph: Graph, settings: RunSettings) -> GraphDataModule:
    module = get_data_module_class(graph)(graph, **_get_module_arguments(settings))
    return _set_tasks(module, settings)


def _get_module_arguments(settings: RunSettings) -> dict[str, Any]:
    return {
        "batch_size": settings.data.batch_size,
        "negatives": settings.negatives,
        "seed": settings.seed,
        "sampler": build_sampler_factory(settings),
    }


def _set_tasks(module: GraphDataModule, settings: RunSettings) -> GraphDataModule:
    graph, model_class = module.graph, settings.model_class
    # This decides which metric selects the epoch, so it must not depend on the test split.
    pair_count = 2 * 2 * len(graph.valid) * graph.count_entities_up_to_split("valid")
    ranks_entities = module.suite_class.ranking_task == "link"
    is_costly = ranks_entities and model_class.costly_ranking and pair_count > _MAX_COSTLY_PAIRS
    tasks: list[TaskName] = settings.tasks or list(module.suite_class.default_tasks)
    if is_costly and not settings.tasks:
        tasks = ["classify"]
        graph.notes.append(
            f"Ranking all entities is costly for {model_class.name}, so it is left out. "
            "tasks=[link,classify] asks for it."
        )
    if set(tasks) == {"rules"}:  # which is measured outside the Trainer
        tasks = ["classify", "rules"]
    can_rank = "link" in tasks or not is_costly
    module.suite = module.suite_class(graph, tasks, settings.evaluation, can_rank)
    module.fit_tasks = ()
    return module


def evaluate_rules(model: Model, graph: Graph, settings: ReadoutSettings) -> Report:
    """The fraction of the first new conclusions of the model's rules that are held-out facts."""
    curve = compute_precision_curve(extract_rules(model, settings), graph)
    _, conclusion_count, valid_count, test_count, _ = curve.row(-1) if len(curve) else (0,) * 5
    metrics = {"val/rule_precision": valid_count / max(conclusion_count, 1)}
    if len(graph.test):
        metrics["test/rule_precision"] = test_count / max(conclusion_count, 1)
        metrics["test/conclusions"] = conclusion_count
    return Report(metrics)


def estimate_ranking_time(model: Model, suite: EvaluationSuite) -> list[str]:
    """A note on the time that a model with `costly_ranking` needs, from a timed sample."""
    graph = suite.graph
    if not model.costly_ranking or "link" not in suite.tasks:
        return []
    entity_count = min(len(graph.entities), _TIMED_ENTITY_COUNT)
    rank, facts = model.ranker(entity_count), graph.train[:1].expand(_TIMED_QUERY_COUNT, -1)
    for _ in range(2):  # the first pass compiles
        start_time = perf_counter()
        rank(facts[:, 0], facts[:, 1], Side.TAIL)
    pair_seconds = (perf_counter() - start_time) / (_TIMED_QUERY_COUNT * entity_count)
    query_count = 2 * (len(graph.valid) + len(graph.test_graph.test))
    seconds = pair_seconds * query_count * len(graph.entities)
    duration = f"{seconds / 60:,.0f} minutes" if seconds > 120 else f"{ceil(seconds)} s"
    return [
        f"Ranking {query_count:,} validation and test queries against {len(graph.entities):,} "
        f"entities will take about {duration} on this CPU."
    ]
