"""The state of a hybrid, and its inference methods."""

from functools import cached_property
from typing import Any, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from tercet.common.errors import TercetError
from tercet.evaluation.task import Ranker, Scorer
from tercet.graph.graph import Graph
from tercet.models.base import MODELS
from tercet.models.embedding.base import EmbeddingModel
from tercet.models.hybrid.ensemble import EnsembleScorer
from tercet.models.hybrid.features import FeatureExtractor
from tercet.models.hybrid.inductive import InductiveHybrid
from tercet.models.hybrid.migration import add_missing_buffers
from tercet.models.hybrid.reranker import Reranker
from tercet.models.hybrid.structure import StructureFeatures, build_type_matrix, choose_walk_length
from tercet.models.hybrid.training_pipeline import MEMBER_COUNT
from tercet.models.symbolic.rule_only import RuleOnly
from tercet.models.trainable import TrainableModel
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import Rules, encode_directed_relation

SCORER_NAMES = "combination", "embedding", "rules"  # indexed by `scorer_index`
_NO_EXPLANATION_SUFFIXES = {
    "combination": " It rests on the embeddings and the graph's shape.",
    "embedding": " It rests on the embeddings.",
    "rules": "",
}


class HybridScorer(TrainableModel):
    """Scores with the embedding alone until the rerankers are trained."""

    class Options(EmbeddingModel.Options):
        embedding: str = "complex"
        formula: dict[str, Any] = Field(default_factory=dict)
        minutes: PositiveFloat = 25
        facts: PositiveInt | None = 2_500_000
        shortlist: PositiveInt = 96
        hidden: PositiveInt = 64
        without: tuple[
            Literal["embedding", "paths", "constants", "walks", "shape", "negative"], ...
        ] = ()

    options: Options
    inductive = needs_rules = True
    has_trained_rerankers: Tensor
    scorer_index: Tensor  # selects the one of SCORER_NAMES with the best validation metric
    walk_length: Tensor  # zero until it is chosen
    inductive_calibration: Tensor  # the calibration slope, followed by the thresholds

    @classmethod
    def get_core_class(cls, options: dict[str, Any]) -> type[EmbeddingModel]:
        parsed_options = cls.Options.parse(options, "model.")
        supported_models = {
            name: model
            for name, model in MODELS.items()
            if issubclass(model, EmbeddingModel) and not model.costly_ranking
        }
        if parsed_options.embedding not in supported_models:
            raise TercetError(
                f"model.embedding={parsed_options.embedding} is not an embedding model that ranks "
                f"all entities efficiently. Supported models: {', '.join(sorted(supported_models))}"
            )
        embedding_class = supported_models[parsed_options.embedding]
        embedding_class.Options.parse(parsed_options.formula, "model.formula.")
        return embedding_class

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        # One extra row of per-relation parameters serves all relations without training facts.
        row_count = encode_directed_relation(self.trained_relation_count) + 1
        width = self.options.hidden
        self.members = nn.ModuleList(Reranker(row_count, width) for _ in range(MEMBER_COUNT))
        self.inductive_reranker = Reranker(row_count, width)
        self.requires_grad_(False)
        common_options = self.options.model_dump(include=set(EmbeddingModel.Options.model_fields))
        embedding_class = self.get_core_class(options)
        self.embedding = embedding_class(graph, **common_options | self.options.formula)
        self.by_relation = self.embedding.by_relation
        self.register_buffer("has_trained_rerankers", torch.tensor(False))
        self.register_buffer("inductive_calibration", torch.zeros(len(graph.relations) + 1))
        self.register_buffer("scorer_index", torch.tensor(0))
        self.register_buffer("walk_length", torch.tensor(0))
        self.register_load_state_dict_pre_hook(add_missing_buffers)
        self.register_load_state_dict_post_hook(_clear_caches_after_load)
        self.validation_scores: dict[str, float] = {}  # by SCORER_NAMES
        self._extractors: dict[torch.device, FeatureExtractor] = {}
        self.cross_fitted = False  # true while validation queries are scored

    @property
    def core(self) -> EmbeddingModel:
        return self.embedding

    @property
    def scorer_name(self) -> str:
        return SCORER_NAMES[self.scorer_index]

    def get_protocol(self) -> dict[str, Any]:
        protocol = {
            "fitted_on": ["train", "valid"],
            "validation_figures": "cross-fitted",
            "validation_scores": self.validation_scores,
            "answers_from": self.scorer_name,
        }
        return super().get_protocol() | {"combiner": protocol}

    @property
    def no_explanation_note(self) -> str:
        return super().no_explanation_note + _NO_EXPLANATION_SUFFIXES[self.scorer_name]

    def get_components(self) -> dict[str, Scorer]:
        return {"embedding": self.embedding, "rules": self._rule_scorer.to(self.device)}

    @cached_property
    def _rule_scorer(self) -> RuleOnly:
        """`cached_property` bypasses `Module.__setattr__`, so this stays out of `state_dict`."""
        return RuleOnly.from_model(self)

    def _resolve_walk_length(self, edges: AdjacencyIndex) -> int:
        if not self.walk_length:
            self.walk_length.fill_(choose_walk_length(edges))
        return int(self.walk_length)

    def _build_extractor(self, rules: Rules) -> FeatureExtractor:
        edges = index_training_facts(self.graph)
        seen_count = self.graph.count_entities_up_to_split("train")
        top_k, walk_length = self.options.shortlist, self._resolve_walk_length(edges)
        declared_types = build_type_matrix(self.graph.types)
        return FeatureExtractor(rules, edges, top_k, seen_count, walk_length, declared_types)

    @cached_property
    def _graph_extractor(self) -> FeatureExtractor:
        """The extractor without embedding features. It holds the rule index, which is costly."""
        return self._build_extractor(self.export_rules())

    @property
    def feature_extractor(self) -> FeatureExtractor:
        if self.device not in self._extractors:
            self._extractors = {self.device: self._graph_extractor.add_embedding(self.embedding)}
        return self._extractors[self.device]

    def clear_caches(self) -> None:
        """Drop cached scorers and all that derives from `state_dict`; keep the rule indexes.

        `load_state_dict` calls this. Call it after any other change to the embedding's weights.
        """
        self._extractors = {}
        vars(self).pop("_rule_scorer", None)
        if extractor := vars(self).get("_graph_extractor"):
            walk_length = self._resolve_walk_length(extractor.edges)
            declared_types = build_type_matrix(self.graph.types)
            extractor.structure = StructureFeatures(extractor.edges, walk_length, declared_types)

    def _get_scorer(self) -> Scorer | EnsembleScorer:
        if not self.has_trained_rerankers or self.scorer_name == "embedding":
            return self.embedding
        if self.scorer_name == "rules":
            return self._rule_scorer
        return EnsembleScorer(self.feature_extractor, list(self.members), self.cross_fitted)  # type: ignore[arg-type]

    def score_triples(self, triples: Tensor) -> Tensor:
        return self._get_scorer().score_triples(triples)

    def ranker(self, entities: int | None = None) -> Ranker:
        return self._get_scorer().ranker(entities)

    def transfer_to_graph(self, graph: Graph) -> Self:
        top_k, walk_length = self.options.shortlist, int(self.walk_length)
        # Declared types would shift the features of a reranker that was trained without them.
        uses_types = bool(self.graph.types)
        model = InductiveHybrid(
            graph, self.export_rules(), self.inductive_reranker, top_k, walk_length, uses_types
        ).to(self.device)
        model.calibration_slope.copy_(self.inductive_calibration[0])
        model.thresholds.copy_(self.inductive_calibration[1:])
        return model  # type: ignore[return-value]


def _clear_caches_after_load(model: HybridScorer, _incompatible_keys: Any) -> None:
    model.clear_caches()
