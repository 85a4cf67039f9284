"""Gathers the tasks' rows on the driver, and commits finished videos by size and by time."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import pyarrow as pa

from vidgraph.pipeline.language import LanguageTable
from vidgraph.pipeline.work import Outcome, Rows, Work
from vidgraph.schemas.errors import SetupError
from vidgraph.schemas.settings.job import JobSettings
from vidgraph.schemas.tables import TABLES
from vidgraph.store.filesystems import describe_os_error
from vidgraph.store.ledger import Entry
from vidgraph.store.spool import Spool
from vidgraph.store.writer import FinishedVideo, Writer

_SOONEST_COMMIT_S = 2.0
# A kill loses at most this share of a run's time, and the files grow with its logarithm.
_COMMIT_SHARE = 0.25
_MOST_VIDEOS_A_PART = 5000
_VIDEOS_SCHEMA = TABLES["videos"].schema()


@dataclass(frozen=True, slots=True)
class _Finished:
    entry: Entry
    spools: dict[str, Spool[pa.Table]]


class Collector:
    """Commits run in a thread, one at a time. When they fall behind, the caller waits."""

    def __init__(
        self,
        writer: Writer,
        settings: JobSettings,
        kept_tables: frozenset[str],
        language: LanguageTable | None,
    ) -> None:
        self._writer, self._settings = writer, settings
        self._kept_tables, self._language = kept_tables, language
        self._open: dict[str, dict[str, Spool[pa.Table]]] = defaultdict(lambda: defaultdict(Spool))
        self._finished: list[_Finished] = []
        self._finished_bytes = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] = self._thread.submit(lambda: None)
        self._started = self._last_commit = time.monotonic()

    def declare(self, tables: Mapping[str, int | None]) -> None:
        self._writing.result()
        self._writer.declare(tables)

    def add_rows(self, tables: Mapping[str, Rows]) -> None:
        try:
            for name, rows in tables.items():
                for video_id, piece, nbytes in rows.unpack():
                    self._open[video_id][name].append(piece, nbytes)
        except OSError as error:
            raise SetupError(
                f"Cannot hold a long video's rows in the temporary folder: "
                f"{describe_os_error(error)}. Free space there, or set TMPDIR."
            ) from error

    def discard(self, video_id: str) -> None:
        for spool in self._open.pop(video_id, {}).values():
            spool.close()

    def finish(self, work: Work, outcome: Outcome) -> None:
        video = work.video
        if outcome.row["status"] == "failed":
            self.discard(video.video_id)
        spools = self._open.pop(video.video_id, {})
        row = outcome.row | {"video_id": video.video_id, "uri": video.uri}
        made = {"videos": pa.Table.from_pylist([row], _VIDEOS_SCHEMA)}
        is_kept = work.stored is not None and "features/language" in self._kept_tables
        if self._language and outcome.labels and not is_kept:
            made["features/language"] = self._language.rows(video.video_id, outcome.labels)
        for name, table in made.items():
            spools[name] = Spool()
            spools[name].append(table, table.get_total_buffer_size())
        self._finished.append(_Finished(self._entry(work, outcome), dict(spools)))
        self._finished_bytes += sum(spool.nbytes for spool in spools.values())

    def commit_if_due(self, videos_left: int | None) -> None:
        now = time.monotonic()
        interval_s = max((now - self._started) * _COMMIT_SHARE, _SOONEST_COMMIT_S)
        is_old = now - self._last_commit >= min(interval_s, self._settings.commit_s)
        is_large = (
            self._finished_bytes >= self._settings.part_mb * (1 << 20)
            or len(self._finished) >= _MOST_VIDEOS_A_PART
        )
        if is_large or self._writing.done():
            self._writing.result()
            if self._finished and (is_large or is_old) and self._knows_every_table():
                self._start_commit(videos_left)

    def close(self, videos_left: int | None) -> None:
        """Commit what is finished, and drop the rest."""
        with self._thread:
            self._writing.result()
            if self._finished and self._knows_every_table():
                self._start_commit(videos_left)
                self._writing.result()
        for video_id in list(self._open):
            self.discard(video_id)

    def _knows_every_table(self) -> bool:
        """A task's first vectors may arrive a moment before the model's own word of their size."""
        declared = self._writer.edition.files
        return all(name in declared for video in self._finished for name in video.spools)

    def _entry(self, work: Work, outcome: Outcome) -> Entry:
        video, status = work.video, outcome.row["status"]
        if work.stored is None:
            size = video.pixels.size if video.pixels else None
            tracks_uri = video.tracks.uri if video.tracks else None
            return Entry(
                video.video_id, video.uri, status, video.stamp, size, tracks_uri, outcome.seconds
            )
        earlier = self._writer.entries[video.video_id]
        parts = {name: part for name, part in earlier.parts.items() if name in self._kept_tables}
        seconds = earlier.seconds | outcome.seconds
        return replace(earlier, status=status, seconds=seconds, parts=parts)

    def _start_commit(self, videos_left: int | None) -> None:
        finished, self._finished, self._finished_bytes = self._finished, [], 0
        self._writing = self._thread.submit(self._commit, finished, videos_left)
        self._last_commit = time.monotonic()

    def _commit(self, finished: Sequence[_Finished], videos_left: int | None) -> None:
        try:
            self._writer.commit([FinishedVideo(v.entry, v.spools) for v in finished], videos_left)
        finally:
            for video in finished:
                for spool in video.spools.values():
                    spool.close()
