"""The `hybrid` model: a reranker over features from rules, an embedding and the graph structure.

A query is an anchor entity and a directed relation (2 * relation + inverse flag). Every entity gets
a linear score from the first-stage features, and an MLP adds a residual for the top-k candidates.

In tensor shapes, Q counts queries, E entities and K top-k candidates. F counts all features, and
F1 the first-stage ones.
"""

from tercet.models.hybrid.model import Hybrid

__all__ = ["Hybrid"]
