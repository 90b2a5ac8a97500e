"""Compares finished runs, and renders the comparisons as tables and as an HTML page."""
