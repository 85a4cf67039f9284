"""Time per stage, for stages that take turns in one thread."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class Stopwatch:
    """Seconds per stage. Time in an inner stage is not counted for the one around it."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._stage: str | None = None
        self._since = 0.0

    @contextmanager
    def stage(self, name: str | None) -> Iterator[None]:
        """None is for waiting, which counts for no stage."""
        outer = self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def each(self, name: str | None, items: Iterable[T]) -> Iterator[T]:
        """Counts the making of the items."""
        iterator = iter(items)
        while True:
            with self.stage(name):
                item = next(iterator, None)
            if item is None:
                return
            yield item

    def _switch(self, name: str | None) -> str | None:
        now, outer = time.perf_counter(), self._stage
        if outer:
            self.seconds[outer] += now - self._since
        self._stage, self._since = name, now
        return outer
