"""AMIE's output: a tab-separated table within a log.

Two spaces separate the terms of a rule, because a name may contain one.
"""

from dataclasses import replace

import polars as pl

from tercet.rules.formats.parsing import TEXT, ParsedRules, check_lines, group_tokens, mark_terms

_IMPLICATION = r"=>\s+(?:\?\w+\s+[^\s,]|[^(]*\s\?\w+(?:\t|$))"
_ATOM = r"(?:\S+(?: \S+)*  ){2}\S+(?: \S+)*"
_DEFAULT_HEADER = "rule\thead coverage\tconfidence\tpca confidence"
# In order of preference as a rule's weight.
_WEIGHT_COLUMNS = ("pca confidence", "std confidence", "standard confidence", "confidence")


def detect_format(first_lines: pl.Series) -> bool:
    return (first_lines.str.contains(_IMPLICATION) & ~first_lines.str.contains("<=")).any()


def parse_rules(lines: pl.DataFrame) -> ParsedRules:
    headers = lines.filter(TEXT.str.starts_with("Rule\t"))["text"].str.to_lowercase()
    column_names = (headers[0] if len(headers) else _DEFAULT_HEADER).split("\t")
    cells = TEXT.str.split("\t")
    confidences = [
        cells.list.get(column_names.index(name), null_on_oob=True)
        for name in _WEIGHT_COLUMNS
        if name in column_names
    ]
    weight = pl.coalesce(*confidences, pl.lit("1")).str.replace(",", ".")
    terms = cells.list.first().str.replace(r"\s+=>\s+", "  ").str.strip_chars()
    lines = lines.filter(TEXT.str.contains(r"\s=>\s")).with_columns(
        weight=weight.cast(pl.Float32, strict=False),
        term_count=terms.str.split("  ").list.len(),
        tokens=terms.str.extract_all(_ATOM),
        is_head_first=False,
    )
    check_lines(lines, pl.col("term_count") % 3 != 0, "expected atoms such as `?a  born_in  ?b`.")
    has_valid_weight = pl.col("weight").is_between(0, 1).fill_null(False)
    check_lines(lines, ~has_valid_weight, "the confidence must lie between 0 and 1.")
    parsed = group_tokens(lines, _parse_atoms, {"weight": lines["weight"].to_numpy()})
    return replace(parsed, skip_non_paths=True)


def _parse_atoms(texts: pl.Series) -> pl.DataFrame:
    subjects, relations, objects = map(pl.lit, texts.str.split_exact("  ", 2).struct.unnest())
    return pl.select(
        relation=relations,
        negated=False,
        subject=mark_terms(subjects, subjects.str.starts_with("?")),
        object=mark_terms(objects, objects.str.starts_with("?")),
    )
