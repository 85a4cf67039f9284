"""MOTChallenge text: a row per box, `frame, id, left, top, width, height, score, class, ...`."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np

from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.schemas.vocabulary import UNKNOWN_LABEL
from vidgraph.stages.track_files.columns import assemble_tracks
from vidgraph.stages.track_files.delimited import DelimitedText
from vidgraph.stages.track_files.mot_rows import parse_rows

# The classes of MOT16, MOT17 and MOT20's ground truth, from 1. Three of them are kinds of person.
_GROUND_TRUTH_CLASSES = (
    *("person", "person", "car", "bicycle", "motorcycle", "vehicle", "person", "distractor"),
    *("occluder", "occluder", "occluder", "reflection", "crowd"),
)


def read_mot(data: bytes, name: str, info: VideoInfo) -> TrackedVideo:
    """The file states no size or rate, so both are the video's."""
    try:
        text = DelimitedText(data.decode(json.detect_encoding(data)))
    except UnicodeError as error:
        raise VideoError(f"{name} is not Unicode text: save it as UTF-8.") from error
    try:
        rows = parse_rows(text)
    except ValueError as error:
        raise VideoError(f"{name}, line {text.line}: {error}.") from error
    # Trackers mark a detection that joined no track with the id -1.
    tracked = rows.track_ids >= 0
    if len(tracked) and not tracked.any():
        raise VideoError(f"{name} holds detections, not tracks: every id is negative.")
    first_frame_number = int(rows.frames.min(initial=1))
    track_ids, frames = rows.track_ids[tracked], rows.frames[tracked] - first_frame_number
    end_frame = int(frames.max(initial=-1)) + 1
    # The header's count is an estimate, so only a gross excess shows a mismatch.
    if info.frame_count and end_frame > 1.5 * info.frame_count + 2:
        raise VideoError(
            f"{name} has boxes up to frame {end_frame - 1 + first_frame_number}, but the video "
            f"has about {info.frame_count} frames."
        )
    _check_fit(rows.boxes_xyxy[tracked], name, info)
    # Ground truth has a 0/1 flag for the score, and the share of the object that is visible.
    is_ground_truth = np.isin(rows.scores, (0, 1)) & (rows.visibility >= 0) & (rows.visibility <= 1)
    frame_count = max(info.frame_count, end_frame)
    return assemble_tracks(
        name,
        replace(info, frame_count=frame_count, duration_s=frame_count / info.fps),
        labels=_vote_labels(
            track_ids, rows.classes[tracked], is_ground_truth=bool(is_ground_truth.all())
        ),
        track_scores={},
        track_ids=track_ids,
        frames=frames,
        boxes_xyxy=rows.boxes_xyxy[tracked],
        scores=_as_probabilities(rows.scores[tracked]),
        first_frame_number=first_frame_number,
    )


def _check_fit(boxes_xyxy: np.ndarray, name: str, info: VideoInfo) -> None:
    """Refuse boxes that are plainly in other terms than this picture's left, top, width, height."""
    size = np.array([info.width, info.height])
    corners, sides = boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
    overflowing = (boxes_xyxy[:, 2:] > 1.1 * size).any(axis=1).sum()
    if 4 * overflowing > len(boxes_xyxy) and ((corners < sides) & (sides <= size)).all():
        raise VideoError(
            f"{name} seems to give right and bottom where width and height belong. If so, add the "
            "header `frame,id,x1,y1,x2,y2`."
        )
    if 2 * (corners >= size).any(axis=1).sum() > len(boxes_xyxy):
        raise VideoError(
            f"{name}: most boxes lie outside the video's {info.width}x{info.height} picture."
        )


def _vote_labels(
    track_ids: np.ndarray, classes: np.ndarray, *, is_ground_truth: bool
) -> dict[int, str]:
    """Each track's commonest class. Numbers have names only in the ground truth's layout."""
    votes = Counter(zip(track_ids.tolist(), classes, strict=True))
    named = {str(number): name for number, name in enumerate(_GROUND_TRUTH_CLASSES, 1)}
    if not is_ground_truth or any(c.isdecimal() and c not in named for _, c in votes):
        named = {}
    labels: dict[int, str] = {}
    for (track_id, written), _ in votes.most_common():
        if written:
            label = named.get(written, f"class_{written}") if written.isdecimal() else written
            labels.setdefault(track_id, label)
    return {track_id: labels.get(track_id, UNKNOWN_LABEL) for track_id, _ in votes}


def _as_probabilities(scores: np.ndarray) -> np.ndarray:
    """Trackers write a probability, a percentage, a raw score, a 0/1 flag, or -1 for none."""
    given = scores[scores > 0]
    if np.isin(given, 1).all():
        return np.ones(len(scores))
    if np.median(given) > 10 and given.max() <= 100:
        scores = scores / 100
    return np.where(scores >= 0, np.minimum(scores, 1), 1.0)
