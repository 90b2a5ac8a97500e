"""A trained hybrid applied to a graph of other entities."""

from functools import cached_property

from torch import Tensor

from tercet.evaluation.task import Ranker
from tercet.graph.graph import Graph
from tercet.models.base import Model
from tercet.models.hybrid.ensemble import EnsembleScorer
from tercet.models.hybrid.features import FeatureExtractor
from tercet.models.hybrid.reranker import Reranker
from tercet.models.hybrid.structure import build_type_matrix
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import Rules


class InductiveHybrid(Model):
    """Uses only the features that do not depend on entity ids: closed rules and graph structure."""

    name = "hybrid"

    def __init__(
        self,
        graph: Graph,
        rules: Rules,
        reranker: Reranker,
        top_k: int,
        walk_length: int,
        uses_types: bool,
    ) -> None:
        super().__init__(graph)
        self.rules, self.reranker = rules[rules.closed], reranker
        self.top_k, self.walk_length, self.uses_types = top_k, walk_length, uses_types

    @property
    def no_explanation_note(self) -> str:
        return f"{super().no_explanation_note} It rests on the graph's shape alone."

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        edges = index_training_facts(self.graph)
        seen_count = self.graph.count_entities_up_to_split("train")
        declared_types = build_type_matrix(self.graph.types) if self.uses_types else None
        return FeatureExtractor(
            self.export_rules(), edges, self.top_k, seen_count, self.walk_length, declared_types
        )

    def score_triples(self, triples: Tensor) -> Tensor:
        return EnsembleScorer(self._extractor, [self.reranker]).score_triples(triples)

    def ranker(self, entities: int | None = None) -> Ranker:
        return EnsembleScorer(self._extractor, [self.reranker]).ranker(entities)
