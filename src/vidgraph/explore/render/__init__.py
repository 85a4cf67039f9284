"""Videos with their boxes and relations drawn on."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from vidgraph.explore.destinations import PathName, replacing
from vidgraph.explore.query import triplet_suffixes
from vidgraph.explore.render.encode import write_mp4
from vidgraph.explore.render.footage import read_pictures
from vidgraph.explore.render.overlay import Focus, Overlay
from vidgraph.explore.sources import Source, Sources, has_pixels
from vidgraph.explore.timeline import FEW_RELATIONS, load_timeline, load_timelines
from vidgraph.explore.times import format_time
from vidgraph.explore.videos import Video, VideoName, unique_stems
from vidgraph.schemas.errors import UsageError, VideoError
from vidgraph.store.filesystems import public_uri
from vidgraph.store.rendered import is_rendered

if TYPE_CHECKING:
    from vidgraph.explore.corpus import Corpus

__all__ = ["render_clips", "render_video"]

Progress = Callable[[float, float], None]
"""Called with the work done so far, and the work in all."""

MAX_CLIPS = 1000
_CLIP_MARGIN_S = 0.5
_QUALITY = 20


def render_video(
    corpus: "Corpus",
    name: VideoName,
    destination: PathName,
    *,
    start_s: float,
    end_s: float,
    relations: int,
    source: PathName | None,
    overwrite: bool,
    progress: Progress | None,
) -> Path:
    video = corpus.videos.one(name)
    end_s = min(end_s, video.duration_s)
    if not 0 <= start_s < end_s:
        raise UsageError(
            f"Nothing to render from {start_s:g} s to {end_s:g} s: "
            f"{video.name} lasts {format_time(video.duration_s)}."
        )
    path = corpus.destinations.file(destination, overwrite=overwrite, is_ours=is_rendered)
    if path.suffix.lower() != ".mp4":
        raise UsageError(f"{path} must end in .mp4.")
    moved_to = None if source is None else os.fspath(source)
    uri = moved_to or video.uri
    with _naming(uri, " If it has moved, give it with --source." if source is None else ""):
        footage = None
        if source is not None or has_pixels(video):
            footage = Sources(corpus.database.snapshot).find(video, moved_to)
    if footage and path.exists() and path.resolve() == Path(footage.path).resolve():
        raise UsageError(f"{path} is the source. Choose another name.")
    overlay = Overlay(load_timeline(corpus.database, video), count=relations)
    with _naming(uri):
        _write(video, footage, overlay, start_s, end_s, path, progress)
    return path


def render_clips(
    corpus: "Corpus",
    hits: pa.Table | Iterable[Mapping[str, Any]],
    destination: PathName,
    *,
    overwrite: bool,
    progress: Progress | None,
) -> list[Path]:
    rows = hits.slice(0, MAX_CLIPS + 1).to_pylist() if isinstance(hits, pa.Table) else list(hits)
    if len(rows) > MAX_CLIPS:
        raise UsageError(f"Up to {MAX_CLIPS} clips are cut at once. Give the query a limit.")
    if not all(row.keys() >= {"video_id", "start_s", "end_s"} for row in rows):
        raise UsageError("Clips need the columns video_id, start_s and end_s.")
    videos = corpus.videos.load(sorted({row["video_id"] for row in rows}))
    spans = {video.video_id: video.duration_s for video in videos if video.status != "failed"}
    for row in rows:
        span = (row["start_s"], row["end_s"])
        if None in span or not 0 <= span[0] <= min(span[1], spans.get(row["video_id"], -1)):
            raise UsageError(f"No video {row['video_id']!r} has the span {span[0]} to {span[1]}.")

    # Every name and source is checked before the first clip is cut.
    folder = corpus.destinations.folder(destination)
    stems = unique_stems(corpus.videos.names)
    paths = []
    for rank, row in enumerate(rows, 1):
        name = f"{rank:03}-{stems[row['video_id']]}-{row['start_s']:.1f}s.mp4"
        paths.append(
            corpus.destinations.file(folder / name, overwrite=overwrite, is_ours=is_rendered)
        )
    sources, footage = Sources(corpus.database.snapshot), {}
    for video in filter(has_pixels, videos):
        with _naming(video.uri):
            footage[video.video_id] = sources.find(video)

    done = 0
    for timeline in load_timelines(corpus.database, videos):
        video = timeline.video
        for row, path in zip(rows, paths, strict=True):
            if row["video_id"] != video.video_id:
                continue
            overlay = Overlay(timeline, count=FEW_RELATIONS, focus=_focus_of(row))
            span = (max(row["start_s"] - _CLIP_MARGIN_S, 0), row["end_s"] + _CLIP_MARGIN_S)
            with _naming(video.uri):
                _write(video, footage.get(video.video_id), overlay, *span, path, None)
            done += 1
            if progress:
                progress(done, len(rows))
    return paths


def _focus_of(row: Mapping[str, Any]) -> Sequence[Focus]:
    return [
        Focus(row[f"subject_id{suffix}"], row.get(f"predicate{suffix}"), row[f"object_id{suffix}"])
        for suffix in triplet_suffixes(row)
        if f"subject_id{suffix}" in row
    ]


@contextmanager
def _naming(uri: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except VideoError as error:
        raise UsageError(f"Cannot render {public_uri(uri)}: {error}{advice}") from error


def _write(
    video: Video,
    source: Source | None,
    overlay: Overlay,
    start_s: float,
    end_s: float,
    path: Path,
    progress: Progress | None,
) -> None:
    def drawn() -> Iterator[tuple[float, np.ndarray]]:
        origin_s = math.nan if start_s else 0.0
        for time_s, rgb in read_pictures(video, source, start_s, end_s):
            if math.isnan(origin_s):
                origin_s = time_s
            if progress:
                progress(time_s - start_s, end_s - start_s)
            yield time_s - origin_s, overlay(time_s, rgb)

    with replacing(path) as temporary:
        write_mp4(drawn(), temporary, fps=video.fps, quality=_QUALITY)
