"""Rules as text: Tercet's format, which round-trips exactly through `reading`, and AnyBURL's."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray

from tercet.common.errors import TercetError
from tercet.rules.language import MAX_LENGTH, MEASURES, NONE, SELF, Rules

_SCALAR_COLUMNS = ("weight", *MEASURES)
_NUMERIC_COLUMNS = (*_SCALAR_COLUMNS, "tail_precision", "head_precision")
_SUMMARY_RULE_COUNT = 2000
_RULES_PER_CHUNK = 200_000
# The last name is AnyBURL's for the second X of r(X, X).
_VARIABLES = ("X", "Y", *"ABCDEFGH"[:MAX_LENGTH], "me_myself_i")
_X, _Y, _A, _ANYBURL_SELF = 0, 1, 2, len(_VARIABLES) - 1


def build_rule_table(
    rules: Rules, entities: Sequence[str], relations: Sequence[str]
) -> pl.DataFrame:
    """The text of each `rule`, and its weight, measures and precisions (NaN if not measured)."""
    columns = *(getattr(rules, name) for name in _SCALAR_COLUMNS), *rules.precision.T
    numeric_columns = dict(zip(_NUMERIC_COLUMNS, columns, strict=True))
    return pl.DataFrame({"rule": _format_rules(rules, entities, relations), **numeric_columns})


def summarize_rules(
    rules: Rules, entities: Sequence[str], relations: Sequence[str]
) -> dict[str, Any]:
    """The rule count and the first rules, for results.json."""
    table = build_rule_table(rules[:_SUMMARY_RULE_COUNT], entities, relations)
    rounded = pl.col(_SCALAR_COLUMNS).cast(pl.Float64).fill_nan(None).round(4)
    return {"count": len(rules), "best": table.select("rule", rounded).to_dicts()}


def format_tercet_rules(
    rules: Rules, entities: Sequence[str], relations: Sequence[str], comments: Sequence[str] = ()
) -> Iterator[bytes]:
    """The chunks of a rule file: `comments`, a header, and one tab-separated line per rule."""
    header = "\t".join([*_NUMERIC_COLUMNS, "rule"])
    yield "".join(f"# {line}\n" for line in (*comments, header)).encode()
    numbers = pl.col(_NUMERIC_COLUMNS).cast(pl.String).str.strip_suffix(".0")
    for start in range(0, len(rules), _RULES_PER_CHUNK):
        table = build_rule_table(rules[start : start + _RULES_PER_CHUNK], entities, relations)
        yield _encode_tsv(table.select(numbers, "rule"))


def can_export_to_anyburl(rules: Rules) -> ndarray:
    """A mask [n]. The format has no negation, and its conclusion count is support / confidence."""
    return ~rules.negated & (rules.support > 0)


def format_anyburl_rules(
    rules: Rules, entities: Sequence[str], relations: Sequence[str]
) -> Iterator[bytes]:
    """The chunks of an AnyBURL file. All `rules` must satisfy `can_export_to_anyburl`."""
    for start in range(0, len(rules), _RULES_PER_CHUNK):
        chunk = rules[start : start + _RULES_PER_CHUNK]
        support = chunk.support.astype(np.int64)
        conclusion_counts = (support / chunk.confidence).round().astype(np.int64)
        columns = {
            "conclusions": conclusion_counts,
            "support": support,
            "confidence": support / conclusion_counts,
            "rule": _format_rules(chunk, entities, relations, for_anyburl=True),
        }
        yield _encode_tsv(pl.DataFrame(columns))


def _encode_tsv(table: pl.DataFrame) -> bytes:
    return table.write_csv(separator="\t", include_header=False, quote_style="never").encode()


def _format_rules(
    rules: Rules, entities: Sequence[str], relations: Sequence[str], for_anyburl: bool = False
) -> pl.Series:
    directed_relations = np.column_stack([rules.head, rules.body])
    relation_indices, relation_names = _format_used_names(
        directed_relations >> 1,
        relations,
        _check_anyburl_relations if for_anyburl else _quote_relations,
    )
    relation_names = relation_names.extend_constant(None, 1)  # Padding gives a null atom.
    constant_indices, constant_names = _format_used_names(
        np.stack([rules.answer, rules.end]),
        entities,
        _check_anyburl_constants if for_anyburl else _quote_names,
    )
    term_names = pl.concat([pl.Series(_VARIABLES), constant_names])
    terms = _list_atom_terms(rules, directed_relations, constant_indices, for_anyburl)
    atoms = pl.select(
        pl.concat_str(
            pl.lit(relation_names.gather(relation_indices[:, column])),
            pl.lit("("),
            pl.lit(term_names.gather(subjects)),
            pl.lit("," if for_anyburl else ", "),
            pl.lit(term_names.gather(objects)),
            pl.lit(")"),
        ).alias(f"body_{column}" if column else "head")
        for column, (subjects, objects) in enumerate(terms)
    )
    negation = pl.lit(pl.Series(["", "not "]).gather(rules.negated.astype(np.int8)))
    body = pl.concat_str(pl.exclude("head"), separator=", ", ignore_nulls=True)
    text = pl.concat_str(negation, "head", pl.lit(" <= "), body)
    return atoms.select(text if for_anyburl else text.str.strip_chars_end()).to_series()


def _list_atom_terms(
    rules: Rules, directed_relations: ndarray, constant_indices: ndarray, for_anyburl: bool
) -> Iterator[tuple[ndarray, ndarray]]:
    """The subjects and objects [n] of the head, then of each body column.

    A term is an index into _VARIABLES followed by the constants. `constant_indices` [2, n] holds
    the index among the constants of each rule's `answer` and `end`.
    """
    lengths, ids = rules.lengths, np.stack([rules.answer, rules.end])
    # AnyBURL names the variable Y if it is the object of the head.
    first_variable = np.where(rules.head % 2 & (for_anyburl & (rules.answer != SELF)), _Y, _X)
    self_variable = _ANYBURL_SELF if for_anyburl else _X
    last_variable = np.where(rules.closed, _Y, _A + lengths - 1)
    answer, end = np.select(
        [ids == SELF, ids == NONE],
        [self_variable, last_variable],
        constant_indices + len(_VARIABLES),
    )
    source = first_variable
    for column, relations in enumerate(directed_relations.T):
        target = np.where(lengths == column, end, _A + column - 1) if column else answer
        is_inverse = (relations % 2 == 1) & (target != self_variable)
        yield np.where(is_inverse, target, source), np.where(is_inverse, source, target)
        source = target if column else first_variable


def _format_used_names(
    ids: ndarray, names: Sequence[str], format_names: Callable[[pl.Series], pl.Series]
) -> tuple[ndarray, pl.Series]:
    """The index of each id among the names in use (-1 if negative), and those names formatted."""
    used_ids = np.unique(ids[ids >= 0])
    used_names = pl.Series([names[i] for i in used_ids.tolist()], dtype=pl.String)
    return np.where(ids < 0, -1, used_ids.searchsorted(ids)), format_names(used_names)


def _quote_names(names: pl.Series) -> pl.Series:
    return pl.Series([json.dumps(name, ensure_ascii=False) for name in names], dtype=pl.String)


def _quote_relations(names: pl.Series) -> pl.Series:
    """Quote only the names that the reader would not accept without quotes."""
    return names.zip_with(names.str.contains(r"^/?\w[\w/.:#$-]*$"), _quote_names(names))


def _check_anyburl_relations(names: pl.Series) -> pl.Series:
    return _check_anyburl_names(names, r"[\s(]")


def _check_anyburl_constants(names: pl.Series) -> pl.Series:
    """AnyBURL parses any name of one character as a variable."""
    return _check_anyburl_names(names, r"\s|^.$|^me_myself_i$")


def _check_anyburl_names(names: pl.Series, invalid_pattern: str) -> pl.Series:
    if len(invalid_names := names.filter(names.str.contains(invalid_pattern))):
        raise TercetError(
            f"AnyBURL's format cannot hold the name {invalid_names[0]!r}. Use Tercet's format."
        )
    return names
