"""Windows of small, evenly spaced pictures for I3D, cut from the same decode."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from vidgraph.models.i3d_source import CLIP_FRAMES, CLIP_SECONDS, CLIP_SHORT_SIDE
from vidgraph.schemas.frames import Clip, Frame, FrameGroup
from vidgraph.stages.decoding.display import Display, RgbConverter
from vidgraph.stages.decoding.source_frames import SourceFrame
from vidgraph.stages.sampling import time_slot

_STEP_S = CLIP_SECONDS / CLIP_FRAMES
_MAX_LONG_SIDE = 4 * CLIP_SHORT_SIDE


def group_by_clip(
    frames: Iterable[tuple[SourceFrame, Frame | None]], display: Display
) -> Iterator[FrameGroup]:
    """One group per window that has analysed frames, from every source frame and its analysed one.

    A window's pictures are those on show at the middle of each of its equal steps. The last window
    reaches back to be full, and only a video shorter than a window repeats its last picture.
    """
    sides = (display.width, display.height)
    scale = min(CLIP_SHORT_SIDE / min(sides), _MAX_LONG_SIDE / max(sides))
    convert = RgbConverter(display, *(max(1, round(side * scale)) for side in sides))
    shown: deque[tuple[int, SourceFrame]] = deque(maxlen=CLIP_FRAMES)  # by step number
    analysed: list[Frame] = []
    window = 0

    def show(source: SourceFrame, until_step: int) -> None:
        first = max(shown[-1][0] + 1 if shown else 0, until_step - CLIP_FRAMES)
        shown.extend((step, source) for step in range(first, until_step))

    def close_window() -> FrameGroup:
        sources = {source.index: source for _, source in shown}
        pictures = {index: convert(source.picture) for index, source in sources.items()}
        times_s = np.array([(step + 0.5) * _STEP_S for step, _ in shown])
        clip = Clip(times_s, np.stack([pictures[source.index] for _, source in shown]))
        group = FrameGroup(tuple(analysed), clip)
        analysed.clear()
        return group

    previous = None
    for source, frame in frames:
        previous = previous or source
        if (now := int(time_slot(source.time_s, 1 / CLIP_SECONDS))) > window:
            show(previous, (window + 1) * CLIP_FRAMES)
            if analysed:
                yield close_window()
            window = now
        show(previous, math.ceil(source.time_s / _STEP_S - 0.5))
        if frame is not None:
            analysed.append(frame)
        previous = source
    if previous is not None and analysed:
        show(previous, max(CLIP_FRAMES, shown[-1][0] + 2 if shown else 0))
        yield close_window()
