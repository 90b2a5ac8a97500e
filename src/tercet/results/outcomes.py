"""outcomes.npz: the value of each test metric per test example, for paired comparisons of runs."""

import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy import ndarray

from tercet.common.files import write_atomically

OUTCOMES_FILE = "outcomes.npz"


def write_outcomes(run_directory: Path, outcomes: dict[str, ndarray]) -> None:
    """Write the `test/` entries of `outcomes`, which maps a metric to its values [examples]."""
    arrays: dict[str, Any] = {
        metric: values.astype(np.float32)
        for metric, values in outcomes.items()
        if metric.startswith("test/")
    }
    with write_atomically(run_directory / OUTCOMES_FILE) as stream:
        np.savez_compressed(stream, **arrays)


def read_outcomes(run_directory: Path, metric: str, expected_mean: float) -> ndarray | None:
    """Return the values [examples] of `metric`.

    Returns None if they are missing or unreadable, or if their mean is not `expected_mean`, in
    which case the file belongs to another result.
    """
    try:
        with (run_directory / OUTCOMES_FILE).open("rb") as stream, np.load(stream) as arrays:
            values: ndarray = arrays[metric]
    except OSError, KeyError, ValueError, EOFError, BadZipFile, zlib.error:
        return None
    mean = values.mean(dtype=np.float64)
    return values if np.isclose(mean, expected_mean, rtol=1e-6, atol=0) else None
