"""Converts the arguments of the Python API to config values."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tercet.config.composition import flatten_config


def flatten_arguments(arguments: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested `arguments` as config values by dotted key, with paths as strings."""
    return {
        key: os.fspath(value) if isinstance(value, Path) else value
        for key, value in flatten_config(arguments, prefix).items()
    }
