"""Reduces the time to import and finalize the libraries, which dominates a short command."""

import atexit
import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module


@contextmanager
def optimize_imports(is_command: bool = True) -> Iterator[None]:
    """Disable garbage collection for the imports in the block, and import torchmetrics lazily.

    `is_command` means that this process is a Tercet command and not a user's program. The
    imported objects are then frozen, which excludes them from all later collections.
    """
    was_gc_enabled, module_count = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        with _skip_unused_triton() if is_command else nullcontext():
            _import_torchmetrics_lazily()
            yield
    finally:
        if is_command and len(sys.modules) > module_count:
            _freeze_objects()
        if was_gc_enabled:
            gc.enable()


def _import_torchmetrics_lazily() -> None:
    """Defer the imports in torchmetrics' `__init__`, which load every metric and Transformers."""
    if "torchmetrics" in sys.modules:
        return
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, name, fromlist: importer == "torchmetrics")
    sys.set_lazy_imports("all")
    try:
        import_module("torchmetrics")
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)
    # `utilities` and `metric` form an import cycle that resolves only when entered here.
    import_module("torchmetrics.utilities")


@contextmanager
def _skip_unused_triton() -> Iterator[None]:
    """Without a GPU, keep PyTorch from importing Triton in the block; see `_freeze_objects`."""
    import torch

    if "triton" in sys.modules or torch.cuda.device_count():
        yield
        return
    flop_logger = logging.getLogger("torch.utils.flop_counter")  # warns if Triton is missing
    sys.modules["triton"], flop_logger.disabled = None, True  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["triton"]
        flop_logger.disabled = False


def _freeze_objects() -> None:
    """Freeze all objects. Triton's bindings print a leak report if they are frozen at exit."""
    gc.freeze()
    if "triton" in sys.modules:
        atexit.register(gc.unfreeze)
