"""Tercet's rule format, which also covers KALE's rule files and the NYT formulae."""

import json
from collections.abc import Callable

import polars as pl
from numpy import ndarray

from tercet.rules.formats.parsing import (
    ENTITY,
    NUMBER_PATTERN,
    OR_PATTERN,
    TEXT,
    UNMARKED,
    VARIABLE,
    ParsedRules,
    check_atoms,
    check_lines,
    deduplicate_texts,
    group_tokens,
)
from tercet.rules.language import MEASURES

_QUOTED = r'"(?:[^"\\]|\\[^u]|\\u[0-9a-fA-F]{4})*"'
_RELATION = rf'(?:{_QUOTED}|[^\s()",!¬#&|;:<=>^∧∨←→⇐⇒.-][^\s()",]*)'  # noqa: RUF001
_TERM = rf'\s*(?:{_QUOTED}|[^\s()",][^()",]*)\s*'
_NOT = r"(?:(?i:not)\s+|[!¬]\s*)"
_ATOM = rf"{_NOT}?{_RELATION}\s*\({_TERM},{_TERM}\)"
_BODY = rf"{_ATOM}(?:\s*(?:,|&&?|[\^∧]|\s(?i:and)\s|\|\||{OR_PATTERN})\s*{_ATOM})*"
_NUMBERS = rf"^(?:{NUMBER_PATTERN}:?\s+)*"
_END = r"\s*\.?\s*(?:#.*)?$"
_HEAD_FIRST = rf"{_NUMBERS}{_ATOM}\s*(?:<==?|:-|<-|[←⇐])\s*(?:{_BODY})?{_END}"
_HEAD_LAST = rf"{_NUMBERS}{_BODY}\s*(?:==?>|->|[→⇒])\s*{_ATOM}{_END}"
_NO_VARIABLES = rf"({_NUMBERS}{_RELATION})(\s+(?:=>|<=)\s+{_NOT}?{_RELATION})({_END})"
_ATOM_FIELDS = (
    rf"^(?<negated>{_NOT})?(?<relation>{_RELATION})\s*\((?<subject>{_TERM}),(?<object>.*)\)$"
)
_PRECISION_COLUMNS = ("tail_precision", "head_precision")
_NUMERIC_COLUMNS = ("weight", *MEASURES, *_PRECISION_COLUMNS)


def parse_rules(lines: pl.DataFrame) -> ParsedRules:
    is_head_first = TEXT.str.contains(_HEAD_FIRST)
    lines = lines.with_columns(is_head_first=is_head_first)
    if not lines["is_head_first"].all():
        with_variables = TEXT.str.replace(_NO_VARIABLES, "${1}(X, Y)${2}(X, Y)${3}")
        lines = lines.with_columns(with_variables).with_columns(is_head_first=is_head_first)
        is_valid = pl.col("is_head_first") | TEXT.str.contains(_HEAD_LAST)
        check_lines(lines, ~is_valid, _describe_syntax_error)
    numbers = TEXT.str.extract(_NUMBERS, 0).str.replace_all(",", ".", literal=True)
    lines = lines.with_columns(
        numbers=numbers.str.extract_all(r"[^\s:]+").cast(pl.List(pl.Float32)),
        tokens=TEXT.str.extract_all(rf"{_ATOM}|#.*|{OR_PATTERN}"),
    )
    parsed = group_tokens(lines, _parse_atoms, _build_columns(lines), has_comment_tokens=True)
    check_atoms(parsed, lines, 'in quotes, write a quote as \\" and a backslash as \\\\.')
    return parsed


def _build_columns(lines: pl.DataFrame) -> dict[str, ndarray]:
    """Validate the `numbers` that start each line, and convert them to columns of Rules."""
    numbers = pl.col("numbers")
    check_lines(
        lines,
        ~numbers.list.len().is_in([0, 1, len(_NUMERIC_COLUMNS)]),
        "a rule starts with no number, with its weight, or with all seven measures.",
    )
    lines = lines.with_columns(
        numbers.list.get(index, null_on_oob=True).alias(name)
        for index, name in enumerate(_NUMERIC_COLUMNS)
    ).with_columns(pl.col("weight").fill_null(1))
    precisions = pl.col(_PRECISION_COLUMNS).fill_nan(None).fill_null(0)
    is_valid = pl.col("weight").is_between(0, 1) & pl.all_horizontal(precisions.is_between(0, 1))
    check_lines(lines, ~is_valid, "a weight or precision must lie between 0 and 1.")
    columns = {name: lines[name].to_numpy() for name in ("weight", *MEASURES)}
    return columns | {"precision": lines.select(_PRECISION_COLUMNS).to_numpy()}


def _parse_atoms(texts: pl.Series) -> pl.DataFrame:
    """A name with an invalid escape sequence becomes null."""
    fields = texts.str.extract_groups(_ATOM_FIELDS).struct.unnest()
    return pl.DataFrame(
        [
            fields["negated"].is_not_null(),
            _map_unique_texts(fields["relation"], _decode_name),
            _map_unique_texts(fields["subject"], _parse_term),
            _map_unique_texts(fields["object"], _parse_term),
        ]
    )


def _map_unique_texts(texts: pl.Series, parse_text: Callable[[str], str | None]) -> pl.Series:
    unique_texts, indices = deduplicate_texts(texts.str.strip_chars())
    return pl.Series(texts.name, list(map(parse_text, unique_texts)), pl.String).gather(indices)


def _decode_name(text: str) -> str | None:
    try:
        name = json.loads(text, strict=False) if text[0] == '"' else text
        return name.encode().decode()  # raises for an unpaired surrogate
    except ValueError:
        return None


def _parse_term(text: str) -> str | None:
    if text[0] == '"':
        return None if (name := _decode_name(text)) is None else ENTITY + name
    is_letter = text[0].isascii() and text[0].isalpha() and not text[1:].strip("0123456789'")
    return (VARIABLE if is_letter or text[0] == "?" or text == "_" else UNMARKED) + text


def _describe_syntax_error(text: str) -> str:
    unparsed = pl.Series([text]).str.replace_all(_ATOM, " ")[0]
    if unparsed.count('"') % 2 or {*"“”"} & {*unparsed}:
        cause = "quotes must be straight ones, in pairs."
    elif unparsed.count("(") != unparsed.count(")"):
        cause = "a bracket is not closed."
    elif "(" in unparsed:
        cause = (
            "an atom is a relation and two terms. Put quotes around a name that contains a comma "
            "or a bracket."
        )
    elif not {*"<>←⇐→⇒"} & {*unparsed} and ":-" not in unparsed:
        cause = "there is no <= after the head."
    else:
        cause = (
            "expected one head, and atoms with commas between them. A weight comes first, and a "
            "relation with a space in its name needs quotes."
        )
    return f'{cause} A rule reads: 0.9 speaks(X, Y) <= "born in"(X, A), language(A, Y)'
