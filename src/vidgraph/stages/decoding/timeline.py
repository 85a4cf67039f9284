"""From a stream's timestamps, whatever state they are in, to the times that a player shows."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import TypeVar

ItemT = TypeVar("ItemT")

# Sound that starts this little before the picture is the audio codec's priming, not content.
_MIN_LEAD_S = 0.1
_MAX_LEAD_S = 600.0
# FFmpeg's own threshold for a discontinuity in a broadcast stream.
_MAX_BROADCAST_STEP_S = 10.0


class Timeline:
    """Gives every frame a time from 0, strictly increasing."""

    def __init__(self, *, step_s: float, start_s: float | None, may_jump: bool) -> None:
        """`start_s` is the container's start. Where stamps `may_jump`, long gaps are closed."""
        self._step_s = step_s
        self._start_s = start_s
        self._may_jump = may_jump
        self.origin_s: float | None = None  # a frame's time is its stamp less this
        self.repaired = False

    def place(self, stamped: Iterable[tuple[float | None, ItemT]]) -> Iterator[tuple[float, ItemT]]:
        """Reads one frame ahead, to tell a single wrong stamp from a clock that was reset."""
        time_s: float | None = None
        for current, following in pairwise(chain(stamped, [None])):
            if current is not None:
                stamp_s, item = current
                if time_s is None:
                    time_s = self._first_time(stamp_s)
                else:
                    time_s = self._next_time(time_s, stamp_s, following[0] if following else None)
                yield time_s, item

    def _first_time(self, stamp_s: float | None) -> float:
        if stamp_s is None:
            return 0.0
        if self.origin_s is not None:  # after a seek
            return round(stamp_s - self.origin_s, 9)
        lead_s = 0.0 if self._start_s is None else stamp_s - self._start_s
        time_s = lead_s if _MIN_LEAD_S < lead_s < _MAX_LEAD_S else 0.0
        self.origin_s = stamp_s - time_s
        return time_s

    def _next_time(self, last_s: float, stamp_s: float | None, next_stamp_s: float | None) -> float:
        expected_s = last_s + self._step_s
        if stamp_s is None:
            self.repaired = True
            return round(expected_s, 9)
        if self.origin_s is not None:
            # Rounding removes the float error of a large origin.
            time_s = round(stamp_s - self.origin_s, 9)
            next_s = None if next_stamp_s is None else round(next_stamp_s - self.origin_s, 9)
            if next_s is not None and next_s > last_s and not last_s < time_s <= next_s:
                self.repaired = True
                return min(expected_s, (last_s + next_s) / 2)
            jumped = self._may_jump and time_s - last_s > _MAX_BROADCAST_STEP_S
            if time_s > last_s and not jumped:
                return time_s
        self.repaired = True
        self.origin_s = stamp_s - expected_s
        return expected_s
