"""From a track file's columns to checked tracks, whatever the file's format."""

from collections.abc import Mapping

import numpy as np

from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import Track, TrackedVideo, Tubelets

MAX_OBJECTS_PER_FRAME = 500
_MAX_COORDINATE = 1e6


def assemble_tracks(
    name: str,
    info: VideoInfo,
    *,
    labels: Mapping[int, str],
    track_scores: Mapping[int, float],
    track_ids: np.ndarray,
    frames: np.ndarray,
    boxes_xyxy: np.ndarray,
    scores: np.ndarray,
    first_frame_number: int = 0,
    keyframes_only: bool = False,
) -> TrackedVideo:
    """Rows may come in any order. A track missing from `track_scores` gets its boxes' mean.

    Messages count frames from `first_frame_number`, as the file does.
    """
    order = np.lexsort((track_ids, frames))
    track_ids, frames, boxes, scores = (c[order] for c in (track_ids, frames, boxes_xyxy, scores))

    def refuse(faulty: np.ndarray, fault: str) -> None:
        if faulty.any():
            row = int(faulty.argmax())
            frame = frames[row] + first_frame_number
            raise VideoError(f"{name}: track {track_ids[row]} on frame {frame} {fault}.")

    refuse(
        ~(np.abs(boxes) < _MAX_COORDINATE).all(axis=1),
        "has a corner that is missing or beyond a million pixels",
    )
    refuse(np.min(boxes[:, 2:] - boxes[:, :2], axis=1) < 0, "has a box of negative width or height")
    refuse(~((scores >= 0) & (scores <= 1)), "has a score that is not between 0 and 1")
    refuse(~np.isin(track_ids, list(labels)), "is not among the file's objects")
    if len(boxes) and 0 < boxes.max() < 2 < min(info.width, info.height) and (boxes % 1).any():
        raise VideoError(f"{name}: the boxes are shares of the picture. Give them in pixels.")
    repeated = np.zeros(len(frames), bool)
    repeated[1:] = (frames[1:] == frames[:-1]) & (track_ids[1:] == track_ids[:-1])
    if repeated.any():
        refuse(repeated & (boxes != np.roll(boxes, 1, axis=0)).any(axis=1), "has two boxes")
        track_ids, frames, boxes, scores = (
            column[~repeated] for column in (track_ids, frames, boxes, scores)
        )
    crowded = frames[MAX_OBJECTS_PER_FRAME:] == frames[:-MAX_OBJECTS_PER_FRAME]
    if crowded.any():
        frame = frames[crowded.argmax()]
        raise VideoError(
            f"{name}: frame {frame + first_frame_number} has {np.sum(frames == frame)} objects, "
            f"and the limit is {MAX_OBJECTS_PER_FRAME}."
        )

    ids, first_rows, inverse, counts = np.unique(
        track_ids, return_index=True, return_inverse=True, return_counts=True
    )
    ends = np.zeros(len(ids), np.int64)
    np.maximum.at(ends, inverse, frames + 1)
    means = np.bincount(inverse, scores) / counts
    summaries = zip(frames[first_rows].tolist(), ends.tolist(), means.tolist(), strict=True)
    by_id = dict(zip(ids.tolist(), summaries, strict=True))
    tracks = []
    for track_id, label in sorted(labels.items()):
        start, end, mean = by_id.get(track_id, (0, 0, 1.0))
        score = track_scores.get(track_id, mean)
        tracks.append(Track(track_id, label, score, start / info.fps, end / info.fps, start, end))
    tubelets = Tubelets(
        track_ids=track_ids,
        frames=frames,
        times_s=frames / info.fps,
        boxes_xyxy=boxes.astype(np.float32, copy=False),
        scores=scores.astype(np.float32, copy=False),
        interpolated=np.zeros(len(frames), bool),
    )
    return TrackedVideo(info, tuple(tracks), tubelets, keyframes_only)
