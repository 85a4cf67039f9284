"""Where a task's working thread leaves its results, and shows that it is alive."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa

from vidgraph.pipeline.work import Outcome, Report, Rows

REPORT_S = 0.5
_FULL_BYTES = 2 << 20


class Outbox:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._pieces: dict[str, list[tuple[str, pa.Table]]] = defaultdict(list)
        self._bytes = 0
        self._outcomes: list[Outcome] = []
        self._frames = 0
        self._share = 0.0
        self._idle_s = 0.0
        self._waiting_for: str | None = None
        self._closed = False
        self._reading: BinaryIO | None = None
        self._furthest = 0

    def add_rows(self, video_id: str, tables: Mapping[str, pa.Table]) -> None:
        """Blocks while the driver is behind."""
        with self._changed:
            self._changed.wait_for(lambda: self._bytes < _FULL_BYTES)
            for name, table in tables.items():
                if len(table):
                    self._pieces[name].append((video_id, table))
                    self._bytes += table.get_total_buffer_size()
            self._idle_s = 0.0
            if self._bytes >= _FULL_BYTES:
                self._changed.notify_all()

    def add_outcome(self, outcome: Outcome) -> None:
        with self._changed:
            self._outcomes.append(outcome)
            self._share = self._idle_s = 0.0

    def advance(self, frames: int = 0, share: float | None = None) -> None:
        with self._changed:
            self._frames += frames
            self._share = self._share if share is None else share
            self._idle_s = 0.0

    @contextmanager
    def waiting_for(self, role: str) -> Iterator[None]:
        self._waiting_for, self._idle_s = role, 0.0
        try:
            yield
        finally:
            self._idle_s, self._waiting_for = 0.0, None

    @contextmanager
    def reading(self, stream: BinaryIO) -> Iterator[None]:
        """Reading on counts as progress, since analysed frames may lie far apart."""
        self._reading, self._furthest = stream, 0
        try:
            yield
        finally:
            with self._changed:
                self._reading = None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def reports(self) -> Iterator[Report]:
        """One at once, then one whenever it is full or half a second has passed, until closed."""
        wait_s = 0.0
        while True:
            started = time.monotonic()
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._bytes >= _FULL_BYTES, wait_s)
                # Capped, so that a suspended machine does not look like a hang.
                self._idle_s += min(time.monotonic() - started, 2 * REPORT_S)
                if self._reading and (offset := self._reading.tell()) > self._furthest:
                    self._furthest, self._idle_s = offset, 0.0
                rows = {name: Rows.pack(pieces) for name, pieces in self._pieces.items()}
                report = Report(
                    rows, self._outcomes, self._frames, self._share, self._idle_s, self._waiting_for
                )
                self._pieces.clear()
                self._outcomes, self._bytes, self._frames = [], 0, 0
                closed = self._closed
                self._changed.notify_all()
            yield report
            if closed:
                return
            wait_s = REPORT_S
