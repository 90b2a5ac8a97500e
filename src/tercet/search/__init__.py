"""Click logs, topic vectors and the reranking of result lists."""

from tercet.search.module import ClickDataModule

__all__ = ["ClickDataModule"]
