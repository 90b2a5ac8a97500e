"""Runs a user's LightningDataModule under Tercet's evaluation protocol."""

from collections.abc import Iterable
from typing import Any, override

from pytorch_lightning import LightningDataModule

from tercet.common.errors import TercetError
from tercet.data.module import GraphDataModule
from tercet.graph.graph import Graph
from tercet.training.negatives import NegativeSettings


class DataModuleAdapter(GraphDataModule):
    """Trains on the triples of ids that `module` loads, and evaluates on the splits of its graph.

    Args:
        graph: The graph that `module` was given. If None, `module.graph` is used.
    """

    def __init__(
        self, module: LightningDataModule, graph: Graph | None, negatives: NegativeSettings
    ) -> None:
        module.prepare_data()
        module.setup("fit")
        graph = getattr(module, "graph", graph)
        if not isinstance(graph, Graph) or not len(graph.valid):
            raise TercetError(
                f"{type(module).__name__} needs a parameter `graph`, or an attribute `graph` that "
                "is a tercet.graph.graph.Graph with a valid split."
            )
        super().__init__(graph, negatives=negatives)
        self.module = module

    @override
    def train_dataloader(self) -> Iterable[Any]:
        self.module.trainer = self.trainer
        return self.module.train_dataloader()
