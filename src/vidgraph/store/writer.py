"""The one writer of an output folder. A commit adds and replaces whole videos, all or none."""

import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from types import TracebackType
from typing import Self

import pyarrow as pa

from vidgraph.schemas.tables import TABLES
from vidgraph.store.filesystems import write_whole
from vidgraph.store.folder import OutputFolder, staged
from vidgraph.store.ledger import LEDGER, LEDGER_SCHEMA, Entry, entries_to_table, read_ledger
from vidgraph.store.lock import lock_output
from vidgraph.store.manifest import (
    PRIVATE_FOLDER,
    SCHEMA_PART,
    Edition,
    Manifest,
    OpenRun,
    read_manifest,
    write_manifest,
)
from vidgraph.store.owner import Owner
from vidgraph.store.parts import PartReader, write_part


@dataclass(frozen=True, slots=True)
class FinishedVideo:
    """A video ready to commit. `entry.parts` names the rows that it keeps from an earlier run."""

    entry: Entry
    rows: Mapping[str, Iterable[pa.Table]] = field(repr=False)  # only tables that have rows


class Writer:
    """Open it, `begin` an edition, `commit` any number of times, then `finish`."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.folder = folder = OutputFolder(out)
        with self.folder.reporting_faults():
            folder.refuse_if_foreign()
            lock_path = folder.path(f"{PRIVATE_FOLDER}/lock")
            self._lock = lock_output(folder.filesystem, lock_path, folder.shown)
            try:
                self.manifest = read_manifest(folder.filesystem, folder.root, folder.shown)
                folder.tidy(self.manifest)
                self.entries = self._read_entries(self.manifest.current) if self.manifest else {}
            except BaseException:
                self._lock.release()
                raise
        self.written = self.entries  # of the edition being written
        self._updating = False
        self._superseded: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            with self.folder.reporting_faults():
                self.folder.delete(self._superseded)
        finally:
            self._lock.release()

    def progress_of_update(self, stages: Mapping[str, object]) -> dict[str, Entry]:
        """What an interrupted update to these settings has committed."""
        update = self.manifest.update if self.manifest else None
        return self._read_entries(update) if update and update.stages == stages else {}

    def begin(
        self, edition: Edition, checkpoints: Mapping[str, bytes], keep: Collection[str] = ()
    ) -> None:
        """Write under the settings of `edition`, which has no files yet.

        Settings that differ from the folder's start or resume an update, which shares the tables
        in `keep` with the current edition and stays out of sight until `finish`.
        """
        before = self.manifest
        if before and before.current.stages == edition.stages:
            return
        with self.folder.reporting_faults():
            self._updating = bool(self.entries)
            if before and before.update and before.update.stages == edition.stages:
                self.written = self.progress_of_update(edition.stages)
                return
            edition = deepcopy(edition)
            manifest = Manifest(current=edition)
            if before and self._updating:
                manifest = replace(before, update=edition)
                for table in keep:
                    edition.files[table] = dict(before.current.files[table])
                    if table in before.current.vector_sizes:
                        edition.vector_sizes[table] = before.current.vector_sizes[table]
            self.written = {}
            shared = manifest.current.paths() if self._updating else set()
            for model, data in checkpoints.items():
                if (path := edition.checkpoint_path(model)) not in shared:
                    with write_whole(self.folder.filesystem, self._new_path(path)) as stream:
                        stream.write(data)
            for table in (LEDGER, "videos"):
                self._write_file(edition, table, SCHEMA_PART, ())
            self._save(manifest)

    def declare(self, tables: Mapping[str, int | None]) -> None:
        """Give each table that is new its file without rows. The values are vector sizes."""
        manifest, edition = self._draft()
        if new := {table: size for table, size in tables.items() if table not in edition.files}:
            edition.vector_sizes |= {table: size for table, size in new.items() if size}
            with self.folder.reporting_faults():
                for table in new:
                    self._write_file(edition, table, SCHEMA_PART, ())
                self._save(manifest)

    def commit(self, videos: Sequence[FinishedVideo], videos_left: int | None = None) -> None:
        """Add the videos as one part, in place of any earlier rows of theirs."""
        manifest, edition = self._draft()
        manifest.run = OpenRun(owner=Owner.this_process(), videos_left=videos_left)
        assert self._updating or not manifest.update, (
            "an update shares the tables that would change"
        )
        part = manifest.next_part
        manifest.next_part += 1
        videos = sorted(videos, key=lambda video: video.entry.video_id)
        entries = [
            replace(v.entry, parts=v.entry.parts | dict.fromkeys([*v.rows, LEDGER], part))
            for v in videos
        ]
        with self.folder.reporting_faults():
            self._drop_earlier_rows(edition, entries)
            for table in {table for video in videos for table in video.rows}:
                pieces = chain.from_iterable([video.rows.get(table, ()) for video in videos])
                self._write_file(edition, table, part, pieces)
            if entries:
                self._write_file(edition, LEDGER, part, [entries_to_table(entries)])
            self._save(manifest)
        self.written.update((entry.video_id, entry) for entry in entries)

    def give_up_update(self) -> None:
        if self.manifest and self.manifest.update:
            with self.folder.reporting_faults():
                self._save(replace(self.manifest, update=None))

    def finish(self) -> None:
        """Mark the run as ended and, if it was an update, put the new edition in place."""
        manifest, edition = self._draft()
        manifest.run = None
        with self.folder.reporting_faults():
            if self._updating:
                self._lock.check()
                arrivals = edition.paths() - manifest.current.paths()
                for path in arrivals:
                    self.folder.move(staged(path), path)
                manifest.current, manifest.update = edition, None
                self._save(manifest)
                self._superseded -= set(map(staged, arrivals))
                self._updating = False
            elif manifest != self.manifest:
                self._save(manifest)
        self.entries = self.written

    @property
    def edition(self) -> Edition:
        """The edition being written."""
        assert self.manifest, "call begin() first"
        update = self.manifest.update
        return update if update and self._updating else self.manifest.current

    def _draft(self) -> tuple[Manifest, Edition]:
        """A copy to change, so that a failed commit leaves this writer as it was."""
        assert self.manifest, "call begin() first"
        edition = deepcopy(self.edition)
        if self._updating:
            return replace(self.manifest, update=edition), edition
        return replace(self.manifest, current=edition), edition

    def _drop_earlier_rows(self, edition: Edition, entries: Sequence[Entry]) -> None:
        stale: dict[tuple[str, int], list[str]] = defaultdict(list)
        for entry in entries:
            # In an update, a video not yet written may still have rows in the shared tables.
            earlier = self.written.get(entry.video_id) or self.entries.get(entry.video_id)
            for table, part in earlier.parts.items() if earlier else ():
                if entry.parts.get(table) != part and part in edition.files.get(table, ()):
                    stale[table, part].append(entry.video_id)
        for (table, part), video_ids in stale.items():
            path = self._locate(f"{table}/{edition.files[table].pop(part)}")
            with self.folder.filesystem.open_input_file(path) as stream:
                others = PartReader(stream).rows_without(video_ids)
                if (first := next(others, None)) is not None:
                    self._write_file(edition, table, part, chain([first], others))

    def _write_file(
        self, edition: Edition, table: str, part: int, pieces: Iterable[pa.Table]
    ) -> None:
        size = edition.vector_sizes.get(table, 1)
        schema = LEDGER_SCHEMA if table == LEDGER else TABLES[table].schema(size)
        name = f"part-{part:06d}-{secrets.token_hex(4)}.parquet"
        with write_whole(self.folder.filesystem, self._new_path(f"{table}/{name}")) as stream:
            write_part(stream, schema, pieces)
        edition.files.setdefault(table, {})[part] = name

    def _new_path(self, path: str) -> str:
        return self.folder.path(staged(path) if self._updating else path)

    def _locate(self, path: str) -> str:
        assert self.manifest
        table, _, name = path.rpartition("/")
        is_current = name in self.manifest.current.files.get(table, {}).values()
        return self.folder.path(path if is_current else staged(path))

    def _read_entries(self, edition: Edition) -> dict[str, Entry]:
        names = [name for _, name in sorted(edition.files[LEDGER].items())]
        return read_ledger(self.folder.filesystem, [self._locate(f"{LEDGER}/{n}") for n in names])

    def _save(self, manifest: Manifest) -> None:
        self._lock.check()
        write_manifest(self.folder.filesystem, self.folder.root, manifest)
        before, self.manifest = self.manifest, manifest
        # Files are deleted one commit late, so that a reader of the last manifest can finish.
        overdue, kept = self._superseded, _all_paths(manifest)
        self._superseded = _all_paths(before) - kept if before else set()
        self.folder.delete(overdue - kept)


def _all_paths(manifest: Manifest) -> set[str]:
    current = manifest.current.paths()
    return current | set(map(staged, manifest.update.paths() - current if manifest.update else ()))
