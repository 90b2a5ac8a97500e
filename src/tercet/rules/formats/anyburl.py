"""AnyBURL's output. A line holds a conclusion count, a support, their ratio and a rule."""

from dataclasses import replace

import numpy as np
import polars as pl

from tercet.rules.formats.parsing import (
    NUMBER_PATTERN,
    TEXT,
    ParsedRules,
    check_atoms,
    check_lines,
    group_tokens,
    mark_terms,
)
from tercet.rules.language import NONE, Rules

_COUNTS = rf"^([0-9]+)\s+([0-9]+)\s+{NUMBER_PATTERN}\s+"
# An entity's name may contain commas and brackets, so the variable, which is a single capital,
# determines which comma separates the terms.
_ATOM_FIELDS = (
    r"^(?<relation>[^(]+)\("
    r"(?:(?<subject_variable>[A-Z]),(?<object>.+)|(?<subject>.+),(?<object_variable>[A-Z]))\)$"
)
_SELF_TERM = "me_myself_i"  # equal to the atom's other term
_SMOOTHING = 5
_EMPTY_BODY_FACTOR, _FREE_END_FACTOR = 0.01, 0.1


def detect_format(first_lines: pl.Series) -> bool:
    return first_lines.str.contains(rf"{_COUNTS}[^\s(]+\(")[0]


def parse_rules(lines: pl.DataFrame) -> ParsedRules:
    check_lines(
        lines,
        ~TEXT.str.contains(rf"{_COUNTS}\S.*\) <=(?: |$)"),
        "expected AnyBURL's two counts, a confidence and a rule, as in the first line.",
    )
    counts = lines["text"].str.extract_groups(_COUNTS).struct.unnest().cast(pl.Float64)
    conclusion_counts, support = counts.to_numpy().T
    weights = np.minimum(support / (conclusion_counts + _SMOOTHING), 1)
    rule_text = TEXT.str.replace(_COUNTS, "").str.strip_suffix(" <=")
    tokens = rule_text.str.replace_many([") <= ", "), "], [")\n", ")\n"]).str.split("\n")
    lines = lines.with_columns(tokens=tokens, is_head_first=True)
    parsed = group_tokens(lines, _parse_atoms, {"weight": weights})
    check_atoms(parsed, lines, "an atom is a relation and two terms, one of them a variable.")
    return replace(parsed, skip_non_paths=True)


def scale_weights(rules: Rules) -> Rules:
    """Apply AnyBURL's factors for an empty body, and for one that ends at a free variable."""
    has_free_end = ~rules.closed & (rules.end == NONE)
    factors = np.select(
        [rules.lengths == 0, has_free_end], [_EMPTY_BODY_FACTOR, _FREE_END_FACTOR], 1
    )
    return replace(rules, weight=(rules.weight * factors).astype(np.float32))


def _parse_atoms(texts: pl.Series) -> pl.DataFrame:
    fields = texts.str.extract_groups(_ATOM_FIELDS).struct.unnest()
    subjects = pl.coalesce("subject_variable", "subject")
    objects = pl.coalesce("object", "object_variable")
    return fields.select(
        negated=False,
        relation="relation",
        subject=_resolve_terms(subjects, objects),
        object=_resolve_terms(objects, subjects),
    )


def _resolve_terms(terms: pl.Expr, other_terms: pl.Expr) -> pl.Expr:
    terms = pl.when(terms == _SELF_TERM).then(other_terms).otherwise(terms)
    return mark_terms(terms, terms.str.contains("^[A-Z]$"))
