"""Compares the inputs and settings with the output folder, to find what is left to do."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial

from vidgraph.pipeline.files import File
from vidgraph.pipeline.inputs import Video
from vidgraph.pipeline.listing import Lister
from vidgraph.pipeline.recipe import Recipe
from vidgraph.pipeline.work import Work
from vidgraph.schemas.errors import UsageError
from vidgraph.store.ledger import Entry
from vidgraph.store.writer import Writer

logger = logging.getLogger(__name__)


def _folder_of(uri: str) -> str:
    return uri.rpartition("/")[0]


class Plan:
    """Refuses settings that would mix with the output folder's. It changes nothing.

    Attributes:
        updating: The settings differ, so every video in the folder is to be made again.
        kept_tables: The tables that the update can keep.
        video_ids: The videos that this run answers for; complete once `work` is exhausted.
    """

    def __init__(self, recipe: Recipe, writer: Writer, lister: Lister) -> None:
        self._recipe, self._writer, self._lister = recipe, writer, lister
        self._earlier = writer.entries
        self._stored_files: dict[tuple[str, int], File] = {}
        self._starts_from_scratch = False
        self.video_ids: set[str] = set()
        stored = writer.manifest.current.stages if writer.manifest else recipe.stages
        self.updating = stored != recipe.stages and bool(self._earlier)
        self.kept_tables = recipe.reusable_tables(stored) if self.updating else frozenset()
        if self.updating and stored["tracks"]["input"] != recipe.stages["tracks"]["input"]:
            raise UsageError(
                f"{writer.folder.shown} was made from {stored['tracks']['input']}, and this run "
                f"reads {recipe.stages['tracks']['input']}. Their video ids differ, so not even "
                "--update can join them. Write to a new folder."
            )
        if self.updating:
            before, now = recipe.differences(stored)
            if not recipe.config.update:
                raise UsageError(
                    f"Cannot resume {writer.folder.shown}: it was written with {before}, this run "
                    f"has {now}. Restore the setting, or pass --update to redo the affected stages."
                )
            logger.warning("Updating %s from %s to %s.", writer.folder.shown, before, now)

    def work(self, videos: Iterable[Video]) -> Iterator[Work]:
        """Lazy, except in an update, which must know at once that it can reach every video."""
        if not self.updating:
            return self._missing(videos)
        done = self._writer.progress_of_update(self._recipe.stages)
        named = {video.video_id: video for video in videos}
        self.video_ids = named.keys() | self._earlier.keys()
        # In stored order, so that a task reads each row group once.
        ordered = [self._find_again(e, named.pop(e.video_id, None)) for e in self._earlier.values()]
        left = [v for v in (*ordered, *named.values()) if not self._stands(done.get(v.video_id), v)]
        work = [Work(video, self._stored_rows(video)) for video in left]
        if lost := [w.video for w in work if w.stored is None and self._would_lose_rows(w.video)]:
            raise UsageError(
                f"Cannot update {self._writer.folder.shown}: these settings need every video "
                f"again, and {len(lost)} cannot be had, such as {lost[0].uri}: {lost[0].problem} "
                "Restore them, or write to a new folder."
            )
        self._starts_from_scratch = any(w.stored is None and not w.video.problem for w in work)
        return iter(work)

    def makes(self, table: str) -> bool:
        """Whether any video needs this table made. Ask after `work`."""
        return self._starts_from_scratch or table not in self.kept_tables

    def _missing(self, videos: Iterable[Video]) -> Iterator[Work]:
        manifest = self._writer.manifest
        abandons_update = manifest and manifest.update and not self._recipe.config.update
        for video in videos:
            self.video_ids.add(video.video_id)
            if not self._stands(self._earlier.get(video.video_id), video):
                if abandons_update:
                    raise UsageError(
                        f"{self._writer.folder.shown} has an unfinished --update. Repeat that "
                        "command to finish it, or add --update to this one to give it up."
                    )
                self._refuse_other_tracks(video)
                yield Work(video)

    def _refuse_other_tracks(self, video: Video) -> None:
        entry = self._earlier.get(video.video_id)
        if self._recipe.config.update or not entry or entry.status == "failed" or not video.tracks:
            return
        if _folder_of(entry.tracks_uri or "") != _folder_of(video.tracks.uri):
            raise UsageError(
                f"Cannot resume {self._writer.folder.shown}: {video.uri} was run with the tracks "
                f"{entry.tracks_uri}, this run has {video.tracks.uri}. Restore --tracks, or pass "
                "--update."
            )

    def _stands(self, entry: Entry | None, video: Video) -> bool:
        """Whether a stored result still counts. One whose file has gone away always does."""
        if entry is None:
            return False
        if video.problem:
            return entry.status != "failed" or not self._recipe.config.retry_failed
        retry = self._recipe.config.retry_failed and entry.status != "done"
        return entry.stamp == video.stamp and not retry

    def _would_lose_rows(self, video: Video) -> bool:
        entry = self._earlier.get(video.video_id)
        return bool(video.problem and entry and entry.status != "failed")

    def _find_again(self, entry: Entry, named: Video | None) -> Video:
        """The input behind a stored video, which this command need not name."""
        if named:
            return named
        lost = partial(Video, entry.video_id, entry.uri)
        if self.kept_tables:
            return lost(problem="This run does not name it.")
        pixels = tracks = None
        video_uri = None if entry.video_bytes is None else entry.uri
        if self._recipe.has_pixels and not (pixels := self._find_file(video_uri)):
            return lost(problem="Its video file is missing.")
        if self._recipe.config.tracks and not (tracks := self._find_file(entry.tracks_uri)):
            return lost(problem="Its track file is missing.")
        return Video(entry.video_id, entry.uri, pixels, tracks)

    def _find_file(self, uri: str | None) -> File | None:
        found = self._lister.find(uri) if uri else None
        return next((file for file in found or () if file.uri == uri), None)

    def _stored_rows(self, video: Video) -> dict[str, File] | None:
        entry = self._earlier.get(video.video_id)
        if not self.kept_tables or not entry or not (video.problem or self._stands(entry, video)):
            return None
        tables = {"videos", *self.kept_tables}.intersection(entry.parts)
        return {table: self._stored_file(table, entry.parts[table]) for table in tables}

    def _stored_file(self, table: str, part: int) -> File:
        if (table, part) not in self._stored_files:
            folder, manifest = self._writer.folder, self._writer.manifest
            assert manifest
            path = folder.path(f"{table}/{manifest.current.files[table][part]}")
            info = folder.filesystem.get_file_info(path)
            self._stored_files[table, part] = File.listed(folder.filesystem, info)
        return self._stored_files[table, part]
