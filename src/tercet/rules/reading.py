"""Reading a rule file in any of the `formats`, which is detected from its first lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tercet.common.errors import TercetError
from tercet.readers import Format, ReaderContext, Source
from tercet.rules.formats import amie, anyburl, native
from tercet.rules.formats.assembly import assemble_rules
from tercet.rules.language import Rules

_DETECTION_LINE_COUNT = 1000  # AMIE's log precedes its rules


@dataclass
class RuleFile:
    rules: Rules  # in the file's order, with the measures that the file contains
    comments: list[str]
    notes: list[str]  # warnings for the user


class _RuleReaderContext(ReaderContext):
    def format_option(self, name: str, value: object) -> str:
        return f"rules.{name}={value}"


def read_rules(
    source: Source | Path,
    entities: Sequence[str],
    relations: Sequence[str],
    encoding: str = "utf-8-sig",
) -> RuleFile:
    source = source if isinstance(source, Source) else Source(source)
    lines, comments = read_rule_lines(source, encoding)
    if lines.is_empty():
        raise TercetError(f"{source} holds no rules.")
    first_lines = lines["text"].head(_DETECTION_LINE_COUNT)
    if is_anyburl := anyburl.detect_format(first_lines):
        parsed = anyburl.parse_rules(lines)
    elif amie.detect_format(first_lines):
        parsed = amie.parse_rules(lines)
    else:
        parsed = native.parse_rules(lines)
    rules, skipped_count = assemble_rules(parsed, entities, relations, str(source))
    if not len(rules):
        raise TercetError(f"{source} holds no rule whose body is a path.")
    notes = []
    if skipped_count:
        notes.append(f"{source}: skipped {skipped_count:,} rules whose bodies are not paths.")
    return RuleFile(anyburl.scale_weights(rules) if is_anyburl else rules, comments, notes)


def read_rule_lines(source: Source, encoding: str) -> tuple[pl.DataFrame, list[str]]:
    """The `file`, `line` and `text` of the content lines, and the comment and blank lines."""
    lines = source.read_lines(_RuleReaderContext(Format(encoding=encoding)))
    lines = lines.with_columns(pl.col("text").str.strip_chars(), file=pl.lit(str(source)))
    is_comment = lines["text"].str.contains(r"^(?:#|%|//|[,;\s]*$)")
    return lines.filter(~is_comment), lines["text"].filter(is_comment).to_list()
