"""When listed in `imports`, blocks the job with seed 0 until job 0 is recorded as lost."""

import time
from pathlib import Path

from tercet.pipeline import train

_fit_and_test = train.fit_and_test


def fit_after_lost_job(config, *arguments):
    deadline = time.monotonic() + 120
    while config["seed"] == 0 and not Path("sweep/0/error.txt").exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return _fit_and_test(config, *arguments)


train.fit_and_test = fit_after_lost_job
