"""Stopping a run promptly on SIGTERM and Ctrl-C."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_CLEANUP_TIMEOUT_SECONDS = 3.5


def is_main_thread() -> bool:
    """Only the main thread may set a signal handler."""
    return threading.current_thread() is threading.main_thread()


def _raise_exit(signal_number: int, _: Any) -> None:
    """Unwind the stack, and end the process after a timeout if a thread or a library blocks.

    Ending it at any moment is safe, because every file is written atomically.
    """
    timer = threading.Timer(_CLEANUP_TIMEOUT_SECONDS, os._exit, [128 + signal_number])
    timer.daemon = True
    timer.start()
    sys.exit(128 + signal_number)


@contextmanager
def exit_on_signal(signal_number: signal.Signals) -> Iterator[None]:
    """Exit with status 128 + `signal_number`, unless the program has installed a handler."""
    previous_handler = signal.getsignal(signal_number)
    is_default = previous_handler in (signal.SIG_DFL, signal.default_int_handler)
    if not is_default or not is_main_thread():
        yield
        return
    signal.signal(signal_number, _raise_exit)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)
