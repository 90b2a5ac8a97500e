"""A model that scores triples by applying rules to the training facts."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from tercet.evaluation.suite import EvaluationSuite
from tercet.evaluation.task import Ranker
from tercet.graph.graph import Graph, Side
from tercet.models.base import Model
from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.aggregation import Aggregate, Aggregator, select_aggregators
from tercet.rules.engine import RuleEngine, RuleMatches
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import encode_directed_relation


class _AggregatorParameters(NamedTuple):
    decay: float
    exclusion: float
    lift: float


# Validation selects among these; the first is the default. Checkpoints store indices into it.
_PARAMETER_GRID = [
    _AggregatorParameters(decay, exclusion, lift)
    for decay in (0.6, 0.25, 0.9)
    for exclusion, lift in ((0.5, 0), (0.0, 0), (0.5, 0.7))
]
_MAX_SELECTION_FACTS = 10_000  # sampled from the validation split


class RuleOnly(Model, name="rule_only"):
    """Scores an answer by aggregating the rules that infer it. It has no trainable weights."""

    class Options(Model.Options):
        aggregate: Aggregate = "decayed"
        decay: float | None = Field(default=None, gt=0, le=1)
        exclusion: NonNegativeFloat | None = None

    options: Options
    inductive = needs_rules = True
    aggregator_indices: Tensor  # [2 * R]: the index in `_aggregators` per directed relation

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        self.register_buffer(
            "aggregator_indices", torch.zeros(2 * len(graph.relations), dtype=torch.int64)
        )

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return a scorer with default options and the graph, rules and engine of `model`."""
        scorer = cls(model.graph)
        scorer.rules, scorer.rule_engine = model.rules, model.rule_engine
        return scorer

    @cached_property
    def rule_engine(self) -> RuleEngine:
        needs_totals = self.options.aggregate == "noisy_or"
        return RuleEngine(self.export_rules(), index_training_facts(self.graph), needs_totals)

    @cached_property
    def _aggregators(self) -> list[Aggregator]:
        """The candidates for selection. Rules that were not mined have one: their weights hold."""
        options = self.options
        is_mined = not np.isnan(self.export_rules().precision).all()
        is_tuned = is_mined and options.aggregate == "decayed" and options.decay is None
        grid = [
            _AggregatorParameters(
                options.decay or decay,
                exclusion * is_mined if options.exclusion is None else options.exclusion,
                lift,
            )
            for decay, exclusion, lift in (_PARAMETER_GRID if is_tuned else _PARAMETER_GRID[:1])
        ]
        return [
            Aggregator(self.rule_engine, options.aggregate, *parameters)
            for parameters in dict.fromkeys(grid)
        ]

    def get_protocol(self) -> dict[str, Any]:
        return super().get_protocol() | (
            {"aggregation_fitted_on": "valid"} if self.aggregator_indices.any() else {}
        )

    def fit_scorer(self, suite: EvaluationSuite) -> None:
        """Select the aggregator of each directed relation on the validation split."""
        if len(self._aggregators) == 1:
            return
        graph = suite.graph
        facts = np.random.default_rng(0).permutation(graph.valid.numpy())[:_MAX_SELECTION_FACTS]
        known_edges = build_adjacency_index(
            graph.get_facts_up_to_split("valid"), len(graph.entities), len(graph.relations)
        )
        indices = select_aggregators(self._aggregators, facts, known_edges)
        self.aggregator_indices.copy_(torch.from_numpy(indices))

    def _aggregate_matches(self, matches: RuleMatches) -> np.ndarray:
        """Return the scores [queries, entities] of one tile of queries."""
        index = int(self.aggregator_indices[matches.directed_relation]) % len(self._aggregators)
        return self._aggregators[index](matches)

    def score_triples(self, triples: Tensor) -> Tensor:
        scores = np.zeros(len(triples), np.float32)

        def store_scores(
            matches: RuleMatches,
            triple_indices: np.ndarray,
            query_indices: np.ndarray,
            answers: np.ndarray,
        ) -> None:
            scores[triple_indices] = self._aggregate_matches(matches)[query_indices, answers]

        self.rule_engine.apply_to_triples(triples.cpu().numpy(), Side.TAIL, store_scores)
        return torch.from_numpy(scores).to(triples.device)

    def ranker(self, entities: int | None = None) -> Ranker:
        def score_candidates(anchors: Tensor, relations: Tensor, side: Side) -> Tensor:
            scores = np.empty((len(anchors), entities or len(self.graph.entities)), np.float32)

            def store_scores(matches: RuleMatches) -> None:
                scores[matches.query_indices] = self._aggregate_matches(matches)[:, :entities]

            directed_relations = encode_directed_relation(relations.cpu().numpy(), side)
            self.rule_engine.apply_rules(directed_relations, anchors.cpu().numpy(), store_scores)
            return torch.from_numpy(scores).to(anchors.device)

        return score_candidates
