"""The types that each relation takes, inferred from its facts."""

from typing import TypedDict

import polars as pl
import torch

from tercet.graph.entity_types import TypeConstraints
from tercet.graph.graph import Graph
from tercet.graph.id_mapping import COLUMNS

MAX_LISTED_FACTS = 20


class RelationSchema(TypedDict):
    head_types: dict[str, int]  # fact counts, in descending order
    tail_types: dict[str, int]
    departing_fact_count: int  # facts with a typed head or tail that has no expected type
    departing_facts: list[list[str]]  # the first MAX_LISTED_FACTS of them, as names


def infer_schema(graph: Graph) -> dict[str, RelationSchema]:
    """The schema of the distinct facts of all splits, by relation. Empty without `graph.types`."""
    if not graph.types:
        return {}
    triples = torch.cat([graph.train, graph.valid, graph.test]).numpy()
    facts = pl.DataFrame(triples, list(COLUMNS), orient="row").unique()
    entity_types = pl.DataFrame(
        [(entity, name) for entity, names in enumerate(graph.types) for name in names],
        {"entity": pl.Int64, "type": pl.String},
        orient="row",
    )
    head_counts, tail_counts = (
        _count_types(facts, entity_types, column) for column in ("head", "tail")
    )
    schema = {
        name: RelationSchema(
            head_types={}, tail_types={}, departing_fact_count=0, departing_facts=[]
        )
        for name in graph.relations
    }
    for relation, type_name, count in head_counts.iter_rows():
        schema[graph.relations[relation]]["head_types"][type_name] = count
    for relation, type_name, count in tail_counts.iter_rows():
        schema[graph.relations[relation]]["tail_types"][type_name] = count
    distinct_triples = torch.from_numpy(facts.to_numpy(writable=True))
    whole_graph = Graph(graph.entities, graph.relations, distinct_triples, types=graph.types)
    is_departing = TypeConstraints(whole_graph, whole_graph).find_violations(distinct_triples)
    departing_facts = facts.filter(is_departing.numpy())
    for (relation,), rows in departing_facts.sort(COLUMNS).group_by("relation"):
        name = graph.relations[relation]
        schema[name]["departing_fact_count"] = len(rows)
        schema[name]["departing_facts"] = [
            [graph.entities[head], name, graph.entities[tail]]
            for head, _, tail in rows.head(MAX_LISTED_FACTS).iter_rows()
        ]
    return schema


def format_schema(schema: dict[str, RelationSchema]) -> list[str]:
    """Lines such as `treats: Compound (755) -> Disease (754), Gene (1)`."""

    def format_counts(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} ({count:,})" for name, count in counts.items()) or "untyped"

    lines = []
    for relation, entry in schema.items():
        heads, tails = format_counts(entry["head_types"]), format_counts(entry["tail_types"])
        lines.append(f"{relation}: {heads} -> {tails}")
        if count := entry["departing_fact_count"]:
            lines.append(f"  facts that depart from the expected types: {count:,}")
            lines += ["    " + "\t".join(fact) for fact in entry["departing_facts"]]
    return lines


def _count_types(facts: pl.DataFrame, entity_types: pl.DataFrame, column: str) -> pl.DataFrame:
    """Columns `relation`, `type` and `count` for the entities in `column`, "head" or "tail"."""
    degrees = facts.group_by("relation", column).len("count")
    typed_degrees = degrees.join(entity_types, left_on=column, right_on="entity")
    counts = typed_degrees.group_by("relation", "type").agg(pl.col("count").sum())
    return counts.sort("count", "type", descending=[True, False])
