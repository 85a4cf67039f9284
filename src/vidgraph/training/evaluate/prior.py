"""The baseline beside every result: predicates ranked by the two classes alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, replace

import numpy as np

from vidgraph.schemas.annotations import LabelledVideo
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

        def runs(shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            breaks = shared[1:] - shared[:-1] > longest_step
            return shared[np.append(True, breaks)], shared[np.append(breaks, True)] + 1

        return self._predict(tracks, runs)

    def frames(self, tracks: TrackedVideo, frames: np.ndarray) -> Predictions:
        """For each of `frames` that two tracks share."""
        analysed = tracks.tubelets.take(np.isin(tracks.tubelets.frames, frames))
        return self._predict(
            replace(tracks, tubelets=analysed), lambda shared: (shared, shared + 1)
        )

    def _predict(
        self, tracks: TrackedVideo, cut: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> Predictions:
        parts = [astuple(Predictions.from_labels(()))]
        for subject, object_, shared in _meetings(tracks):
            if known := self._shares.get((subject.label, object_.label)):
                (predicates, shares), (starts, ends) = known, cut(shared)
                which, span = np.divmod(np.arange(len(predicates) * len(starts)), len(starts))
                parts.append(
                    (
                        np.full(len(span), subject.track_id),
                        predicates[which],
                        np.full(len(span), object_.track_id),
                        starts[span],
                        ends[span],
                        shares[which] * subject.score * object_.score,
                    )
                )
        return Predictions(*map(np.concatenate, zip(*parts, strict=True)))


def _meetings(video: TrackedVideo) -> Iterator[tuple[Track, Track, np.ndarray]]:
    """Each ordered pair of tracks that share a frame, and the frames that they share."""
    frames: dict[int, set[int]] = defaultdict(set)
    rows = video.tubelets
    for track_id, frame in zip(rows.track_ids.tolist(), rows.frames.tolist(), strict=True):
        frames[track_id].add(frame)
    present: list[Track] = []
    for track in sorted(video.tracks, key=lambda track: track.start_frame):
        present = [other for other in present if other.end_frame > track.start_frame]
        for other in present:
            if both := frames[other.track_id] & frames[track.track_id]:
                shared = np.array(sorted(both))
                yield other, track, shared
                yield track, other, shared
        present.append(track)
