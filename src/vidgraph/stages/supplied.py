"""The user's own tracks, in place of detection and linking."""

import numpy as np

from vidgraph.schemas.tracks import TrackedVideo, Tubelets
from vidgraph.stages.sampling import count_analysed, is_analysed


def sample_tracks(video: TrackedVideo, fps: float) -> tuple[Tubelets, int]:
    """Without pixels: the rows on analysed frames, and how many frames are analysed."""
    rows, info = video.tubelets, video.info
    if video.keyframes_only:
        return rows, len(np.unique(rows.frames))
    chosen = is_analysed(rows.frames, info.fps, fps)
    return rows.take(chosen), count_analysed(info.frame_count, info.fps, fps)
