"""Datasets, downloads and the LightningDataModule that serves a graph."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tercet.data.module import GraphDataModule

__all__ = ["GraphDataModule"]


def __getattr__(name: str) -> Any:
    # Commands that only list files import this package too, and Lightning is slow to import.
    if name == "GraphDataModule":
        from tercet.data.module import GraphDataModule

        return GraphDataModule
    raise AttributeError(f"module 'tercet.data' has no attribute {name!r}")
