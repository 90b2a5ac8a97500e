"""Progress bars with a time estimate, on standard error, for the stages of a run."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm.auto import tqdm

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar:20}| {elapsed}<{remaining}{postfix}"
_is_enabled: ContextVar[bool] = ContextVar("is_enabled", default=False)


@contextmanager
def show_progress(is_enabled: bool = True) -> Iterator[None]:
    """Bars are hidden outside this context."""
    token = _is_enabled.set(is_enabled)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def create_progress_bar(
    description: str | None, total: float, initial: float = 0, delay_seconds: float = 0.5
) -> Any:
    """A tqdm bar that appears after `delay_seconds`, or never if `description` is None."""
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        leave=False,
        delay=delay_seconds,
        mininterval=0.5,
        smoothing=0,
        disable=description is None or not _is_enabled.get(),
        bar_format=_BAR_FORMAT,
    )


def track_progress[Item](items: Collection[Item], description: str | None) -> Iterator[Item]:
    with create_progress_bar(description, len(items)) as progress_bar:
        for item in items:
            yield item
            progress_bar.update()
