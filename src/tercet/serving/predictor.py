"""The Python API of a trained model, which takes and returns names instead of ids."""

import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.common.memory import reuse_freed_memory
from tercet.graph.entity_types import TypeConstraints
from tercet.graph.graph import Side, create_empty_triples
from tercet.graph.id_mapping import COLUMNS
from tercet.models.readout import extract_rules
from tercet.models.scores import TwoSidedScorer
from tercet.models.verdicts import VerdictClassifier
from tercet.readers import ReaderContext
from tercet.rules.embedded import ReadoutSettings
from tercet.rules.engine import MAX_RULES_PER_ANSWER
from tercet.search.reader import read_clicks
from tercet.search.reranking import Vectors, rerank_lists
from tercet.serving.answers import AnswerSearch
from tercet.serving.checkpoint import load_checkpoint
from tercet.serving.coverage import Coverage
from tercet.serving.errors import UncalibratedWarning
from tercet.serving.explanations import build_explanation_schema, explain_by_name
from tercet.serving.inputs import convert_to_frame, convert_to_inference_graph
from tercet.serving.protection import (
    check_output_path,
    list_checkpoint_files,
    list_config_files,
    list_data_files,
)
from tercet.serving.resolution import NameResolver
from tercet.serving.rule_set import DataFingerprint, RuleSet
from tercet.serving.vectors import get_learned_vectors
from tercet.serving.weights import write_weight_archive

_VERDICT_SCHEMA: dict[str, Any] = {"probability": pl.Float64, "verdict": pl.Boolean}
# Multiplies the probability of an ill-typed triple. Unlike zero, it preserves their order.
_TYPE_VIOLATION_FACTOR = 0.01


class Predictor:
    """A trained model that answers by name. It needs only its checkpoint, not the dataset.

    If the graph has labels, every method accepts a label in place of a name, and outputs gain
    `head_label` and `tail_label`, and `relation_label` if relations have labels.

    `score`, `judge` and `predict_many` skip each row with an unknown or untrained name or an
    ambiguous label, and issue a `SkippedRowsWarning`. They raise `TercetError` if no row is left.

    Args:
        path: The checkpoint file.
        graph: As for `load`.

    Attributes:
        model: The LightningModule.
        config: The config of the run. It is empty if a plain Lightning Trainer wrote the file.
        entities: The entity names, by id.
        relations: The relation names, by id.
        labels: The entity labels, by id, with "" for a missing one. None if the graph has none.
        relation_labels: The same for relations.
        types: The types of each entity, by id. None if the graph has none.
        input_paths: The files that no output may overwrite.
    """

    def __init__(self, path: Path | str, graph: Any = None) -> None:
        checkpoint = load_checkpoint(path)
        self.model, self.config = checkpoint.model, checkpoint.config
        self.input_paths = [*list_checkpoint_files(path), *list_config_files(self.config)]
        self._trained_model, self._held_out_facts = checkpoint.model, checkpoint.held_out
        if graph is not None:
            self.model.require_inductive()
            self.input_paths += list_data_files(graph) if isinstance(graph, str | Path) else []
            new_graph = convert_to_inference_graph(graph, self.model.graph)
            self.model = self.model.transfer_to_graph(new_graph)
        self.entities, self.relations = self.model.graph.entities, self.model.graph.relations
        self.labels, self.types = self.model.graph.labels, self.model.graph.types
        self.relation_labels = self.model.graph.relation_labels
        self._has_warned_uncalibrated = False

    def score(self, triples: Iterable[Sequence[str]] | Any) -> list[float]:
        """Score triples as answers to their tail queries.

        Args:
            triples: (head, relation, tail) names, as a sequence or a DataFrame.

        Returns:
            One score per triple, higher if it is more plausible, and NaN if it was skipped.
        """
        frame = convert_to_frame(triples)
        ids, row_indices = self._resolver.resolve_triples(frame, "Triple")
        scores = self._scorer.score_tail_queries(ids)
        return scores.new_full((len(frame),), torch.nan).index_copy(0, row_indices, scores).tolist()

    def judge(
        self, triples: Iterable[Sequence[str]] | Any, source_location: str = "Triple"
    ) -> pl.DataFrame:
        """Classify triples as true or false.

        The probability combines the scores of a triple's tail query and head query. It is lowered
        if the training graph shows the triple to be ill-typed, reversed or an unusual self-loop.
        A triple that violates the types of its relation is false, unless it is a known fact.

        Args:
            triples: (head, relation, tail) names, as a sequence or a DataFrame.
            source_location: The text before a row number in warnings and errors.

        Returns:
            The triples in their order, with the columns `score`, `probability` and `verdict`,
            which is true from a probability of 0.5. They are null in a skipped row, and the last
            two are null if the model was trained without validation facts.
        """
        frame = convert_to_frame(triples)
        ids, row_indices = self._resolver.resolve_triples(frame, source_location)
        results = self._resolver.build_name_table(ids).hstack(self._classify_triples(ids))
        table = _scatter_rows(results, row_indices, len(frame))
        return table.with_columns(table[column].fill_null(frame[column]) for column in COLUMNS)

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        top: int = 10,
        include_known: bool = False,
        reasons: int = 3,
        type: str | Sequence[str] | None = None,
    ) -> list[dict[str, Any]]:
        """Predict the one of `head`, `relation` and `tail` that is None.

        If the graph has types, the answers are entities of the types that the relation takes, or
        entities without a type.

        Args:
            head: The name or label of the head entity.
            relation: The name or label of the relation.
            tail: The name or label of the tail entity.
            top: The maximum number of answers.
            include_known: Whether known facts may be answers.
            reasons: The maximum number of rules that explain each answer.
            type: A type, or several, of which each predicted entity must have one.

        Returns:
            The answers by descending `score`, which is that of the queried side. Each has the keys
            `head`, `relation`, `tail`, `score`, `probability`, `verdict` and `known`.
            `probability` and `verdict` are those of `judge`, or None if the checkpoint is not
            calibrated. A model with rules adds `reasons`, and a `note` where that list is empty.
        """
        names = (head, relation, tail)
        return self.predict_table(names, top, include_known, reasons, type).to_dicts()

    def predict_table(
        self,
        names: Sequence[str | None],
        top: int = 10,
        include_known: bool = False,
        reasons: int = 3,
        type: str | Sequence[str] | None = None,
    ) -> pl.DataFrame:
        """As `predict`, for `names` (head, relation, tail), with the answers as a table."""
        if names.count(None) != 1:
            raise TercetError(f"Exactly one of head, relation and tail must be None; got {names}.")
        query = self._resolver.resolve_query(names)
        return self._answer_queries(query, top, include_known, reasons, type)[1]

    def predict_many(
        self,
        queries: Any,
        top: int = 10,
        include_known: bool = False,
        source_location: str = "Query",
        reasons: int = 3,
        type: str | Sequence[str] | None = None,
    ) -> pl.DataFrame:
        """Answer a batch of queries.

        Args:
            queries: Triples of names, as a sequence or a DataFrame. In each, exactly one part is
                None, empty or `?`.
            top: The maximum number of answers per query.
            include_known: Whether known facts may be answers.
            source_location: The text before a row number in warnings and errors.
            reasons: The maximum number of rules that explain each answer.
            type: As for `predict`. A query whose relation takes none of them has no answers.

        Returns:
            One row per answer: the number of its `query`, from 1, and the fields of `predict`.
        """
        frame = convert_to_frame(queries, blanks=True)
        ids, row_indices = self._resolver.resolve_queries(frame, source_location)
        with reuse_freed_memory():
            query_indices, table = self._answer_queries(ids, top, include_known, reasons, type)
        return table.insert_column(0, pl.Series("query", row_indices[query_indices].numpy() + 1))

    def rules(self, **options: Any) -> RuleSet:
        """Get the model's rules, or extract rules from its embeddings.

        Args:
            **options: The options of the config choice `rules=checkpoint`, such as `method`.

        Returns:
            The rules, by descending weight.
        """
        rules = extract_rules(self.model, ReadoutSettings.parse(options, "rules."))
        fingerprint = DataFingerprint.from_graph(self._trained_model.graph, self._held_out_facts)
        names = self.entities, self.relations
        return RuleSet(
            rules,
            *names,
            fingerprint,
            input_paths=self.input_paths,
            labels=self.labels,
            relation_labels=self.relation_labels,
        )

    def rerank(
        self,
        query: str,
        user: str,
        documents: Sequence[str],
        texts: Sequence[str] | None = None,
        vectors: Sequence[Sequence[float]] | None = None,
        query_vector: Sequence[float] | None = None,
    ) -> list[dict[str, Any]]:
        """Reorder a search engine's results for one user, with a model of a click log.

        Args:
            query: The search query.
            user: The name of the user.
            documents: The names of the results, in the engine's order.
            texts: One text per document. A new document needs a text or a vector.
            vectors: One vector per document.
            query_vector: The vector of a new query, if the model was trained from vectors.

        Returns:
            One entry per document, by descending `score`.
        """
        if isinstance(documents, str) or any(
            values is not None and len(values) != len(documents) for values in (texts, vectors)
        ):
            raise TercetError("Give a list of documents, and one text or vector for each.")
        names = list(map(str, documents))
        log = pl.DataFrame({"document": names, "text": texts or [""] * len(names)})
        return self.rerank_many(
            log.with_columns(query=pl.lit(str(query)), user=pl.lit(str(user))),
            {} if query_vector is None else {str(query): query_vector},
            {} if vectors is None else dict(zip(names, vectors, strict=True)),
        ).to_dicts()

    def rerank_many(
        self,
        log: Any,
        query_vectors: Vectors | None = None,
        document_vectors: Vectors | None = None,
    ) -> pl.DataFrame:
        """Reorder a batch of result lists.

        Args:
            log: A DataFrame with the columns of a click log. It needs no clicks.
            query_vectors: The vectors of new queries, by name.
            document_vectors: The vectors of new documents, by name.

        Returns:
            The rows of each list, by descending `score`.
        """
        parsed_log = read_clicks(log, ReaderContext(), False)
        return self.rerank_parsed_log(parsed_log, query_vectors, document_vectors)

    def rerank_parsed_log(
        self, log: pl.DataFrame, query_vectors: Vectors | None, document_vectors: Vectors | None
    ) -> pl.DataFrame:
        """As `rerank_many`, for a `log` that `read_clicks` returned."""
        if (state := self.model.extras.get("search")) is None:
            raise TercetError("This model was not trained on a click log: see data=clicks.")
        return rerank_lists(self.model, state, log, query_vectors or {}, document_vectors or {})

    def vectors(
        self, kind: Literal["entities", "relations"] = "entities"
    ) -> tuple[list[str], Tensor]:
        """Get the learned embeddings.

        Names whose vectors were never trained are omitted, with a `SkippedRowsWarning`.

        Args:
            kind: "entities", or "relations" for the concatenated weights of each relation.

        Returns:
            The names, and their vectors [len(names), width].
        """
        return get_learned_vectors(self.model, self._coverage, kind)

    def export_weights(self, path: Path | str) -> None:
        """Write all weights, names, labels and model options as a NumPy .npz archive.

        Args:
            path: The output file.

        Raises:
            TercetError: If `path` is one of `input_paths`, a checkpoint or a file of a run.
        """
        output_path = Path(path).expanduser()
        check_output_path(output_path, self.input_paths)
        write_weight_archive(self.model, self._coverage, output_path)

    @cached_property
    def _constraints(self) -> TypeConstraints | None:
        if not any(self.types or ()):
            return None
        return TypeConstraints(self.model.graph, self._trained_model.graph)

    @property
    def _has_no_validation(self) -> bool:
        model = self._trained_model
        return bool(model.extras.get("has_no_validation")) and not model.is_calibrated

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage(self.model, self._trained_model, self.config)

    @cached_property
    def _resolver(self) -> NameResolver:
        return NameResolver(self.model.graph, self._coverage, self._constraints)

    @cached_property
    def _search(self) -> AnswerSearch:
        is_new_graph = self.model is not self._trained_model
        held_out_facts = create_empty_triples() if is_new_graph else self._held_out_facts
        facts = torch.cat([self.model.graph.train, held_out_facts])
        return AnswerSearch(self.model, self._scorer, facts, self._coverage, self._constraints)

    @cached_property
    def _scorer(self) -> TwoSidedScorer:
        if not (self._trained_model.is_finished or self._has_no_validation):
            raise TercetError(
                f"This checkpoint of {self.model.name} is from before the stage that fits how its "
                "rules are used, so it cannot answer. Use the run's best.ckpt; if there is none, "
                "finish the run with resume=RUN/last.ckpt."
            )
        return TwoSidedScorer(self.model)

    @cached_property
    def _classifier(self) -> VerdictClassifier:
        return VerdictClassifier(self.model, self._trained_model, self._scorer)

    def _classify_triples(self, triples: Tensor) -> pl.DataFrame:
        """The columns `score`, `probability` and `verdict` for `triples` [n, 3]."""
        scores = self._scorer.score_tail_queries(triples)
        if self._has_no_validation:
            return self._build_null_verdicts(len(triples)).insert_column(
                0, pl.Series("score", scores.numpy())
            )
        probabilities, is_true = self._classifier.classify_triples(triples, scores)
        if self._constraints is not None:
            is_violation = self._search.find_type_violations(triples)
            probabilities[is_violation] *= _TYPE_VIOLATION_FACTOR
            is_true &= ~is_violation
        columns = {"score": scores, "probability": probabilities, "verdict": is_true}
        return pl.DataFrame({name: column.numpy() for name, column in columns.items()})

    def _build_null_verdicts(self, row_count: int) -> pl.DataFrame:
        if self._has_no_validation and not self._has_warned_uncalibrated:
            self._has_warned_uncalibrated = True
            warning = UncalibratedWarning(
                "probability and verdict are empty: the model was trained without validation "
                "facts, so it is not calibrated. To get them, train with data.held_out above 0."
            )
            warnings.warn(warning, skip_file_prefixes=(str(Path(__file__).parent),), stacklevel=2)
        return pl.DataFrame(schema=_VERDICT_SCHEMA).clear(row_count)

    def _answer_queries(
        self,
        queries: Tensor,
        top: int,
        include_known: bool,
        reason_count: int,
        requested_types: str | Sequence[str] | None,
    ) -> tuple[Tensor, pl.DataFrame]:
        """The answers to `queries` [Q, 3]: the query index [n] of each, and their table."""
        if not 0 <= reason_count <= MAX_RULES_PER_ANSWER:
            raise TercetError(
                f"reasons must be from 0 to {MAX_RULES_PER_ANSWER}; got {reason_count}."
            )
        type_names = [requested_types] if isinstance(requested_types, str) else requested_types
        answers = self._search.find_answers(queries, top, include_known, type_names or ())
        if self.model.is_calibrated:
            verdicts = self._classify_triples(answers.triples)
        else:
            verdicts = self._build_null_verdicts(len(answers.triples))
        table = pl.DataFrame(
            {
                **self._resolver.build_name_table(answers.triples).to_dict(),
                "score": answers.scores.numpy(),
                **{name: verdicts[name] for name in _VERDICT_SCHEMA},
                "known": answers.is_known.numpy(),
            }
        )
        if reason_count:
            sides = torch.where(queries[answers.query_indices, 0] < 0, Side.HEAD, Side.TAIL)
            explanations = explain_by_name(self.model, answers.triples, sides, reason_count)
            if explanations is not None:
                schema = build_explanation_schema(self.model.graph)
                table = table.hstack(pl.DataFrame(explanations, schema))
        return answers.query_indices, table


def _scatter_rows(table: pl.DataFrame, row_indices: Tensor, row_count: int) -> pl.DataFrame:
    """`row_count` rows, with those of `table` at the ascending `row_indices`, else nulls."""
    if len(table) == row_count:
        return table
    columns = (column.clear(row_count).scatter(row_indices.numpy(), column) for column in table)
    return pl.DataFrame(columns)


def load(checkpoint: Path | str, graph: Any = None) -> Predictor:
    """Load a trained model, to score and predict by name.

    Args:
        checkpoint: A run's `best.ckpt`, or a checkpoint that a Lightning Trainer wrote.
        graph: For an inductive model, facts to answer from instead of the training facts: a file,
            a directory with a train file, a DataFrame, a list of triples or a `Graph`. Its labels
            and types replace those of the training graph's entities.

    Returns:
        The predictor.

    Raises:
        TercetError: If the file is not a readable checkpoint, or if `graph` is given and the model
            is not inductive.
    """
    return Predictor(checkpoint, graph)
