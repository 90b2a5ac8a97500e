"""Explanations with names and labels: as columns, as one text cell, and as terminal lines."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from torch import Tensor

from tercet.graph.graph import Graph, Side
from tercet.graph.id_mapping import COLUMNS
from tercet.models import Model
from tercet.rules.explanations import Explanation
from tercet.rules.language import Rules
from tercet.rules.writing import build_rule_table
from tercet.serving.labels import LABEL_COLUMNS, DisplayNames, format_display_name, sanitize_text


def build_explanation_schema(graph: Graph) -> dict[str, Any]:
    """The columns `reasons` and `note`. A reason has label fields only if `graph` has labels."""
    label_fields = [LABEL_COLUMNS[column] for column in _get_labels_by_column(graph)]
    reason_fields: dict[str, Any] = {
        "rule": pl.String,
        **({"rule_label": pl.String} if label_fields else {}),
        "confidence": pl.Float64,
        "support": pl.Int64,
        "facts": pl.List(pl.Struct(dict.fromkeys((*COLUMNS, *label_fields), pl.String))),
    }
    return {"reasons": pl.List(pl.Struct(reason_fields)), "note": pl.String}


def _get_labels_by_column(graph: Graph) -> dict[str, list[str]]:
    labels = {"head": graph.labels, "relation": graph.relation_labels, "tail": graph.labels}
    return {column: values for column, values in labels.items() if values}


def explain_by_name(
    model: Model, triples: Tensor, sides: Tensor, count: int
) -> list[dict[str, Any]] | None:
    """Up to `count` explanations of each of `triples` [n, 3] as an answer on `sides` [n].

    Returns one row of `build_explanation_schema` per triple, or None for a model without any.
    """
    explanations_by_row: list[list[Explanation]] = [[] for _ in triples]
    for side in Side:
        rows = (sides == side).nonzero()[:, 0]
        if (side_explanations := model.explain_triples(triples[rows], side, count)) is None:
            return None
        for row, explanations in zip(rows.tolist(), side_explanations, strict=True):
            explanations_by_row[row] = explanations
    all_explanations = [item for explanations in explanations_by_row for item in explanations]
    reasons = _convert_to_reasons(all_explanations, model.graph)
    return [
        {
            "reasons": [next(reasons) for _ in explanations],
            "note": None if explanations else model.no_explanation_note,
        }
        for explanations in explanations_by_row
    ]


def _convert_to_reasons(explanations: list[Explanation], graph: Graph) -> Iterator[dict[str, Any]]:
    entities, relations = graph.entities, graph.relations
    rules = Rules.concatenate([explanation.rule for explanation in explanations])
    table = build_rule_table(rules, entities, relations).fill_nan(None)
    measures = pl.col("confidence").cast(pl.Float64).round(4), pl.col("support").cast(pl.Int64)
    table = table.select("rule", *measures)
    if labels_by_column := _get_labels_by_column(graph):
        display_names = (
            DisplayNames(entities, graph.labels),
            DisplayNames(relations, graph.relation_labels),
        )
        table = table.with_columns(rule_label=build_rule_table(rules, *display_names)["rule"])
    names_by_column = {"head": entities, "relation": relations, "tail": entities}

    def convert_fact(fact: list[int]) -> dict[str, str | None]:
        ids = dict(zip(COLUMNS, fact, strict=True))
        return {column: names[ids[column]] for column, names in names_by_column.items()} | {
            LABEL_COLUMNS[column]: labels[ids[column]] or None
            for column, labels in labels_by_column.items()
        }

    for rule_row, explanation in zip(table.iter_rows(named=True), explanations, strict=True):
        facts = list(map(convert_fact, explanation.facts.tolist()))
        yield rule_row | {"facts": facts}


def flatten_explanations(answers: pl.DataFrame) -> pl.DataFrame:
    """Replace `reasons` and `note` by one text column `reasons`: the reasons, or else the note."""
    texts = [
        " | ".join(f"{_format_rule(reason)} {_format_premises(reason)}" for reason in reasons)
        or note
        for reasons, note in answers.select("reasons", "note").iter_rows()
    ]
    return answers.drop("note").with_columns(reasons=pl.Series(texts, dtype=pl.String))


def format_terminal_lines(answers: pl.DataFrame) -> Iterator[str]:
    """One line for each answer, followed by its indented reasons or note."""
    return map(sanitize_text, _format_lines(answers))


def _format_lines(answers: pl.DataFrame) -> Iterator[str]:
    for answer in answers.iter_rows(named=True):
        details = [f"score {answer['score']:.4g}"]
        if answer["probability"] is not None:
            details.append(f"probability {answer['probability']:.3g}")
            details.append(f"verdict {'true' if answer['verdict'] else 'false'}")
        if answer["known"]:
            details.append("known")
        yield f"{_format_triple(answer)}  {', '.join(details)}"
        for reason in answer["reasons"]:
            yield f"    {_format_rule(reason)}"
            yield f"        {_format_premises(reason)}"
        if answer["note"]:
            yield f"    {answer['note']}"


def _format_rule(reason: dict[str, Any]) -> str:
    rule = reason.get("rule_label", reason["rule"])
    confidence, support = reason["confidence"], reason["support"]
    measures = "" if support is None else f" [confidence {confidence:.3g}, support {support}]"
    return f"{rule}{measures}"


def _format_premises(reason: dict[str, Any]) -> str:
    facts = ", ".join(map(_format_triple, reason["facts"]))
    return f"from {facts}" if facts else "for any entity"


def _format_triple(triple: dict[str, Any]) -> str:
    head, relation, tail = (
        format_display_name(triple[column], triple.get(LABEL_COLUMNS[column])) for column in COLUMNS
    )
    return f"{relation}({head}, {tail})"
