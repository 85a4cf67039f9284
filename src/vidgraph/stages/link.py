"""Linking: detections in, frame by frame; tracks and their rows out, a few seconds behind."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vidgraph.schemas.boxes import box_area, intersection_area
from vidgraph.schemas.frames import Detections, VideoInfo
from vidgraph.schemas.settings.link import LinkSettings
from vidgraph.schemas.tracks import Track, Tubelets
from vidgraph.stages.linking.rows import Bridge, RowBuffer, Sighting, add_bridged, frame_rows
from vidgraph.stages.linking.tracker import ObjectTracker

# How long a doubtful track has to earn its place before its oldest rows are dropped.
_PROBATION_S = 3.0
# Frame times are rarely round: one second at 29.97 frames a second is 1.001 s. In analysed frames.
_SLACK = 0.25
# The share of the smaller of two boxes that lies in the other, if they are nested.
_NESTED_SHARE = 0.8
_CERTAIN_SCORE = 0.99


@dataclass(slots=True)
class _Shot:
    length_s: float = 0.0


@dataclass(slots=True)
class _Trail:
    """What is known of one tracked object, kept or not."""

    shot: _Shot
    last: Sighting
    confident_s: float = 0.0
    track_id: int | None = None  # given with its first kept row


@dataclass(slots=True)
class _Summary:
    """Totals over a kept track's detections."""

    start: tuple[float, int]
    end: tuple[float, int]
    class_totals: np.ndarray
    score_total: float = 0.0
    count: int = 0


@dataclass(slots=True)
class _HeldFrame:
    """A frame whose rows may still change."""

    detections: Detections
    seen: list[tuple[_Trail, int]] = field(default_factory=list)
    bridged: list[tuple[_Trail, Bridge]] = field(default_factory=list)


class Linker:
    """Links one video. The result does not depend on when `drain` is called."""

    def __init__(self, class_names: Sequence[str], settings: LinkSettings, *, fps: float) -> None:
        self._class_names = class_names
        self._settings = settings
        self._slack_s = min(_SLACK / fps, 0.05)
        max_gap_s = settings.max_gap_s + self._slack_s
        self._hold_s = max(max_gap_s, 2 * settings.min_seen_s + _PROBATION_S)
        self._tracker = ObjectTracker(max_gap_s)
        self._trails: dict[str, _Trail] = {}
        self._shot = _Shot()
        self._held: deque[_HeldFrame] = deque()
        self._summaries: list[_Summary] = []
        self._last_rows: Tubelets | None = None
        self._finished = RowBuffer()

    def push(self, detections: Detections) -> None:
        """Take the next analysed frame."""
        self._credit_newest_frame(detections.time_s)
        if detections.starts_shot:
            self._shot = _Shot()
        frame = _HeldFrame(detections)
        trails = {}
        for key, row in self._tracker.step(detections).items():
            if row is None:
                trails[key] = self._trails[key]
                continue
            sighting = Sighting(detections, row)
            trail = trails[key] = self._trails.get(key) or _Trail(self._shot, sighting)
            for held in reversed(self._held):
                if held.detections.frame <= trail.last.detections.frame:
                    break
                held.bridged.append((trail, Bridge(trail.last, sighting)))
            trail.last = sighting
            frame.seen.append((trail, row))
        self._trails = trails
        self._held.append(frame)
        while detections.time_s - self._held[0].detections.time_s > self._hold_s:
            self._release_oldest()

    def drain(self) -> Tubelets | None:
        """The rows that can no longer change, if there are any new ones."""
        return self._finished.drain()

    def finish(self, info: VideoInfo) -> tuple[Tubelets | None, tuple[Track, ...]]:
        """The remaining rows, and every track of the video."""
        self._credit_newest_frame(info.duration_s)
        while len(self._held) > 1:
            self._release_oldest()
        if self._held:
            self._release(self._held.pop(), (info.duration_s, info.frame_count))
        tracks = tuple(
            Track(
                track_id=track_id,
                label=self._class_names[int(summary.class_totals.argmax())],
                score=summary.score_total / summary.count,
                start_s=summary.start[0],
                end_s=summary.end[0],
                start_frame=summary.start[1],
                end_frame=summary.end[1],
            )
            for track_id, summary in enumerate(self._summaries)
        )
        return self.drain(), tracks

    def _credit_newest_frame(self, until_s: float) -> None:
        """A frame stands for the time until the next one, which is known only now."""
        if not self._held:
            return
        frame = self._held[-1]
        length_s = max(until_s - frame.detections.time_s, 1e-6)
        self._shot.length_s += length_s
        for (trail, _), is_evidence in zip(frame.seen, self._evidence(frame), strict=True):
            trail.confident_s += length_s * is_evidence

    def _evidence(self, frame: _HeldFrame) -> list[bool]:
        """Which of the frame's sightings, oldest track first, speak for an object of their own.

        A box inside or around an older track of its class is mostly a part of that object, or that
        object with a neighbour. It counts only if the detector is certain of it.
        """
        detections, rows = frame.detections, [row for _, row in frame.seen]
        scores = detections.scores[rows]
        confident = scores >= self._settings.confident_score
        is_kept = np.array([trail.track_id is not None for trail, _ in frame.seen], bool)
        doubted = np.flatnonzero(confident & ~is_kept & (scores < _CERTAIN_SCORE))
        if len(doubted):
            boxes, labels = (
                detections.boxes_xyxy[rows],
                detections.class_scores[rows].argmax(axis=1),
            )
            areas = box_area(boxes)
            shared = intersection_area(boxes[doubted, None], boxes)
            nested = shared > _NESTED_SHARE * np.minimum(areas[doubted, None], areas)
            is_real = confident | [self._deserves_keeping(trail) for trail, _ in frame.seen]
            older = np.arange(len(rows)) < doubted[:, None]
            shadowed = nested & older & is_real & (labels[doubted, None] == labels)
            confident[doubted] = ~shadowed.any(axis=1)
        return confident.tolist()

    def _deserves_keeping(self, trail: _Trail) -> bool:
        needed_s = min(self._settings.min_seen_s, trail.shot.length_s / 2)
        return trail.confident_s > 0 and trail.confident_s >= needed_s - self._slack_s

    def _release_oldest(self) -> None:
        frame = self._held.popleft()
        following = self._held[0].detections
        self._release(frame, (following.time_s, following.frame))

    def _release(self, frame: _HeldFrame, end: tuple[float, int]) -> None:
        detections = frame.detections
        scores = detections.scores.tolist()
        kept = []
        for trail, row in frame.seen:
            if trail.track_id is None:
                if not self._deserves_keeping(trail):
                    continue
                trail.track_id = len(self._summaries)
                start = (detections.time_s, detections.frame)
                self._summaries.append(_Summary(start, end, np.zeros(len(self._class_names))))
            summary = self._summaries[trail.track_id]
            summary.end = end
            summary.class_totals += detections.class_scores[row]
            summary.score_total += scores[row]
            summary.count += 1
            kept.append((trail.track_id, row))
        track_ids, kept_rows = np.array(sorted(kept), np.int64).reshape(-1, 2).T
        rows = frame_rows(detections, track_ids, kept_rows)
        bridged = [(t.track_id, bridge) for t, bridge in frame.bridged if t.track_id is not None]
        if bridged and self._last_rows is not None:
            rows = add_bridged(rows, detections, bridged, self._last_rows)
        self._last_rows = rows
        self._finished.add(rows)
