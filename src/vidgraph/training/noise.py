"""Gives true tracks the errors of a detector and a tracker, to train and to validate on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vidgraph.schemas.scene import Scene
from vidgraph.schemas.tracks import Track, Tubelets

_WRONG_LABEL_SHARE = 0.08
_BROKEN_SHARE = 0.25
_TRIMMED_SHARE = 0.2
_DOUBLED_SHARE = 0.12
_STRAY_SHARE = 0.15
_LOOSE_SHARE = 0.1  # boxes that cover only part of the object, or much more


def _box_errors(
    rng: np.random.Generator, times_s: np.ndarray, bias: float, jitter: float
) -> np.ndarray:
    """(T, 4), in units of the box's size: a constant, a slow drift, jitter and a few blunders."""
    drift = np.sin(times_s[:, None] * rng.uniform(0.5, 4, 4) + rng.uniform(0, 7, 4))
    blunders = 1 + 4 * (rng.random((len(times_s), 1)) < 0.04)
    steady = rng.normal(0, bias, 4) + drift * rng.normal(0, jitter, 4)
    return steady + rng.normal(0, jitter, (len(times_s), 4)) * blunders


def _displaced(boxes_xyxy: np.ndarray, errors: np.ndarray) -> np.ndarray:
    size = np.tile(boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], 2)
    return (boxes_xyxy + size * errors.clip(-0.45, 0.45)).astype(np.float32)


def _add_copies(
    scene: Scene,
    true_ids: dict[int, int],
    share: float,
    change: Callable[[Track, Tubelets], tuple[Track, np.ndarray]],
    rng: np.random.Generator,
) -> tuple[Scene, dict[int, int]]:
    """Copy some tracks, half of them only in part. `change` gives a copy's track and boxes."""
    tubelets = scene.tubelets
    seen = true_ids.keys() & set(tubelets.track_ids.tolist())
    originals = [track for track in scene.tracks if track.track_id in seen and rng.random() < share]
    if tubelets.pair_features or not originals:
        return scene, {}
    parts, copies, copied = [tubelets], [], {}
    for track_id, track in enumerate(originals, max(t.track_id for t in scene.tracks) + 1):
        own = tubelets.take(tubelets.track_ids == track.track_id)
        if len(own) > 1 and rng.random() < 0.5:
            own = own.take(slice(*np.sort(rng.choice(len(own) + 1, 2, replace=False))))
        copy, boxes = change(track, own)
        boxes = boxes.clip(0, [scene.info.width, scene.info.height] * 2).astype(np.float32)
        parts.append(replace(own, track_ids=np.full(len(own), track_id), boxes_xyxy=boxes))
        copies.append(replace(copy, track_id=track_id))
        copied[track_id] = true_ids[track.track_id]
    joined = Tubelets.concatenate(parts)
    joined = joined.take(np.lexsort((joined.track_ids, joined.frames)))
    return replace(scene, tracks=(*scene.tracks, *copies), tubelets=joined), copied


def add_doubles(
    scene: Scene, true_ids: dict[int, int], classes: Sequence[str], rng: np.random.Generator
) -> tuple[Scene, dict[int, int]]:
    """Follow some objects a second time, less surely. Also returns the new tracks' true ids."""

    def double(track: Track, own: Tubelets) -> tuple[Track, np.ndarray]:
        label = classes[int(rng.integers(len(classes)))] if rng.random() < 0.4 else track.label
        boxes = _displaced(own.boxes_xyxy, _box_errors(rng, own.times_s, 0.08, 0.02))
        return replace(track, label=label, score=track.score * rng.uniform(0.4, 1)), boxes

    return _add_copies(scene, true_ids, _DOUBLED_SHARE, double, rng)


def add_strays(
    scene: Scene, true_ids: dict[int, int], classes: Sequence[str], rng: np.random.Generator
) -> tuple[Scene, dict[int, int]]:
    """Add tracks of nothing: mostly small and unsure, and often named like a real neighbour.

    Also returns the true id of the track that each was made from.
    """
    picture = np.array([scene.info.width, scene.info.height])

    def stray(track: Track, own: Tubelets) -> tuple[Track, np.ndarray]:
        label = classes[int(rng.integers(len(classes)))] if rng.random() < 0.4 else track.label
        boxes = _displaced(own.boxes_xyxy, _box_errors(rng, own.times_s, 0.1, 0.03))
        centre = np.tile(boxes.reshape(-1, 2).mean(axis=0), 2)
        place = np.tile(rng.uniform(0.1, 0.9, 2) * picture, 2)
        moved = (boxes - centre) * rng.uniform(0.25, 1) + place
        return replace(track, label=label, score=rng.beta(3, 2)), moved

    return _add_copies(scene, true_ids, _STRAY_SHARE, stray, rng)


def add_noise(
    scene: Scene, classes: Sequence[str], rng: np.random.Generator
) -> tuple[Scene, dict[int, int]]:
    """The scene with jittered, trimmed, broken and mislabelled tracks, and each one's true id.

    A worse track tends to have a lower score, as it does from a detector.
    """
    tubelets, info = scene.tubelets, scene.info
    boxes, track_ids = tubelets.boxes_xyxy.copy(), tubelets.track_ids.copy()
    kept = np.ones(len(tubelets), dtype=bool)
    jitter = np.exp(rng.uniform(np.log(0.004), np.log(0.04)))
    tracks: list[Track] = []
    true_ids = {}
    next_id = max(track.track_id for track in scene.tracks) + 1
    for track in scene.tracks:
        rows = np.flatnonzero(tubelets.track_ids == track.track_id)
        loose, mislabelled = rng.random(2) < (_LOOSE_SHARE, _WRONG_LABEL_SHARE)
        errors = _box_errors(rng, tubelets.times_s[rows], 0.2 if loose else 0.035, jitter)
        boxes[rows] = _displaced(boxes[rows], errors)
        label = classes[int(rng.integers(len(classes)))] if mislabelled else track.label
        score = rng.beta(4, 2) if loose or mislabelled else rng.beta(7, 0.8)

        pieces = [rows]
        # Pair features are stored by track id and frame, so such tracks have to stay whole.
        if len(rows) >= 8 and not tubelets.pair_features:
            if rng.random() < _TRIMMED_SHARE:
                first, dropped = rng.integers(len(rows) // 4, size=2)
                kept[rows[:first]] = kept[rows[len(rows) - dropped :]] = False
                pieces = [rows[kept[rows]]]
            if rng.random() < _BROKEN_SHARE:
                pieces = np.split(pieces[0], [rng.integers(1, len(pieces[0]))])
        for number, piece in enumerate(pieces):
            noisy = replace(track, label=label, score=min(score, 0.999))
            if number:
                noisy, next_id = replace(noisy, track_id=next_id), next_id + 1
                track_ids[piece] = noisy.track_id
            tracks.append(noisy)
            true_ids[noisy.track_id] = track.track_id

    boxes = boxes.clip(0, [info.width, info.height] * 2).astype(np.float32)
    order = np.lexsort((track_ids, tubelets.frames))
    moved = replace(tubelets, track_ids=track_ids, boxes_xyxy=boxes).take(order[kept[order]])
    return replace(scene, tracks=tuple(tracks), tubelets=moved), true_ids
