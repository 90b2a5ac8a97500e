"""Hydra composition, presets and validation."""
