"""Performance-critical primitives: PyTorch on any device, with Numba and Triton backends.

Shapes use P for pools (groups of queries that share their candidates), S for queries per pool, N
for candidates per pool, B for the batch size, E for entities and d for the vector width.
"""
