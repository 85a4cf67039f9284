"""The corpus in other tools' formats."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vidgraph.explore.by_video import tables_by_video
from vidgraph.explore.database import one_of
from vidgraph.explore.destinations import PathName, replacing, reporting_faults
from vidgraph.explore.query import FILE_NAME_SQL, kind_rank_sql
from vidgraph.explore.results import write_json_lines
from vidgraph.explore.timeline import (
    FEW_RELATIONS,
    Sweep,
    Timeline,
    best_few,
    load_timeline,
    load_timelines,
    readable,
)
from vidgraph.explore.videos import Video, VideoNames, unique_stems
from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.schemas.tracks import Tubelets
from vidgraph.stages.track_files.predictions import (
    PredictedRelation,
    Trajectories,
    with_trajectories,
    write_predictions,
)

if TYPE_CHECKING:
    from vidgraph.explore.corpus import Corpus

_OTHER_NAMES = {"jsonlines": "jsonl", "ndjson": "jsonl", "motchallenge": "mot", "vtt": "webvtt"}
_MOT_FRAMES_AT_ONCE = 4096
# XML cannot hold these at all.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\ufffe\uffff]")


def _write_jsonl(corpus: "Corpus", videos: list[Video], path: Path) -> None:
    ids = [video.video_id for video in videos]
    rows = corpus.database.stream(
        f"""
        SELECT relations.*, {FILE_NAME_SQL} AS file, uri FROM relations JOIN videos USING (video_id)
        WHERE {one_of("video_id", "ids", ids)}
        ORDER BY uri, {kind_rank_sql("kind")}, score DESC, start_s, subject_id, object_id, predicate
        """,
        ["relations", "videos"],
        {"ids": ids},
    )
    with path.open("wb") as file:
        write_json_lines(rows, file)


def _write_vidvrd(corpus: "Corpus", videos: list[Video], path: Path) -> None:
    stems = unique_stems(corpus.videos.names)

    def predictions() -> Iterator[tuple[str, Iterable[PredictedRelation]]]:
        ids = (video.video_id for video in videos)
        for video_id, (rows, boxes) in tables_by_video(
            corpus.database, ids, ("relations", "boxes")
        ):
            best_first = rows.sort_by([("score", "descending")])
            tubelets = Tubelets.from_tables({"boxes": boxes})
            yield stems[video_id], with_trajectories(best_first, tubelets)

    with path.open("w", encoding="utf-8") as file:
        write_predictions(file, predictions())


def _write_mot(timeline: Timeline, path: Path) -> None:
    """A line for each track on every source frame. MOTChallenge counts frames from 1."""
    trajectories = Trajectories(Tubelets.from_tables({"boxes": timeline.boxes}))
    with path.open("w", newline="\n") as file:
        for first in range(0, timeline.video.frame_count, _MOT_FRAMES_AT_ONCE):
            lines = []
            for appearance in timeline.appearances:
                end = min(appearance.end_frame, first + _MOT_FRAMES_AT_ONCE)
                if (start := max(appearance.start_frame, first)) >= end:
                    continue
                track = timeline.tracks[appearance.track_id]
                boxes = trajectories.boxes(track.track_id, np.arange(start, end))
                boxes[:, 2:] -= boxes[:, :2]
                lines += [
                    (frame, track.track_id, *box, track.score)
                    for frame, box in enumerate(boxes.tolist(), start + 1)
                ]
            template = "%d,%d,%.2f,%.2f,%.2f,%.2f,%.4f,-1,-1,-1\n"
            file.writelines(template % line for line in sorted(lines))


def _cue_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _write_webvtt(timeline: Timeline, path: Path) -> None:
    """Cues never overlap: each holds the few best relations of its time."""
    sweep, caption = Sweep(timeline.relations), timeline.caption

    def text_from(span: tuple[float, float]) -> str:
        return "\n".join(
            f"{caption(r.subject_id)} {readable(r.predicate)} {caption(r.object_id)}"
            for r in best_few(sweep.at(span[0]), FEW_RELATIONS)
        )

    times_s = sorted({time for r in timeline.relations for time in (r.start_s, r.end_s)})
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("WEBVTT\n")
        for text, group in groupby(pairwise(times_s), text_from):
            spans = list(group)
            start, end = _cue_time(spans[0][0]), _cue_time(spans[-1][1])
            if text and start != end:
                file.write(f"\n{start} --> {end}\n{html.escape(text, quote=False)}\n")


def _write_graphml(timelines: Iterable[Timeline], path: Path) -> None:
    """One graph. A node's id is `video_id/track_id`, so videos stay apart."""
    import networkx as nx

    from vidgraph.explore.graph import build_graph

    def plain(values: dict[str, Any]) -> dict[str, Any]:
        return {
            key: _CONTROL_CHARACTERS.sub("\ufffd", value) if isinstance(value, str) else value
            for key, value in values.items()
        }

    whole = nx.MultiDiGraph()
    edge_count = 0
    for timeline in timelines:
        graph = build_graph(timeline)
        origin = plain({"video_id": timeline.video.video_id, "file": timeline.video.name})
        ids = {track_id: f"{origin['video_id']}/{track_id}" for track_id in graph}
        for track_id, values in graph.nodes(data=True):
            whole.add_node(ids[track_id], **origin, **plain(values))
        for subject_id, object_id, values in graph.edges(data=True):
            # The key becomes the edge's id, which Gephi needs to be unique in the file.
            whole.add_edge(ids[subject_id], ids[object_id], edge_count, **plain(values))
            edge_count += 1
    nx.write_graphml_xml(whole, path)


_ONE_FILE = {"jsonl": _write_jsonl, "vidvrd": _write_vidvrd}
_FILE_PER_VIDEO: dict[str, tuple[str, Callable[[Timeline, Path], None]]] = {
    "mot": (".txt", _write_mot),
    "graphml": (".graphml", lambda timeline, path: _write_graphml([timeline], path)),
    "webvtt": (".vtt", _write_webvtt),
}


def export(
    corpus: "Corpus", format_name: str, destination: PathName, *, video: VideoNames, overwrite: bool
) -> Path:
    name = re.sub(r"[\s\-_]", "", format_name.lower())
    name = _OTHER_NAMES.get(name, name)
    if name in ("csv", "parquet"):
        raise UsageError(f"For {format_name}, use `vidgraph query OUT -o relations.{name}`.")
    if name not in (known := [*_ONE_FILE, *_FILE_PER_VIDEO]):
        raise UsageError(f"Unknown format {format_name!r}. {suggest(name, known)}")
    videos = [v for v in corpus.videos.load(corpus.videos.select(video)) if v.status != "failed"]

    def timelines() -> Iterator[Timeline]:
        return load_timelines(corpus.database, videos)

    if name in _FILE_PER_VIDEO:
        suffix, write = _FILE_PER_VIDEO[name]
        if Path(destination).suffix.lower() != suffix:
            folder = corpus.destinations.folder(destination)
            stems = unique_stems(corpus.videos.names)
            # Every name is checked before the first file is written.
            paths = {
                v.video_id: corpus.destinations.file(
                    folder / (stems[v.video_id] + suffix), overwrite=overwrite
                )
                for v in videos
            }
            with reporting_faults(folder):
                folder.mkdir(parents=True, exist_ok=True)
            for timeline in timelines():
                with replacing(paths[timeline.video.video_id]) as temporary:
                    write(timeline, temporary)
            return folder
        if name != "graphml" and len(videos) != 1:
            raise UsageError(
                f"A {suffix} file holds one video, but there are {len(videos)}. "
                "Give a folder, or choose one with --video."
            )

    path = corpus.destinations.file(destination, overwrite=overwrite)
    with replacing(path) as temporary:
        if name in _ONE_FILE:
            _ONE_FILE[name](corpus, videos, temporary)
        elif name == "graphml":
            _write_graphml(timelines(), temporary)
        else:
            write(load_timeline(corpus.database, videos[0]), temporary)
    return path
