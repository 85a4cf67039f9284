"""The videos that wait: listed in the background, bundled by cost, and retried within bounds."""

import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from itertools import islice

from vidgraph.pipeline.work import Outcome, Work
from vidgraph.schemas.errors import SetupError
from vidgraph.schemas.settings.job import JobSettings

_LISTED_AT_ONCE = 1000
_BUNDLE_S = 2.0
_BUNDLE_VIDEOS = 100
_NODE_LOSSES_PER_ATTEMPT = 4


class Backlog:
    """Attributes:
    videos: How many have been listed, and `size` their bytes.
    unusable: Those that fail without being tried.
    """

    def __init__(self, work: Iterator[Work], settings: JobSettings) -> None:
        self._work, self._settings = work, settings
        self.videos = self.size = 0
        self.unusable: deque[Work] = deque()
        self._fresh: deque[Work] = deque()
        self._suspects: deque[Work] = deque()  # each gets a task to itself
        self._last_chances: deque[Work] = deque()  # each gets a node to itself
        self._attempts: dict[str, float] = {}
        self._faulty_in_a_row: set[str] = set()
        self._spent: Counter[str] = Counter()
        self._listing: Future[None] = Future()
        self._closed = False
        self._list(islice(work, _LISTED_AT_ONCE))
        if self.videos < _LISTED_AT_ONCE:
            self._listing.set_result(None)

    def list_the_rest(self) -> None:
        def finish_listing() -> None:
            try:
                self._list(self._work)
            except Exception as error:
                self._listing.set_exception(error)
            else:
                self._listing.set_result(None)

        if not self._listing.done():
            threading.Thread(target=finish_listing, daemon=True).start()

    def close(self) -> None:
        self._closed = True

    @property
    def is_listed(self) -> bool:
        """Raises what stopped the listing, if anything did."""
        return self._listing.done() and self._listing.result() is None

    @property
    def waiting(self) -> int:
        return len(self._fresh) + len(self._suspects) + len(self._last_chances)

    def take(self, slots: int) -> list[Work]:
        """About two seconds of work, and less near the end, so that all `slots` stay busy."""
        if self._suspects:
            return [self._suspects.popleft()]
        most = min(_BUNDLE_VIDEOS, len(self._fresh) // (2 * slots))
        bundle: list[Work] = []
        cost_s = 0.0
        while self._fresh:
            cost_s += self._estimate_s(self._fresh[0])
            if bundle and (cost_s > _BUNDLE_S or len(bundle) >= most):
                break
            bundle.append(self._fresh.popleft())
        return bundle

    def take_last_chance(self) -> list[Work]:
        """They wait for the end of the job, when a node to oneself costs least."""
        is_time = self._last_chances and not self._fresh and not self._suspects and self.is_listed
        return [self._last_chances.popleft()] if is_time else []

    def note_success(self, work: Work, outcome: Outcome) -> None:
        seconds = sum(outcome.seconds.values())
        self._spent.update(videos=1, size=work.video.size, microseconds=int(seconds * 1e6))
        self._faulty_in_a_row.clear()

    def put_back(self, works: Sequence[Work]) -> None:
        """These were in a bundle that crashed, and it is not known which is to blame."""
        self._suspects.extend(works)

    def retry(self, work: Work, cause: str, *, node_lost: bool = False) -> bool:
        """Count a fault against this video, and queue it again unless it has had its attempts."""
        video_id = work.video.video_id
        used = self._attempts.get(video_id, 0) + (1 / _NODE_LOSSES_PER_ATTEMPT if node_lost else 1)
        self._attempts[video_id] = used
        if used >= self._settings.attempts:
            return False
        if not node_lost:
            self._faulty_in_a_row.add(video_id)
        if len(self._faulty_in_a_row) >= self._settings.faults_in_a_row:
            raise SetupError(
                f"{len(self._faulty_in_a_row)} videos in a row broke down, so the set-up is the "
                f"likely cause. The last was {work.video.uri}: {cause} If the videos are to blame, "
                "raise job.faults_in_a_row."
            )
        is_last = used + 1 >= self._settings.attempts and not node_lost
        (self._last_chances if is_last else self._suspects).append(work)
        return True

    def _estimate_s(self, work: Work) -> float:
        spent = self._spent
        if not spent["videos"]:
            return _BUNDLE_S
        share = max(1 / spent["videos"], work.video.size / max(spent["size"], 1))
        return share * spent["microseconds"] / 1e6

    def _list(self, works: Iterator[Work]) -> None:
        for work in works:
            if self._closed:
                return
            self.videos += 1
            self.size += work.video.size
            is_usable = work.stored is not None or not work.video.problem
            (self._fresh if is_usable else self.unusable).append(work)
