"""Entity vectors: a table row, the mean of the entity's word vectors, or the sum of both."""

import torch
from torch import Tensor, nn

from tercet.graph.graph import Graph
from tercet.graph.words import get_entity_texts, split_words
from tercet.training.tables import BagTable, Constraint, Table


class Entities(nn.Module):
    def __init__(
        self,
        graph: Graph,
        width: int,
        std: float,
        constraint: Constraint,
        *,
        has_entity_vectors: bool,
        has_word_vectors: bool,
    ) -> None:
        super().__init__()
        self.count = len(graph.entities)
        self.vocabulary: dict[str, int] = {}  # word ids by word
        self.table = (
            Table(self.count, (width,), std, constraint=constraint) if has_entity_vectors else None
        )
        self.words = None
        if has_word_vectors:
            bags = [self._add_words(text) for text in get_entity_texts(graph)]
            self.words = BagTable(bags, width, std, constraint)
        self._tables = [table for table in (self.table, self.words) if table is not None]

    def _add_words(self, text: str) -> list[int]:
        """Add the words of `text` to the vocabulary, and return their ids."""
        vocabulary = self.vocabulary
        return [vocabulary.setdefault(word, len(vocabulary)) for word in split_words(text)]

    def forward(self, ids: Tensor) -> Tensor:
        """Return the vectors [..., width] of entity `ids` [...]."""
        vectors, *addends = (table.forward(ids) for table in self._tables)
        return sum(addends, vectors)

    def find_entities_with_learned_words(
        self, is_trained: Tensor, pretrained_word_ids: Tensor | None
    ) -> Tensor:
        """Mask [E] of the entities with a learned word, given a mask [E] of trained entities.

        A word is learned if it occurs in a trained entity or is among `pretrained_word_ids`.
        """
        assert self.words is not None
        word_ids = self.words.members
        entity_ids = torch.repeat_interleave(self.words.starts.diff())  # aligned with word_ids
        is_learned_word = word_ids.new_zeros(len(self.vocabulary), dtype=torch.bool)
        is_learned_word[word_ids[is_trained[entity_ids]]] = True
        if pretrained_word_ids is not None:
            is_learned_word[pretrained_word_ids] = True
        has_learned_word = torch.zeros_like(is_trained)
        has_learned_word[entity_ids[is_learned_word[word_ids]]] = True
        return has_learned_word

    def get_first_rows(self, count: int) -> Tensor:
        """Return the vectors [count, width] of the lowest ids. The result must not be modified."""
        if self.words is None:
            return self._tables[0].weight.detach()[:count]
        return self.forward(torch.arange(count, device=self.words.weight.device))
