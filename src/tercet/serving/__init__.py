"""Checkpoints, and answers by name from a trained model."""
