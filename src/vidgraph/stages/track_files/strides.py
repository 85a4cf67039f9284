"""Files from trackers that ran on every few frames only."""

from dataclasses import replace

import numpy as np

from vidgraph.schemas.tracks import TrackedVideo, Tubelets

_LEAST_SKIPPING_SHARE = 1 / 6  # a tracker at 25 frames a second on a video of 30 has 1 / 5
_BRIEF_STRIDE_FRAMES = 3
_MAX_STRIDE_S = 2.0
_MAX_STRIDE_FRAMES = 120


def _longest_stride(steps: np.ndarray, fps: float) -> float:
    """In frames. `steps` lie between the frames that have boxes; a longer one is an absence."""
    skips = steps[steps > 1]
    if len(skips) >= 2 and 2 * len(skips) > len(steps):
        return min(_MAX_STRIDE_S * fps + 1, _MAX_STRIDE_FRAMES)
    brief = np.count_nonzero(skips <= _BRIEF_STRIDE_FRAMES)
    return _BRIEF_STRIDE_FRAMES if brief >= max(2, _LEAST_SKIPPING_SHARE * len(steps)) else 1


def fill_strides(video: TrackedVideo) -> TrackedVideo:
    """If the file often skips frames, interpolate those on which it has no box at all.

    Otherwise the analysed frames would fall on the tracker's only by chance.
    """
    rows = video.tubelets
    steps = np.diff(rows.frames)
    longest = _longest_stride(steps[steps > 0], video.info.fps)
    if video.keyframes_only or longest == 1:
        return video
    _, position = np.unique(rows.frames, return_inverse=True)
    by_track = np.argsort(rows.track_ids, kind="stable")
    before, after = by_track[:-1], by_track[1:]
    strides = rows.frames[after] - rows.frames[before]
    bridged = (
        (rows.track_ids[before] == rows.track_ids[after])
        & (position[after] - position[before] == 1)
        & (strides <= longest)
    )
    counts = np.where(bridged, strides - 1, 0)
    before, after, strides = (np.repeat(column, counts) for column in (before, after, strides))
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    share = (steps / strides).astype(np.float32)
    frames, boxes = rows.frames[before] + steps, rows.boxes_xyxy
    filled = Tubelets(
        track_ids=rows.track_ids[before],
        frames=frames,
        times_s=frames / video.info.fps,
        boxes_xyxy=boxes[before] + share[:, None] * (boxes[after] - boxes[before]),
        scores=np.minimum(rows.scores[before], rows.scores[after]),
        interpolated=np.ones(len(frames), bool),
    )
    joined = Tubelets.concatenate([rows, filled])
    return replace(video, tubelets=joined.take(np.lexsort((joined.track_ids, joined.frames))))
