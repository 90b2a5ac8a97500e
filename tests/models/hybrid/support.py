"""Data and training runs that the hybrid's tests share."""

import pytest
import torch

import tercet
from tests.support import get_demo_facts, write_splits

SMALL_OPTIONS = {"model.dim": 16, "rules.effort": 0.02, "trainer.max_epochs": 8}
FACTS = get_demo_facts()
SPLITS = {
    "train": [fact for index, fact in enumerate(FACTS) if index % 20 > 2],
    "valid": FACTS[::20],
    "test": FACTS[1::20] + FACTS[2::20],
}


def train_hybrid(directory, splits=SPLITS, options=None, allow_fallback=False):
    """The rules alone are about as accurate on SPLITS, so the rerankers are forced by default."""
    data_directory = write_splits(directory / "data", splits)
    with pytest.MonkeyPatch.context() as patch:
        if not allow_fallback:
            scores = {"combination": 1, "embedding": 0, "rules": 0}
            patch.setattr("tercet.models.hybrid.model.compare_scorers", lambda *_: scores)
        options = SMALL_OPTIONS | (options or {})
        return tercet.train(data_directory, "hybrid", output=directory / "run", options=options)


def encode_triples(graph, triples):
    entity_ids = {name: index for index, name in enumerate(graph.entities)}
    return torch.tensor(
        [
            (entity_ids[head], graph.relations.index(relation), entity_ids[tail])
            for head, relation, tail in triples
        ]
    )
