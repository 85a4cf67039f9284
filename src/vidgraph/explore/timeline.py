"""One video's tracks and relations, arranged for showing: what is where, and what matters, when."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Generic, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from vidgraph.explore.by_video import tables_by_video
from vidgraph.explore.database import Database
from vidgraph.explore.videos import Video
from vidgraph.schemas.tracks import Track, tracks_from_table
from vidgraph.schemas.vocabulary import KINDS

# Bright enough for dark text, and for a dark page. Neighbours differ most.
PALETTE = (
    *("#4cc9f0", "#ffb703", "#ff7096", "#80ed99", "#b69cff", "#ff8c42"),
    *("#2ee6c8", "#f1f45c", "#f490f0", "#7aa2ff", "#b5d96b", "#ff9e8f"),
)
FEW_RELATIONS = 3
# A track that misses more analysed frames than this is out of view, not moving between its boxes.
_GAP_STEPS = 2.5
_MAX_JITTER = 0.03


@dataclass(frozen=True, slots=True)
class Relation:
    subject_id: int
    subject: str
    predicate: str
    object: str
    object_id: int
    kind: str
    start_s: float
    end_s: float
    start_frame: int
    end_frame: int
    score: float
    model: str


@dataclass(frozen=True, slots=True)
class Appearance:
    """A stretch of time in which a track stays in view. The spans are half-open."""

    track_id: int
    start_s: float
    end_s: float
    start_frame: int
    end_frame: int
    times_s: np.ndarray  # (T,), increasing
    boxes_xyxy: np.ndarray  # (T, 4)

    def box_at(self, time_s: float) -> np.ndarray:
        after = int(np.searchsorted(self.times_s, time_s, side="right"))
        if after in (0, len(self.times_s)):
            return self.boxes_xyxy[max(after - 1, 0)]
        before_s, after_s = self.times_s[after - 1 : after + 1]
        share = (time_s - before_s) / (after_s - before_s)
        return (1 - share) * self.boxes_xyxy[after - 1] + share * self.boxes_xyxy[after]

    def steadied(self) -> "Appearance":
        """Without the detector's jitter. No edge moves by more than 3% of the box's size."""
        times_s, boxes = self.times_s, self.boxes_xyxy.copy()
        if len(boxes) > 2:
            share = ((times_s[1:-1] - times_s[:-2]) / (times_s[2:] - times_s[:-2]))[:, None]
            between = (1 - share) * boxes[:-2] + share * boxes[2:]
            most = _MAX_JITTER * np.tile(np.abs(boxes[1:-1, 2:] - boxes[1:-1, :2]), 2)
            boxes[1:-1] += np.clip((between - boxes[1:-1]) / 2, -most, most)
        span = (self.start_s, self.end_s, self.start_frame, self.end_frame)
        return Appearance(self.track_id, *span, times_s, boxes)


@dataclass(frozen=True)
class Timeline:
    video: Video
    tracks: dict[int, Track]
    boxes: pa.Table  # its rows of `boxes`, by track, then frame
    relations: list[Relation]  # actions first, then by score

    @cached_property
    def appearances(self) -> list[Appearance]:
        return _appearances(self.video, self.tracks, self.boxes)

    @cached_property
    def steady_appearances(self) -> list[Appearance]:
        """For drawing."""
        return [appearance.steadied() for appearance in self.appearances]

    @cached_property
    def colours(self) -> dict[int, str]:
        """Each track keeps the colour that fewest tracks in view had when it came."""
        ends_s: dict[str, list[float]] = {colour: [] for colour in PALETTE}  # least recent first
        colours = {}
        for track in sorted(self.tracks.values(), key=lambda t: (t.start_s, t.track_id)):
            ends_s = {c: [end for end in ends if end > track.start_s] for c, ends in ends_s.items()}
            colour = min(ends_s, key=lambda colour: len(ends_s[colour]))
            ends_s[colour] = [*ends_s.pop(colour), track.end_s]
            colours[track.track_id] = colour
        return colours

    def caption(self, track_id: int) -> str:
        return f"{readable(self.tracks[track_id].label)} #{track_id}"

    def boxes_at(self, time_s: float) -> dict[int, np.ndarray]:
        return {a.track_id: a.box_at(time_s) for a in Sweep(self.appearances).at(time_s)}


def readable(name: str) -> str:
    return name.replace("_", " ")


def best_few(current: Iterable[Relation], count: int) -> list[Relation]:
    """The first `count` that say something new: of another pair, and not `left` of one more."""
    chosen: list[Relation] = []
    for relation in current:
        if len(chosen) >= count:
            break
        if not any(
            {shown.subject_id, shown.object_id} == {relation.subject_id, relation.object_id}
            or (shown.subject_id, shown.predicate) == (relation.subject_id, relation.predicate)
            for shown in chosen
        ):
            chosen.append(relation)
    return chosen


class _Span(Protocol):
    @property
    def start_s(self) -> float: ...
    @property
    def end_s(self) -> float: ...


SpanT = TypeVar("SpanT", bound=_Span)


class Sweep(Generic[SpanT]):
    """Says which spans hold at each of a series of increasing times, in their given order."""

    def __init__(self, spans: Sequence[SpanT]) -> None:
        self._spans = spans
        self._waiting = sorted(range(len(spans)), key=lambda index: -spans[index].start_s)
        self._current: list[int] = []

    def at(self, time_s: float) -> list[SpanT]:
        time_s += 1e-6  # a frame's time, computed twice, may differ in the last digit
        while self._waiting and self._spans[self._waiting[-1]].start_s <= time_s:
            self._current.append(self._waiting.pop())
        self._current = sorted(i for i in self._current if self._spans[i].end_s > time_s)
        return [self._spans[index] for index in self._current]


def load_timelines(database: Database, videos: Sequence[Video]) -> Iterator[Timeline]:
    """In the order in which they are stored."""
    by_id = {video.video_id: video for video in videos}
    columns = [field.name for field in fields(Relation)]
    for video_id, (track_rows, boxes, relation_rows) in tables_by_video(
        database, by_id, ("tracks", "boxes", "relations")
    ):
        tracks = {track.track_id: track for track in tracks_from_table(track_rows)}
        boxes = boxes.sort_by([("track_id", "ascending"), ("frame", "ascending")])
        relations = sorted(
            map(Relation, *relation_rows.select(columns).to_pydict().values()),
            key=lambda r: (KINDS.index(r.kind), -r.score, r.start_s, r.subject_id, r.object_id),
        )
        yield Timeline(by_id[video_id], tracks, boxes, relations)


def load_timeline(database: Database, video: Video) -> Timeline:
    (timeline,) = load_timelines(database, [video])
    return timeline


def _appearances(video: Video, tracks: dict[int, Track], rows: pa.Table) -> list[Appearance]:
    if not len(rows):
        return []
    track_ids, frames, times_s = (rows[name].to_numpy() for name in ("track_id", "frame", "time_s"))
    boxes = np.stack([rows[name].to_numpy() for name in ("x1", "y1", "x2", "y2")], 1, dtype=float)
    step_s = video.duration_s / video.frames_analysed
    step_frames = video.frame_count / video.frames_analysed
    # At a variable frame rate, a long time alone, or many frames alone, is no gap.
    gaps = (np.diff(times_s) > _GAP_STEPS * step_s) & (np.diff(frames) > _GAP_STEPS * step_frames)
    cuts = np.flatnonzero(gaps | (np.diff(track_ids) != 0)) + 1
    appearances = []
    for first, after in pairwise([0, *cuts.tolist(), len(rows)]):
        track = tracks[int(track_ids[first])]
        start_s, start_frame = track.start_s, track.start_frame
        end_s, end_frame = track.end_s, track.end_frame
        if first and track_ids[first - 1] == track.track_id:
            start_s, start_frame = float(times_s[first]), int(frames[first])
        if after < len(rows) and track_ids[after] == track.track_id:
            end_s = float(times_s[after - 1] + step_s)
            end_frame = int(frames[after - 1]) + max(1, round(step_frames))
        span = (start_s, end_s, start_frame, end_frame)
        appearances.append(
            Appearance(track.track_id, *span, times_s[first:after], boxes[first:after])
        )
    return appearances
