"""The precision of the new conclusions of a ranked list of rules, against held-out facts."""

import polars as pl
import torch
from torch import Tensor

from tercet.graph.graph import Graph, create_empty_triples
from tercet.graph.index import TripleIndex
from tercet.rules.grounding import ground_rules, index_training_facts
from tercet.rules.language import Rules

MAX_PREDICTIONS = 10_000
_SCHEMA = dict.fromkeys(("rules", "predictions", "in_valid", "in_test"), pl.Int64)


def compute_precision_curve(
    rules: Rules, graph: Graph, max_predictions: int = MAX_PREDICTIONS
) -> pl.DataFrame:
    """Cumulative counts after each rule that adds a prediction, until `max_predictions`.

    A prediction is a conclusion that is not a training fact. `precision` is test facts /
    predictions, as in Yang et al. 2015.
    """
    train, valid, test = (
        TripleIndex(triples, len(graph.entities), len(graph.relations))
        for triples in (graph.train, graph.valid, graph.test)
    )
    edges, predictions, rows = index_training_facts(graph), create_empty_triples(), []
    for index in (~rules.negated).nonzero()[0].tolist():
        previous_count = len(predictions)
        for groundings in ground_rules(rules[[index]], edges):
            conclusions = groundings.conclusions[~train.contains_triples(groundings.conclusions)]
            predictions = _deduplicate_triples(torch.cat([predictions, conclusions]))
        if len(predictions) > previous_count:
            hit_counts = (int(split.contains_triples(predictions).sum()) for split in (valid, test))
            rows.append((index + 1, len(predictions), *hit_counts))
        if len(predictions) >= max_predictions:
            break
    table = pl.DataFrame(rows, _SCHEMA, orient="row")
    return table.with_columns(precision=pl.col("in_test") / pl.col("predictions"))


def _deduplicate_triples(triples: Tensor) -> Tensor:
    return torch.tensor(pl.DataFrame(triples.numpy(), orient="row").unique().to_numpy())
