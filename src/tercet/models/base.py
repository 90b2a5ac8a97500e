"""The base class of all models: the registry, the scoring interface and calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, override

import torch
from torch import Tensor

from tercet.common.clock import ActiveClock
from tercet.common.errors import TercetError
from tercet.common.settings import Settings
from tercet.evaluation.suite import EvaluationSuite
from tercet.evaluation.task import Ranker, Scorer
from tercet.graph.graph import Graph, Side
from tercet.models.hooks import EvaluatedModule
from tercet.models.injection import Injection
from tercet.models.serialization import (
    require_compatible_checkpoint,
    restore_fitted_state,
    serialize_model,
)
from tercet.models.verdicts import VERDICTS_KEY, fit_verdict_state
from tercet.rules.engine import RuleEngine
from tercet.rules.explanations import Explanation, find_explanations
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import Rules
from tercet.rules.mining import MiningSettings
from tercet.rules.selection import mine_and_select
from tercet.rules.writing import summarize_rules

MODELS: dict[str, type[Model]] = {}  # the classes that were declared with `name=`
_MODELS_BY_CLASS_PATH: dict[str, type[Model]] = {}


def find_model_class(name: str) -> type[Model] | None:
    """Look up a model class that is already imported. This never imports anything."""
    return MODELS.get(name) or _MODELS_BY_CLASS_PATH.get(name)


class Model(EvaluatedModule, ABC):
    """A LightningModule that scores the triples of `graph`.

    A subclass defines `score_triples` and `ranker`. Checkpoints refer to it by the `name=` of its
    class statement, or else by its module and class name.

    Args:
        graph: The entities, relations and training facts.
        **options: The fields of the class's `Options`.
    """

    class Options(Settings):
        pass

    name: str
    trainable: ClassVar[bool] = False
    costly_ranking: ClassVar[bool] = False  # whether each candidate costs a pass through a network
    inductive: ClassVar[bool] = False  # whether it can answer on a graph of other entities
    needs_rules: ClassVar[bool] = False  # whether it requires the `rules` group
    supports_injection: ClassVar[bool] = False  # whether it scores atoms with gradients
    has_residual: ClassVar[bool] = False  # whether its score is the norm of a difference
    algebra: ClassVar[str | None] = None  # how relations compose: translation, diagonal or matrix
    truth_span: float | None = None  # if set, a truth value is 1 + score / span, not a sigmoid
    required_choices: ClassVar[dict[str, str]] = {}  # the only supported choice of config groups
    known_relation_mask: Tensor  # [R]: the relations with training facts or a pretrained vector

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name is not None:
            cls.name = name
            MODELS[name] = cls
        elif "name" not in vars(cls):  # an inherited name would load as the parent class
            cls.name = f"{cls.__module__}.{cls.__qualname__}"
            _MODELS_BY_CLASS_PATH[cls.name] = cls

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph)
        self.options = self.Options.parse(options, "model.")
        self.save_hyperparameters(self.options.model_dump(mode="json"))
        # Rules may infer facts of further relations.
        self.trained_relation_count = graph.count_relations_up_to_split("train")
        is_trained = torch.arange(len(graph.relations)) < self.trained_relation_count
        self.register_buffer("known_relation_mask", is_trained)
        self.seed = torch.initial_seed() % 2**32  # of sampling, dropout and mining
        self.rules: Rules | None = None  # set once, before the model is fitted or used
        self.injection: Injection | None = None
        self.budget_cuts: dict[str, str] = {}  # by stage: how a time budget shortened it
        self.run_config: dict[str, Any] = {}  # the config of the run that trains it, if any

    @abstractmethod
    def score_triples(self, triples: Tensor) -> Tensor:
        """The score [n] of each triple of ids [n, 3] as an answer to its tail query."""

    @abstractmethod
    def ranker(self, entities: int | None = None) -> Ranker:
        """A function that scores the first `entities` entities (default: all) as answers.

        It is valid until the weights change.
        """

    def forward(self, triples: Tensor) -> Tensor:
        """Scores [n] of triples of ids [n, 3]. They are differentiable for embedding models."""
        return self.score_triples(triples)

    @property
    @override
    def scorer(self) -> Scorer:
        """What is tested and what answers queries: the model, with any prediction-time rules."""
        return self.injection.get_scorer(self) if self.injection else self

    def compute_probabilities(self, scores: Tensor, relations: Tensor) -> Tensor:
        if not self.is_calibrated:
            raise TercetError("This checkpoint has no thresholds yet. Use the run's best.ckpt.")
        return (self.calibration_slope * (scores.double() - self.thresholds[relations])).sigmoid()

    @classmethod
    def get_core_class(cls, options: dict[str, Any]) -> type[Model]:
        """The class of `core` for a model with these `options`."""
        return cls

    @property
    def core(self) -> Model:
        """The model to which the `entities` and `loss` groups apply: this one or a wrapped one."""
        return self

    def get_components(self) -> dict[str, Scorer]:
        """The scorers that this model combines, if any. Each is also tested separately."""
        return self.injection.get_components(self) if self.injection else {}

    # Fitting

    @override
    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.needs_rules and self.rules is None:
            self.plan_run(ActiveClock(), self.suite.tasks)
            edges, valid = index_training_facts(self.graph), self.graph.valid
            self.rules = self.mine_rules(
                MiningSettings(),
                lambda settings: mine_and_select(edges, valid, settings, self.seed),
            )

    def plan_run(self, clock: ActiveClock, tasks: Collection[str]) -> None:
        """Called before any rules are mined, by a run that started when `clock` read zero."""

    def mine_rules(
        self, requested: MiningSettings, mine: Callable[[MiningSettings], Rules]
    ) -> Rules:
        """Call `mine` with the settings that fit this model's time budget."""
        return mine(requested)

    @override
    def fit_scorer(self, suite: EvaluationSuite) -> None:
        if self.injection:
            metric = f"select/{suite.selection_metric}"
            self.injection.fit_fusion(self, suite.build_selection_task, metric)

    @override
    def fit_verdicts(self, suite: EvaluationSuite) -> None:
        if not suite.graph.is_event_log:
            self.extras[VERDICTS_KEY] = fit_verdict_state(self, suite)

    @override
    def reset_calibration(self) -> None:
        super().reset_calibration()
        self.extras.pop(VERDICTS_KEY, None)
        if self.injection:
            self.injection.reset_fusion(self)

    @property
    def is_finished(self) -> bool:
        """False until `calibrate` has run, if the scores depend on it."""
        if self.needs_rules:
            return self.is_calibrated
        return self.injection is None or self.injection.is_finished

    # New graphs

    @classmethod
    def require_inductive(cls) -> None:
        if not cls.inductive:
            names = ", ".join(sorted(name for name, model in MODELS.items() if model.inductive))
            raise TercetError(
                f"model={cls.name} knows only the entities that it was trained on, so it cannot "
                f"answer on a graph of new ones. These models can: {names}."
            )

    @override
    def transfer_to_graph(self, graph: Graph) -> Self:
        """A copy that answers from `graph.train`, which has the same relation ids."""
        self.require_inductive()
        with torch.random.fork_rng(devices=[]):
            copy = type(self)(graph, **self.options.model_dump())
        copy.load_state_dict(self.state_dict())
        if self.rules is not None:
            copy.rules = self.rules.remap_constants(self.graph.entities, graph.entities)
        return copy.to(self.device).eval()

    # Rules and explanations

    def export_rules(self) -> Rules:
        """The rules that the model has learned or was given, measured and sorted by weight."""
        if self.rules is None:
            raise TercetError(f"The model {self.name} holds no rules. `tercet mine` finds some.")
        return self.rules

    @cached_property
    def rule_engine(self) -> RuleEngine:
        return RuleEngine(self.export_rules(), index_training_facts(self.graph))

    def explain_triples(
        self, triples: Tensor, side: Side, count: int = 3
    ) -> list[list[Explanation]] | None:
        """Up to `count` explanations of each triple as an answer on `side`; None without rules."""
        if self.rules is None:
            return None
        return find_explanations(self.rule_engine, triples, side, count)

    @property
    def no_explanation_note(self) -> str:
        return "No rule concludes this answer."

    # results.json

    def get_protocol(self) -> dict[str, Any]:
        """The entries that this model adds to, or replaces in, `protocol`."""
        if self.injection:
            return {"injection": self.injection.get_protocol()}
        if not (test_graph := self.graph.inference):
            return {}
        return {
            "candidates": "all entities of the test graph",
            "test_graph": {
                "origin": test_graph.origin,
                "entities": len(test_graph.entities),
                "entities_in_training": len(set(test_graph.entities) & set(self.graph.entities)),
                "observed_facts": len(test_graph.train),
                "test_facts": len(test_graph.test),
                "negatives": "labelled" if len(test_graph.test_negatives) else "generated",
            },
        }

    def get_result_sections(self) -> dict[str, Any]:
        """The top-level sections that this model adds."""
        if self.rules is None:
            return {}
        return {"rules": summarize_rules(self.rules, self.graph.entities, self.graph.relations)}

    # Checkpoints

    @override
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(serialize_model(self))

    @override
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require_compatible_checkpoint(self.graph, checkpoint)
        restore_fitted_state(self, checkpoint)

    @classmethod
    @override
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Path | str, map_location: torch.device | str | None = "cpu"
    ) -> Self:
        """Load a checkpoint of a run or of Lightning's `ModelCheckpoint`, in evaluation mode.

        The file holds the graph and the options, and no code from it is imported or run.
        """
        from tercet.serving.checkpoint import load_checkpoint  # which also restores `injection`

        model = load_checkpoint(checkpoint_path).model
        if not isinstance(model, cls):
            raise TercetError(f"{checkpoint_path} holds a {model.name} model, not {cls.__name__}.")
        return model.to(map_location or "cpu")
