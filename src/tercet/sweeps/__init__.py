"""Grids and hyperparameter searches over Hydra's launchers."""
