"""Node tables, which give the labels, types and descriptions of entity ids."""

import polars as pl

from tercet.common.errors import TercetError
from tercet.readers.headers import NODE_TITLES, find_columns, get_id_space, has_neo4j_id
from tercet.readers.table import Table

NODE_COLUMNS = ("id", "space", "label", "type", "description")


def build_node_frame(nodes: pl.DataFrame) -> pl.DataFrame:
    """`nodes` with all NODE_COLUMNS, and with null for a missing value.

    `space` is the ID space within which `id` is unique. `type` may list several types.
    """
    return nodes.select(
        "id",
        *(
            pl.col(column).str.strip_chars().replace("", None)
            if column in nodes
            else pl.lit(None, pl.String).alias(column)
            for column in NODE_COLUMNS[1:]
        ),
    )


def extract_nodes(
    table: Table, entity_sample: pl.Series, notes: list[str], default_type: str | None = None
) -> pl.DataFrame:
    """The node frame of `table`.

    Args:
        entity_sample: Distinct ids from the triples, by which the id column is recognized.
        default_type: The type of the nodes if `table` has no type column and no ID space.
    """
    titles = list(table.titles or ())
    titled_indices = {
        role: matches[0] for role, matches in find_columns(titles, NODE_TITLES).items()
    }
    if has_neo4j_id(titles):
        id_index = titled_indices["id"]
    else:
        id_index = _find_id_column(table, titled_indices.get("id", 0), entity_sample)
    indices = {role: index for role, index in titled_indices.items() if index != id_index}
    if not titles:
        indices = _guess_attribute_columns(table, id_index, notes)
    indices["id"] = id_index
    nodes = table.cells.select(**{role: str(index) for role, index in indices.items()})
    # Padding is removed unless the triples have it too.
    if not (entity_sample != entity_sample.str.strip_chars()).any():
        nodes = nodes.with_columns(pl.col("id").str.strip_chars())
    if titles and (space := get_id_space(titles[id_index])):
        nodes = nodes.with_columns(space=pl.lit(space))
    elif default_type and "type" not in nodes:
        nodes = nodes.with_columns(type=pl.lit(default_type))
    if nodes.width == 1:
        raise TercetError(
            f"{table.name} has no label, type or description column; it has {titles or 'only ids'}."
        )
    return build_node_frame(nodes)


def _find_id_column(table: Table, default_index: int, entity_sample: pl.Series) -> int:
    """`default_index`, unless another column has more than twice as many of the sampled ids."""

    def count_matches(index: int) -> int:
        ids = table.get_column(index).str.strip_chars()
        return ids.filter(ids.is_in(entity_sample.implode())).n_unique()

    default_count = count_matches(default_index)
    if 2 * default_count >= min(len(entity_sample), len(table.cells)):
        return default_index
    counts = [count_matches(index) for index in table.indices]
    return counts.index(max(counts)) if max(counts) > 2 * default_count else default_index


def _guess_attribute_columns(table: Table, id_index: int, notes: list[str]) -> dict[str, int]:
    """Without titles, a repetitive column is the type, and the others are label and description."""
    indices: dict[str, int] = {}
    for index in table.indices:
        if index == id_index or not table.has_content(index):
            continue
        values = table.sample_column(index)
        values = values.filter(values != "")
        is_repetitive = 2 * values.n_unique() <= len(values)
        for role in ("type",) if is_repetitive else ("label", "description"):
            if role not in indices:
                indices[role] = index
                break
    if indices:
        roles = ", ".join(f"column {index + 1} as the {role}" for role, index in indices.items())
        notes.append(f"{table.name} has no known header. Read {roles}.")
    return indices
