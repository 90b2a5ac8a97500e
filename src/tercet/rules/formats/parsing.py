"""The intermediate form that every parser produces, and the steps that the parsers share.

A parser takes `lines`, a table with the columns `file`, `line` (its number) and `text`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy import ndarray

from tercet.common.errors import TercetError
from tercet.graph.id_mapping import look_up_ids
from tercet.rules.language import MAX_LENGTH, NONE

# The first character of a parsed term is its kind. An UNMARKED name may be of either other kind.
VARIABLE, ENTITY, UNMARKED = "?", '"', "~"
NUMBER_PATTERN = r"(?:-?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|NaN)"
OR_PATTERN = r"[;|∨]|\s(?i:or)\s"  # noqa: RUF001
TEXT = pl.col("text")


@dataclass
class ParsedRules:
    """n rules, as indices into a table of distinct atoms."""

    atoms: pl.DataFrame  # negated, relation, subject, object
    atom_indices: ndarray  # [n, 1 + max length]: the head, then the body, padded with NONE
    line_numbers: ndarray  # [n]
    columns: dict[str, ndarray]  # further columns of Rules
    skip_non_paths: bool = False  # whether a body that is not a path is skipped, or is an error


def group_tokens(
    lines: pl.DataFrame,
    parse_atoms: Callable[[pl.Series], pl.DataFrame],
    columns: dict[str, ndarray],
    has_comment_tokens: bool = False,
) -> ParsedRules:
    """Build one rule for each disjunct of each line.

    `lines` also has the columns `tokens` (atoms and disjunction operators) and `is_head_first`
    (otherwise the head is the last atom). `columns` holds arrays with one row per line.
    """
    tokens, token_ids = deduplicate_texts(lines["tokens"].explode())
    is_operator = tokens.str.contains(rf"^(?:{OR_PATTERN})$").to_numpy()
    is_atom = ~is_operator & ~(tokens.str.starts_with("#").to_numpy() & has_comment_tokens)

    # One item for each occurrence of an atom:
    atom_mask = is_atom[token_ids]
    line_indices = np.arange(len(lines)).repeat(lines["tokens"].list.len().to_numpy())[atom_mask]
    preceding_operators = is_operator[token_ids].cumsum()[atom_mask]
    atom_ids = (is_atom.cumsum() - 1)[token_ids[atom_mask]]
    starts_rule = np.diff(line_indices + preceding_operators, prepend=-1) > 0

    line_starts = line_indices.searchsorted(np.arange(len(lines) + 1))
    heads = np.where(lines["is_head_first"].to_numpy(), line_starts[:-1], line_starts[1:] - 1)
    is_in_body = ~np.isin(np.arange(len(atom_ids)), heads)
    body_rows = (starts_rule.cumsum() - 1)[is_in_body]
    body_positions = np.arange(len(body_rows)) - body_rows.searchsorted(body_rows)
    # One column beyond MAX_LENGTH is enough to detect a body that is too long.
    body_columns = np.minimum(body_positions, MAX_LENGTH) + 1

    rule_lines = line_indices[starts_rule]
    atom_indices = np.full((len(rule_lines), body_columns.max(initial=1) + 1), NONE, np.int32)
    atom_indices[:, 0] = atom_ids[heads][rule_lines]
    atom_indices[body_rows, body_columns] = atom_ids[is_in_body]
    return ParsedRules(
        atoms=parse_atoms(tokens.filter(is_atom)),
        atom_indices=atom_indices,
        line_numbers=lines["line"].to_numpy()[rule_lines],
        columns={name: column[rule_lines] for name, column in columns.items()},
    )


def deduplicate_texts(texts: pl.Series) -> tuple[pl.Series, ndarray]:
    """The distinct texts, and the index of each text among them."""
    unique_texts = texts.unique(maintain_order=True)
    return unique_texts, look_up_ids(texts, pl.Enum(unique_texts)).int().numpy()


def mark_terms(terms: pl.Expr, is_variable: pl.Expr) -> pl.Expr:
    return pl.when(is_variable).then(pl.lit(VARIABLE)).otherwise(pl.lit(ENTITY)) + terms


def check_lines(
    lines: pl.DataFrame, is_invalid: pl.Expr, message: str | Callable[[str], str]
) -> None:
    """Raise TercetError for the first invalid line. A callable `message` receives its text."""
    if len(invalid_lines := lines.filter(is_invalid)):
        file, line, text = invalid_lines.select("file", "line", "text").row(0)
        raise TercetError(
            f"{file}, line {line}: {message if isinstance(message, str) else message(text)}"
        )


def check_atoms(parsed: ParsedRules, lines: pl.DataFrame, message: str) -> None:
    """Raise TercetError for the first line with an atom that has a null field."""
    has_null = parsed.atoms.select(pl.any_horizontal(pl.all().is_null())).to_series().to_numpy()
    is_invalid = np.append(has_null, False)[parsed.atom_indices].any(1)
    check_lines(lines, pl.col("line").is_in(parsed.line_numbers[is_invalid][:1].tolist()), message)
