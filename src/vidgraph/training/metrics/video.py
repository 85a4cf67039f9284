"""The ImageNet-VidVRD and VidOR protocol: relations with time spans, matched by volume IoU."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from vidgraph.schemas.annotations import LabelledRelation, LabelledVideo
from vidgraph.schemas.boxes import box_area, intersection_area
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.track_files.predictions import PredictedRelation, Trajectories
from vidgraph.training.metrics.predictions import (
    Predictions,
    average_precision,
    inclusive_corners,
)

PREDICTIONS_PER_VIDEO = 200
"""The cap behind every figure that vidgraph reports. The protocol itself has none."""

MIN_OVERLAP = 0.5
RECALL_RANKS = (50, 100)
TAGGING_RANKS = (1, 5, 10)

Triplet = tuple[str, str, str]


@dataclass(frozen=True, slots=True)
class VideoScore:
    hits: np.ndarray  # (N,) bool, in the order that the predictions were given
    ranked_hits: np.ndarray  # (N,) bool, from the best score down
    tag_hits: tuple[bool, ...]  # whether each of the best distinct name triplets is in the truth
    truth_count: int

    @property
    def average_precision(self) -> float:
        """From 0 to 1."""
        return average_precision(self.ranked_hits, self.truth_count)


class _Tube:
    """A box on every frame of a span, with running sums that give any part's volume at once."""

    def __init__(self, start: int, boxes_xyxy: np.ndarray) -> None:
        self.start, self.end = start, start + len(boxes_xyxy)
        self.boxes = inclusive_corners(boxes_xyxy)
        self.volume = _RunningSum(start, box_area(self.boxes))

    def shared_volume(self, other: "_Tube") -> "_RunningSum":
        start = max(self.start, other.start)
        end = max(start, min(self.end, other.end))
        first, second = (
            tube.boxes[start - tube.start : end - tube.start] for tube in (self, other)
        )
        return _RunningSum(start, intersection_area(first, second))


class _RunningSum:
    def __init__(self, start: int, per_frame: np.ndarray) -> None:
        self._start = start
        self._sums = np.concatenate([[0.0], np.cumsum(per_frame)])

    def over(self, start: int, end: int) -> float:
        low, high = max(start - self._start, 0), min(end - self._start, len(self._sums) - 1)
        return self._sums.item(high) - self._sums.item(low) if low < high else 0.0


def _tubes_of(
    video: TrackedVideo, relations: Iterable[LabelledRelation] = ()
) -> Callable[[int], _Tube]:
    """A tube covers its track and its `relations`, and not the whole of a long video."""
    trajectories = Trajectories(video.tubelets)
    spans = {track.track_id: (track.start_frame, track.end_frame) for track in video.tracks}
    frame_count = max([video.info.frame_count, *(end for _, end in spans.values())])
    for relation in relations:
        for track_id in (relation.subject_id, relation.object_id):
            start, end = spans[track_id]
            spans[track_id] = min(start, relation.start_frame), max(end, relation.end_frame)

    def tube(track_id: int) -> _Tube:
        start, end = spans[track_id]
        return _Tube(start, trajectories.boxes(track_id, np.arange(start, min(end, frame_count))))

    return tube


def _labels_of(video: TrackedVideo) -> dict[int, str]:
    return {track.track_id: track.label for track in video.tracks}


class VideoScorer:
    """Scores predictions on one video. Keep it: further calls reuse the tracks' overlaps."""

    def __init__(
        self, truth: LabelledVideo, labels: Mapping[int, str], tube: Callable[[int], _Tube]
    ) -> None:
        self._relations, self._labels = truth.relations, labels
        true_labels = _labels_of(truth.video)
        self._by_triplet: dict[Triplet, list[int]] = defaultdict(list)
        for index, relation in enumerate(truth.relations):
            subject, object_ = true_labels[relation.subject_id], true_labels[relation.object_id]
            self._by_triplet[subject, relation.predicate, object_].append(index)
        self._tube = tube = cache(tube)
        self._true_tube = true_tube = cache(_tubes_of(truth.video, truth.relations))
        self._shared = cache(lambda own, true: tube(own).shared_volume(true_tube(true)))

    @classmethod
    def on_tracks(cls, truth: LabelledVideo, tracks: TrackedVideo) -> Self:
        """For predictions within the spans of `tracks`, which give their labels and boxes."""
        return cls(truth, _labels_of(tracks), _tubes_of(tracks))

    def __call__(self, predictions: Predictions) -> VideoScore:
        order = predictions.ranking()
        ranked_hits = np.zeros(len(order), bool)
        tags: dict[Triplet, bool] = {}
        used: set[int] = set()
        for rank, (triplet, placed) in enumerate(self._rows(predictions.take(order))):
            candidates = self._by_triplet.get(triplet, ())
            if len(tags) < max(TAGGING_RANKS):
                tags.setdefault(triplet, bool(candidates))
            best, best_overlap = None, 0.0
            for index in candidates:
                if index not in used:
                    overlap = self._overlap(*placed, index)
                    if overlap >= MIN_OVERLAP and overlap > best_overlap:
                        best, best_overlap = index, overlap
            if best is not None:
                used.add(best)
                ranked_hits[rank] = True
        hits = np.empty_like(ranked_hits)
        hits[order] = ranked_hits
        return VideoScore(hits, ranked_hits, tuple(tags.values()), len(self._relations))

    def matches(self, predictions: Predictions) -> np.ndarray:
        """Whether each prediction would hit if it were the only one."""
        fits = (
            any(self._overlap(*placed, index) >= MIN_OVERLAP for index in candidates)
            if (candidates := self._by_triplet.get(triplet))
            else False
            for triplet, placed in self._rows(predictions)
        )
        return np.fromiter(fits, bool, len(predictions))

    def _rows(self, rows: Predictions) -> Iterator[tuple[Triplet, tuple[int, int, int, int]]]:
        """Each prediction's names, and its subject, object, start and end."""
        columns = (rows.subject_ids, rows.object_ids, rows.start_frames, rows.end_frames)
        places = zip(*(column.tolist() for column in columns), strict=True)
        for predicate, placed in zip(rows.predicates.tolist(), places, strict=True):
            yield (self._labels[placed[0]], predicate, self._labels[placed[1]]), placed

    def _overlap(self, subject_id: int, object_id: int, start: int, end: int, index: int) -> float:
        true = self._relations[index]
        low, high = max(start, true.start_frame), min(end, true.end_frame)
        if low >= high:
            return 0.0
        overlap = 1.0
        for own_id, true_id in ((subject_id, true.subject_id), (object_id, true.object_id)):
            shared = self._shared(own_id, true_id).over(low, high)
            own_volume = self._tube(own_id).volume.over(start, end)
            true_volume = self._true_tube(true_id).volume.over(true.start_frame, true.end_frame)
            overlap = min(overlap, shared / max(own_volume + true_volume - shared, 1e-9))
        return overlap


def score_video(truth: LabelledVideo, tracks: TrackedVideo, predictions: Predictions) -> VideoScore:
    """Match predictions between `tracks` with the truth. It applies no cap."""
    return VideoScorer.on_tracks(truth, tracks)(predictions)


def score_records(truth: LabelledVideo, records: Sequence[PredictedRelation]) -> VideoScore:
    """The same for a prediction file's records, each of which brings two tracks of its own."""
    labels = dict(enumerate(name for record in records for name in record.triplet[::2]))

    def tube(track_id: int) -> _Tube:
        record = records[track_id // 2]
        boxes = record.object_boxes_xyxy if track_id % 2 else record.subject_boxes_xyxy
        return _Tube(record.start_frame, boxes)

    subject_ids = 2 * np.arange(len(records))
    predictions = Predictions(
        subject_ids,
        np.array([record.triplet[1] for record in records], object),
        subject_ids + 1,
        np.array([record.start_frame for record in records]),
        np.array([record.end_frame for record in records]),
        np.array([record.score for record in records]),
    )
    return VideoScorer(truth, labels, tube)(predictions)


def summarise(scores: Iterable[VideoScore]) -> dict[str, float]:
    """mAP, R@K and P@K over the videos that have ground truth."""
    scored = [score for score in scores if score.truth_count]
    video_count = max(len(scored), 1)
    truth_count = max(sum(score.truth_count for score in scored), 1)
    figures = {"mAP": sum(score.average_precision for score in scored) / video_count}
    for rank in RECALL_RANKS:
        figures[f"R@{rank}"] = sum(s.ranked_hits[:rank].sum() for s in scored) / truth_count
    for rank in TAGGING_RANKS:
        tagged = (score.tag_hits[:rank] for score in scored if score.tag_hits)
        figures[f"P@{rank}"] = sum(sum(tags) / len(tags) for tags in tagged) / video_count
    return {name: 100 * float(share) for name, share in figures.items()}
