"""Logical rules: their language, file formats, mining, grounding and inference."""
