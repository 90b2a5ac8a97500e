"""Relation extraction as a matrix of entity pairs by relations, as in Riedel et al. (2013)."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.graph.graph import Graph
from tercet.graph.id_mapping import COLUMNS, build_graph
from tercet.readers import ReaderContext, Source, read_cells

_PAIR_COLUMNS = ["head", "tail"]
_COLUMN_DESCRIPTIONS = {"split": "Train or Test", "value": "a number"}


def load_pair_graph(
    matrix: Source,
    gold: Source,
    context: ReaderContext,
    targets: Sequence[str],
    label_fraction: float,
    validation_fraction: float,
    seed: int,
) -> Graph:
    """Build a graph from the cells of `matrix` and the test annotations in `gold`.

    Labels are the training cells of the relations that have test cells. Validation takes all labels
    of `validation_fraction` of the pairs, and training keeps `label_fraction` of the other labels.
    A split's negatives are all combinations of its pairs and `targets` that are not its facts.
    """
    cells = _read_table(matrix, ["relation", "head", "tail", "split", "value"], context)
    annotations = _read_table(gold, ["value", "relation", "head", "tail"], context)
    is_positive = pl.col("value") > 0
    train_cells = cells.filter(pl.col("split") == "train", is_positive).select(COLUMNS).unique()
    test_cells = cells.filter(pl.col("split") == "test")
    if train_cells.is_empty() or test_cells.is_empty():
        raise TercetError(f"{matrix} needs both Train and Test in its fourth column.")
    label_relations = test_cells["relation"].unique().sort().to_list()
    for target in set(targets) - set(label_relations):
        raise build_unknown_name_error("relation in data.targets", target, label_relations)
    target_relations = pl.DataFrame({"relation": sorted(set(targets)) or label_relations})

    is_label = pl.col("relation").is_in(label_relations)
    pattern_cells, labels = train_cells.filter(~is_label), train_cells.filter(is_label)
    test_pairs = test_cells.select(_PAIR_COLUMNS).unique()
    pairs = pattern_cells.select(_PAIR_COLUMNS).unique().join(test_pairs, _PAIR_COLUMNS, "anti")
    random = np.random.RandomState(seed)  # its stream is the same in every NumPy version
    valid_pairs = pairs.sort(_PAIR_COLUMNS).filter(
        random.random_sample(len(pairs)) < validation_fraction
    )
    labels = labels.sort(COLUMNS)
    train_labels = labels.filter(random.random_sample(len(labels)) < label_fraction)
    train_labels = train_labels.join(valid_pairs, _PAIR_COLUMNS, "anti")

    frames = {"train": pl.concat([pattern_cells, train_labels])}
    # If a cell is annotated twice, the later annotation applies.
    test_facts = annotations.unique(COLUMNS, keep="last").filter(is_positive)
    evaluation_splits = {"valid": (valid_pairs, labels), "test": (test_pairs, test_facts)}
    for split, (split_pairs, facts) in evaluation_splits.items():
        candidates = split_pairs.join(target_relations, how="cross").select(COLUMNS)
        frames[split] = candidates.join(facts, COLUMNS, "semi")
        frames[f"{split}_negatives"] = candidates.join(facts, COLUMNS, "anti")
        if frames[split].is_empty():
            raise TercetError(f"No {split} pair is in any of the target relations.")
    graph = build_graph(frames)
    graph.notes = [
        *context.notes,
        f"Training has {len(train_labels):,} of {len(labels):,} labels. Validation ranks "
        f"{len(valid_pairs):,} pairs and the test {len(test_pairs):,}.",
    ]
    return graph


def _read_table(source: Source, columns: list[str], context: ReaderContext) -> pl.DataFrame:
    cells, _, row_unit = read_cells(source, context)
    if cells.width != len(columns) + 1:
        raise TercetError(f"{source} should have the columns {', '.join(columns)}.")
    cells.columns = ["line", *columns]
    cells = cells.with_columns(pl.col("value").cast(pl.Float64, strict=False))
    has_empty_field = pl.any_horizontal(pl.col(pl.String).fill_null("") == "")
    is_invalid = pl.col("value").is_null() | has_empty_field
    if "split" in columns:
        cells = cells.with_columns(pl.col("split").str.to_lowercase())
        is_invalid |= ~pl.col("split").is_in(["train", "test"])
    for line_number in cells.filter(is_invalid)["line"].head(1):
        expected = ", ".join(_COLUMN_DESCRIPTIONS.get(column, column) for column in columns)
        raise TercetError(f"{source}, {row_unit} {line_number}: expected {expected}.")
    return cells
