"""How far a job has come."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from vidgraph.pipeline.backlog import Backlog
from vidgraph.pipeline.inputs import Video
from vidgraph.pipeline.work import Outcome

logger = logging.getLogger(__name__)

_RATE_WINDOW_S = 60
_FIRST_ESTIMATE_S = 2


@dataclass(frozen=True, slots=True)
class Progress:
    """Counts are of this run's own work, without the videos that were done before."""

    videos_finished: int
    videos_not_done: int  # of those finished: partial or failed
    videos_total: int | None  # None while the inputs are being listed
    frames: int
    frames_per_s: float
    share: float | None  # by bytes of input
    seconds_left: float | None


ProgressCallback = Callable[[Progress], None]


class Tally:
    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self.statuses: Counter[str] = Counter()
        self.stage_seconds: dict[str, float] = {}
        self.frames = 0
        self.size_under_way = 0.0
        self._size_finished = 0
        self._history: deque[tuple[float, int]] = deque()
        self._first: tuple[float, float] | None = None  # the time and share of the first frame

    @property
    def videos_left(self) -> int | None:
        backlog = self._backlog
        return backlog.videos - self.statuses.total() if backlog.is_listed else None

    def add_video(self, video: Video, outcome: Outcome) -> None:
        status = outcome.row["status"]
        self.statuses[status] += 1
        self._size_finished += video.size
        for stage, seconds in outcome.seconds.items():
            self.stage_seconds[stage] = self.stage_seconds.get(stage, 0) + seconds
        if status != "done":
            logger.warning("%s: %s: %s", status.capitalize(), video.uri, outcome.row["error"])

    def progress(self) -> Progress:
        now, backlog, finished = time.monotonic(), self._backlog, self.statuses.total()
        share = seconds_left = None
        if backlog.is_listed:
            # Each video also counts as a byte, for the sake of those whose size is not known.
            done = self._size_finished + self.size_under_way + finished
            share = min(done / (backlog.size + backlog.videos), 1)
        if self.frames:  # rates leave start-up out
            self._history.append((now, self.frames))
            while self._history[0][0] < now - _RATE_WINDOW_S:
                self._history.popleft()
            if share is not None:
                self._first = self._first or (now, share)
                elapsed_s, gained = now - self._first[0], share - self._first[1]
                if gained > 0 and elapsed_s >= _FIRST_ESTIMATE_S:
                    seconds_left = (1 - share) * elapsed_s / gained
        then, frames_then = self._history[0] if self._history else (now, 0)
        return Progress(
            videos_finished=finished,
            videos_not_done=finished - self.statuses["done"],
            videos_total=backlog.videos if backlog.is_listed else None,
            frames=self.frames,
            frames_per_s=(self.frames - frames_then) / (now - then) if now > then else 0.0,
            share=share,
            seconds_left=seconds_left,
        )
