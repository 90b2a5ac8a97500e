"""Parsers of rule file formats, and the conversion of their output to Rules."""
