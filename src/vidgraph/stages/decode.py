"""Decoding: a video file in, its analysed frames out, as a stream."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO, Self

import av
import numpy as np

from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import Frame, FrameGroup, VideoInfo
from vidgraph.stages.decoding.clips import group_by_clip
from vidgraph.stages.decoding.container import VideoFile
from vidgraph.stages.decoding.display import Display, RgbConverter
from vidgraph.stages.decoding.shots import mark_cuts
from vidgraph.stages.decoding.source_frames import SourceFrame, SourceFrames
from vidgraph.stages.sampling import count_analysed, time_slot

# Two timestamps rounded to milliseconds differ from the truth by no more than this.
_ROUNDING_S = 0.002
_MIN_SEEK_S = 5.0


class VideoReader:
    """Decodes one video once. Raises `VideoError` if it has no usable picture.

    Attributes:
        info: The header's at first, and exact once `groups()` is exhausted.
        expected_frames: How many frames the header suggests will be analysed.
        frames_analysed: How many have been.
        error: Why the video is partial, once `groups()` is exhausted.
    """

    def __init__(
        self,
        source: str | BinaryIO,
        *,
        fps: float,
        clips: bool = False,
        only_frames: Collection[int] | None = None,
        threads: int = 1,
    ) -> None:
        """`source` is a local path or a seekable file, which the caller closes.

        `only_frames` names the frames to analyse, in place of `fps`.
        """
        self._fps = fps
        self._clips = clips
        self._only_frames = None if only_frames is None else frozenset(map(int, only_frames))
        self.frames_analysed = 0
        self.error: str | None = None
        with ExitStack() as stack:
            file = VideoFile(
                stack.enter_context(_open(source)) if isinstance(source, str) else source
            )
            stack.enter_context(file.container)
            every_frame = clips or only_frames is not None
            self._source = SourceFrames(
                file, only_at_fps=None if every_frame else fps, threads=threads
            )
            frames = iter(self._source)
            if (first := next(frames, None)) is None:
                raise VideoError(f"No frame can be decoded. {self._source.error or ''}".strip())
            self._frames = chain([first], frames)
            self._display = Display(first.picture)
            frame_count, duration_s = file.stated_length()
            self._resources = stack.pop_all()
        rate = self._source.stated_rate
        frame_count = frame_count or round(duration_s * rate)
        self.info = VideoInfo(
            self._display.width, self._display.height, rate, frame_count, duration_s
        )
        self.expected_frames: int | None = count_analysed(frame_count, rate, fps) or None
        if self._only_frames is not None:
            self.expected_frames = len(self._only_frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def groups(self) -> Iterator[FrameGroup]:
        """One analysed frame a group or, with clips, those of one I3D window."""
        try:
            if self._clips:
                yield from group_by_clip(self._analyse(), self._display)
            else:
                yield from (FrameGroup((frame,)) for _, frame in self._analyse() if frame)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            raise VideoError(
                f"The picture near {self._source.end_s:.2f} s cannot be converted to RGB: "
                f"{error.strerror}."
            ) from error
        self.error = self._source.error
        self.info = self._measure()

    def _pictures(self, start_s: float) -> Iterator[tuple[float, np.ndarray]]:
        convert = RgbConverter(self._display, self.info.width, self.info.height)
        sought = start_s > _MIN_SEEK_S and self._source.seek(start_s)
        for source, following in pairwise(chain(self._source if sought else self._frames, [None])):
            if source is not None and (following is None or following.time_s > start_s):
                yield source.time_s, convert(source.picture)

    def _analyse(self) -> Iterator[tuple[SourceFrame, Frame | None]]:
        convert = RgbConverter(self._display, self.info.width, self.info.height)
        last_slot = -1.0
        cut_since = False
        for source, cut in mark_cuts(self._frames):
            cut_since = cut_since or cut
            slot = float(time_slot(source.time_s, self._fps))
            if slot > last_slot if self._only_frames is None else source.index in self._only_frames:
                self.frames_analysed += 1
                yield source, Frame(source.index, source.time_s, convert(source.picture), cut_since)
                last_slot, cut_since = slot, False
            else:
                yield source, None

    def _measure(self) -> VideoInfo:
        source = self._source
        fps, end_s = source.count / (source.end_s - source.start_s), source.end_s
        stated_end_s = source.start_s + source.count / source.stated_rate
        if abs(stated_end_s - end_s) <= _ROUNDING_S:
            fps, end_s = source.stated_rate, stated_end_s
        return replace(self.info, fps=fps, frame_count=source.count, duration_s=round(end_s, 9))


def displayed_frames(
    source: str | BinaryIO, *, start_s: float = 0.0
) -> Iterator[tuple[float, np.ndarray]]:
    """The time and RGB of every frame, from the one on show at `start_s`."""
    with VideoReader(source, fps=1, only_frames=()) as reader:
        yield from reader._pictures(start_s)


def _open(path: str) -> BinaryIO:
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise VideoError(f"Cannot read the file: {error.strerror}.") from error
