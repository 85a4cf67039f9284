"""Stretches a video's labelled segments over its whole length, for validation.

VidVRD's training videos have boxes and labels only on a few typical one-second segments, while a
run meets tracks and relations of any length. To calibrate spans on training videos, each segment
is played forwards and backwards into the gaps beside it, and fades into the next.
"""

from dataclasses import replace

import numpy as np

from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.runs import ranges, run_bounds
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.training.datasets.dataset import join_segments

_SPARSE_SHARE = 0.9  # of frames that have boxes; above it, a video is labelled throughout


def _bounce(frames: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The frame that a segment shows at these times, if it plays to and fro for ever."""
    lengths = ends - starts
    phase = (frames - starts) % (2 * lengths)
    return starts + np.minimum(phase, 2 * lengths - 1 - phase)


def fill_gaps(video: LabelledVideo, rng: np.random.Generator) -> LabelledVideo:
    """Tracks and labels change over at a random moment in each gap."""
    tracked, rows, info = video.video, video.video.tubelets, video.video.info
    boxed = np.unique(rows.frames)
    if tracked.keyframes_only or not 0 < len(boxed) < _SPARSE_SHARE * info.frame_count:
        return replace(video, relations=join_segments(video.relations))
    first, after = run_bounds(boxed - np.arange(len(boxed)))
    starts, ends = boxed[first], boxed[after - 1] + 1
    gaps = starts[1:] - ends[:-1]
    changeovers = ends[:-1] + (gaps * rng.uniform(0.2, 0.8, len(gaps))).astype(np.int64)
    borders = np.concatenate([[0], changeovers, [max(info.frame_count, ends[-1])]])

    timeline = np.arange(borders[-1])
    segment = np.searchsorted(changeovers, timeline, side="right")
    shown = _bounce(timeline, starts[segment], ends[segment])
    lows, highs = (np.searchsorted(rows.frames, shown, side) for side in ("left", "right"))
    frames, own = np.repeat(timeline, highs - lows), np.repeat(segment, highs - lows)
    filled = rows.take(ranges(lows, highs))

    # A track that is on both sides of a gap moves from its one place to the other.
    beyond = np.maximum(frames - ends[own] + 1, starts[own] - frames).clip(0)
    other = (own + np.where(frames < starts[own], -1, 1)).clip(0, len(starts) - 1)
    _, track = np.unique(rows.track_ids, return_inverse=True)
    keys = rows.frames * len(rows) + track
    wanted = _bounce(frames, starts[other], ends[other]) * len(rows) + track[ranges(lows, highs)]
    partners = np.searchsorted(keys, wanted).clip(0, len(keys) - 1)
    fades = (other != own) & (keys[partners] == wanted)
    share = fades * beyond / (np.append(gaps, 1)[np.minimum(own, other)] + 1)
    boxes = filled.boxes_xyxy + share[:, None] * (rows.boxes_xyxy[partners] - filled.boxes_xyxy)

    stretch_start = dict(zip(starts.tolist(), borders[:-1].tolist(), strict=True))
    stretch_end = dict(zip(ends.tolist(), borders[1:].tolist(), strict=True))
    relations = join_segments(
        replace(
            relation,
            start_frame=stretch_start.get(relation.start_frame, relation.start_frame),
            end_frame=stretch_end.get(relation.end_frame, relation.end_frame),
        )
        for relation in video.relations
    )
    tracks = []
    for each in tracked.tracks:
        if len(seen := frames[filled.track_ids == each.track_id]):
            start, end = int(seen[0]), int(seen[-1]) + 1
            each = replace(
                each,
                start_frame=start,
                end_frame=end,
                start_s=start / info.fps,
                end_s=end / info.fps,
            )
        tracks.append(each)
    filled = replace(
        filled, frames=frames, times_s=frames / info.fps, boxes_xyxy=boxes.astype(np.float32)
    )
    return replace(video, video=TrackedVideo(info, tuple(tracks), filled), relations=relations)
