"""The one rule that picks analysed frames: the first frame in each slot of 1/fps seconds."""

import numpy as np

# Matroska, WebM and FLV round timestamps to milliseconds, so a frame may seem just too early.
_TOLERANCE_S = 0.001


def time_slot(times_s: np.ndarray | float, fps: float) -> np.ndarray:
    """A frame is analysed if its slot is later than that of the frame before it."""
    return np.floor((times_s + _TOLERANCE_S) * fps)


def is_analysed(frames: np.ndarray, source_fps: float, fps: float) -> np.ndarray:
    """Which of these frames of a constant-rate source are analysed."""
    later = time_slot(frames / source_fps, fps) > time_slot((frames - 1) / source_fps, fps)
    return later | (frames == 0)


def count_analysed(frame_count: int, source_fps: float, fps: float) -> int:
    """How many frames of a constant-rate source are analysed."""
    if not frame_count:
        return 0
    return min(frame_count, int(time_slot((frame_count - 1) / source_fps, fps)) + 1)
