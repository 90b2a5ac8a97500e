"""Converting between the names or labels of entities and relations and their ids."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from tercet.graph.id_mapping import look_up_ids

_MAX_COMPARED_NAMES = 5000  # for suggestions; `difflib` takes seconds per million
_MAX_BIGRAMS = 16


class Vocabulary:
    """The names of one `kind`, "entity" or "relation". A name's id is its index in `names`.

    `labels` is aligned with `names`, and has "" for a name without a label.
    """

    def __init__(self, kind: str, names: list[str], labels: list[str] | None = None) -> None:
        self.kind, self.names, self.labels = kind, names, labels

    def get_id(self, name: str) -> int:
        """The id of `name`, or -1 if it is unknown."""
        return self._ids_by_name.get(name, -1)

    def get_ids(self, names: pl.Series) -> Tensor:
        """The ids [n] of `names`, with -1 for an unknown name."""
        # Polars is faster per name, but reads the whole vocabulary.
        if len(names) > len(self.names) // 4:
            return look_up_ids(names, self._enum)
        ids_by_name = self._ids_by_name
        ids = [ids_by_name.get(name, -1) for name in names.to_list()]
        return torch.tensor(ids, dtype=torch.int64)

    def get_names(self, ids: Tensor) -> pl.Series:
        """The names of `ids` [n]."""
        return self._series.gather(ids.numpy())

    def get_labels(self, ids: Tensor) -> pl.Series:
        """The labels of `ids` [n], with null for a name without one."""
        return self._label_table["label"].gather(ids.numpy())

    def match_labels(self, texts: pl.Series) -> pl.Series:
        """For each of `texts`, the list of ids with that label, or null if there is none.

        Case is ignored for a text that equals no label exactly.
        """
        text, key = pl.col("text"), pl.col("key")
        queries = texts.to_frame("text").with_columns(key=text.str.to_lowercase())
        candidates = self._label_table.filter(key.is_in(queries["key"].implode()))
        exact_matches = candidates.group_by(text="label").agg(exact_ids="id")
        caseless_matches = candidates.group_by("key").agg(caseless_ids="id")
        matches = queries.join(exact_matches, "text", "left", maintain_order="left")
        matches = matches.join(caseless_matches, "key", "left", maintain_order="left")
        return matches.select(pl.coalesce("exact_ids", "caseless_ids")).to_series()

    def list_suggestion_candidates(self, text: str) -> Sequence[str]:
        """The names and labels, or if there are many, those with the most bigrams of `text`."""
        candidates = self._series.to_frame("text")
        if self.labels:
            candidates = pl.concat([candidates, self._label_table.select(text="label")])
            candidates = candidates.drop_nulls()
        if len(candidates) > _MAX_COMPARED_NAMES:
            query, key = text.lower(), pl.col("key")
            bigrams = [query[start : start + 2] for start in range(max(1, len(query) - 1))]
            shared_count = pl.sum_horizontal(
                key.str.contains(bigram, literal=True) for bigram in bigrams[-_MAX_BIGRAMS:]
            )
            similarity = shared_count / (key.str.len_bytes().clip(len(query)) + 1)
            candidates = candidates.with_columns(key=pl.col("text").str.to_lowercase())
            candidates = candidates.top_k(_MAX_COMPARED_NAMES, by=similarity)
        return candidates["text"].to_list()

    @cached_property
    def _label_table(self) -> pl.DataFrame:
        """The columns `id`, `label` and `key`, which is the label in lowercase."""
        labels = pl.Series("label", self.labels, pl.String).replace("", None)
        table = labels.to_frame().with_row_index("id")
        return table.with_columns(key=pl.col("label").str.to_lowercase())

    @cached_property
    def _series(self) -> pl.Series:
        return pl.Series(self.names, dtype=pl.String)

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self._series)

    @cached_property
    def _ids_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}
