"""Dispatches a sweep's events to the callbacks in `hydra.callbacks`."""

import warnings
from functools import partialmethod
from typing import Any

from hydra.utils import instantiate
from omegaconf import DictConfig


class HydraCallbacks:
    """The multirun hooks of Hydra's `Callback`, with the semantics of Hydra's own dispatcher."""

    def __init__(self, config: DictConfig) -> None:
        self.callbacks = [instantiate(entry) for entry in (config.hydra.callbacks or {}).values()]

    def _call_hook(self, hook: str, **arguments: Any) -> None:
        for callback in reversed(self.callbacks) if hook.endswith("_end") else self.callbacks:
            try:
                getattr(callback, hook)(**arguments)
            except Exception as error:
                warnings.warn(f"{type(callback).__name__}.{hook} raised {error!r}", stacklevel=2)

    on_multirun_start = partialmethod(_call_hook, "on_multirun_start")
    on_multirun_end = partialmethod(_call_hook, "on_multirun_end")
    on_job_start = partialmethod(_call_hook, "on_job_start")
    on_job_end = partialmethod(_call_hook, "on_job_end")
