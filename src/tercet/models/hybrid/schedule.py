"""Ends the embedding's training within its part of the time budget."""

from tercet.common.clock import ActiveClock


class EmbeddingSchedule:
    """Tracks progress by steps, and by time once the steps are too slow to finish in `seconds`."""

    _WARMUP_FRACTION = 0.1  # of `seconds`; the step rate is unreliable before that

    def __init__(self, clock: ActiveClock, seconds: float, initial_progress: float) -> None:
        self.clock, self.seconds, self.start_time = clock, max(seconds, 1e-9), clock.read_seconds()
        self.initial_progress = initial_progress  # above zero in a resumed run
        self.is_limited = False

    def get_time_progress(self, step_progress: float) -> float | None:
        """Return the progress by time, from 0 to 1, or None while `step_progress` keeps up."""
        time_fraction = (self.clock.read_seconds() - self.start_time) / self.seconds
        time_progress = self.initial_progress + (1 - self.initial_progress) * time_fraction
        is_late = time_fraction > self._WARMUP_FRACTION and time_progress > step_progress
        self.is_limited |= is_late
        return min(time_progress, 1.0) if self.is_limited else None
