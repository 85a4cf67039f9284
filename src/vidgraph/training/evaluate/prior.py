"""The baseline beside every result: predicates ranked by the two classes alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.runs import run_bounds
from vidgraph.schemas.tracks import Track, TrackedVideo
from vidgraph.training.metrics.predictions import Predictions


class FrequencyPrior:
    """The share of training pairs of two classes that have a predicate at any time."""

    def __init__(self, videos: Iterable[LabelledVideo]) -> None:
        pairs: Counter[tuple[str, str]] = Counter()
        counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for video in videos:
            labels = {track.track_id: track.label for track in video.video.tracks}
            held = {(r.subject_id, r.predicate, r.object_id) for r in video.relations}
            met = {(s.track_id, o.track_id) for s, o, _ in _meetings(video.video)}
            met |= {(subject_id, object_id) for subject_id, _, object_id in held}
            pairs.update((labels[subject_id], labels[object_id]) for subject_id, object_id in met)
            for subject_id, predicate, object_id in sorted(held):
                counts[labels[subject_id], labels[object_id]][predicate] += 1
        self._shares = {
            classes: (np.array(list(own), object), np.array(list(own.values())) / pairs[classes])
            for classes, own in counts.items()
        }

    def spans(self, tracks: TrackedVideo, *, longest_step: int = 1) -> Predictions:
        """For each run of frames that two tracks share. Boxes `longest_step` apart are one run."""
        parts = []
        for subject, object_, frames in _meetings(tracks):
            breaks = np.diff(frames, prepend=frames[0]) > longest_step
            starts, ends = run_bounds(np.cumsum(breaks))
            parts += self._predict(subject, object_, frames[starts], frames[ends - 1] + 1)
        return _join(parts)

    def frames(self, tracks: TrackedVideo, frames: np.ndarray) -> Predictions:
        """For each of `frames` that two tracks share."""
        parts = []
        for subject, object_, shared in _meetings(tracks):
            own = np.intersect1d(shared, frames, assume_unique=True)
            parts += self._predict(subject, object_, own, own + 1)
        return _join(parts)

    def _predict(
        self, subject: Track, object_: Track, starts: np.ndarray, ends: np.ndarray
    ) -> list[Predictions]:
        if (subject.label, object_.label) not in self._shares:
            return []
        predicates, shares = self._shares[subject.label, object_.label]
        count = len(predicates) * len(starts)
        return [
            Predictions(
                np.full(count, subject.track_id),
                predicates.repeat(len(starts)),
                np.full(count, object_.track_id),
                np.tile(starts, len(predicates)),
                np.tile(ends, len(predicates)),
                (shares * subject.score * object_.score).repeat(len(starts)),
            )
        ]


def _join(parts: Sequence[Predictions]) -> Predictions:
    return Predictions.concatenate([Predictions.from_labels(()), *parts])


def _meetings(video: TrackedVideo) -> Iterator[tuple[Track, Track, np.ndarray]]:
    """Each ordered pair of tracks that share a frame, and the frames that they share."""
    rows = video.tubelets
    frames = {t.track_id: rows.frames[rows.track_ids == t.track_id] for t in video.tracks}
    present: list[Track] = []
    for track in sorted(video.tracks, key=lambda track: track.start_frame):
        present = [other for other in present if other.end_frame > track.start_frame]
        for other in present:
            shared = np.intersect1d(frames[other.track_id], frames[track.track_id], True)
            if len(shared):
                yield other, track, shared
                yield track, other, shared
        present.append(track)
