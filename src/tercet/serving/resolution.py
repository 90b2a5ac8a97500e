"""Resolving rows of names or labels to ids, and reporting the rows that a model cannot answer."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import SkippedRowsWarning, TercetError, build_unknown_name_error
from tercet.graph.entity_types import TypeConstraints, format_type_names
from tercet.graph.graph import Graph, Side
from tercet.graph.id_mapping import COLUMNS
from tercet.serving.coverage import Coverage
from tercet.serving.labels import LABEL_COLUMNS
from tercet.serving.vocabulary import Vocabulary

_BLANKS = ["", "?"]
_REPORTED_ROWS = 20
_REPORTED_MATCHES = 10  # of an ambiguous label
_SIDES = {"head": Side.HEAD, "tail": Side.TAIL}
_SUGGESTED_ROWS = 3  # a suggestion compares the name with the whole vocabulary
_PACKAGE_DIRECTORY = str(Path(__file__).parent)


class NameResolver:
    """Accepts the names and labels of `graph` that are within `coverage`.

    A text is looked up as a name, then as a label, then as a label in any case. `constraints`
    choose among entities with the same label.
    """

    def __init__(
        self, graph: Graph, coverage: Coverage, constraints: TypeConstraints | None
    ) -> None:
        entities = Vocabulary("entity", graph.entities, graph.labels)
        relations = Vocabulary("relation", graph.relations, graph.relation_labels)
        # One entry for each of COLUMNS.
        self._vocabularies = entities, relations, entities
        self._masks = coverage.entity_mask, coverage.relation_mask, coverage.entity_mask
        self._types, self._coverage, self._constraints = graph.types, coverage, constraints

    def resolve_query(self, names: Sequence[object | None]) -> Tensor:
        """The ids [1, 3] of `names`, with -1 for None. Raises TercetError for a rejected name."""
        texts = [None if name is None else str(name) for name in names]
        pairs = zip(self._vocabularies, texts, strict=True)
        ids = torch.tensor(
            [[-1 if text is None else vocabulary.get_id(text) for vocabulary, text in pairs]]
        )
        if (ids < 0).sum() > texts.count(None):
            frame = pl.DataFrame([texts], dict.fromkeys(COLUMNS, pl.String), orient="row")
            self._resolve_labels(frame, ids, ids < 0)
        if problem := self._describe_problem(texts, ids[0].tolist(), suggest=True):
            raise TercetError(problem)
        return ids

    def resolve_triples(self, frame: pl.DataFrame, source_location: str) -> tuple[Tensor, Tensor]:
        """The ids [m, 3] of the rows of `frame` that can be scored, and their row indices [m]."""
        ids = self._look_up_names(frame)
        self._resolve_labels(frame, ids, ids < 0)
        is_accepted = self._find_accepted(ids).all(dim=1)
        if self._coverage.rule_only_mask.any():
            is_accepted[is_accepted.clone()] = ~self._coverage.find_unconcluded(ids[is_accepted])
        return self._drop_rejected(frame, ids, is_accepted, source_location, blanks=())

    def resolve_queries(self, frame: pl.DataFrame, source_location: str) -> tuple[Tensor, Tensor]:
        """As `resolve_triples`, for rows with exactly one blank, whose id is -1."""
        ids = self._look_up_names(frame)
        blank_cells = frame.select(pl.col(COLUMNS).is_in(_BLANKS)).to_numpy()
        is_blank = torch.tensor(blank_cells) & (ids < 0)
        if len(malformed := (is_blank.sum(dim=1) != 1).nonzero()):
            raise TercetError(
                f"{source_location} {frame['line'][int(malformed[0])]}: leave exactly one of the "
                "three parts empty, or write ?."
            )
        self._resolve_labels(frame, ids, (ids < 0) & ~is_blank)
        is_accepted = (self._find_accepted(ids) | is_blank).all(dim=1)
        return self._drop_rejected(frame, ids, is_accepted, source_location, _BLANKS)

    def build_name_table(self, triples: Tensor) -> pl.DataFrame:
        """The head, relation and tail of `triples` [n, 3], then the labels that the graph has."""
        names, labels = {}, {}
        columns = zip(COLUMNS, self._vocabularies, triples.unbind(1), strict=True)
        for column, vocabulary, ids in columns:
            names[column] = vocabulary.get_names(ids)
            if vocabulary.labels:
                labels[LABEL_COLUMNS[column]] = vocabulary.get_labels(ids)
        return pl.DataFrame(names | labels)

    def _look_up_names(self, frame: pl.DataFrame) -> Tensor:
        """The ids [n, 3], with -1 for a text that is not a name."""
        pairs = zip(COLUMNS, self._vocabularies, strict=True)
        return torch.stack([vocabulary.get_ids(frame[column]) for column, vocabulary in pairs], 1)

    def _resolve_labels(self, frame: pl.DataFrame, ids: Tensor, is_pending: Tensor) -> None:
        """Set each of `ids` [n, 3] where `is_pending`, if its text is the label of one name."""
        for column in ("relation", "head", "tail"):  # the relation disambiguates the entities
            column_index = COLUMNS.index(column)
            vocabulary = self._vocabularies[column_index]
            (rows,) = torch.where(is_pending[:, column_index])
            if not vocabulary.labels or not len(rows):
                continue
            matches = vocabulary.match_labels(frame[column].gather(rows.numpy()))
            match_counts = torch.tensor(matches.list.len().cast(pl.Int64).fill_null(0).to_numpy())
            first_ids = torch.tensor(matches.list.first().cast(pl.Int64).fill_null(-1).to_numpy())
            ids[rows, column_index] = first_ids.where(match_counts == 1, -1)
            if self._constraints is None or column not in _SIDES:
                continue
            (indices,) = torch.where((match_counts > 1) & (ids[rows, 1] >= 0))
            ambiguous_matches = matches.gather(indices.numpy()).to_list()
            for row, entities in zip(rows[indices].tolist(), ambiguous_matches, strict=True):
                relation = int(ids[row, 1])
                selected = self._constraints.select_typed_entities(
                    entities, relation, _SIDES[column]
                )
                if len(selected) == 1:
                    ids[row, column_index] = selected[0]

    def _find_accepted(self, ids: Tensor) -> Tensor:
        """Mask [n, 3] of the `ids` that are known and within the coverage."""
        pairs = zip(self._masks, ids.unbind(1), strict=True)
        return (ids >= 0) & torch.stack([mask[column] for mask, column in pairs], dim=1)

    def _drop_rejected(
        self,
        frame: pl.DataFrame,
        ids: Tensor,
        is_accepted: Tensor,
        source_location: str,
        blanks: Sequence[str],
    ) -> tuple[Tensor, Tensor]:
        """Warn about the rejected rows, or raise TercetError if no row is accepted."""
        if is_accepted.all():
            return ids, torch.arange(len(ids))
        rejected_indices = (~is_accepted).nonzero()[:, 0].tolist()
        rows = frame[rejected_indices[:_REPORTED_ROWS]].select("line", *COLUMNS).iter_rows()
        lines = []
        for index, (line, *names) in enumerate(rows):
            parts = [None if name in blanks else name for name in names]
            row_ids = ids[rejected_indices[index]].tolist()
            problem = self._describe_problem(parts, row_ids, index < _SUGGESTED_ROWS) or (
                f"The relation {names[1]!r} has no training fact, and no rule concludes this row."
            )
            lines.append(f"{source_location} {line}: {problem}")
        if unreported_count := len(rejected_indices) - len(lines):
            lines.append(f"{unreported_count:,} more rows are not listed.")
        if not is_accepted.any():
            raise TercetError("\n".join(lines))
        summary = f"Skipped {len(rejected_indices):,} of {len(frame):,} rows."
        warning = SkippedRowsWarning("\n  ".join([summary, *lines]), rejected_indices)
        warnings.warn(warning, skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)
        return ids[is_accepted], is_accepted.nonzero()[:, 0]

    def _describe_problem(
        self, texts: Sequence[str | None], ids: list[int], suggest: bool
    ) -> str | None:
        """Why one of `texts` is rejected; None if all are accepted or None."""
        cells = list(zip(texts, ids, self._vocabularies, self._masks, strict=True))
        # An unknown relation may be the cause of an ambiguous head, so it is reported first.
        for index in (1, 0, 2) if self._constraints else (0, 1, 2):
            text, name_id, vocabulary, mask = cells[index]
            if text is None:
                continue
            if name_id < 0:
                return self._describe_unresolved_text(text, vocabulary, suggest)
            if not mask[name_id]:
                return (
                    f"The {vocabulary.kind} {text!r} has no training fact, so the model has "
                    "learned nothing about it."
                )
        return None

    def _describe_unresolved_text(self, text: str, vocabulary: Vocabulary, suggest: bool) -> str:
        (ids,) = vocabulary.match_labels(pl.Series([text])).to_list() if vocabulary.labels else [[]]
        if not ids:
            candidates = vocabulary.list_suggestion_candidates(text) if suggest else ()
            return str(build_unknown_name_error(vocabulary.kind, text, candidates))
        types = self._types if vocabulary.kind == "entity" else None
        matches = []
        for name_id in ids[:_REPORTED_MATCHES]:
            type_text = f" ({format_type_names(types[name_id]) or 'no type'})" if types else ""
            matches.append(f"{vocabulary.names[name_id]!r}{type_text}")
        if unreported_count := len(ids) - len(matches):
            matches.append(f"and {unreported_count:,} more")
        return (
            f"The {vocabulary.kind} label {text!r} is ambiguous. Use one of these ids: "
            f"{', '.join(matches)}."
        )
