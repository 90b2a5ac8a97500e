"""The training of `hybrid`: an embedding model first, and then the rerankers."""

from collections.abc import Callable, Collection
from math import ceil, floor, log
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tercet.common.clock import ActiveClock
from tercet.evaluation.classification import TripleClassification
from tercet.evaluation.suite import EvaluationSuite
from tercet.evaluation.task import Ranker
from tercet.graph.graph import Graph, create_empty_triples
from tercet.models.hybrid.comparison import compare_scorers
from tercet.models.hybrid.ensemble import EnsembleScorer
from tercet.models.hybrid.examples import build_examples
from tercet.models.hybrid.features import FeatureExtractor
from tercet.models.hybrid.planning import CALIBRATION_FACT_COUNT, COMPARISON_FACT_COUNT, Planner
from tercet.models.hybrid.rates import measure_fitting_seconds, measure_query_seconds
from tercet.models.hybrid.schedule import EmbeddingSchedule
from tercet.models.hybrid.scorer import SCORER_NAMES, HybridScorer
from tercet.models.hybrid.training_pipeline import gather_hidden_examples, train_rerankers
from tercet.models.trainable import TRAINING_ARGUMENTS
from tercet.rules.adjacency import AdjacencyIndex, build_adjacency_index
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import Rules
from tercet.rules.mining import MiningSettings
from tercet.rules.selection import mine_and_select
from tercet.training.batches import Batch

_MIN_EPOCHS = 8
_FINAL_LR_FRACTION = 0.05  # of the initial learning rate
# A time-based schedule has few distinct rates, because each one needs a new CUDA graph capture.
_LR_LEVEL_COUNT = 8
_WARMUP_ENTITY_COUNT, _WARMUP_RELATION_COUNT = 5, 2
_WARMUP_EFFORT = 0.001


class Hybrid(HybridScorer, name="hybrid"):
    """Reranks candidates by features from rules, an embedding model and the graph's structure.

    Lightning's `fit` trains the embedding, and calibration trains the rerankers. `Planner` divides
    the time budget, `minutes`, among these stages.
    """

    supports_custom_loss = True

    def __init__(self, graph: Graph, **options: Any) -> None:
        arguments = {name: options.pop(name) for name in TRAINING_ARGUMENTS if name in options}
        super().__init__(graph, **options)
        self.configure_training(**arguments)
        self.mining: MiningSettings | None = None  # None unless the rules were mined
        self.planner: Planner | None = None
        self._has_measured_rates = False
        # The used fraction of the embedding's time, once the budget limits its training.
        self._time_progress: float | None = None

    @override
    def configure_training(self, *arguments: Any, **keywords: Any) -> None:
        super().configure_training(*arguments, **keywords)
        self.embedding.configure_training(*arguments, **keywords)

    def compute_batch_loss(self, batch: Batch) -> Tensor:
        return self.embedding.compute_batch_loss(batch)

    @property
    def supports_cuda_graphs(self) -> bool:
        return self.embedding.supports_cuda_graphs

    def plan_run(self, clock: ActiveClock, tasks: Collection[str]) -> None:
        """Create the planner, with cost estimates that are measured before there are rules."""
        self.planner = planner = Planner(self.options.minutes, clock, self.graph, tasks)
        planner.budget.cuts = self.budget_cuts
        extractor = self._build_extractor(Rules.concatenate([])).add_embedding(self.embedding)
        ranker = self._build_ensemble_ranker(extractor)
        query_seconds = measure_query_seconds(ranker, self.graph, planner.budget, self.device)
        planner.fitting_seconds = measure_fitting_seconds(
            self.inductive_reranker, extractor, self.graph, planner.budget
        )
        if message := planner.check_feasibility(query_seconds):
            self.graph.notes.append(message)

    def _build_ensemble_ranker(self, extractor: FeatureExtractor) -> Ranker:
        return EnsembleScorer(extractor, list(self.members)).ranker(None)  # type: ignore[arg-type]

    def mine_rules(
        self, requested: MiningSettings, mine: Callable[[MiningSettings], Rules]
    ) -> Rules:
        """Call `mine` with the `requested` settings, at an effort that fits the time budget."""
        assert self.planner is not None
        edges = index_training_facts(self.graph)

        def mine_pilot(effort: float, edges: AdjacencyIndex = edges) -> None:
            settings = requested.model_copy(update={"effort": effort})
            mine_and_select(edges, create_empty_triples(), settings, self.seed)

        self.mining = requested
        if requested.seconds is None:
            mine_pilot(_WARMUP_EFFORT, _build_warmup_edges())  # compiles the miner, untimed
            effort = self.planner.plan_mining(requested.effort, mine_pilot)
            self.mining = requested.model_copy(update={"effort": effort})
        rules = self.planner.record_mining_time(mine)(self.mining)
        # The folds of `gather_hidden_examples` reuse this length instead of selecting one.
        length = int(rules.lengths[rules.closed].max(initial=0))
        self.mining = self.mining.model_copy(update={"length": length})
        return rules

    @override
    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.to(self.trainer.strategy.root_device)  # Lightning does this only after `setup`
        super().setup(stage)
        if stage != "fit":
            return
        # Under torchrun each process has mined separately, possibly with a different effort.
        self.rules = self._broadcast_value(self.rules)
        self._ensure_planner(self.suite)
        self._limit_epochs()
        self._set_softmax_margin()

    def _ensure_planner(self, suite: EvaluationSuite) -> Planner:
        if self.planner is None:
            self.graph = suite.graph
            self.plan_run(ActiveClock(), suite.tasks)
        assert self.planner is not None
        if not self._has_measured_rates:
            self._measure_rates(self.planner)
            self._has_measured_rates = True
        return self.planner

    def _broadcast_value[T](self, value: T) -> T:
        """Return the `value` of rank 0."""
        return self._trainer.strategy.broadcast(value) if self._trainer else value

    def _limit_epochs(self) -> None:
        """Lower `max_epochs` so that the embedding trains on about `options.facts` facts."""
        fit_loop = self.trainer.fit_loop
        if (fact_count := self.options.facts) and fit_loop.max_epochs:
            epoch_count = max(_MIN_EPOCHS, ceil(fact_count / len(self.graph.train)))
            fit_loop.max_epochs = min(fit_loop.max_epochs, epoch_count)

    def _set_softmax_margin(self) -> None:
        """Correct a sampled softmax for the fraction of the entities that it samples."""
        datamodule = getattr(self.trainer, "datamodule", None)
        loss, negatives = self.embedding.loss, getattr(datamodule, "negatives", self.negatives)
        if loss.name == "softmax" and loss.margin is None and negatives.name == "uniform":
            margin = log(max(self.graph.count_entities_up_to_split("train") / negatives.count, 1))
            self.embedding.loss = loss.model_copy(update={"margin": margin})

    def _measure_rates(self, planner: Planner) -> None:
        """Replace the estimates from before mining by measurements with the rules."""
        graph, budget = self.graph, planner.budget
        planner.indexing_seconds = budget.measure_seconds(lambda: self._graph_extractor)
        ranker = self._build_ensemble_ranker(self._graph_extractor.add_embedding(self.embedding))
        planner.query_seconds = measure_query_seconds(ranker, graph, budget, self.device)
        planner.component_query_seconds = sum(
            measure_query_seconds(component.ranker(), graph, budget, self.device)
            for component in self.get_components().values()
        )

    def on_train_start(self) -> None:
        assert self.planner is not None
        seconds, progress = self.planner.plan_embedding(), super().get_training_progress(0)
        self._schedule = EmbeddingSchedule(self.planner.budget.clock, seconds, progress)
        self._time_progress = None

    def get_training_progress(self, batch_count: int) -> float:
        return max(super().get_training_progress(batch_count), self._time_progress or 0)

    @override
    def build_default_scheduler(self, optimizer: Optimizer) -> None:
        """`on_train_batch_start` sets the learning rate, which also depends on the clock."""
        for group in optimizer.param_groups:
            group["annealed_from"] = group["lr"]

    @override
    def on_train_batch_start(self, *_: Any) -> None:
        progress = self.current_epoch / max((self.trainer.max_epochs or 1) - 1, 1)
        if self._time_progress is not None:
            level = floor(self._time_progress * _LR_LEVEL_COUNT)
            progress = max(progress, level / (_LR_LEVEL_COUNT - 1))
        for group in self.trainer.optimizers[0].param_groups:
            if initial_lr := group.get("annealed_from"):
                decayed_lr = initial_lr * self.lr_decay**self.current_epoch
                group["lr"] = decayed_lr * _FINAL_LR_FRACTION ** min(progress, 1)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_index: int) -> None:
        step_progress = super().get_training_progress(batch_index + 1)
        time_progress = self._schedule.get_time_progress(step_progress)
        self._time_progress = self.trainer.strategy.broadcast(time_progress)
        if self._time_progress is not None:
            max_epochs = self.trainer.max_epochs or 1
            self.budget_cuts["embedding"] = (
                f"{step_progress * max_epochs:.1f} of {max_epochs} epochs, "
                "with the learning rate decayed by time"
            )
            self.trainer.should_stop |= self._time_progress == 1

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop |= self._time_progress == 1

    @override
    def on_validation_start(self) -> None:
        self.cross_fitted = True

    @override
    def on_validation_end(self) -> None:
        self.cross_fitted = False

    @override
    def calibrate(self, suite: EvaluationSuite) -> None:
        self.cross_fitted = True  # no reranker scores a validation fact that it was trained on
        try:
            super().calibrate(suite)
        finally:
            self.cross_fitted = False

    @override
    def reset_calibration(self) -> None:
        super().reset_calibration()
        self.has_trained_rerankers.fill_(False)
        self.scorer_index.zero_()
        self.clear_caches()

    def find_rules(self, edges: AdjacencyIndex) -> Rules:
        """Return the rules for `edges`, a subset of the training facts."""
        if self.mining is None:
            return self.export_rules()
        return mine_and_select(edges, self.graph.valid, self.mining, self.seed)

    def fit_scorer(self, suite: EvaluationSuite) -> None:
        """Train the rerankers, calibrate the inductive one, and select the best scorer."""
        self.clear_caches()  # the embedding has changed
        planner = self._ensure_planner(suite)
        suite.validation_fraction = self._broadcast_value(planner.plan_validation())
        with torch.random.fork_rng(devices=[]), torch.autocast(self.device.type, enabled=False):
            torch.manual_seed(self.seed)
            self._fit_rerankers(suite.graph, planner)
            self._calibrate_inductive_reranker(suite.validation_fraction)
            self.has_trained_rerankers.fill_(True)
            self.validation_scores = self._broadcast_value(self._compare_with_components(suite))
        best_name = max(SCORER_NAMES, key=self.validation_scores.__getitem__)
        self.scorer_index.fill_(SCORER_NAMES.index(best_name))

    def _fit_rerankers(self, graph: Graph, planner: Planner) -> None:
        """Build examples from validation facts and hidden training facts, and train on the CPU."""
        example_count = planner.plan_validation_examples()
        validation_examples = build_examples(
            self.feature_extractor,
            graph.valid,
            graph.valid_negatives,
            example_count,
            self.seed,
            "Describing validation facts",
        )
        find_rules = planner.record_mining_time(self.find_rules)
        hidden_examples = gather_hidden_examples(
            graph.train, self.feature_extractor, find_rules, planner.plan_hidden_fold, self.seed
        )
        rerankers = nn.ModuleList([*self.members, self.inductive_reranker]).cpu()
        train_rerankers(
            list(self.members),  # type: ignore[arg-type]
            self.inductive_reranker,
            hidden_examples,
            validation_examples,
            self.options.without,
        )
        del hidden_examples, validation_examples
        # The number of examples depends on the clock, so it may differ between processes.
        rerankers.load_state_dict(self._broadcast_value(rerankers.state_dict()))
        rerankers.to(self.device)

    def _calibrate_inductive_reranker(self, validation_fraction: float) -> None:
        """Fit the slope and thresholds for new graphs, by treating the training graph as one."""
        scorer = self.transfer_to_graph(self.graph)
        fraction = validation_fraction * min(1, CALIBRATION_FACT_COUNT / len(self.graph.valid))
        task = TripleClassification(self.graph, "valid", fraction=fraction)
        task.calibrate_scorer(scorer, "Calibrating for new graphs")
        calibration = torch.cat([scorer.calibration_slope[None], scorer.thresholds])
        self.inductive_calibration.copy_(calibration)

    def _compare_with_components(self, suite: EvaluationSuite) -> dict[str, float]:
        """Return the selection metric of the ensemble and of each component, by scorer name."""
        full_size = ceil(suite.validation_fraction * len(self.graph.valid))
        sample_size = min(ceil(suite.validation_fraction * COMPARISON_FACT_COUNT), full_size)
        scorers = {"combination": self, **self.get_components()}
        metric = f"select/{suite.selection_metric}"
        return compare_scorers(scorers, suite.build_selection_task, metric, sample_size, full_size)


def _build_warmup_edges() -> AdjacencyIndex:
    """Return a tiny complete graph."""
    entities, relations = torch.arange(_WARMUP_ENTITY_COUNT), torch.arange(_WARMUP_RELATION_COUNT)
    triples = torch.cartesian_prod(entities, relations, entities)
    return build_adjacency_index(triples, len(entities), len(relations))
