"""Knowledge-graph completion with embeddings, logical rules, and both together."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tercet.common.errors import TercetError
from tercet.common.startup import optimize_imports

if TYPE_CHECKING:
    from tercet.pipeline.api import train
    from tercet.pipeline.mining import mine, precision_curve
    from tercet.serving.predictor import load

__all__ = ["TercetError", "load", "mine", "precision_curve", "train"]

_MODULES_BY_NAME = {
    "load": "tercet.serving.predictor",
    "mine": "tercet.pipeline.mining",
    "precision_curve": "tercet.pipeline.mining",
    "train": "tercet.pipeline.api",
}


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, and `tercet --help` does not need it.
    if name in _MODULES_BY_NAME:
        with optimize_imports(is_command=False):
            return getattr(import_module(_MODULES_BY_NAME[name]), name)
    raise AttributeError(f"module 'tercet' has no attribute {name!r}")
