"""A Hydra callback that logs its hooks to events.jsonl in the working directory."""

import json
from pathlib import Path

from hydra.experimental.callback import Callback


def log_hook(hook):
    with Path("events.jsonl").open("a") as events:
        print(json.dumps({"event": "callback", "hook": hook}), file=events)


class EventLogger(Callback):
    def on_multirun_start(self, config, **kwargs):
        log_hook("multirun_start")

    def on_job_start(self, config, *, task_function, **kwargs):
        log_hook("job_start")

    def on_job_end(self, config, job_return, **kwargs):
        log_hook("job_end")

    def on_multirun_end(self, config, **kwargs):
        log_hook("multirun_end")
