"""From one frame's detections, keyed by row, to tubelet rows, keyed by track."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vidgraph.schemas.frames import Detections
from vidgraph.schemas.tracks import Tubelets


@dataclass(frozen=True, slots=True)
class Sighting:
    detections: Detections
    row: int


@dataclass(frozen=True, slots=True)
class Bridge:
    """The two sightings of a track on either side of a gap."""

    before: Sighting
    after: Sighting


def frame_rows(
    detections: Detections, track_ids: np.ndarray, kept: np.ndarray | slice = slice(None)
) -> Tubelets:
    """The `kept` detections as the tracks `track_ids`, which must increase."""
    rows = np.arange(len(detections.scores))[kept]
    pairs, pair_rows = np.zeros((0, 3), np.int64), np.zeros(0, np.int64)
    if len(detections.pairs):
        rank = np.full(len(detections.scores), -1)
        rank[rows] = np.arange(len(rows))
        ranks = np.sort(rank[detections.pairs], axis=1)
        pair_rows = np.flatnonzero(ranks[:, 0] >= 0)
        pair_rows = pair_rows[np.lexsort(ranks[pair_rows].T[::-1])]
        pairs = np.insert(track_ids[ranks[pair_rows]], 0, detections.frame, axis=1)
    return Tubelets(
        track_ids=track_ids,
        frames=np.full(len(rows), detections.frame, np.int64),
        times_s=np.full(len(rows), detections.time_s, np.float64),
        boxes_xyxy=detections.boxes_xyxy[rows],
        scores=detections.scores[rows],
        interpolated=np.zeros(len(rows), bool),
        features={name: vectors[rows] for name, vectors in detections.features.items()},
        pairs=pairs,
        pair_features={n: vectors[pair_rows] for n, vectors in detections.pair_features.items()},
    )


def add_bridged(
    rows: Tubelets, frame: Detections, bridged: Sequence[tuple[int, Bridge]], previous: Tubelets
) -> Tubelets:
    """`rows`, and a row for each track id in a gap, blended by time from the gap's two ends.

    A pair with such a track keeps the vectors that it had on the `previous` frame.
    """
    parts = [rows, *(_blend(track_id, bridge, frame, rows) for track_id, bridge in bridged)]
    if len(previous.pairs):
        present = [*rows.track_ids, *(track_id for track_id, _ in bridged)]
        ids = previous.pairs[:, 1:]
        carried = np.isin(ids, present).all(axis=1) & ~np.isin(ids, rows.track_ids).all(axis=1)
        parts[-1] = replace(
            parts[-1],
            pairs=np.insert(ids[carried], 0, frame.frame, axis=1),
            pair_features={n: vectors[carried] for n, vectors in previous.pair_features.items()},
        )
    joined = Tubelets.concatenate(parts)
    order = np.lexsort(joined.pairs.T[::-1])
    return replace(
        joined.take(np.argsort(joined.track_ids)),
        pairs=joined.pairs[order],
        pair_features={name: vectors[order] for name, vectors in joined.pair_features.items()},
    )


def _blend(track_id: int, bridge: Bridge, frame: Detections, like: Tubelets) -> Tubelets:
    before, after = bridge.before.detections, bridge.after.detections
    share = float((frame.time_s - before.time_s) / (after.time_s - before.time_s))

    def mix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return ((1 - share) * first[bridge.before.row] + share * second[bridge.after.row])[None]

    return Tubelets(
        track_ids=np.array([track_id], np.int64),
        frames=np.array([frame.frame], np.int64),
        times_s=np.array([frame.time_s], np.float64),
        boxes_xyxy=mix(before.boxes_xyxy, after.boxes_xyxy),
        scores=mix(before.scores, after.scores),
        interpolated=np.ones(1, bool),
        features={
            name: mix(before.features[name], after.features[name]) for name in before.features
        },
        pair_features={name: vectors[:0] for name, vectors in like.pair_features.items()},
    )


class RowBuffer:
    """Finished frames' rows, until they are drained."""

    def __init__(self) -> None:
        self._parts: list[Tubelets] = []

    def add(self, rows: Tubelets) -> None:
        if len(rows):
            self._parts.append(rows)

    def drain(self) -> Tubelets | None:
        parts, self._parts = self._parts, []
        return Tubelets.concatenate(parts) if parts else None
