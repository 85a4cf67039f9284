"""The second pass over a video: windows of its tracks in, rows of the relation tables out.

Memory depends on the window, not on the video. Spans that reach a window's end are held back
and joined with their continuation.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.runs import run_bounds
from vidgraph.schemas.scene import Columns, Scene, SceneRelations, join_rows, take_rows
from vidgraph.schemas.tables import TABLES
from vidgraph.schemas.tracks import Track, Tubelets
from vidgraph.schemas.vocabulary import predicate_kind
from vidgraph.stages.geometry import motion_features
from vidgraph.stages.pairs import order_boxes

WINDOW_S = 120.0
WINDOW_BOXES = 3000
# More than the reach of the fitted velocities and of the models' windows together. A track's
# averages reach further, but are taken over what the window holds: a crowd's is only seconds long.
_CONTEXT_S = 2.0


def split_scenes(
    info: VideoInfo, tracks: Sequence[Track], chunks: Iterable[Tubelets], fps: float
) -> Iterator[Scene]:
    """Windows with context on both sides. Where they end does not depend on the chunks."""
    by_id = {track.track_id: track for track in tracks}
    context_s = max(_CONTEXT_S, 3 / min(fps, info.fps))
    source = filter(len, chunks)
    held, exhausted, start_s = next(source, None), False, -np.inf
    while held is not None:
        times_s = held.times_s
        first = np.searchsorted(times_s, start_s)
        frame_starts, _ = run_bounds(held.frames)
        full = (times_s[frame_starts] >= times_s[first] + WINDOW_S) | (
            frame_starts >= first + WINDOW_BOXES
        )
        end_s = times_s[frame_starts[full]].min(initial=np.inf)
        if not exhausted and times_s[-1] < end_s + context_s:
            more = next(source, None)
            held, exhausted = (
                (held, True) if more is None else (Tubelets.concatenate([held, more]), False)
            )
            continue
        window = held.take(slice(np.searchsorted(times_s, end_s + context_s)))
        present = tuple(by_id[track_id] for track_id in np.unique(window.track_ids).tolist())
        yield Scene(info, fps, present, window, start_s, end_s)
        kept = slice(np.searchsorted(times_s, end_s - context_s), None)
        held, start_s = (held.take(kept) if np.isfinite(end_s) else None), end_s


class _SpanJoiner:
    """Joins the spans of one table across windows. Scores are averaged by length."""

    def __init__(self, keys: Sequence[str], averaged: Sequence[str]) -> None:
        self._keys, self._averaged = keys, averaged
        self._open: Columns | None = None

    def _keys_at(self, rows: Columns, edge: str) -> Iterator[tuple[object, ...]]:
        return zip(*(rows[name].tolist() for name in (*self._keys, edge)), strict=True)

    def push(self, rows: Columns | None, window_end_s: float) -> Columns | None:
        """Take a window's rows, and give those that are now whole."""
        before, self._open = self._open, None
        if rows is None:
            return before
        if before is not None:
            waiting = {key: row for row, key in enumerate(self._keys_at(before, "end_frame"))}
            ended = np.ones(len(before["score"]), dtype=bool)
            rows = {name: np.array(values) for name, values in rows.items()}
            for row, key in enumerate(self._keys_at(rows, "start_frame")):
                if (earlier := waiting.pop(key, None)) is not None:
                    self._extend(rows, row, before, earlier)
                    ended[earlier] = False
            rows = join_rows([take_rows(before, ended), rows])
        if np.isinf(window_end_s):
            return rows
        goes_on = rows["end_s"] >= window_end_s
        self._open = take_rows(rows, goes_on)
        return take_rows(rows, ~goes_on)

    def _extend(self, rows: Columns, row: int, before: Columns, earlier: int) -> None:
        whole = rows["end_frame"][row] - before["start_frame"][earlier]
        share = (rows["start_frame"][row] - before["start_frame"][earlier]) / whole
        for name in self._averaged:
            rows[name][row] += share * (before[name][earlier] - rows[name][row])
        for name in ("start_s", "start_frame"):
            rows[name][row] = before[name][earlier]


def _triplet_table(name: str, video_id: str, rows: Columns, labels: Mapping[int, str]) -> pa.Table:
    predicates = pa.array(rows["predicate"], pa.string())
    distinct = predicates.dictionary_encode()
    kinds = pa.array(map(predicate_kind, distinct.dictionary.to_pylist()), pa.string())
    text = {"predicate": predicates, "kind": kinds.take(distinct.indices)}
    for role in ("subject", "object"):
        track_ids, which = np.unique(rows[f"{role}_id"], return_inverse=True)
        text[role] = pa.array([labels[i] for i in track_ids.tolist()], pa.string()).take(which)
    return TABLES[name].build(video_id, {**rows, **text})


def _motion_table(video_id: str, scene: Scene) -> pa.Table:
    boxes, _ = order_boxes(scene)
    rows = np.argsort(boxes.source_rows)
    rows = rows[(boxes.times_s[rows] >= scene.start_s) & (boxes.times_s[rows] < scene.end_s)]
    columns = {
        "track_id": boxes.track_ids,
        "frame": boxes.frames,
        "vector": motion_features(scene, boxes),
    }
    return TABLES["features/motion"].build(video_id, take_rows(columns, rows))


def relate_video(
    video_id: str,
    info: VideoInfo,
    tracks: Sequence[Track],
    chunks: Iterable[Tubelets],
    predict: Callable[[Scene], SceneRelations] | None,
    *,
    fps: float,
    motion: bool,
) -> Iterator[dict[str, pa.Table]]:
    """Pieces of `proposals`, `relations`, `frame_relations` and, with `motion`, its features."""
    labels = {track.track_id: track.label for track in tracks}
    proposal_joiner = _SpanJoiner(("subject_id", "object_id"), ("score", "primitives"))
    relation_joiner = _SpanJoiner(("subject_id", "predicate", "object_id"), ("score",))
    proposal_count = 0
    for scene in split_scenes(info, tracks, chunks, fps):
        tables = {"features/motion": _motion_table(video_id, scene)} if motion else {}
        found = predict(scene) if predict and len(scene.tracks) > 1 else SceneRelations()
        if (proposals := proposal_joiner.push(found.proposals, scene.end_s)) is not None:
            ids = proposal_count + np.arange(len(proposals["score"]))
            proposal_count += len(ids)
            tables["proposals"] = TABLES["proposals"].build(
                video_id, proposals | {"proposal_id": ids}
            )
        triplets = {
            "relations": relation_joiner.push(found.relations, scene.end_s),
            "frame_relations": found.frame_relations,
        }
        for name, rows in triplets.items():
            if rows is not None:
                tables[name] = _triplet_table(name, video_id, rows, labels)
        yield tables
