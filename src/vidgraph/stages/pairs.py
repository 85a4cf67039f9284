"""Which pairs of tracks are looked at, on which frames. Training and inference both start here."""

from collections.abc import Collection

import numpy as np

from vidgraph.schemas.boxes import near_pairs
from vidgraph.schemas.runs import changes, ranges, run_bounds, run_ids
from vidgraph.schemas.scene import BoxRows, PairFrames, Scene
from vidgraph.schemas.tracks import Tubelets
from vidgraph.stages.geometry import Geometry, location_features

# A pair that is near on one frame is kept for this long, so that a crowd's pairs do not flicker.
_HOLD_S = 1.0


def order_boxes(scene: Scene) -> tuple[BoxRows, tuple[str, ...]]:
    """The scene's boxes by track, and each track's label."""
    tubelets, info = scene.tubelets, scene.info
    order = np.argsort(tubelets.track_ids, kind="stable")
    track_ids, frames, times_s = (
        column[order] for column in (tubelets.track_ids, tubelets.frames, tubelets.times_s)
    )
    starts_track = changes(track_ids)
    by_id = {track.track_id: track for track in scene.tracks}
    tracks = [by_id[track_id] for track_id in track_ids[starts_track].tolist()]
    track_index = run_ids(starts_track)

    def per_box(attribute: str) -> np.ndarray:
        return np.array([getattr(track, attribute) for track in tracks])[track_index]

    step = max(1, round(scene.period_s * info.fps))
    reach_s = 1.5 * scene.period_s + 0.5 / info.fps
    # The frame test covers variable rates, where one frame may stay up for seconds.
    follows = (np.diff(times_s) <= reach_s) | (np.diff(frames) <= step)
    starts_run = starts_track.copy()
    starts_run[1:] |= ~follows
    has_next = ~np.roll(starts_run, -1)

    # Supplied tracks begin and end between analysed frames; their own spans are more exact.
    start_s, end_s, start_frame, end_frame = map(
        per_box, ("start_s", "end_s", "start_frame", "end_frame")
    )
    opens = starts_track & (times_s - start_s <= reach_s)
    closes = (end_s - times_s <= reach_s) | (end_frame - frames <= step)
    last_frames = np.where(closes, end_frame, frames + step)
    last_times_s = np.where(closes, end_s, times_s + step / info.fps)
    boxes = BoxRows(
        source_rows=order,
        tracks=track_index,
        runs=run_ids(starts_run),
        track_ids=track_ids,
        frames=frames,
        times_s=times_s,
        start_frames=np.where(opens, start_frame, frames),
        end_frames=np.where(has_next, np.roll(frames, -1), last_frames),
        starts_s=np.where(opens, start_s, times_s),
        ends_s=np.where(has_next, np.roll(times_s, -1), last_times_s),
        track_scores=per_box("score").astype(np.float32),
        unit_xyxy=tubelets.boxes_xyxy[order] / np.array([info.width, info.height] * 2, np.float32),
    )
    return boxes, tuple(track.label for track in tracks)


def _all_pairs(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts, ends = run_bounds(frames)
    counts = ends - starts
    subjects = np.repeat(np.arange(len(frames)), np.repeat(counts, counts))
    objects = ranges(np.repeat(starts, counts), np.repeat(ends, counts))
    return subjects[subjects != objects], objects[subjects != objects]


def _choose_pairs(tubelets: Tubelets, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of subjects and objects: both orders of each track with its nearest on the frame."""
    starts, ends = run_bounds(tubelets.frames)
    if (ends - starts).max() <= neighbours + 1:
        return _all_pairs(tubelets.frames)
    chosen = []
    for first, after in zip(*run_bounds(tubelets.times_s // _HOLD_S), strict=True):
        frames, boxes = tubelets.frames[first:after], tubelets.boxes_xyxy[first:after]
        ids, track = np.unique(tubelets.track_ids[first:after], return_inverse=True)
        on_frames = list(zip(*run_bounds(frames), strict=True))
        near = np.zeros((len(ids), len(ids)), dtype=bool)
        for start, end in on_frames:
            one, other = track[start + near_pairs(boxes[start:end], neighbours).T]
            near[one, other] = near[other, one] = True
        for start, end in on_frames:
            present = track[start:end]
            chosen.append(first + start + np.argwhere(near[np.ix_(present, present)]))
    subjects, objects = np.concatenate(chosen).T
    return subjects, objects


def _union_rows(tubelets: Tubelets, subjects: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Each pair's row among the stored pair features, or the row after the last if it has none."""
    stored = {key: row for row, key in enumerate(map(tuple, tubelets.pairs.tolist()))}
    low, high = np.sort([tubelets.track_ids[subjects], tubelets.track_ids[objects]], axis=0)
    keys = zip(tubelets.frames[subjects].tolist(), low.tolist(), high.tolist(), strict=True)
    return np.array([stored.get(key, len(stored)) for key in keys], dtype=np.int64)


def pair_runs(boxes: BoxRows, subjects: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """A run goes on while both boxes move on to the next of their own runs."""
    count = np.arange(len(subjects))
    return run_ids(
        changes(boxes.runs[subjects], boxes.runs[objects], subjects - count, objects - count)
    )


def describe_pairs(scene: Scene, neighbours: int, features: Collection[str]) -> PairFrames:
    """The pairs of a scene that has boxes, with the named features.

    `layout` and `context` come from boxes alone, as does `location`, the Social Fabric paper's
    motion feature. The rest are pixel features that the scene's tubelets carry.
    """
    tubelets = scene.tubelets
    boxes, labels = order_boxes(scene)
    position = np.argsort(boxes.source_rows)
    subjects, objects = (position[rows] for rows in _choose_pairs(tubelets, neighbours))
    order = np.lexsort((subjects, boxes.tracks[objects], boxes.tracks[subjects]))
    subjects, objects = subjects[order], objects[order]
    runs = pair_runs(boxes, subjects, objects)

    box_features = {
        name: vectors[boxes.source_rows]
        for name, vectors in tubelets.features.items()
        if name in features
    }
    union_features = {
        name: np.pad(vectors, ((0, 1), (0, 0)))
        for name, vectors in tubelets.pair_features.items()
        if name in features
    }
    unions = np.zeros_like(subjects)
    if union_features:
        unions = _union_rows(tubelets, boxes.source_rows[subjects], boxes.source_rows[objects])
    pair_features = {}
    if "layout" in features or "context" in features:
        geometry = Geometry(scene, boxes, labels)
        if "layout" in features:
            box_features["layout"] = geometry.shape_features()
            pair_features["layout"] = geometry.layout_features(subjects, objects)
        if "context" in features:
            box_features["context"] = geometry.habit_features()
            pair_features["context"] = geometry.rival_features(subjects, objects)
    if "location" in features:
        pair_features["location"] = location_features(scene, boxes, subjects, objects, runs)
    return PairFrames(
        labels, boxes, box_features, union_features, subjects, objects, unions, runs, pair_features
    )
