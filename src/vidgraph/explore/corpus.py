"""An output folder, from Python. Each method imports what it alone needs."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from vidgraph.explore.database import Database, one_of, quote_name
from vidgraph.explore.destinations import Destinations, PathName
from vidgraph.explore.query import Filters, PatternQueries
from vidgraph.explore.videos import VideoName, VideoNames, Videos
from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.store.snapshot import Snapshot

if TYPE_CHECKING:
    import networkx as nx

    from vidgraph.explore.examples import Example
    from vidgraph.explore.render import Progress


class Corpus:
    """The videos that were committed when it was opened. Open it again to see later ones.

    A video is named by its id, its path or its file name. Where `video` is a filter, it also takes
    a folder, a glob or a list. Times are in seconds.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.database = Database(snapshot)
        self.videos = Videos(self.database)
        self.destinations = Destinations(self.database)
        self.patterns = PatternQueries(self.database)
        self.tables = snapshot.tables

    def __repr__(self) -> str:
        return f"<Corpus {self.database.snapshot.folder.shown}: {len(self.videos.uris):,} videos>"

    def table(self, name: str, *, video: VideoNames = None) -> pa.Table:
        """A whole table, or some videos' rows of it."""
        if name not in self.tables:
            raise UsageError(f"There is no table {name!r}. {suggest(name, self.tables)}")
        sql, values = f"FROM {quote_name(name)}", {}
        if (ids := self.videos.select(video)) is not None:
            sql, values = f"{sql} WHERE {one_of('video_id', 'ids', ids)}", {"ids": ids}
        rows = self.database.fetch(sql, [name], values)
        return rows.cast(self.database.snapshot.schema(name))

    def sql(self, query: str) -> pa.Table:
        """DuckDB's SQL, with a view for every table. `features/visual` is `features_visual`."""
        return self.database.stream_sql(query).read_all()

    def query(
        self,
        *patterns: str,
        video: VideoNames = None,
        start_s: float | None = None,
        end_s: float | None = None,
        min_duration_s: float | None = None,
        max_duration_s: float | None = None,
        min_score: float | None = None,
        kind: str | Sequence[str] | None = None,
        model: str | None = None,
        limit: int | None = None,
    ) -> pa.Table:
        """Relations that match a pattern such as `person ride *`: actions first, then by score.

        Several patterns must hold at the same time, and share the tracks that a `?variable` names.
        The span is then the time that they share, and the score the lowest of theirs.
        """
        times = (start_s, end_s, min_duration_s, max_duration_s)
        filters = Filters(self.videos.select(video), *times, min_score, kind, model)
        return self.patterns.run(patterns, filters, limit).read_all()

    def search(
        self,
        *examples: "Example",
        limit: int = 10,
        video: VideoNames = None,
        other_videos: bool = False,
    ) -> pa.Table:
        """The proposals whose primitive weights are most like those of the examples.

        An example is `"VIDEO@SECONDS:SUBJECT_ID,OBJECT_ID"`, a row of a query or a search as a
        dict, or `"LABEL=X1,Y1,X2,Y2 LABEL=X1,Y1,X2,Y2 WIDTHxHEIGHT"`. With `other_videos`, the
        examples' own videos are left out.
        """
        from vidgraph.explore.search import search

        return search(
            self.database,
            self.videos,
            examples,
            limit=limit,
            video_ids=self.videos.select(video),
            other_videos=other_videos,
        )

    def graph(
        self,
        video: VideoName,
        at_s: float | None = None,
        *,
        start_s: float = 0,
        end_s: float = math.inf,
    ) -> "nx.MultiDiGraph":
        """A node per track id and an edge per relation: at a moment, over a span, or in all.

        Their attributes are the tables' columns. At a moment, nodes also have `x1` to `y2`.
        """
        from vidgraph.explore.graph import build_graph
        from vidgraph.explore.timeline import load_timeline

        if at_s is not None:
            if (start_s, end_s) != (0, math.inf):
                raise UsageError("Give a moment or a span, not both.")
            start_s = end_s = at_s
        if not 0 <= start_s <= end_s:
            raise UsageError(f"A span runs forwards from 0, not from {start_s} to {end_s}.")
        return build_graph(load_timeline(self.database, self.videos.one(video)), start_s, end_s)

    def render(
        self,
        video: VideoName,
        path: PathName,
        *,
        start_s: float = 0,
        end_s: float = math.inf,
        relations: int = 3,
        source: PathName | None = None,
        overwrite: bool = False,
        progress: "Progress | None" = None,
    ) -> Path:
        """An MP4 with the boxes and the best `relations` of each moment drawn on.

        `source` is the video file, if it has moved or the run had only its tracks.
        """
        from vidgraph.explore.render import render_video

        return render_video(
            self,
            video,
            path,
            start_s=start_s,
            end_s=end_s,
            relations=relations,
            source=source,
            overwrite=overwrite,
            progress=progress,
        )

    def clips(
        self,
        hits: pa.Table | Iterable[Mapping[str, Any]],
        folder: PathName,
        *,
        overwrite: bool = False,
        progress: "Progress | None" = None,
    ) -> list[Path]:
        """A rendered MP4 for each row that has `video_id`, `start_s` and `end_s`."""
        from vidgraph.explore.render import render_clips

        return render_clips(self, hits, folder, overwrite=overwrite, progress=progress)

    def report(self, folder: PathName, *, media: str = "auto", video: VideoNames = None) -> Path:
        """A static site. Returns its `index.html`. `media` is `auto`, `all` or `none`."""
        from vidgraph.explore.report import write_report

        return write_report(self, folder, media=media, video=video)

    def export(
        self, format: str, path: PathName, *, video: VideoNames = None, overwrite: bool = False
    ) -> Path:
        """`jsonl` or `vidvrd` to a file; `mot`, `graphml` or `webvtt` to a file per video."""
        from vidgraph.explore.export import export

        return export(self, format, path, video=video, overwrite=overwrite)


def open(out: str | os.PathLike[str]) -> Corpus:
    """An output folder, on disk or at an `s3://` or `gs://` URI, even while a job writes to it."""
    return Corpus(Snapshot.open(out))
