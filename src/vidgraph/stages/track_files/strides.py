"""Files from trackers that ran on every few frames only."""

from dataclasses import replace

import numpy as np

from vidgraph.schemas.tracks import TrackedVideo, Tubelets

_LEAST_SKIPPING_SHARE = 1 / 6  # a tracker at 25 frames a second on a video of 30 has 1 / 5
_MAX_STRIDE_S = 2.0
_MAX_STRIDE_FRAMES = 120


def fill_strides(video: TrackedVideo) -> TrackedVideo:
    """If the file often skips frames, interpolate those on which it has no box at all.

    Otherwise the analysed frames would fall on the tracker's only by chance.
    """
    rows = video.tubelets
    steps = np.diff(np.unique(rows.frames))
    skips = np.count_nonzero(steps > 1)
    if video.keyframes_only or skips < max(2, _LEAST_SKIPPING_SHARE * len(steps)):
        return video
    _, position = np.unique(rows.frames, return_inverse=True)
    by_track = np.argsort(rows.track_ids, kind="stable")
    before, after = by_track[:-1], by_track[1:]
    strides = rows.frames[after] - rows.frames[before]
    bridged = (
        (rows.track_ids[before] == rows.track_ids[after])
        & (position[after] - position[before] == 1)
        & (strides <= min(_MAX_STRIDE_S * video.info.fps + 1, _MAX_STRIDE_FRAMES))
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
