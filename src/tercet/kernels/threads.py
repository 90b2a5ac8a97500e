"""A thread pool for jobs of uneven cost, for Numba kernels that release the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

import torch

from tercet.common.progress import create_progress_bar

# Polars installs a SIGINT handler that restarts an untimed wait, so Python's would not run.
_SIGNAL_POLL_SECONDS = 0.2


def map_in_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], description: str | None = None
) -> list[Result]:
    """The results in the order of `jobs`, computed on PyTorch's thread count.

    `description` names a progress bar. An exception, such as KeyboardInterrupt, does not wait for
    the jobs that are running.
    """
    jobs = list(jobs)
    thread_count = min(torch.get_num_threads(), len(jobs))
    if description is None and thread_count <= 1:
        return list(map(function, jobs))
    pool, results = ThreadPoolExecutor(max(thread_count, 1)), []
    try:
        with create_progress_bar(description, len(jobs)) as progress_bar:
            for future in [pool.submit(function, job) for job in jobs]:
                while wait([future], _SIGNAL_POLL_SECONDS).not_done:
                    pass
                results.append(future.result())
                progress_bar.update()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return results
