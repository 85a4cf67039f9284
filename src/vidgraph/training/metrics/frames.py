"""Measures on single frames: Action Genome's recalls, and mean AP for data sets of images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.runs import ranges
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.track_files.predictions import Trajectories
from vidgraph.training.metrics.predictions import (
    Predictions,
    average_precision,
    inclusive_corners,
)

CONSTRAINTS = ("with", "semi", "no")
RECALL_RANKS = (10, 20, 50, 100)
MIN_OVERLAP = 0.5
SEMI_THRESHOLD = 0.9

Groups = Sequence[Sequence[str]]


@dataclass(frozen=True, slots=True)
class _Matches:
    """Every way in which a prediction fits a true triplet on its frame."""

    prediction_rows: np.ndarray
    truth_rows: np.ndarray
    overlaps: np.ndarray


def truth_on_frames(truth: LabelledVideo, frames: np.ndarray) -> Predictions:
    """One row per distinct true triplet on each of `frames`, which are in increasing order."""
    spans = Predictions.from_labels(truth.relations)
    rows, positions = _expand(*np.searchsorted(frames, [spans.start_frames, spans.end_frames]))
    each = replace(
        spans.take(rows), start_frames=frames[positions], end_frames=frames[positions] + 1
    )
    keys = _codes(
        each.start_frames, each.subject_ids, _name_codes(each.predicates), each.object_ids
    )
    return each.take(np.unique(keys, return_index=True)[1])


def _expand(lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For ranges [low, high): each member's range, and the member."""
    return np.repeat(np.arange(len(lows)), highs - lows), ranges(lows, highs)


def _name_codes(names: np.ndarray, known: Sequence[str] = ()) -> np.ndarray:
    """Positions in `known`; other names get numbers after those."""
    codes = {name: code for code, name in enumerate(known)}
    return np.array([codes.setdefault(name, len(codes)) for name in names.tolist()], np.int64)


def _codes(*columns: np.ndarray) -> np.ndarray:
    """One number per row, equal where all columns are."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values, inverse = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + inverse, return_inverse=True)[1]
    return codes


def _match(
    truth_video: TrackedVideo, truth: Predictions, tracks: TrackedVideo, predictions: Predictions
) -> _Matches:
    both = ((truth_video, truth), (tracks, predictions))
    label_codes: dict[str, int] = {}
    labels = []
    for video, rows in both:
        code = {t.track_id: label_codes.setdefault(t.label, len(label_codes)) for t in video.tracks}
        ids = (rows.subject_ids.tolist(), rows.object_ids.tolist())
        labels.append(np.array([[code[track_id] for track_id in side] for side in ids], np.int64))
    keys = _codes(
        np.concatenate([truth.start_frames, predictions.start_frames]),
        _name_codes(np.concatenate([truth.predicates, predictions.predicates])),
        *np.concatenate(labels, axis=1),
    )
    order = np.argsort(keys[: len(truth)], kind="stable")
    bounds = (np.searchsorted(keys[order], keys[len(truth) :], side) for side in ("left", "right"))
    prediction_rows, positions = _expand(*bounds)
    truth_rows = order[positions]
    overlaps = box_iou(
        _pair_boxes(truth_video, truth.take(truth_rows)),
        _pair_boxes(tracks, predictions.take(prediction_rows)),
    ).min(axis=0)
    close = overlaps >= MIN_OVERLAP
    return _Matches(prediction_rows[close], truth_rows[close], overlaps[close])


def _pair_boxes(video: TrackedVideo, rows: Predictions) -> np.ndarray:
    """(2, N, 4): the subjects' boxes, then the objects'."""
    trajectories = Trajectories(video.tubelets)
    track_ids = np.stack([rows.subject_ids, rows.object_ids])
    frames = np.broadcast_to(rows.start_frames, track_ids.shape)
    boxes = np.empty((*track_ids.shape, 4))
    for track_id in np.unique(track_ids).tolist():
        own = track_ids == track_id
        boxes[own] = trajectories.boxes(track_id, frames[own])
    return inclusive_corners(boxes)


class FrameRecall:
    """R@K and mR@K with, semi and no constraint, gathered one video at a time.

    "With" keeps a pair's best predicate in each of `groups`; predicates in none form one more
    group. "Semi" keeps the best of each `exclusive` group, and any other predicate above 0.9.
    """

    def __init__(
        self, predicates: Sequence[str], *, groups: Groups = (), exclusive: Groups = ()
    ) -> None:
        self._predicates = predicates
        group_of = {name: index for index, group in enumerate(groups) for name in group}
        self._groups = np.array([group_of.get(name, -1) for name in predicates])
        self._exclusive = np.array([any(name in g for g in exclusive) for name in predicates], bool)
        shape = (len(CONSTRAINTS), len(RECALL_RANKS))
        self._frame_recalls = np.zeros(shape)
        self._recalled = np.zeros((*shape, len(predicates)))
        self._totals = np.zeros(len(predicates))
        self._frame_count = 0

    def add(
        self,
        truth: LabelledVideo,
        tracks: TrackedVideo,
        predictions: Predictions,
        frames: np.ndarray,
        probabilities: np.ndarray | None = None,
    ) -> None:
        """Score those of the analysed `frames` (increasing) on which something is true.

        `probabilities` are the predicates' own, where the scores include the boxes' scores.
        Predictions with a predicate that the data set lacks are left out.
        """
        predicates = _name_codes(predictions.predicates, self._predicates)
        order = np.lexsort((-predictions.scores, predictions.start_frames))
        order = order[predicates[order] < len(self._predicates)]
        sure = (predictions.scores if probabilities is None else probabilities) > SEMI_THRESHOLD
        ranked, predicates, sure = predictions.take(order), predicates[order], sure[order]

        pair_groups = _codes(
            ranked.start_frames, ranked.subject_ids, ranked.object_ids, self._groups[predicates]
        )
        best = np.zeros(len(ranked), bool)
        best[np.unique(pair_groups, return_index=True)[1]] = True
        allowed = (best, np.where(self._exclusive[predicates], best, sure), np.ones_like(best))

        true = truth_on_frames(truth, frames)
        true_predicates = _name_codes(true.predicates, self._predicates)
        _, frame_of, per_frame = np.unique(
            true.start_frames, return_inverse=True, return_counts=True
        )
        matches = _match(truth.video, true, tracks, ranked)
        frame_starts = np.searchsorted(ranked.start_frames, ranked.start_frames)
        for constraint, candidates in enumerate(allowed):
            before = np.cumsum(candidates) - candidates
            ranks = np.where(candidates, before - before[frame_starts], np.inf)
            first_rank = np.full(len(true), np.inf)
            np.minimum.at(first_rank, matches.truth_rows, ranks[matches.prediction_rows])
            for column, rank in enumerate(RECALL_RANKS):
                recalled = first_rank < rank
                self._frame_recalls[constraint, column] += (recalled / per_frame[frame_of]).sum()
                np.add.at(self._recalled[constraint, column], true_predicates, recalled)
        np.add.at(self._totals, true_predicates, 1)
        self._frame_count += len(per_frame)

    def figures(self) -> dict[str, dict[str, float]]:
        """By constraint. In mR@K, a predicate that is never true counts as 0."""
        recalls = {
            "R": self._frame_recalls / max(self._frame_count, 1),
            "mR": (self._recalled / np.maximum(self._totals, 1)).mean(axis=-1),
        }
        return {
            constraint: {
                f"{name}@{rank}": 100 * float(values[row, column])
                for name, values in recalls.items()
                for column, rank in enumerate(RECALL_RANKS)
            }
            for row, constraint in enumerate(CONSTRAINTS)
        }


def match_frames(
    truth: LabelledVideo, tracks: TrackedVideo, predictions: Predictions, frames: np.ndarray
) -> tuple[np.ndarray, Predictions]:
    """Whether each prediction hit, and the true triplets on `frames`. Each is hit at most once."""
    true = truth_on_frames(truth, frames)
    matches = _match(truth.video, true, tracks, predictions)
    rows = matches.prediction_rows
    order = np.lexsort((-matches.overlaps, rows, -predictions.scores[rows]))
    hits, used = np.zeros(len(predictions), bool), np.zeros(len(true), bool)
    for row, truth_row in zip(
        rows[order].tolist(), matches.truth_rows[order].tolist(), strict=True
    ):
        if not hits[row] and not used[truth_row]:
            hits[row] = used[truth_row] = True
    return hits, true


class PooledPrecision:
    """Each predicate's AP over all frames of all videos, as for data sets of single images."""

    def __init__(self, predicates: Sequence[str]) -> None:
        self._predicates = predicates
        self._totals = np.zeros(len(predicates), np.int64)
        self._rows = [(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool))]

    def add(
        self,
        truth: LabelledVideo,
        tracks: TrackedVideo,
        predictions: Predictions,
        frames: np.ndarray,
    ) -> None:
        hits, true = match_frames(truth, tracks, predictions, frames)
        np.add.at(self._totals, _name_codes(true.predicates, self._predicates), 1)
        predicates = _name_codes(predictions.predicates, self._predicates)
        self._rows.append((predicates, predictions.scores, hits))

    def per_predicate(self) -> dict[str, float]:
        """AP of each predicate that is true somewhere."""
        predicates, scores, hits = map(np.concatenate, zip(*self._rows, strict=True))
        order = np.argsort(-scores, kind="stable")
        predicates, hits = predicates[order], hits[order]
        return {
            name: 100 * average_precision(hits[predicates == code], int(self._totals[code]))
            for code, name in enumerate(self._predicates)
            if self._totals[code]
        }

    def mean(self) -> float:
        precisions = self.per_predicate()
        return sum(precisions.values()) / max(len(precisions), 1)
