"""Excludes the training facts of an earlier run from this run's validation and test splits."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import Graph, SplitPolicy
from tercet.graph.hashing import hash_facts
from tercet.serving.checkpoint import Checkpoint, load_checkpoint

type GraphLoader = Callable[[SplitPolicy], Graph]


def _collect_learned_hashes(checkpoint: Checkpoint) -> Tensor:
    """Return the sorted hashes [n] of the training facts of `checkpoint` and its ancestors."""
    hashes, pending_checkpoints, visited_paths = [], [checkpoint], set()
    while pending_checkpoints:
        ancestor = pending_checkpoints.pop()
        graph = ancestor.model.graph
        hashes += [hash_facts(graph, graph.train), graph.split_policy.inherited_hashes]
        # Earlier releases stored only the path of `init`.
        if not len(graph.split_policy.inherited_hashes) and ancestor.config.get("init"):
            path = Path(ancestor.config["init"]).expanduser().resolve()
            if path.is_file() and path not in visited_paths:
                visited_paths.add(path)
                pending_checkpoints.append(load_checkpoint(path))
    return torch.cat(hashes).unique()


def inherit_split_policy(
    policy: SplitPolicy, checkpoint: Checkpoint, load_graph: GraphLoader
) -> SplitPolicy:
    """Add the facts that `checkpoint` has learned to `policy`.

    If the split method of `checkpoint` reproduces its training set, that method is used too.
    """
    method, stored_policy = policy.method, checkpoint.split_policy
    if stored_policy.method != method and len(checkpoint.held_out):
        is_same_split = load_graph(stored_policy).hashes["train"] == checkpoint.hashes["train"]
        method = stored_policy.method if is_same_split else method
    hashes = torch.cat([policy.inherited_hashes, _collect_learned_hashes(checkpoint)])
    return SplitPolicy(method, hashes.unique())


def check_held_out_facts(graph: Graph, checkpoint: Checkpoint, path: Path | str) -> None:
    """Raise if `checkpoint` has learned valid or test facts that are not also in `graph.train`."""
    learned_hashes = _collect_learned_hashes(checkpoint)
    for evaluated_graph in filter(None, (graph, graph.inference)):
        hashes = hash_facts(evaluated_graph, evaluated_graph.get_facts_up_to_split("test"))
        train_hashes, held_out_hashes = hashes.tensor_split([len(evaluated_graph.train)])
        leaked_hashes = held_out_hashes[torch.isin(held_out_hashes, learned_hashes)].unique()
        if leaked_count := int((~torch.isin(leaked_hashes, train_hashes)).sum()):
            raise TercetError(
                f"{path}, or a checkpoint that it started from, was trained on {leaked_count:,} of "
                "this run's valid and test facts, which would inflate its results. Train it on "
                "this run's splits, or move those facts to train."
            )
