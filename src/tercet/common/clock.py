"""A clock for time budgets, which does not advance while the process is suspended."""

import threading
import time
import weakref
from typing import Any

_TICK_SECONDS = 0.2
_MAX_IDLE_SECONDS = 1.0  # between two ticks; a longer gap without CPU time is a suspension


class ActiveClock:
    """Wall time, less the time for which the process was stopped or the machine was asleep.

    A thread ticks while the clock exists. A gap between ticks counts only as far as the process
    used the CPU in it, so waiting for a disk, a GPU or a busy core counts in full.
    """

    def __init__(self, elapsed_seconds: float = 0.0) -> None:
        self._elapsed_seconds, self._lock = elapsed_seconds, threading.Lock()
        self._wall_time, self._cpu_time = time.monotonic(), time.process_time()
        threading.Thread(
            target=_tick_until_collected, args=[weakref.ref(self)], daemon=True
        ).start()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process continues from the current reading."""
        return ActiveClock, (self.read_seconds(),)

    def read_seconds(self) -> float:
        with self._lock:
            wall_time, cpu_time = time.monotonic(), time.process_time()
            max_active_seconds = cpu_time - self._cpu_time + _MAX_IDLE_SECONDS
            self._elapsed_seconds += min(wall_time - self._wall_time, max_active_seconds)
            self._wall_time, self._cpu_time = wall_time, cpu_time
            return self._elapsed_seconds


def _tick_until_collected(reference: weakref.ref[ActiveClock]) -> None:
    while (clock := reference()) is not None:
        clock.read_seconds()
        del clock
        time.sleep(_TICK_SECONDS)
