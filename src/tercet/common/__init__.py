"""Errors, atomic writes, hashing, memory limits, the disk cache and other shared utilities."""
