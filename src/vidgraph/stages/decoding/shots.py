"""Hard cuts between shots, found on thumbnails."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.lib.stride_tricks import sliding_window_view

from vidgraph.stages.decoding.display import clear_unknown_matrix
from vidgraph.stages.decoding.source_frames import SourceFrame

_SIDE = 32
_SAMPLES_PER_CELL = 3
_BLOCK = 8
_SEARCH = 5
_PADDED = np.arange(-_SEARCH, _SIDE + _SEARCH).clip(0, _SIDE - 1)
_AVERAGE = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT
# How far before and after a change it looks. A flash is over within this time.
_CONTEXT_S = 0.25
_MIN_CONTEXT_FRAMES = 4
_MAX_CONTEXT_FRAMES = 16
_SLIDE_S = 0.4
# Differences are in levels of 255, averaged over a thumbnail.
_MIN_CHANGE = 8.0
_MIN_UNEXPLAINED = 4.0
# Shares of the pictures' contrast.
_MIN_UNEXPLAINED_SHARE = 0.4
_SLIDE_UNEXPLAINED_SHARE = 0.8
# Of the difference at the cut.
_RETURN_SHARE = 0.65
# Multiples of the differences between other frames nearby.
_MIN_SPIKE = 1.4
_CLEAR_SPIKE = 4.0
_MIN_UNEXPLAINED_SPIKE = 1.8


@dataclass(frozen=True, slots=True)
class _Glance:
    time_s: float
    thumbnail: np.ndarray  # (_SIDE, _SIDE, 3) int16
    change: float  # from the frame before


def mark_cuts(frames: Iterable[SourceFrame]) -> Iterator[tuple[SourceFrame, bool]]:
    """Each frame, and whether a shot begins with it. Reads a quarter of a second ahead."""
    shrink = _Thumbnailer()
    past: deque[_Glance] = deque(maxlen=_MAX_CONTEXT_FRAMES)
    waiting: deque[tuple[SourceFrame, _Glance]] = deque()
    last = None

    def decide() -> tuple[SourceFrame, bool]:
        frame, glance = waiting[0]
        cut = glance.change > _MIN_CHANGE and _is_cut(list(past), [later for _, later in waiting])
        waiting.popleft()
        past.append(glance)
        return frame, cut

    for frame in frames:
        thumbnail = shrink(frame.picture.frame)
        change = 0.0 if last is None else int(np.abs(thumbnail - last).sum()) / thumbnail.size
        last = thumbnail
        waiting.append((frame, _Glance(frame.time_s, thumbnail, change)))
        # Only a large change has to wait for what follows it.
        while waiting and (
            waiting[0][1].change <= _MIN_CHANGE
            or (
                frame.time_s - waiting[0][1].time_s > _CONTEXT_S
                and len(waiting) >= _MIN_CONTEXT_FRAMES
            )
            or len(waiting) > _MAX_CONTEXT_FRAMES
        ):
            yield decide()
    while waiting:
        yield decide()


class _Thumbnailer:
    """Averages a sparse grid of pixels: averaging all of them would cost as much as decoding."""

    def __init__(self) -> None:
        self._sampler = VideoReformatter()
        self._averager = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        clear_unknown_matrix(frame)
        side = _SIDE * _SAMPLES_PER_CELL
        samples = self._sampler.reformat(
            frame, side, side, interpolation=Interpolation.POINT, threads=1
        )
        thumbnail = self._averager.reformat(
            samples, _SIDE, _SIDE, "rgb24", interpolation=_AVERAGE, threads=1
        )
        return thumbnail.to_ndarray().astype(np.int16)


def _context(glances: list[_Glance]) -> list[_Glance]:
    """The first few of `glances`, which lead away from a change."""
    near = sum(abs(glance.time_s - glances[0].time_s) <= _CONTEXT_S for glance in glances)
    return glances[: max(near, _MIN_CONTEXT_FRAMES)]


def _is_cut(past: list[_Glance], coming: list[_Glance]) -> bool:
    before, after = _context(past[::-1]), _context(coming)
    last, first = before[0], after[0]
    contrast = (_contrast(last) + _contrast(first)) / 2
    # In a slide show every frame may be a new shot, so its neighbours say nothing.
    is_slide = first.time_s - last.time_s > _SLIDE_S
    # Fast motion changes every frame, and a cut only one.
    usual_change = _runner_up(glance.change for glance in (*before, *after[1:]))
    if not is_slide and first.change < _MIN_SPIKE * usual_change:
        return False
    unexplained = _unexplained(last, first)
    if unexplained < max(_MIN_UNEXPLAINED, _MIN_UNEXPLAINED_SHARE * contrast):
        return False
    if is_slide and unexplained > _SLIDE_UNEXPLAINED_SHARE * contrast:
        return True
    # After a flash, or something that sweeps past the lens, the old picture comes back.
    across = [(last, later) for later in after[1:]] + [(earlier, first) for earlier in before[1:]]
    if any(_unexplained(*pair) < _RETURN_SHARE * unexplained for pair in across):
        return False
    if first.change > _CLEAR_SPIKE * usual_change:
        return True
    usual = _runner_up(_unexplained(*pair) for pair in (*pairwise(before), *pairwise(after)))
    return unexplained >= _MIN_UNEXPLAINED_SPIKE * usual


def _contrast(glance: _Glance) -> float:
    return float(np.abs(glance.thumbnail - glance.thumbnail.mean(axis=(0, 1))).mean())


def _runner_up(changes: Iterable[float]) -> float:
    """The second largest, which leaves room for one more cut close by."""
    return sorted([0.0, 0.0, *changes])[-2]


def _unexplained(earlier: _Glance, later: _Glance) -> float:
    """The typical block's difference, once motion and a change of exposure are allowed for."""
    old, new = earlier.thumbnail, later.thumbnail
    gain = np.clip((new.mean() + 1) / (old.mean() + 1), 1 / 3, 3) ** 0.5
    old, new = (old * gain).astype(np.int16), (new / gain).astype(np.int16)
    padded = old[_PADDED][:, _PADDED].reshape(len(_PADDED), -1)
    shifted = sliding_window_view(padded, (_SIDE, _SIDE * 3))[:, ::3]
    difference = np.subtract(shifted, new.reshape(_SIDE, -1), order="C")
    blocks = _SIDE // _BLOCK
    by_row = np.abs(difference, out=difference).reshape(-1, blocks, _BLOCK, _SIDE * 3)
    by_block = by_row.sum(axis=2, dtype=np.int16).reshape(-1, blocks**2, _BLOCK * 3).sum(axis=2)
    return float(np.median(by_block.min(axis=0))) / (_BLOCK * _BLOCK * 3)
