"""Graphs as integer triples: reading, numbering, indexing and splitting them."""
